"""A tensor in memory: a buffer seen through strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import PER_CALL, Axis, Buffer, Expr, Guard, Index, Indices, Load, weighted_sum
from hybrid_codegen.kernel.nest import Store
from hybrid_ir import DType, Shape, exact_quotient, hint, varies


class View(NamedTuple):
    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]  # in elements
    offset: int = 0

    @staticmethod
    def dense(shape: Shape, dtype: DType, level: int, order: Sequence[int] | None = None) -> View:
        """A new buffer whose dimensions lie in `order`, outermost first."""
        level = max(level, PER_CALL) if varies(*shape) else level
        return View(Buffer(math.prod(shape), dtype, level), shape, dense_strides(shape, order))

    @staticmethod
    def staggered(shape: Shape, dtype: DType, level: int) -> View:
        """A new buffer with a cache line between rows whose columns would otherwise crowd a few sets of the cache."""
        gap = 64 // dtype.itemsize * (len(shape) > 1 and shape[-1] * dtype.itemsize % 2048 == 0)
        return View.dense((*shape[:-1], shape[-1] + gap), dtype, level)._replace(shape=shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def level(self) -> int:
        """How often its elements change. A part of the weights does in each call if its place varies."""
        return (
            max(self.buffer.level, PER_CALL) if varies(*self.shape, *self.strides, self.offset) else self.buffer.level
        )

    @property
    def order(self) -> tuple[int, ...]:
        """Dimensions from outermost to innermost."""
        steps = [
            abs(hint(stride)) if n != 1 and stride else math.inf
            for n, stride in zip(self.shape, self.strides, strict=True)
        ]
        return tuple(sorted(range(len(steps)), key=lambda dim: -steps[dim]))

    @property
    def contiguous(self) -> bool:
        wanted = dense_strides(self.shape)
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True))

    def address(self, indices: Sequence[Index]) -> Index:
        return weighted_sum(zip(indices, self.strides, strict=True), self.offset)

    def load(self, indices: Sequence[Index], guard: Guard = ()) -> Expr:
        return maths.from_stored(Load(self.buffer, self.address(indices), guard), self.buffer.dtype)

    def store(self, indices: Sequence[Index], value: Expr, guard: Guard = ()) -> Store:
        return Store(self.buffer, self.address(indices), maths.to_stored(value, self.buffer.dtype), guard)

    def through(self, axes: Sequence[Axis], indices: Sequence[Index]) -> View:
        """The view over `axes` whose elements are this one's at the affine `indices`."""
        address = self.address(indices)
        strides = tuple(address.terms.get(axis, 0) for axis in axes)
        return View(self.buffer, tuple(axis.extent for axis in axes), strides, address.constant)

    def transpose(self, order: Sequence[int]) -> View:
        return self._replace(shape=tuple(self.shape[d] for d in order), strides=tuple(self.strides[d] for d in order))

    def window(self, starts: Sequence[int], shape: Shape) -> View:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return self._replace(shape=shape, offset=offset)

    def reshape(self, shape: Shape) -> View | None:
        """None if the elements would have to move."""
        runs: list[tuple[int, int]] = []  # extent and stride of each evenly spaced stretch, innermost first
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * extent, runs[-1][1])
            elif extent != 1:
                runs.append((extent, stride))
        strides, left, step = [], 1, 0
        for extent in reversed(shape):
            if left == 1 and extent != 1:
                left, step = runs.pop(0)
            if (rest := exact_quotient(left, extent)) is None:
                return None
            strides.append(step)
            left, step = rest, step * extent
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def domain(shape: Sequence[int]) -> tuple[tuple[Axis, ...], Indices]:
    """New axes for a shape, and the indices that they make."""
    axes = tuple(map(Axis, shape))
    return axes, tuple(axis.index for axis in axes)

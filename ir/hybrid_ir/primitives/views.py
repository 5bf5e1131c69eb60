"""Primitives that move elements without changing them."""

import itertools
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybrid_ir.extents import at_least, ceil_divide, falls_short, larger, present, same, smaller, varies
from hybrid_ir.tensor import Gradients, Primitive, Tensor
from hybrid_ir.types import (
    Array,
    Shape,
    ShapeError,
    TensorType,
    broadcast_shapes,
    common_dtype,
    normalize_axis,
    sum_dtype,
    with_extent,
)
from hybrid_ir.window import Window


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape

    def infer(self, data: TensorType) -> TensorType:
        if not _hold_equally_many(data.shape, self.shape) or any(falls_short(extent, 0) for extent in self.shape):
            raise ShapeError(f"cannot reshape {data.shape} to {self.shape}")
        return TensorType(self.shape, data.dtype)

    def evaluate(self, data: Array) -> Array:
        return data.reshape(self.shape)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad.reshape(data.shape)]


def _hold_equally_many(source: Shape, target: Shape) -> bool:
    """Where sizes vary, each run of axes that splits or joins in this call gets its own guard.

    One guard on the whole product would pin every size in it.
    """
    before, after = math.prod(source), math.prod(target)
    if same(before, after) or present(before) != present(after) or not present(before):
        return before == after
    sides: tuple[list[int], list[int]] = list(source), []
    for extent in target:
        if (twin := next((at for at, other in enumerate(sides[0]) if same(extent, other)), None)) is None:
            sides[1].append(extent)
        else:
            del sides[0][twin]
    if any(sum(map(varies, side)) < 2 for side in sides):
        return math.prod(sides[0]) == math.prod(sides[1])
    left, right = (set(itertools.accumulate(map(present, side), operator.mul)) for side in sides)
    return _runs(sides[0], left & right) == _runs(sides[1], left & right)


def _runs(shape: Sequence[int], ends: Collection[int]) -> list[int]:
    """The products of neighbouring extents, cut where the product so far reaches one of `ends`."""
    runs, total = [1], 1
    for extent in shape:
        runs[-1] *= extent
        total *= present(extent)
        if total in ends and present(extent) != 1:
            runs.append(1)
    return runs


@dataclass(frozen=True)
class Transpose(Primitive):
    axes: tuple[int, ...]

    def infer(self, data: TensorType) -> TensorType:
        if sorted(self.axes) != list(range(len(data.shape))):
            raise ShapeError(f"axes {self.axes} are not an order of the axes of {data.shape}")
        return TensorType(tuple(data.shape[axis] for axis in self.axes), data.dtype)

    def evaluate(self, data: Array) -> Array:
        return data.transpose(self.axes)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad.transpose(map(self.axes.index, range(data.ndim)))]


@dataclass(frozen=True)
class Broadcast(Primitive):
    shape: Shape

    def infer(self, data: TensorType) -> TensorType:
        if broadcast_shapes(data.shape, self.shape) != self.shape:
            raise ShapeError(f"cannot broadcast {data.shape} to {self.shape}")
        return TensorType(self.shape, data.dtype)

    def evaluate(self, data: Array) -> Array:
        return np.broadcast_to(data, self.shape)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad]


class Stretch(NamedTuple):
    """`length` positions along an axis. Unlike a range, it can hold extents that vary; its step cannot."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(key: slice, extent: int) -> "Stretch":
        """What `key` takes of an axis, by Python's rules."""
        step = 1 if key.step is None else operator.index(key.step)
        if not step:
            raise ValueError("slice step cannot be zero")
        first, last = (0, extent) if step > 0 else (-1, extent - 1)

        def position(bound: int | None, default: int) -> int:
            if bound is None:
                return default
            bound = bound if varies(bound) else operator.index(bound)
            return larger(bound + extent, first) if bound < 0 else smaller(bound, last)

        if step > 0:
            start, stop = position(key.start, first), position(key.stop, last)
            return Stretch(start, ceil_divide(larger(stop - start, 0), step), step)
        start, stop = position(key.start, last), position(key.stop, first)
        return Stretch(start, ceil_divide(larger(start - stop, 0), -step), step)

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step


@dataclass(frozen=True)
class Slice(Primitive):
    """The positions in `ranges[axis]` along each axis."""

    ranges: tuple[Stretch, ...]

    def infer(self, data: TensorType) -> TensorType:
        for kept, extent in zip(self.ranges, data.shape, strict=True):
            start, last, end = present(kept.start), present(kept.last), present(extent)
            if present(kept.length) and not (0 <= start < end and 0 <= last < end):
                raise ShapeError(f"{kept} is outside the shape {data.shape}")
        return TensorType(tuple(kept.length for kept in self.ranges), data.dtype)

    def evaluate(self, data: Array) -> Any:
        return data[tuple(slice(kept.start, None, kept.step) for kept in self.ranges)][
            tuple(slice(kept.length) for kept in self.ranges)
        ]

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        if not result.size:
            return [None]
        grad = grad[tuple(slice(None, None, 1 if kept.step > 0 else -1) for kept in self.ranges)]
        steps = tuple(1 if kept.length == 1 else abs(kept.step) for kept in self.ranges)
        if max(steps) > 1:
            grad = _spread(grad, steps)
        starts = [
            kept.start if kept.step > 0 else kept.start + 1 - n for kept, n in zip(self.ranges, grad.shape, strict=True)
        ]
        edges = zip(starts, grad.shape, data.shape, strict=True)
        return [pad(grad, [(start, extent - start - length) for start, length, extent in edges])]


def _spread(data: Tensor, steps: Shape) -> Tensor:
    """With zeros between the elements, so that they stand `steps` apart."""
    ones, zeros = (1,) * data.ndim, (0,) * data.ndim
    extents = tuple(larger((n - 1) * step + 1, 0) for n, step in zip(data.shape, steps, strict=True))
    if not varies(*extents):
        return Fold(Window(ones, steps, ones, zeros, zeros), extents)(data.reshape(data.shape + ones))
    # A window needs at least one position, which an axis that varies may lack.
    apart = data.reshape(n for extent in data.shape for n in (extent, 1))
    apart = pad(apart, [width for step in steps for width in ((0, 0), (0, step - 1))])
    joined = apart.reshape(n * step for n, step in zip(data.shape, steps, strict=True))
    return Slice(tuple(Stretch(0, extent) for extent in extents))(joined)


@dataclass(frozen=True)
class Pad(Primitive):
    widths: tuple[tuple[int, int], ...]
    fill: float

    def infer(self, data: TensorType) -> TensorType:
        if len(self.widths) != len(data.shape) or any(falls_short(n, 0) for width in self.widths for n in width):
            raise ShapeError(f"cannot pad {data.shape} by {self.widths}")
        return TensorType(tuple(n + sum(width) for n, width in zip(data.shape, self.widths, strict=True)), data.dtype)

    def evaluate(self, data: Array) -> Array:
        return np.pad(data, self.widths, constant_values=np.asarray(self.fill).astype(data.dtype))

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [Slice(tuple(Stretch(low, n) for (low, _), n in zip(self.widths, data.shape, strict=True)))(grad)]


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        first = parts[0].shape
        for shape, _ in parts:
            if len(shape) != len(first) or with_extent(shape, self.axis, 0) != with_extent(first, self.axis, 0):
                raise ShapeError(f"shapes {first} and {shape} must match on every axis but {self.axis}")
        extent = sum(part.shape[self.axis] for part in parts)
        return TensorType(with_extent(first, self.axis, extent), common_dtype(*parts))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def vjp(self, grad: Tensor, result: Tensor, *parts: Tensor) -> Gradients:
        starts = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [
            Slice(tuple(Stretch(start * (axis == self.axis), n) for axis, n in enumerate(part.shape)))(grad)
            for part, start in zip(parts, starts, strict=False)
        ]


@dataclass(frozen=True)
class Unfold(Primitive):
    """Every window over the last axes: `(..., *extents)` becomes `(..., *positions, *window.size)`."""

    window: Window
    fill: float = 0

    def infer(self, data: TensorType) -> TensorType:
        lead = max(len(data.shape) - self.window.rank, 0)
        return TensorType(data.shape[:lead] + self.window.positions(data.shape[lead:]) + self.window.size, data.dtype)

    def evaluate(self, data: Array) -> Any:
        window, lead = self.window, data.ndim - self.window.rank
        padded = Pad(((0, 0),) * lead + tuple(zip(window.low, window.high, strict=True)), self.fill).evaluate(data)
        return self.windows_of(padded)

    def windows_of(self, padded: Array) -> Any:
        """The result as a view of data that has its padding already."""
        window = self.window
        spans: Any = np.lib.stride_tricks.sliding_window_view(padded, window.span, tuple(range(-window.rank, 0)))
        return spans[(..., *(slice(None, None, step) for step in window.stride + window.dilation))]

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [Fold(self.window, data.shape[data.ndim - self.window.rank :])(grad)]


@dataclass(frozen=True)
class Fold(Primitive):
    """The adjoint of `Unfold`: add every window back onto the `extents` that it came from."""

    window: Window
    extents: Shape

    def infer(self, windows: TensorType) -> TensorType:
        lead = len(windows.shape) - 2 * self.window.rank
        if windows.shape[lead:] != self.window.positions(self.extents) + self.window.size:
            raise ShapeError(f"{windows.shape} does not hold the windows of {self.extents}")
        return TensorType(windows.shape[:lead] + self.extents, windows.dtype)

    def evaluate(self, windows: Any) -> Any:
        window = self.window
        total: Any = np.zeros(windows.shape[: -2 * window.rank] + window.padded(self.extents), sum_dtype(windows.dtype))
        for tap, reached in self._taps():
            total[(..., *reached)] += windows[(..., *tap)]
        inside = (slice(low, low + n) for low, n in zip(window.low, self.extents, strict=True))
        return total[(..., *inside)].astype(windows.dtype, copy=False)

    def _taps(self) -> Iterator[tuple[tuple[int, ...], list[slice]]]:
        window, positions = self.window, self.window.positions(self.extents)
        for tap in np.ndindex(window.size):
            axes = zip(tap, window.dilation, window.stride, positions, strict=True)
            yield tap, [slice(at * gap, at * gap + count * stride, stride) for at, gap, stride, count in axes]

    def vjp(self, grad: Tensor, result: Tensor, windows: Tensor) -> Gradients:
        return [Unfold(self.window)(grad)]


def pad(data: Tensor, widths: Sequence[tuple[int, int]], fill: float = 0) -> Tensor:
    return Pad(tuple(widths), fill)(data) if any(not same(n, 0) for width in widths for n in width) else data


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = normalize_axis(axis, parts[0].ndim)
    return parts[0] if len(parts) == 1 else Concat(axis)(*parts)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([part.expand_dims(axis) for part in parts], axis)


def basic_index(data: Tensor, key: Any) -> Tensor:
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = data.ndim - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0 or entries.count(...) > 1:
        raise IndexError(f"too many indices for the shape {data.shape}")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * spare
    ranges: list[Stretch] = []
    shape: list[int] = []
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        extent = data.shape[len(ranges)]
        if isinstance(entry, slice):
            ranges.append(Stretch.of(entry, extent))
            shape.append(ranges[-1].length)
        elif -extent <= entry < extent:
            ranges.append(Stretch(entry + extent if entry < 0 else entry, 1))
        else:
            raise IndexError(f"index {entry} is out of bounds for axis {len(ranges)} of the shape {data.shape}")
    unchanged = all(
        same(kept.length, extent) and (kept.step == 1 or at_least(1, extent))
        for kept, extent in zip(ranges, data.shape, strict=True)
    )
    return (data if unchanged else Slice(tuple(ranges))(data)).reshape(shape)

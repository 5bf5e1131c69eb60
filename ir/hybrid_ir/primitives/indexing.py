"""Primitives whose accesses depend on data."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hybrid_ir.extents import at_least, exact_quotient, falls_short, larger, same
from hybrid_ir.primitives.elementwise import equal, where
from hybrid_ir.primitives.sources import full, iota, zeros_like
from hybrid_ir.tensor import Gradients, Primitive, Tensor
from hybrid_ir.types import (
    MAX_ELEMENTS,
    Array,
    Shape,
    ShapeError,
    TensorType,
    broadcasts_to,
    common_dtype,
    normalize_axis,
    sum_dtype,
    with_extent,
)


def _indexed_shape(data: TensorType, index: TensorType, axis: int) -> Shape:
    if index.dtype.kind != "i":
        raise ShapeError(f"an index must be an integer, not {index.dtype}")
    if len(index.shape) == len(data.shape):
        shape = with_extent(data.shape, axis, index.shape[axis])
        if _picks_from_nothing(data.shape[axis], shape):
            raise ShapeError(f"cannot index the empty axis {axis} of {data.shape}")
        if all(map(broadcasts_to, index.shape, shape)):
            return shape
    raise ShapeError(f"index {index.shape} must match data {data.shape} on every axis but {axis}")


def _picks_from_nothing(extent: int, result: Shape) -> bool:
    """Where sizes vary, the guard allows an empty axis with an empty result, and is left out if that is sure."""
    if at_least(extent, 1) or any(at_least(extent * MAX_ELEMENTS, other) for other in result):
        return False
    count = math.prod(other for other in result if not at_least(other, 1))
    return exact_quotient(count, extent) is None and falls_short(extent * count, count)


def _numpy_key(shape: Shape, index: Array, axis: int) -> tuple[Any, ...]:
    index = index.clip(0, min(max(shape[axis] - 1, 0), np.iinfo(index.dtype).max))
    if index.size == index.shape[axis]:  # whole slices, which NumPy moves far faster
        return (*[slice(None)] * axis, index.reshape(-1))
    grid = np.indices(with_extent(shape, axis, 1), sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


@dataclass(frozen=True)
class CheckIndex(Primitive):
    """An int64 index, unchanged. It raises IndexError unless `-extent <= index < extent`; `axis` is for the message."""

    # As `axis`: the index is the last position to be written in a cache, or below the range if its length is negative.
    CACHE: ClassVar[int] = -1

    extent: int
    axis: int

    @property
    def pure(self) -> bool:
        return False

    def infer(self, index: TensorType) -> TensorType:
        if index.dtype != "int64":
            raise ShapeError(f"a checked index must be int64, not {index.dtype}")
        return index

    def evaluate(self, index: Array) -> Array:
        for value in index[(index < -self.extent) | (index >= self.extent)][:1]:
            if self.axis == self.CACHE:
                full = f"a cache of capacity {self.extent} cannot hold {value + 1} positions"
                raise IndexError("the length of a cache is negative" if value < 0 else full)
            raise IndexError(f"index {value} is out of bounds for axis {self.axis} with size {self.extent}")
        return index

    def vjp(self, grad: Tensor, result: Tensor, index: Tensor) -> Gradients:
        return [None]


@dataclass(frozen=True)
class Gather(Primitive):
    """Read `data` at `index` along one axis. The index broadcasts over the other axes, and is clipped to the range."""

    axis: int

    def infer(self, data: TensorType, index: TensorType) -> TensorType:
        return TensorType(_indexed_shape(data, index, self.axis), data.dtype)

    def evaluate(self, data: Array, index: Array) -> Any:
        return data[_numpy_key(data.shape, index, self.axis)]

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor, index: Tensor) -> Gradients:
        return ScatterAdd(self.axis)(zeros_like(data), index, grad), None


@dataclass(frozen=True)
class Scattering(Primitive):
    """`data`, changed by each of `updates` in turn, at the places that `Gather` would read with the same `index`."""

    axis: int

    def infer(self, data: TensorType, index: TensorType, updates: TensorType) -> TensorType:
        if _indexed_shape(data, index, self.axis) != updates.shape:
            raise ShapeError(f"updates {updates.shape} do not match index {index.shape} into {data.shape}")
        return TensorType(data.shape, common_dtype(data, updates))


@dataclass(frozen=True)
class Scatter(Scattering):
    """`data` with `updates` written at `index`. Of several for one place, the last stays."""

    def evaluate(self, data: Array, index: Array, updates: Array) -> Array:
        result = data.copy("C")
        self.write(result, index, updates)
        return result

    def write(self, data: Array, index: Array, updates: Array) -> None:
        data[_numpy_key(data.shape, index, self.axis)] = updates

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor, index: Tensor, updates: Tensor) -> Gradients:
        gather = Gather(self.axis)
        written = gather(grad, index)
        if not same(index.shape[self.axis], 1):
            turns = iota(with_extent((1,) * index.ndim, self.axis, index.shape[self.axis])).broadcast_to(index.shape)
            places = with_extent(index.shape, self.axis, larger(data.shape[self.axis], 1))
            last_turns = self(full(places, 0, turns.dtype), index, turns)
            written = where(equal(gather(last_turns, index), turns), written, 0)
        return self(grad, index, zeros_like(updates)), None, written


@dataclass(frozen=True)
class ScatterAdd(Scattering):
    """The adjoint of `Gather`: `data` with `updates` added at `index`, in order."""

    def evaluate(self, data: Array, index: Array, updates: Array) -> Array:
        result = data.astype(sum_dtype(data.dtype), "C")
        np.add.at(result, _numpy_key(data.shape, index, self.axis), updates.astype(result.dtype, copy=False))
        return result.astype(data.dtype, copy=False)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor, index: Tensor, updates: Tensor) -> Gradients:
        return grad, None, Gather(self.axis)(grad, index)


@dataclass(frozen=True)
class Suppress(Primitive):
    """Greedy non-maximum suppression, giving which boxes stay.

    Operands: corner boxes `(batch, n, 4)` in order of rank, int32 classes `(batch, n)`, and which boxes are valid
    `(batch, n)`. A box that stays removes each later one of its class whose overlap (IoU) is above `threshold`.
    """

    threshold: float

    def infer(self, boxes: TensorType, classes: TensorType, valid: TensorType) -> TensorType:
        if boxes.dtype not in ("float32", "float64") or classes.dtype != "int32" or valid.dtype != "bool":
            raise ShapeError(f"cannot suppress boxes {boxes} with classes {classes} and validity {valid}")
        if len(valid.shape) != 2 or boxes.shape != (*valid.shape, 4) or classes.shape != valid.shape:
            raise ShapeError(f"boxes {boxes.shape} do not match classes {classes.shape} and validity {valid.shape}")
        return valid

    def evaluate(self, boxes: Array, classes: Array, valid: Array) -> Array:
        kept = valid.copy()
        areas = np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)
        for batch, rank in np.ndindex(kept.shape):
            if kept[batch, rank]:
                box, later = boxes[batch, rank], np.s_[batch, rank + 1 :]
                sides = np.minimum(boxes[later][:, 2:], box[2:]) - np.maximum(boxes[later][:, :2], box[:2])
                shared = np.maximum(sides, 0).prod(-1)
                overlap = shared / (areas[batch, rank] + areas[later] - shared)
                kept[later] &= ~((overlap > self.threshold) & (classes[later] == classes[batch, rank]))
        return kept


def take(data: Tensor, index: Tensor, axis: int) -> Tensor:
    """Replace `axis` by the axes of an integer `index`, as `numpy.take` does in clip mode."""
    axis = normalize_axis(axis, data.ndim)
    taken = Gather(axis)(data, index.reshape(with_extent((1,) * data.ndim, axis, index.size)))
    return taken.reshape(data.shape[:axis] + index.shape + data.shape[axis + 1 :])

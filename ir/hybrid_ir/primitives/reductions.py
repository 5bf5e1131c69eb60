"""Primitives that combine elements along axes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_ir.extents import at_least, same
from hybrid_ir.primitives.elementwise import equal, not_equal, where
from hybrid_ir.primitives.sources import iota
from hybrid_ir.tensor import Axes, Gradients, Primitive, Tensor
from hybrid_ir.types import Array, DType, TensorType, highest, lowest, normalize_axes, sum_dtype

_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def reduction_identity(op: str, dtype: DType) -> float:
    return {"add": 0, "mul": 1, "max": lowest(dtype), "min": highest(dtype)}[op]


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combine with `op`, one of add, mul, max and min. Reduced axes stay, with extent 1."""

    op: str
    axes: tuple[int, ...]

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(tuple(1 if axis in self.axes else n for axis, n in enumerate(data.shape)), data.dtype)

    @property
    def ufunc(self) -> np.ufunc:
        return _UFUNCS[self.op]

    def total_dtype(self, dtype: DType) -> DType:
        # NumPy sums pairwise only along the last axis.
        return np.dtype("float64") if self.op == "add" and dtype.kind == "f" else sum_dtype(dtype)

    def evaluate(self, data: Array) -> Any:
        start = reduction_identity(self.op, data.dtype)
        total = self.ufunc.reduce(data, self.axes, self.total_dtype(data.dtype), keepdims=True, initial=start)
        return total.astype(data.dtype, copy=False)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        if self.op == "add":
            return [grad.broadcast_to(data.shape)]
        if self.op != "mul":
            return [where(equal(data, result), grad, 0)]  # every tie takes the full gradient
        # The product of the other elements, without dividing by a zero.
        zero = equal(data, 0)
        nonzero = where(zero, 1, data)
        other_zeros = zero.astype("int64").sum(self.axes, keepdims=True) - zero.astype("int64")
        return [grad * where(other_zeros > 0, 0, self(nonzero) / nonzero)]


@dataclass(frozen=True)
class CumulativeSum(Primitive):
    """Running totals along the last axis."""

    def infer(self, data: TensorType) -> TensorType:
        return data

    def evaluate(self, data: Array) -> Array:
        return np.cumsum(data, -1, "float64" if data.dtype.kind == "f" else "int64").astype(data.dtype)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [self(grad[..., ::-1])[..., ::-1]]


def reduce(op: str, data: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    listed = normalize_axes(axes, data.ndim)
    long_axes = tuple(axis for axis in listed if not same(data.shape[axis], 1))
    reduced = Reduce(op, long_axes)(data) if long_axes else data
    return reduced if keepdims else reduced.squeeze(listed)


def positions(data: Tensor, axes: Axes) -> Tensor:
    """Row-major positions within `axes`, shaped to broadcast against `data`."""
    listed = normalize_axes(axes, data.ndim)
    shape = tuple(n if axis in listed else 1 for axis, n in enumerate(data.shape))
    return iota(shape, "int32" if at_least(2**31 - 1, math.prod(shape)) else "int64")


def first_position(data: Tensor, extreme: Tensor, axes: Axes) -> Tensor:
    """Where along `axes` the maximum or minimum `extreme` first stands. A NaN counts as that extreme."""
    position = positions(data, axes)
    found = equal(data, extreme) | not_equal(data, data)
    return where(found, position, position.size - 1).min(axes, keepdims=True)

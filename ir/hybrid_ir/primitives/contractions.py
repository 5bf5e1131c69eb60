"""Matrix products and convolutions. Convolution operands are channels-first, with weights `(out, in / groups, ...)`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_ir.primitives.views import Fold, Unfold
from hybrid_ir.tensor import Gradients, Primitive, Tensor
from hybrid_ir.types import Array, Shape, ShapeError, TensorType, broadcast_shapes, common_dtype, sum_dtype
from hybrid_ir.window import Window


@dataclass(frozen=True)
class MatMul(Primitive):
    """Multiply over the last two axes; the others broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return TensorType((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), common_dtype(a, b))

    def evaluate(self, a: Array, b: Array) -> Any:
        return a @ b

    def vjp(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return grad @ b.mT, a.mT @ grad


def _grouped(array: Array, groups: int) -> Array:
    """`(batch, channels, ...)` as `(batch, groups, channels per group, everything else)`."""
    return array.reshape(len(array), groups, array.shape[1] // groups, int(np.prod(array.shape[2:])))


def _widened(array: Array) -> Array:
    return array.astype(sum_dtype(array.dtype), copy=False)


def _patches(data: Array, window: Window, groups: int) -> Array:
    """`(batch, groups, inputs of one filter, positions)`."""
    windows = Unfold(window).evaluate(data)
    positions = range(2, data.ndim)
    windows = np.moveaxis(windows, positions, range(-window.rank, 0))
    rows = int(np.prod(windows.shape[1 : data.ndim]))
    return _grouped(windows.reshape(len(data), rows, *windows.shape[data.ndim :]), groups)


def _filters(weight: Array, groups: int) -> Array:
    return _grouped(weight[None], groups)


@dataclass(frozen=True)
class Conv(Primitive):
    window: Window
    groups: int = 1

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        if (
            len(data.shape) != self.window.rank + 2
            or weight.shape[2:] != self.window.size
            or self.groups < 1
            or data.shape[1] != weight.shape[1] * self.groups
            or weight.shape[0] % self.groups
        ):
            raise ShapeError(
                f"data {data.shape} does not match weight {weight.shape}"
                f" for kernel {self.window.size} in {self.groups} group(s)"
            )
        shape = (data.shape[0], weight.shape[0], *self.window.positions(data.shape[2:]))
        return TensorType(shape, common_dtype(data, weight))

    def evaluate(self, data: Array, weight: Array) -> Any:
        product = _filters(weight, self.groups) @ _patches(data, self.window, self.groups)
        return product.reshape(len(data), len(weight), *self.window.positions(data.shape[2:]))

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor, weight: Tensor) -> Gradients:
        return (
            ConvDataGrad(self.window, self.groups, data.shape[2:])(grad, weight),
            ConvWeightGrad(self.window, self.groups)(data, grad),
        )


@dataclass(frozen=True)
class ConvDataGrad(Primitive):
    """The gradient of `Conv` for data of spatial shape `extents`, which is also transposed convolution."""

    window: Window
    groups: int
    extents: Shape

    def infer(self, grad: TensorType, weight: TensorType) -> TensorType:
        if len(weight.shape) > 1 and grad.shape:
            data = TensorType((grad.shape[0], weight.shape[1] * self.groups, *self.extents), grad.dtype)
            if Conv(self.window, self.groups).infer(data, weight) == grad:
                return data
        raise ShapeError(f"data {grad.shape} does not match weight {weight.shape} for the output size {self.extents}")

    def evaluate(self, grad: Array, weight: Array) -> Any:
        rank = self.window.rank
        patches = _filters(_widened(weight), self.groups).swapaxes(-1, -2) @ _grouped(_widened(grad), self.groups)
        windows = patches.reshape(len(grad), weight.shape[1] * self.groups, *self.window.size, *grad.shape[2:])
        total = Fold(self.window, self.extents).evaluate(np.moveaxis(windows, range(2, 2 + rank), range(-rank, 0)))
        return total.astype(grad.dtype, copy=False)

    def vjp(self, cotangent: Tensor, result: Tensor, grad: Tensor, weight: Tensor) -> Gradients:
        return (
            Conv(self.window, self.groups)(cotangent, weight),
            ConvWeightGrad(self.window, self.groups)(cotangent, grad),
        )


@dataclass(frozen=True)
class ConvWeightGrad(Primitive):
    window: Window
    groups: int

    def infer(self, data: TensorType, grad: TensorType) -> TensorType:
        weight = TensorType((grad.shape[1], data.shape[1] // self.groups, *self.window.size), data.dtype)
        if Conv(self.window, self.groups).infer(data, weight) != grad:
            raise ShapeError(f"{grad.shape} is not the result of convolving {data.shape}")
        return weight

    def evaluate(self, data: Array, grad: Array) -> Any:
        patches = _patches(_widened(data), self.window, self.groups)
        total = (_grouped(_widened(grad), self.groups) @ patches.swapaxes(-1, -2)).sum(0).astype(data.dtype, copy=False)
        return total.reshape(grad.shape[1], data.shape[1] // self.groups, *self.window.size)

    def vjp(self, cotangent: Tensor, result: Tensor, data: Tensor, grad: Tensor) -> Gradients:
        return (
            ConvDataGrad(self.window, self.groups, data.shape[2:])(grad, cotangent),
            Conv(self.window, self.groups)(data, cotangent),
        )

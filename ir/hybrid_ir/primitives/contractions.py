"""Matrix products and convolutions. Convolution operands are channels-first, with weights `(out, in / groups, ...)`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybrid_ir.primitives.views import Fold, Unfold
from hybrid_ir.tensor import Gradients, Node, Primitive, Tensor
from hybrid_ir.types import Array, DType, Shape, ShapeError, TensorType, broadcast_shapes, common_dtype, sum_dtype
from hybrid_ir.window import Window

# The channels that share a multiplier, in a weight of 4 bits.
GROUP = 32
# See `Accumulation`.
HEADROOM_RUN, HEADROOM = 16, 128


class Accumulation(NamedTuple):
    """For a narrow product: the dtype of its sums, which holds every value of both operands.

    Sums in int32 wrap. They are of uint8 times int8, and such a convolution has no padding: see `integer_product`.

    `has_headroom` is a promise about the second operand, of int8. Cut its channels into runs of HEADROOM_RUN, and deal
    each run's pairs in turn to two sets: in each set, the numbers of either sign add up to at most HEADROOM. Their
    products with any uint8 then add up within 16 bits.
    """

    dtype: DType
    has_headroom: bool = False


class Product(Primitive):
    """Sums of products of two operands. A narrow one has no gradient of its own."""

    accumulation: Accumulation | None

    def multiply(self, a: Array, b: Array) -> Any:
        raise NotImplementedError

    def evaluate(self, a: Array, b: Array) -> Any:
        if self.accumulation is None:
            return self.multiply(a, b)
        dtype = self.accumulation.dtype
        if dtype.kind == "f":
            return self.multiply(a.astype(dtype), b.astype(dtype))
        # Exact, and far faster than NumPy's product of integers.
        return self.multiply(a.astype("float64"), b.astype("float64")).astype("int64").astype(dtype)

    def vjp_all(self, grads: Gradients, node: Node) -> Gradients:
        return [None, None] if self.accumulation else super().vjp_all(grads, node)

    def result_dtype(self, a: TensorType, b: TensorType) -> DType:
        return self.accumulation.dtype if self.accumulation else common_dtype(a, b)


@dataclass(frozen=True)
class MatMul(Product):
    """Multiply over the last two axes; the others broadcast."""

    accumulation: Accumulation | None = None

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return TensorType((*batch, a.shape[-2], b.shape[-1]), self.result_dtype(a, b))

    def multiply(self, a: Array, b: Array) -> Any:
        return a @ b

    def vjp(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return grad @ b.mT, a.mT @ grad


@dataclass(frozen=True)
class GroupedMatMul(Primitive):
    """A uint8 matrix times one of 4-bit numbers, which are int8 from -8 to 7, and whose rows are in groups.

    Each group has an int8 multiplier for each column. The sums are int32.
    """

    def infer(self, a: TensorType, codes: TensorType, multipliers: TensorType) -> TensorType:
        (rows, depth), (groups, columns) = a.shape, multipliers.shape
        if codes.shape != (depth, columns) or depth != groups * GROUP:
            raise ShapeError(f"cannot multiply {a.shape} by {codes.shape} with multipliers of {multipliers.shape}")
        return TensorType((rows, columns), np.dtype("int32"))

    def evaluate(self, a: Array, codes: Array, multipliers: Array) -> Any:
        weight = codes * multipliers.astype("int16").repeat(GROUP, 0)
        return MatMul(Accumulation(np.dtype("int32"))).evaluate(a, weight)

    def vjp(self, grad: Tensor, result: Tensor, *operands: Tensor) -> Gradients:
        return [None] * len(operands)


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
class Conv(Product):
    window: Window
    groups: int = 1
    accumulation: Accumulation | None = None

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
        return TensorType(shape, self.result_dtype(data, weight))

    def multiply(self, data: Array, weight: Array) -> Any:
        product = _filters(weight, self.groups) @ _patches(data, self.window, self.groups)
        return product.reshape(len(data), len(weight), *self.window.positions(data.shape[2:]))

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor, weight: Tensor) -> Gradients:
        return (
            ConvDataGrad(self.window, self.groups, data.shape[2:])(grad, weight),
            ConvWeightGrad(self.window, self.groups)(data, grad),
        )


@dataclass(frozen=True)
class ConvDataGrad(Product):
    """The gradient of `Conv` for data of spatial shape `extents`, which is also transposed convolution."""

    window: Window
    groups: int
    extents: Shape
    accumulation: Accumulation | None = None

    def infer(self, grad: TensorType, weight: TensorType) -> TensorType:
        if len(weight.shape) > 1 and grad.shape:
            data = TensorType((grad.shape[0], weight.shape[1] * self.groups, *self.extents), grad.dtype)
            if Conv(self.window, self.groups, self.accumulation).infer(data, weight).shape == grad.shape:
                return TensorType(data.shape, self.result_dtype(grad, weight))
        raise ShapeError(f"data {grad.shape} does not match weight {weight.shape} for the output size {self.extents}")

    def multiply(self, grad: Array, weight: Array) -> Any:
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
class ConvWeightGrad(Product):
    window: Window
    groups: int
    accumulation: Accumulation | None = None

    def infer(self, data: TensorType, grad: TensorType) -> TensorType:
        weight = TensorType((grad.shape[1], data.shape[1] // self.groups, *self.window.size), data.dtype)
        if Conv(self.window, self.groups).infer(data, weight).shape != grad.shape:
            raise ShapeError(f"{grad.shape} is not the result of convolving {data.shape}")
        return TensorType(weight.shape, self.result_dtype(data, grad))

    def multiply(self, data: Array, grad: Array) -> Any:
        patches = _patches(_widened(data), self.window, self.groups)
        total = (_grouped(_widened(grad), self.groups) @ patches.swapaxes(-1, -2)).sum(0).astype(data.dtype, copy=False)
        return total.reshape(grad.shape[1], data.shape[1] // self.groups, *self.window.size)

    def vjp(self, cotangent: Tensor, result: Tensor, data: Tensor, grad: Tensor) -> Gradients:
        return (
            ConvDataGrad(self.window, self.groups, data.shape[2:])(grad, cotangent),
            Conv(self.window, self.groups)(data, cotangent),
        )

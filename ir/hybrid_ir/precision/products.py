"""Narrow products from their operands, and back."""

import dataclasses
from typing import Any

import numpy as np

from hybrid_ir.extents import same
from hybrid_ir.precision.marks import Coded, by_filter, holds_everywhere
from hybrid_ir.primitives.contractions import Accumulation, Conv, GroupedMatMul, MatMul, Product
from hybrid_ir.primitives.custom import with_gradient
from hybrid_ir.primitives.sources import constant, full
from hybrid_ir.primitives.views import Reshape, Transpose, pad
from hybrid_ir.tensor import Gradients, Node, Tensor
from hybrid_ir.types import DType, bfloat16
from hybrid_ir.window import Window

_INT32, _FLOAT32 = np.dtype("int32"), np.dtype("float32")


def accumulating(primitive: Any, accumulation: Accumulation | None) -> Product:
    return dataclasses.replace(primitive, accumulation=accumulation)  # type: ignore[no-any-return]


def precision_of(node: Node) -> str | None:
    """That of a narrow product."""
    primitive = node.primitive
    if isinstance(primitive, Product) and primitive.accumulation:
        return "bfloat16" if primitive.accumulation.dtype.kind == "f" else "int8"
    return "int4" if isinstance(primitive, GroupedMatMul) else None


def widened_product(node: Node) -> Tensor:
    """The result of a narrow product, from a plain one."""
    dtype, (a, b, *multipliers) = node.results[0].dtype, node.operands
    if multipliers:
        return a.astype(dtype) @ Coded(b, b, multipliers=multipliers[0], channel_axis=0).integers()
    return accumulating(node.primitive, None)(a.astype(dtype), b.astype(dtype))


@dataclasses.dataclass(frozen=True)
class PlainGradient:
    """The rule of a plain product, for a narrow one that stands in its place. It may round its own products too."""

    primitive: Product
    in_bfloat16: bool = False

    def __call__(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Gradients:
        grads = self.primitive.vjp(grad, result, a, b)
        if not self.in_bfloat16:
            return grads
        return [None if x is None else bfloat16_product(x.node.primitive, *x.node.operands) for x in grads]


def bfloat16_product(primitive: Any, a: Tensor, b: Tensor) -> Tensor:
    value = accumulating(primitive, Accumulation(_FLOAT32))(_rounded(a), _rounded(b))
    return with_gradient(value, PlainGradient(primitive, in_bfloat16=True), a, b)


def _rounded(tensor: Tensor) -> Tensor:
    """Before any transposes, so that a product and its gradients share one rounded copy."""
    node = tensor.node
    if isinstance(node.primitive, Transpose | Reshape):
        return node.primitive(_rounded(node.operands[0]))
    return tensor.astype(bfloat16())


def integer_product(
    primitive: MatMul | Conv,
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    has_headroom: bool = False,
) -> Tensor:
    """The product of int8 or uint8 operands, less zero points that broadcast to them, in int32."""
    primitive.infer(a.type._replace(dtype=_INT32), b.type._replace(dtype=_INT32))
    a, a_zero = _shifted(a, a_zero, np.dtype("uint8"))
    b, b_zero = _shifted(b, b_zero, np.dtype("int8"))
    accumulation = Accumulation(_INT32, has_headroom)
    if isinstance(primitive, Conv):
        sums = _convolution(primitive, a, b, a_zero, b_zero, accumulation)
    else:
        sums = _matrix_product(a, b, a_zero, b_zero, accumulation)
    return primitive(_centred(a, a_zero), _centred(b, b_zero)) if sums is None else sums


def _shifted(codes: Tensor, zero: Tensor | None, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """The same differences, from codes and a zero point of `dtype`. The latter has the rank of the codes."""
    if codes.dtype != dtype:
        zero = constant(0, codes.dtype) if zero is None else zero
        if holds_everywhere(zero, 128):
            return codes.astype(dtype) ^ 128, None
        codes, zero = (x.astype(dtype) ^ 128 for x in (codes, zero))
    if zero is None or holds_everywhere(zero, 0):
        return codes, None
    return codes, zero.reshape((1,) * (codes.ndim - zero.ndim) + zero.shape)


def _centred(codes: Tensor, zero: Tensor | None) -> Tensor:
    return codes.astype(_INT32) if zero is None else codes.astype(_INT32) - zero.astype(_INT32)


def is_constant_along(part: Tensor | None, *axes: int) -> bool:
    return part is None or all(same(part.shape[axis], 1) for axis in axes)


def _matrix_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, accumulation: Accumulation
) -> Tensor | None:
    """None if a zero point differs both along the sums and across them."""
    if not (is_constant_along(b_zero, -2) and (is_constant_along(a_zero, -1) or is_constant_along(a_zero, -2))):
        return None
    sums, wide = MatMul(accumulation)(a, b), b.astype(_INT32)
    if a_zero is not None and is_constant_along(a_zero, -1):
        sums = sums - a_zero.astype(_INT32) * wide.sum(-2, keepdims=True)
    elif a_zero is not None:
        sums = sums - (a_zero.astype(_INT32).mT * wide).sum(-2, keepdims=True)
    return sums if b_zero is None else sums - _centred(a, a_zero).sum(-1, keepdims=True) * b_zero.astype(_INT32)


def _convolution(
    conv: Conv, data: Tensor, weight: Tensor, zero: Tensor | None, weight_zero: Tensor | None, sums_in: Accumulation
) -> Tensor | None:
    """None unless the data's zero point is one for each sample or channel, and the weight's one for each filter."""
    spatial, filters = range(2, data.ndim), weight.shape[0]
    fits = is_constant_along(zero, 0, *spatial) or is_constant_along(zero, 1, *spatial)
    if not (fits and is_constant_along(weight_zero, 1, *spatial)):
        return None
    window, none = conv.window, (0,) * conv.window.rank
    inner, padded = Window(window.size, window.stride, window.dilation, none, none), data
    if not same(window.low + window.high, none * 2):
        widths = [(0, 0), (0, 0), *zip(window.low, window.high, strict=True)]
        padded = pad(data, widths, 0) if zero is None else pad(data ^ zero, widths, 0) ^ zero
    sums = Conv(inner, conv.groups, sums_in)(padded, weight)
    by_channel, wide = (1, filters, *(1,) * window.rank), weight.astype(_INT32)
    if zero is not None and is_constant_along(zero, 1):
        sums = sums - zero.astype(_INT32) * wide.sum(range(1, wide.ndim)).reshape(by_channel)
    elif zero is not None:
        offsets = by_filter(zero.astype(_INT32).reshape((zero.size,)), wide, 0, 1) * wide
        sums = sums - offsets.sum(range(1, wide.ndim)).reshape(by_channel)
    if weight_zero is None:
        return sums
    totals = integer_product(conv, data, full((conv.groups, *weight.shape[1:]), 1, "int8"), zero)
    batch, _, *extents = totals.shape
    if conv.groups > 1 and not same(conv.groups, filters):
        totals = totals.expand_dims(2).broadcast_to((batch, conv.groups, filters // conv.groups, *extents))
        totals = totals.reshape(sums.shape)
    return sums - totals * weight_zero.astype(_INT32).moveaxis(0, 1)

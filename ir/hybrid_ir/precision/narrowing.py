"""Gives each product that reads a marked tensor the precision that the mark asks for."""

import math
from collections.abc import Sequence

from hybrid_ir.extents import same
from hybrid_ir.graph import Graph
from hybrid_ir.precision import activations
from hybrid_ir.precision.marks import ROUNDED, Coded, coded_by, is_mark, standing_for
from hybrid_ir.precision.products import (
    PlainGradient,
    bfloat16_product,
    integer_product,
    is_constant_along,
)
from hybrid_ir.precision.views import moved
from hybrid_ir.primitives.contractions import Conv, GroupedMatMul, MatMul, Product
from hybrid_ir.primitives.custom import WithGradient, with_gradient
from hybrid_ir.primitives.elementwise import Elementwise
from hybrid_ir.primitives.indexing import Gather
from hybrid_ir.primitives.views import Broadcast, Concat, Reshape, Slice, Transpose
from hybrid_ir.tensor import Node, Tensor
from hybrid_ir.types import bfloat16

_ADD = Elementwise("add")
# So many products of two differences of bytes always fit int32.
_MOST_TERMS = 2**31 // 255**2


def narrow_products(graph: Graph) -> Graph:
    """A product that cannot use a weight's codes, as when it sums over another axis, reads its float32 value."""
    return graph.rewritten(_Narrower(graph).rewrite) if any(map(is_mark, graph.nodes)) else graph


class _Narrower:
    """What it knows of tensors, it knows of those of the new graph."""

    def __init__(self, graph: Graph) -> None:
        self._readers = graph.readers()
        self._coded: dict[Tensor, Coded] = {}
        self._rounded: dict[Tensor, Tensor] = {}  # the same values, not yet rounded
        self._shared: dict[Tensor, Coded] = {}  # inputs of convolutions, whose codes a shortcut may read

    def rewrite(self, node: Node, operands: Sequence[Tensor]) -> Tensor | None:
        primitive = node.primitive
        if isinstance(primitive, Product) and not primitive.accumulation:
            return self._product(primitive, *operands)
        if primitive == _ADD:
            return self._shortcut(node, operands)
        if not (is_mark(node) or any(x in self._coded or x in self._rounded for x in operands)):
            return None
        if len(node.results) != 1:
            return None
        result = primitive(*operands)
        if primitive is ROUNDED:
            self._rounded[result] = operands[1]
        elif coded := coded_by(result.node) or moved(primitive, list(map(self._coded.get, operands)), operands):
            if isinstance(primitive, Gather):  # so that only the rows that are read are widened
                return standing_for(coded.value(), result)
            self._coded[result] = coded
        elif isinstance(primitive, Gather) and operands[0] in self._rounded:
            rows = primitive(self._rounded[operands[0]].astype(bfloat16()), operands[1])
            return standing_for(rows.astype(result.dtype), result)
        elif isinstance(primitive, Broadcast | Concat | Reshape | Slice | Transpose):
            if all(operand in self._rounded for operand in operands):
                self._rounded[result] = primitive(*(self._rounded[operand] for operand in operands))
        elif isinstance(primitive, WithGradient) and operands[0] in self._coded:
            self._coded[result] = self._coded[operands[0]]
        return result

    def _product(self, primitive: Product, a: Tensor, b: Tensor) -> Tensor | None:
        if a in self._rounded or b in self._rounded:
            return bfloat16_product(primitive, self._rounded.get(a, a), self._rounded.get(b, b))
        if not isinstance(primitive, MatMul | Conv) or same(a.size, 0) or same(b.size, 0):
            return None
        left, right = self._coded.get(a), self._coded.get(b)
        if right and right.channel_axis is not None:
            value = self._convolution(primitive, a, right) if isinstance(primitive, Conv) else _matrix_product(a, right)
        elif left and left.channel_axis is not None and isinstance(primitive, MatMul):
            turned = moved(a.mT.node.primitive, [left], [a])
            value = turned and _matrix_product(b.mT, turned)
            value = None if value is None else value.mT
        else:
            value = _of_codes(primitive, left, right) if left and right else None
        return None if value is None else with_gradient(value, PlainGradient(primitive), a, b)

    def _convolution(self, conv: Conv, data: Tensor, weight: Coded) -> Tensor | None:
        scale, zero_point = weight.input_scale, weight.input_zero_point
        if weight.channel_axis != 1 or not (scale is None or same(scale.size, data.shape[1])):
            return None
        if not is_constant_along(weight.scale, *range(1, data.ndim)):
            return None
        if scale is None or zero_point is None:
            smoothed = data if scale is None else data * activations.by_channel(1 / scale, data)
            return _of_codes(conv, activations.by_sample(smoothed), weight)
        codes = activations.in_fixed_range(data, scale, zero_point)
        coded = Coded(codes, activations.by_channel(scale, data), activations.by_channel(zero_point, data))
        self._shared.setdefault(data, coded)
        sums = integer_product(conv, codes, weight.codes, coded.zero_point, has_headroom=True)
        return sums.astype(data.dtype) * weight.scale.moveaxis(0, 1)

    def _shortcut(self, node: Node, operands: Sequence[Tensor]) -> Tensor | None:
        """Only if the floats then need not be stored."""

        def operand(old: Tensor, new: Tensor) -> Tensor:
            others = [reader for reader in self._readers[old] if reader is not node]
            if new in self._shared and all(reader and isinstance(reader.primitive, Conv) for reader in others):
                return standing_for(self._shared[new].value(), new)
            return new

        return _ADD(*map(operand, node.operands, operands)) if any(x in self._shared for x in operands) else None


def _matrix_product(data: Tensor, weight: Coded) -> Tensor | None:
    """Each row has a range of its own, so only a convolution uses a weight's zero point for its input."""
    codes, smoothing = weight.codes, weight.input_scale
    if weight.channel_axis != codes.ndim - 2 or not (smoothing is None or same(smoothing.size, data.shape[-1])):
        return None
    rows, scale, low = activations.by_row(data if smoothing is None else data * (1 / smoothing))
    if weight.multipliers is None:
        sums = integer_product(MatMul(), rows, codes, has_headroom=True)
    else:
        matrix = rows.reshape((rows.size // codes.shape[0], codes.shape[0]))
        sums = GroupedMatMul()(matrix, codes, weight.multipliers).reshape((*data.shape[:-1], codes.shape[1]))
    totals = weight.integers().sum(-2, keepdims=True)
    return (sums.astype(data.dtype) * scale + low * totals.astype(data.dtype)) * weight.scale


def _of_codes(primitive: MatMul | Conv, a: Coded, b: Coded) -> Tensor | None:
    """None if a scale differs along the sums, or if they could leave int32, as those of `weight_codes` cannot."""
    if isinstance(primitive, Conv):
        summed = range(1, a.codes.ndim)
        fits = is_constant_along(a.scale, *summed) and is_constant_along(b.scale, *summed)
        terms = math.prod(b.codes.shape[1:])
    else:
        fits = is_constant_along(a.scale, -1) and is_constant_along(b.scale, -2)
        terms = b.codes.shape[-2]
    may_overflow = b.channel_axis is None and terms > _MOST_TERMS
    if not fits or may_overflow or a.channel_axis is not None:
        return None
    sums = integer_product(primitive, a.codes, b.codes, a.zero_point, b.zero_point, b.channel_axis is not None)
    return sums.astype(a.scale.dtype) * a.scale * (b.scale.moveaxis(0, 1) if isinstance(primitive, Conv) else b.scale)

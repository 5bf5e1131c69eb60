"""Primitives that fuse into any kernel: each gives one element of its result as an expression."""

import numpy as np

import hybrid_ir as ir
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import (
    ZERO,
    Clamp,
    Const,
    Expr,
    Index,
    Indices,
    Load,
    Position,
    compute_dtype,
    guard_for,
    select,
    weighted_sum,
)
from hybrid_codegen.kernel.view import dense_strides
from hybrid_codegen.lower.context import Scope, inline, source_indices
from hybrid_codegen.lower.fusion import only_splits
from hybrid_ir import DType, Shape, Tensor


def broadcast_indices(indices: Indices, shape: Shape) -> Indices:
    trailing = indices[len(indices) - len(shape) :]
    return tuple(ZERO if extent == 1 else index for index, extent in zip(trailing, shape, strict=True))


def number(value: float, dtype: DType) -> Const:
    with np.errstate(all="ignore"):
        return Const(np.asarray(value).astype(dtype).item(), compute_dtype(dtype))


def guarded_element(scope: Scope, tensor: Tensor, indices: Indices, fill: float) -> Expr:
    """An element of `tensor`, or `fill` where `indices` fall outside it."""
    padding = number(fill, tensor.dtype)
    if not tensor.size:
        return padding
    guard = guard_for(indices, tensor.shape)
    inside = scope.within(guard)
    value = inside.element(tensor, indices)
    if guard and isinstance(value, Load) and set(guard) <= set(value.guard):
        # A load has one fill, which is taken if padding further in has put checks of its own on it.
        has_own_fill = not set(value.guard) <= set(inside.guard)
        if not has_own_fill or repr(value.fill) == repr(padding.value):
            return Load(value.buffer, value.index, value.guard, padding.value)
    for check in guard:
        value = select(check, value, padding)
    return value


@source_indices.register
def _(primitive: ir.Transpose, result: Tensor, indices: Indices) -> Indices:
    return tuple(indices[primitive.axes.index(axis)] for axis in range(result.ndim))


@source_indices.register
def _(primitive: ir.Broadcast, result: Tensor, indices: Indices) -> Indices:
    return broadcast_indices(indices, result.node.operands[0].shape)


@source_indices.register
def _(primitive: ir.Slice, result: Tensor, indices: Indices) -> Indices:
    return tuple(index * kept.step + kept.start for index, kept in zip(indices, primitive.ranges, strict=True))


@source_indices.register
def _(primitive: ir.Unfold, result: Tensor, indices: Indices) -> Indices:
    window, lead = primitive.window, result.ndim - 2 * primitive.window.rank
    positions, taps = indices[lead : lead + window.rank], indices[lead + window.rank :]
    axes = zip(positions, window.stride, taps, window.dilation, window.low, strict=True)
    return indices[:lead] + tuple(at * stride + tap * gap - low for at, stride, tap, gap, low in axes)


@source_indices.register
def _(primitive: ir.Reshape, result: Tensor, indices: Indices) -> Indices:
    pieces = [(index, extent) for index, extent in zip(indices, result.shape, strict=True) if extent != 1]
    joined = []
    for extent in result.node.operands[0].shape:
        parts = []
        while extent != 1:
            index, size = pieces.pop(0)
            extent //= size
            parts.append((index, extent))
        joined.append(weighted_sum(parts))
    return tuple(joined)


@inline.register
def _(
    primitive: ir.Transpose | ir.Broadcast | ir.Slice | ir.Reshape, scope: Scope, result: Tensor, indices: Indices
) -> Expr | None:
    (source,) = result.node.operands
    if isinstance(primitive, ir.Reshape) and not only_splits(source.shape, result.shape):
        return None
    return scope.element(source, source_indices(primitive, result, indices))


@inline.register
def _(primitive: ir.Unfold, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    return guarded_element(scope, result.node.operands[0], source_indices(primitive, result, indices), primitive.fill)


@inline.register
def _(primitive: ir.Pad, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    inside = tuple(index - low for index, (low, _) in zip(indices, primitive.widths, strict=True))
    return guarded_element(scope, result.node.operands[0], inside, primitive.fill)


@inline.register
def _(primitive: ir.Constant, scope: Scope, result: Tensor, indices: Indices) -> Expr | None:
    if result.size != 1:
        return None
    value = primitive.evaluate()
    if np.isnan(value).any():  # a literal would lose its sign and payload, which `Bitcast` shows
        bits = value.view(f"i{value.itemsize}")
        return maths.reinterpret(number(bits.item(), bits.dtype), bits.dtype, result.dtype)
    return number(value.item(), result.dtype)


@inline.register
def _(primitive: ir.ExtentValue, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    return Position(ZERO + primitive.extent)


@inline.register
def _(primitive: ir.Iota, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    return maths.convert(Position(weighted_sum(zip(indices, dense_strides(result.shape), strict=True))), result.dtype)


@inline.register
def _(primitive: ir.Elementwise | ir.Select | ir.Cast, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    operands = [scope.element(x, broadcast_indices(indices, x.shape)) for x in result.node.operands]
    if isinstance(primitive, ir.Cast):
        return maths.convert(operands[0], primitive.dtype)
    if isinstance(primitive, ir.Select):
        return select(*operands)
    return maths.rounded(maths.elementwise(primitive.op, operands), result.dtype)


@inline.register
def _(primitive: ir.Bitcast, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    (source,) = result.node.operands
    return maths.reinterpret(scope.element(source, indices), source.dtype, primitive.dtype)


def indexed(scope: Scope, index: Tensor, indices: Indices, axis: int, extent: int) -> Indices:
    """`indices`, with the one at `axis` read from the tensor `index`. Clamping keeps any content safe."""
    position = Clamp(scope.element(index, broadcast_indices(indices, index.shape)), extent)
    return (*indices[:axis], Index({position: 1}), *indices[axis + 1 :])


@inline.register
def _(primitive: ir.Gather, scope: Scope, result: Tensor, indices: Indices) -> Expr:
    data, index = result.node.operands
    view = scope.lowering.view(data)
    return scope.load(view, indexed(scope, index, indices, primitive.axis, data.shape[primitive.axis]))

"""Primitives that write their results themselves: joins and calls into the runtime."""

import functools
import math
import struct
from collections.abc import Mapping

import numpy as np

import hybrid_ir as ir
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import FLOAT32, INT64
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece
from hybrid_codegen.lower.steps import HostCall, IndexCheck
from hybrid_codegen.plan import Routine
from hybrid_ir import DType, Node, Primitive, Tensor

_ROUTINE_TYPES = [FLOAT32, np.dtype("float64"), INT64]
# The runtime sorts rows this long in linear time, which beats selecting one element in so many, or more.
_RADIX_SORT_LENGTH, _SELECTED_ONE_IN = 96, 4
# Results that the graph uses, each with the place where it is wanted, if any.
Wanted = Mapping[Tensor, View | None]


@functools.singledispatch
def lower_opaque(primitive: Primitive, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    """Emit the work, and record a view for each wanted result."""
    raise NotImplementedError(f"the compiler has no lowering for {primitive}")


@lower_opaque.register
def _(primitive: ir.Concat, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    (result,), axis, drafts, start = node.results, primitive.axis, [], 0
    for part in node.operands:
        if part.size:
            drafts.append((part, start, lowering.draft(part)))
        start += part.shape[axis]
    order = max(drafts, key=lambda entry: ir.hint(entry[0].size))[2].preferred_order()
    view = wanted[result] or View.dense(result.shape, result.dtype, lowering.levels[result], order)
    for part, start, draft in drafts:
        lowering.commit(draft, view.window(ir.with_extent((0,) * result.ndim, axis, start), part.shape))
    lowering.views[result] = view


@lower_opaque.register
def _(primitive: ir.CheckIndex, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    indices = lowering.views[node.results[0]] = lowering.contiguous(lowering.view(node.operands[0]))
    lowering.emit(IndexCheck(primitive, indices, (node.label,)))


def converted(lowering: Lowering, view: View, dtype: DType, keep_order: bool = False) -> View:
    """A C-contiguous form of `view` in `dtype`. With `keep_order`, uint64 is moved into the range of int64."""
    if view.buffer.dtype == dtype:
        return lowering.contiguous(view)
    axes, indices = domain(view.shape)
    copy = View.dense(view.shape, dtype, view.level)
    value = maths.convert(view.load(indices), dtype)
    if keep_order and view.buffer.dtype == "uint64":
        value = value + ir.lowest(INT64)
    lowering.commit(Draft([Piece(axes, [Element(indices, value)])]), copy)
    return copy


def _rows(lowering: Lowering, data: Tensor, keep_order: bool = False) -> tuple[View, tuple[int, int, int]]:
    """`data` as a routine takes it, and the routine's first parameters."""
    dtype = np.promote_types(data.dtype, FLOAT32) if data.dtype.kind == "f" else INT64
    parameters = (_ROUTINE_TYPES.index(dtype), math.prod(data.shape[:-1]), data.shape[-1])
    return converted(lowering, lowering.view(data), dtype, keep_order), parameters


@lower_opaque.register
def _(primitive: ir.CumulativeSum, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    (result,), (source, parameters) = node.results, _rows(lowering, node.operands[0])
    totals = View.dense(result.shape, source.buffer.dtype, lowering.levels[result])
    lowering.emit(HostCall(Routine.CUMULATIVE_SUM, parameters, [source], [totals], (node.label,)))
    lowering.views[result] = converted(lowering, totals, result.dtype)


@lower_opaque.register
def _(primitive: ir.ArgSort, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    (result,), (source, rows) = node.results, _rows(lowering, node.operands[0], keep_order=True)
    count, length, level = result.shape[-1], source.shape[-1], lowering.levels[result]
    parameters = (*rows, int(primitive.descending))
    radix_sort_wins = ir.hint(length) >= _RADIX_SORT_LENGTH and ir.at_least(_SELECTED_ONE_IN * count, length)
    if primitive.count is None or radix_sort_wins:
        order = View.dense(source.shape, INT64, level)
        lowering.emit(HostCall(Routine.ARGSORT, parameters, [source], [order], (node.label,)))
        lowering.views[result] = lowering.contiguous(order.window((0,) * result.ndim, result.shape))
    else:
        lowering.views[result] = first = View.dense(result.shape, INT64, level)
        outputs = [first, View.dense((4 * count + 256,), INT64, level)]
        lowering.emit(HostCall(Routine.FIRST_IN_ORDER, (*parameters, count), [source], outputs, (node.label,)))


@lower_opaque.register
def _(primitive: ir.Suppress, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    (result,), level = node.results, lowering.levels[node.results[0]]
    inputs = [lowering.contiguous(lowering.view(operand)) for operand in node.operands]
    (threshold,) = struct.unpack("q", struct.pack("d", primitive.threshold))
    parameters = (_ROUTINE_TYPES.index(node.operands[0].dtype), *result.shape, threshold)
    lowering.views[result] = kept = View.dense(result.shape, result.dtype, level)
    scratch = View.dense((6 * result.shape[1] + 64,), INT64, level)
    lowering.emit(HostCall(Routine.SUPPRESS, parameters, inputs, [kept, scratch], (node.label,)))


@lower_opaque.register
def _(primitive: ir.Callback, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    inputs = [lowering.contiguous(lowering.view(operand)) for operand in node.operands]
    outputs = [View.dense(result.shape, result.dtype, lowering.levels[result]) for result in node.results]
    lowering.views.update(zip(node.results, outputs, strict=True))
    lowering.emit(HostCall(Routine.CALLBACK, (), inputs, outputs, (node.label,), primitive))

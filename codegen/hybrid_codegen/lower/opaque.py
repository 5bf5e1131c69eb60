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


def converted(lowering: Lowering, view: View, dtype: DType) -> View:
    """A C-contiguous form of `view` in `dtype`."""
    if view.buffer.dtype == dtype:
        return lowering.contiguous(view)
    axes, indices = domain(view.shape)
    copy = View.dense(view.shape, dtype, view.level)
    lowering.commit(Draft([Piece(axes, [Element(indices, maths.convert(view.load(indices), dtype))])]), copy)
    return copy


@lower_opaque.register
def _(primitive: ir.ArgSort | ir.CumulativeSum, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    (data,), (result,) = node.operands, node.results
    dtype = np.promote_types(data.dtype, FLOAT32) if data.dtype.kind == "f" else INT64
    parameters: tuple[int, ...] = (_ROUTINE_TYPES.index(dtype), math.prod(data.shape[:-1]), data.shape[-1])
    source, level = converted(lowering, lowering.view(data), dtype), lowering.levels[result]
    if isinstance(primitive, ir.ArgSort):
        routine, parameters, dtype = Routine.ARGSORT, (*parameters, int(primitive.descending)), INT64
    else:
        routine = Routine.CUMULATIVE_SUM
    output = View.dense(result.shape, dtype, level)
    lowering.emit(HostCall(routine, parameters, [source], [output], (node.label,)))
    lowering.views[result] = converted(lowering, output, result.dtype)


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

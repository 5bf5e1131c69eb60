"""Loops and branches: a body that is lowered once, on buffers that the plan slides along the sequences."""

from collections.abc import Collection, Sequence

import hybrid_ir as ir
from hybrid_codegen.kernel.expr import STATIC
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.context import Lowering
from hybrid_codegen.lower.graph import GraphLowering
from hybrid_codegen.lower.in_place import write_in_place
from hybrid_codegen.lower.opaque import Wanted, lower_opaque
from hybrid_codegen.lower.reductions import constant_draft
from hybrid_codegen.lower.steps import Repeat, Slider
from hybrid_ir import Graph, Node


@lower_opaque.register
def _(primitive: ir.Scan, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    level, count, sliders = len(lowering.blocks) - 1, primitive.length, []
    positions = [at for at, result in enumerate(node.results) if result in wanted]
    stacked = [at for at in positions if at >= primitive.carries]
    carried, read = _needed(primitive, positions)

    def row(whole: View) -> View:
        first, stride = (count - 1, -whole.strides[0]) if primitive.reverse else (0, whole.strides[0])
        buffer = View.dense(whole.shape[1:], whole.buffer.dtype, level + 1).buffer
        sliders.append(Slider(buffer, whole.buffer, whole.offset + first * whole.strides[0], stride))
        return View(buffer, whole.shape[1:], whole.strides[1:])

    def inside(view: View) -> View:
        """The same memory as a buffer of the loop's own level, so that no work on it moves out of the loop."""
        return row(View(view.buffer, (count, *view.shape), (0, *view.strides), view.offset))

    def argument(at: int) -> View:
        if at < primitive.carries:
            return inside(lowering.views[node.results[at]])
        view = lowering.view(node.operands[at])
        if at < primitive.carries + primitive.sequences:
            return row(view)
        return inside(view) if primitive.is_branch and view.level != STATIC else view

    for at in carried:
        lowering.views[node.results[at]] = state = View.dense(*node.results[at].type, level)
        lowering.copy(lowering.view(node.operands[at]), state)
    for result in (node.results[at] for at in stacked):
        lowering.views[result] = stack = wanted[result] or View.staggered(*result.type, level)
        if primitive.bounded and result.size and node.results.index(result) < primitive.carries + primitive.outputs:
            lowering.commit(constant_draft(result, 0), stack)
    if not count:
        return
    arguments, homes = list(map(argument, read)), [row(lowering.views[node.results[at]]) for at in stacked]
    body = _body(primitive, carried, read, stacked)
    lowering.blocks.append([])
    GraphLowering(lowering, body, arguments).run(body.outputs, homes)
    steps = write_in_place(lowering.blocks.pop(), lowering.duplicates, [slider.buffer for slider in sliders])
    used = {buffer.memory for step in steps for buffer in (*step.reads, *step.writes)}
    bound = lowering.views[node.results[0]].buffer if primitive.bounded else None
    sliders = [slider for slider in sliders if slider.buffer in used]
    lowering.blocks[level].append(Repeat(count, sliders, steps, (node.label,), bound, primitive.reverse))


def _needed(loop: ir.Scan, results: Collection[int]) -> tuple[list[int], list[int]]:
    """The positions of the carries that these results depend on, and of the inputs of the body that those read."""
    body, needed = loop.body, {*results, *([0] if loop.bounded else [])}
    while True:
        outputs = [body.outputs[at] for at in needed]
        used = {*outputs, *(operand for node in Graph(body.inputs, outputs).nodes for operand in node.operands)}
        read = {at for at, tensor in enumerate(body.inputs) if tensor in used}
        carries = {at for at in read | needed if at < loop.carries}
        if carries <= needed:
            return sorted(carries), sorted(carries | read)
        needed |= carries


def _body(loop: ir.Scan, carried: Sequence[int], read: Sequence[int], stacked: Sequence[int]) -> Graph:
    """A copy for this lowering alone, which replaces its carries in place."""
    body = loop.body
    fresh = [ir.placeholder(*body.inputs[at].type) for at in read]
    results = Graph([body.inputs[at] for at in read], [body.outputs[at] for at in (*carried, *stacked)]).inline(fresh)
    changed = {at: new for at, new in enumerate(results[: len(carried)]) if new is not fresh[at]}
    return ir.fuse_attention(ir.simplify(Graph(fresh, results[len(carried) :], changed)))

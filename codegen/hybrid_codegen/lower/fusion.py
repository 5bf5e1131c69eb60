"""Decides which tensors are stored. Every other one is recomputed inside the kernels that use it.

A kernel has at most one anchor (a reduction, a matrix product, a convolution), which sets its loops; the elementwise
work after it becomes its epilogue. These choices only affect speed: lowering stores whatever it finds it must.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid_codegen.costs import Costs
from hybrid_ir import Node, Shape, Tensor, hint

CONTRACTIONS = (ir.Product, ir.GroupedMatMul)
ANCHORS = (*CONTRACTIONS, ir.Reduce, ir.Fold)
POINTWISE = (ir.Elementwise, ir.Select, ir.Cast, ir.Bitcast)
ATTENTION = (ir.Attention, ir.AttentionGradient)
# These write their results themselves.
OPAQUE = (
    *ATTENTION,
    ir.Concat,
    ir.Scattering,
    ir.ArgSort,
    ir.CumulativeSum,
    ir.Suppress,
    ir.CheckIndex,
    ir.Callback,
    ir.Scan,
)

_ARITHMETIC = {"add", "sub", "mul", "max", "min", "neg", "abs", "floor", "ceil", "trunc", "rint"}
_SINGLE_INSTRUCTIONS = {*_ARITHMETIC, "and", "or", "xor", "shl", "shr", *ir.COMPARISONS}
# Bounds how deep the compiler recurses.
_MAX_DEPTH = 100


class _Inlined(NamedTuple):
    """What evaluating a tensor in place takes."""

    instructions: int = 0
    depth: int = 0
    loads: int = 0  # in elements
    anchor: Node | None = None


class _Uses(NamedTuple):
    in_memory: set[Tensor]  # whatever is fused
    shared: set[Tensor]  # would be computed more than once
    broadcast: set[Tensor]  # each element is used at several positions


def is_view(node: Node) -> bool:
    if isinstance(node.primitive, ir.Unfold):
        return not any(node.primitive.window.low + node.primitive.window.high)
    return isinstance(node.primitive, ir.Reshape | ir.Transpose | ir.Broadcast | ir.Slice)


def is_immediate(node: Node) -> bool:
    """Whether the code can spell the value out, with no load."""
    is_number = isinstance(node.primitive, ir.Constant) and node.results[0].size == 1
    return is_number or isinstance(node.primitive, ir.Iota | ir.ExtentValue)


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def only_splits(before: Shape, after: Shape) -> bool:
    """Whether a reshape joins no axes, so that the old index is an affine function of the new."""
    pieces = list(squeezed(after))
    for extent in squeezed(before):
        while extent not in (0, 1) and pieces and (rest := ir.exact_quotient(extent, pieces[0])) is not None:
            extent, pieces = rest, pieces[1:]
        if extent != 1:
            return False
    return True


def keeps_positions(node: Node, operand: Tensor) -> bool:
    """Whether each element of the result comes from the same element of `operand`."""
    same = squeezed(operand.shape) == squeezed(node.results[0].shape)
    return same and isinstance(node.primitive, (*POINTWISE, ir.Reshape))


def _needs_memory(node: Node, position: int) -> bool:
    primitive = node.primitive
    if isinstance(primitive, ir.Reshape):
        return not only_splits(node.operands[0].shape, primitive.shape)
    if isinstance(primitive, ir.Gather):
        return position == 0
    return isinstance(primitive, (*CONTRACTIONS, *ATTENTION, ir.Scan))


def _instructions(node: Node, costs: Costs) -> int:
    primitive = node.primitive
    if is_view(node) or is_immediate(node):
        return 0
    if isinstance(primitive, ir.Elementwise) and primitive.op not in _SINGLE_INSTRUCTIONS:
        count = costs.division if primitive.op in ("div", "sqrt") else costs.function
    elif isinstance(primitive, ir.Cast) and ir.is_bfloat16(primitive.dtype):
        count = costs.emulated
    else:
        count = 1
    is_emulated = node.results[0].dtype == "float16" or isinstance(primitive, ir.Gather)
    return count * costs.emulated if is_emulated else count


def group_updates(updates: Mapping[Tensor, Tensor]) -> list[list[Tensor]]:
    """The updated tensors, grouped where their new values share elementwise work or read each other."""
    groups = {target: [target] for target in updates}
    reached_from = {target: target for target in updates}
    for target, value in updates.items():
        waiting = [value]
        while waiting:
            tensor = waiting.pop()
            if tensor in reached_from:
                ours, theirs = groups[target], groups[reached_from[tensor]]
                if ours is not theirs and ours[0].shape == theirs[0].shape:
                    theirs += ours
                    groups.update(dict.fromkeys(ours, theirs))
            elif tensor.shape == target.shape and isinstance(tensor.node.primitive, POINTWISE):
                reached_from[tensor] = target
                waiting += tensor.node.operands
    return list({id(group): group for group in groups.values()}.values())


def choose_stored(
    nodes: Sequence[Node],
    outputs: Iterable[Tensor],
    updates: Iterable[Sequence[Tensor]],
    levels: Mapping[Tensor, int],
    costs: Costs,
) -> set[Tensor]:
    """`updates` holds the new values of each group, which one kernel computes."""
    nodes = [node for node in nodes if node.results]
    chooser = _Chooser(_find_uses(nodes, outputs, updates), levels, costs)
    for node in nodes:
        chooser.visit(node)
    return chooser.stored


class _Chooser:
    """Goes through the nodes in order, and inlines each until there is a reason to store it."""

    def __init__(self, uses: _Uses, levels: Mapping[Tensor, int], costs: Costs) -> None:
        self.stored = set(uses.in_memory)
        self._uses = uses
        self._levels = levels
        self._costs = costs
        self._inlined: dict[Tensor, _Inlined] = {}

    def visit(self, node: Node) -> None:
        result, primitive = node.results[0], node.primitive
        self._store_operands_that_cannot_fuse(node)
        is_table = isinstance(primitive, ir.Constant) and not is_immediate(node)
        if isinstance(primitive, OPAQUE) or is_table:
            self.stored.update(node.results)
        elif isinstance(primitive, ANCHORS):
            self._inlined[result] = _Inlined(instructions=1, depth=1, loads=hint(result.size), anchor=node)
        else:
            self._inlined[result] = self._on_top_of_operands(node)
        work = self._work(result)
        is_too_large = work.instructions > self._costs.max_inlined or work.depth > _MAX_DEPTH
        repeats_work = result in self._uses.shared and work.instructions > 0
        if is_too_large or (repeats_work and not self._worth_recomputing(result, work)):
            self.stored.add(result)

    def _work(self, tensor: Tensor) -> _Inlined:
        if tensor in self._inlined and tensor not in self.stored:
            return self._inlined[tensor]
        return _Inlined(loads=hint(tensor.size))

    def _store_operands_that_cannot_fuse(self, node: Node) -> None:
        anchors = [anchor for operand in node.operands if (anchor := self._work(operand).anchor)]
        latest = max(anchors, key=lambda anchor: anchor.serial, default=None)
        for operand in node.operands:
            work = self._work(operand)
            is_epilogue = work.anchor is latest and keeps_positions(node, operand)
            # Each part of a join has a kernel of its own, which writes straight into the result.
            anchor_fuses = is_epilogue or isinstance(node.primitive, ir.Concat)
            changes_less_often = self._levels[operand] < self._levels[node.results[0]]
            if (work.anchor and not anchor_fuses) or (work.instructions and changes_less_often):
                self.stored.add(operand)

    def _on_top_of_operands(self, node: Node) -> _Inlined:
        parts = [self._work(operand) for operand in dict.fromkeys(node.operands)]
        own, size = _instructions(node, self._costs), hint(node.results[0].size)
        return _Inlined(
            instructions=own + sum(part.instructions for part in parts),
            depth=max(own, 1) + max((part.depth for part in parts), default=0),
            loads=sum(min(part.loads, size) if is_view(node) else part.loads for part in parts),
            anchor=next((part.anchor for part in parts if part.anchor), None),
        )

    def _worth_recomputing(self, tensor: Tensor, work: _Inlined) -> bool:
        costs = self._costs
        if work.anchor:
            return False
        if tensor.size == 1:
            # Chains of conditions would make kernels differ that could otherwise share their code.
            return work.instructions <= costs.scalar_worth_recomputing and tensor.dtype != "bool"
        is_cheap = work.instructions <= costs.worth_recomputing and tensor not in self._uses.broadcast
        return is_cheap and work.loads < costs.loads_worth_repeating * hint(tensor.size)


def _find_uses(nodes: Sequence[Node], outputs: Iterable[Tensor], updates: Iterable[Sequence[Tensor]]) -> _Uses:
    """Goes from the results back, and follows which kernels would compute each tensor if nothing were stored."""
    uses = _Uses(in_memory=set(outputs), shared=set(), broadcast=set())
    # A kernel is known by its group of updates, by the tensor that it stores, or by the operand that it reads.
    kernels: dict[Tensor, set[object]] = defaultdict(set)
    for number, group in enumerate(updates):
        for value in group:
            kernels[value].add(number)
    for node in reversed(nodes):
        result = node.results[0]
        computed_in = kernels[result]
        if is_view(node):
            # A view of memory is free, so what it shows is stored in its place, unless that is larger.
            if result in uses.in_memory and hint(result.size) >= hint(node.operands[0].size):
                uses.in_memory.remove(result)
                uses.in_memory.add(node.operands[0])
            elif result in uses.in_memory:
                computed_in = computed_in | {result}
        elif result in uses.in_memory or result in uses.broadcast or len(computed_in) > 1:
            uses.shared.add(result)
            computed_in = {result}
        has_own_loops = isinstance(node.primitive, (*ANCHORS, *OPAQUE))
        for position, operand in enumerate(node.operands):
            if len(kernels[operand]) < 2:  # only whether there are several matters
                kernels[operand] |= {(node, position)} if has_own_loops else computed_in
            if _needs_memory(node, position):
                uses.in_memory.add(operand)
            grows = hint(operand.size) < hint(result.size) and not (has_own_loops or isinstance(node.primitive, ir.Pad))
            if grows or (is_view(node) and result in uses.broadcast):
                uses.broadcast.add(operand)
    return uses

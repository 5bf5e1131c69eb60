"""Decides which tensors are stored. Every other one is recomputed inside the kernels that use it.

A kernel has at most one anchor (a reduction, a matrix product, a convolution), which sets its loops; the elementwise
work after it becomes its epilogue. These choices only affect speed: lowering stores whatever it finds it must.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid_ir import Node, Shape, Tensor

CONTRACTIONS = (ir.MatMul, ir.Conv, ir.ConvDataGrad, ir.ConvWeightGrad)
ANCHORS = (*CONTRACTIONS, ir.Reduce, ir.Fold)
POINTWISE = (ir.Elementwise, ir.Select, ir.Cast)
# These write their results themselves.
OPAQUE = (ir.Concat, ir.ScatterAdd, ir.ArgSort, ir.CumulativeSum, ir.Suppress, ir.CheckIndex, ir.Callback, ir.Scan)

_SINGLE_INSTRUCTIONS = {*"add sub mul max min neg abs and or xor shr floor ceil trunc rint".split(), *ir.COMPARISONS}  # noqa: SIM905
# Costs are in instructions. Up to _CHEAP, computing twice beats a trip through memory.
_CHEAP, _DIVISION, _FUNCTION = 4, 5, 25
# These bound the size of a kernel, and how deep the compiler recurses.
_MAX_COST, _MAX_DEPTH = 600, 100


class _Inlined(NamedTuple):
    """What evaluating a tensor in place takes."""

    cost: int = 0
    depth: int = 0
    loads: int = 0  # in elements
    anchor: Node | None = None


def is_view(node: Node) -> bool:
    if isinstance(node.primitive, ir.Unfold):
        return not any(node.primitive.window.low + node.primitive.window.high)
    return isinstance(node.primitive, ir.Reshape | ir.Transpose | ir.Broadcast | ir.Slice)


def is_immediate(node: Node) -> bool:
    return isinstance(node.primitive, ir.Iota) or (
        isinstance(node.primitive, ir.Constant) and node.results[0].size == 1
    )


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def only_splits(before: Shape, after: Shape) -> bool:
    """Whether a reshape joins no axes, so that the old index is an affine function of the new."""
    pieces = list(squeezed(after))
    for extent in squeezed(before):
        while extent > 1 and pieces and pieces[0] and extent % pieces[0] == 0:
            extent //= pieces.pop(0)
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
    return isinstance(primitive, (*CONTRACTIONS, ir.Scan))


def _instructions(node: Node) -> int:
    primitive, cost = node.primitive, 0 if is_view(node) or is_immediate(node) else 1
    if isinstance(primitive, ir.Elementwise) and primitive.op not in _SINGLE_INSTRUCTIONS:
        cost = _DIVISION if primitive.op in ("div", "sqrt") else _FUNCTION
    return cost * 8 if node.results[0].dtype == "float16" or isinstance(primitive, ir.Gather) else cost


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
    nodes: Sequence[Node], outputs: Iterable[Tensor], updates: Iterable[Sequence[Tensor]], levels: Mapping[Tensor, int]
) -> set[Tensor]:
    """`updates` holds the new values of each group, which one kernel computes."""
    stored, shared, expanded = _find_sharing(nodes, outputs, updates)
    inlined: dict[Tensor, _Inlined] = {}

    def state(tensor: Tensor) -> _Inlined:
        return inlined[tensor] if tensor in inlined and tensor not in stored else _Inlined(loads=tensor.size)

    for node in nodes:
        if not node.results:
            continue
        result, primitive = node.results[0], node.primitive
        anchors = [anchor for operand in node.operands if (anchor := state(operand).anchor)]
        latest = max(anchors, key=lambda anchor: anchor.serial, default=None)
        for operand in node.operands:
            cost, _, _, anchor = state(operand)
            fuses = isinstance(primitive, ir.Concat) or (anchor is latest and keeps_positions(node, operand))
            if (anchor and not fuses) or (cost and levels[operand] < levels[result]):
                stored.add(operand)
        if isinstance(primitive, OPAQUE) or (isinstance(primitive, ir.Constant) and not is_immediate(node)):
            stored.update(node.results)
        elif isinstance(primitive, ANCHORS):
            inlined[result] = _Inlined(1, 1, result.size, node)
        else:
            parts, own = [state(operand) for operand in set(node.operands)], _instructions(node)
            inlined[result] = _Inlined(
                own + sum(part.cost for part in parts),
                max(own, 1) + max((part.depth for part in parts), default=0),
                sum(min(part.loads, result.size) if is_view(node) else part.loads for part in parts),
                next((part.anchor for part in parts if part.anchor), None),
            )
        cost, depth, loads, anchor = state(result)
        if result.size == 1:  # computed once per task, wherever it stands
            # Chains of conditions would make kernels differ that could otherwise share their code.
            repeatable = not anchor and cost <= 3 * _FUNCTION and result.dtype != "bool"
        else:
            repeatable = not anchor and cost <= (0 if result in expanded else _CHEAP) and loads < 1.6 * result.size
        if cost > _MAX_COST or depth > _MAX_DEPTH or (result in shared and cost and not repeatable):
            stored.add(result)
    return stored


def _find_sharing(
    nodes: Sequence[Node], outputs: Iterable[Tensor], updates: Iterable[Sequence[Tensor]]
) -> tuple[set[Tensor], set[Tensor], set[Tensor]]:
    """The tensors that must be in memory, those that would be computed more than once, and those broadcast."""
    stored, shared, expanded = set(outputs), set[Tensor](), set[Tensor]()
    kernels: dict[Tensor, set[object]] = defaultdict(set)
    for number, group in enumerate(updates):
        for value in group:
            kernels[value].add(number)
    for node in reversed(nodes):
        if not node.results:
            continue
        result, users = node.results[0], kernels[node.results[0]]
        if is_view(node):
            if result in stored and result.size >= node.operands[0].size:
                stored.remove(result)
                stored.add(node.operands[0])
            users = users | {result} if result in stored else users
        elif result in stored or result in expanded or len(users) > 1:
            shared.add(result)
            users = {result}
        for position, operand in enumerate(node.operands):
            separate = isinstance(node.primitive, (*ANCHORS, *OPAQUE))
            if len(kernels[operand]) < 2:
                kernels[operand] |= {(node, position)} if separate else users
            if _needs_memory(node, position):
                stored.add(operand)
            repeats = operand.size < result.size and not (separate or isinstance(node.primitive, ir.Pad))
            if repeats or (is_view(node) and result in expanded):
                expanded.add(operand)
    return stored, shared, expanded

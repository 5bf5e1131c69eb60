"""Moves elementwise work ahead of the reshapes and transposes that follow a product, so that it can be its epilogue.

A product over the last axis of a batch of sequences is a matrix product and a reshape, and its bias comes after both.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import hybrid_ir as ir
from hybrid_codegen.lower.fusion import CONTRACTIONS, POINTWISE, keeps_positions
from hybrid_ir import Graph, Node, Primitive, Shape, Tensor


class _Shown(NamedTuple):
    """A tensor as views of `source`, which is a product or elementwise work on one."""

    source: Tensor
    views: tuple[Primitive, ...] = ()


def move_into_epilogues(graph: Graph) -> Graph:
    readers = graph.readers()
    shown: dict[Tensor, _Shown] = {}

    def has_only_an_epilogue(tensor: Tensor) -> bool:
        """Otherwise it is stored anyway."""
        return len(readers[tensor]) == 1 or all(
            reader and isinstance(reader.primitive, POINTWISE) and keeps_positions(reader, tensor)
            for reader in readers[tensor]
        )

    def rebuild(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
        primitive, operands = node.primitive, [copies[operand] for operand in node.operands]
        after = [shown[x] for x in node.operands if x in shown and has_only_an_epilogue(x)]
        if len(node.results) != 1 or not (after or isinstance(primitive, CONTRACTIONS)):
            return Node(primitive, operands, node.label)
        (result,) = node.results
        if isinstance(primitive, POINTWISE) and (moved := _ahead_of_views(node, operands, after, shown)):
            shown[result] = moved
            return _through(moved, node.label).node
        copy = Node(primitive, operands, node.label)
        if isinstance(primitive, ir.Reshape | ir.Transpose):
            shown[result] = after[0]._replace(views=(*after[0].views, primitive))
        elif isinstance(primitive, (*CONTRACTIONS, *POINTWISE)):
            shown[result] = _Shown(copy.results[0])
        return copy

    if not any(isinstance(node.primitive, CONTRACTIONS) for node in graph.nodes):
        return graph
    results, count = graph.inline(graph.inputs, rebuild), len(graph.outputs)
    return ir.simplify(Graph(graph.inputs, results[:count], dict(zip(graph.updates, results[count:], strict=True))))


def _through(shown: _Shown, label: str) -> Tensor:
    tensor = shown.source
    for view in shown.views:
        (tensor,) = Node(view, [tensor], label).results
    return tensor


def _ahead_of_views(
    node: Node, operands: list[Tensor], candidates: list[_Shown], shown: Mapping[Tensor, _Shown]
) -> _Shown | None:
    source, views = max(candidates, key=lambda candidate: candidate.source.node.serial)
    shape = node.results[0].shape
    is_whole = any(x in shown and shown[x] == (source, views) and ir.same(x.shape, shape) for x in node.operands)
    if not (views and is_whole and source.size):
        return None
    only_reshapes = all(isinstance(view, ir.Reshape) for view in views)
    moved = []
    for original, operand in zip(node.operands, operands, strict=True):
        twin = shown.get(original)
        if twin and twin.views == views and ir.same(twin.source.shape, source.shape):
            moved.append(twin.source)
        elif ir.same(operand.size, 1):
            moved.append(operand.reshape(()))
        elif only_reshapes and (fitting := _beside(operand.shape, shape, source.shape)):
            moved.append(operand.reshape(fitting))
        else:
            return None
    return _Shown(Node(node.primitive, moved, node.label).results[0], views)


def _beside(operand: Shape, after: Shape, before: Shape) -> Shape | None:
    """The shape that broadcasts to `before` as `operand` does to `after`, if it spans the last axes of both."""
    spanned = tuple(itertools.dropwhile(lambda extent: ir.same(extent, 1), operand))
    if not ir.same(spanned, after[-len(spanned) :]):
        return None
    tails = (before[axis:] for axis in reversed(range(len(before))))
    return next((tail for tail in tails if ir.same(math.prod(tail), math.prod(spanned))), None)

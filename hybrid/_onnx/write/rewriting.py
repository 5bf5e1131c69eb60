"""Replacing the nodes of a graph, from its results backwards, so that a rule may take in several nodes at once."""

from collections.abc import Callable, Mapping

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.write.calls import Call, NamedSize, Omitted, Replacement, known
from hybrid_ir import Graph, Node, Tensor
from hybrid_ir.graph import _replacement_of

# Larger tables stay as the few nodes that compute them, which runtimes fold when they load the file.
_MAX_FOLDED = 4096


def rewrite(graph: Graph, rule: Callable[[Node], Replacement | None]) -> Graph:
    """Apply `rule` to each node that is still needed, and to the nodes that it makes. None keeps a node."""
    copies = {tensor: tensor for tensor in graph.inputs}
    replacements: dict[Node, tuple[Tensor, ...] | None] = {}
    waiting = list(graph.results)[::-1]
    while waiting:
        tensor = waiting[-1]
        if tensor in copies:
            waiting.pop()
            continue
        node = tensor.node
        if node not in replacements:
            replacements[node] = _replacement_of(node, rule)
        replaced = replacements[node]
        needed = node.operands if replaced is None else [replaced[node.results.index(tensor)]]
        if missing := [x for x in needed if x not in copies]:
            waiting += reversed(missing)
        elif replaced is None:
            copy = Node(node.primitive, [copies[x] for x in needed], node.label)
            copies.update(zip(node.results, copy.results, strict=True))
        else:
            copies[tensor] = copies[needed[0]]
    return Graph(graph.inputs, [copies[output] for output in graph.outputs])


def folded(node: Node) -> Tensor | None:
    """A constant in place of a small result that follows from constants."""
    primitive, (result, *others) = node.primitive, node.results
    if (
        others
        or not primitive.pure
        or isinstance(primitive, ir.Constant | ir.Broadcast | ir.Scan | Call | NamedSize | Omitted)
    ):
        return None
    arrays = [known(operand) for operand in node.operands]
    if any(array is None for array in arrays) or ir.sizes_of(primitive) or result.size > _MAX_FOLDED:
        return None
    with np.errstate(all="ignore"):
        return ir.constant(primitive.evaluate(*arrays), result.dtype)


def fold_constants(graph: Graph) -> Graph:
    def rebuild(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
        copy = Node(node.primitive, [copies[operand] for operand in node.operands], node.label)
        return copy if (constant := folded(copy)) is None else constant.node

    return Graph(graph.inputs, graph.inline(graph.inputs, rebuild))

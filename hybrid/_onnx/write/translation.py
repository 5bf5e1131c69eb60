"""From a graph of primitives to one of ONNX's operators."""

from collections import Counter

import hybrid_ir as ir

# These register their rules and idioms.
from hybrid._onnx.write import (  # noqa: F401
    activations,
    elementwise,
    indexing,
    layers,
    loops,
    pooling,
    recurrent,
    reductions,
    views,
    windows,
)
from hybrid._onnx.write.calls import Call, NamedSize, Omitted, Replacement, UnwritableError, spell
from hybrid._onnx.write.matching import Surroundings, recognised
from hybrid._onnx.write.narrow import without_narrow_product
from hybrid._onnx.write.rewriting import fold_constants, folded, rewrite
from hybrid_ir import Graph, Node, Tensor


def translate(graph: Graph, opset: int) -> Graph:
    """The same outputs from calls, constants and named sizes alone. Idioms go first, while their parts can be seen."""
    graph = ir.simplify(fold_constants(ir.simplify(graph)))
    # No idiom or rule then meets a narrow product.
    graph = ir.simplify(rewrite(graph, without_narrow_product))
    uses = Counter([*graph.outputs, *(operand for node in graph.nodes for operand in node.operands)])

    def as_idiom(node: Node) -> Replacement | None:
        found = recognised(node, Surroundings(opset, uses))
        return loops.without_unused_stacks(node, uses) if found is None else found

    graph = ir.simplify(rewrite(graph, as_idiom))
    return ir.simplify(rewrite(graph, _spelled))


def _spelled(node: Node) -> Replacement | None:
    primitive, result = node.primitive, node.results[0]
    if isinstance(primitive, Call | ir.Constant | NamedSize | Omitted):
        return None
    if (constant := folded(node)) is not None:
        return constant
    if len(node.results) == 1 and ir.same(result.size, 0) and not isinstance(primitive, ir.Broadcast):
        return ir.zeros_like(result)
    try:
        return spell(primitive, result, *node.operands)
    except UnwritableError as error:
        raise UnwritableError(f"{error}, at node {node.label}" if node.label else error) from None


@spell.register
def _with_gradient(primitive: ir.WithGradient, result: Tensor, value: Tensor, *others: Tensor) -> Tensor:
    return value


@spell.register
def _callback(primitive: ir.Callback, result: Tensor, *operands: Tensor) -> Tensor:
    raise UnwritableError("a file cannot hold an operator that calls Python, as Custom, syevd and image.resize do")

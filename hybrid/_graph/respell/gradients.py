"""Keeping the places where a gradient stops, which simplifying forgets. Gradients given by hand cannot be kept."""

from dataclasses import dataclass

import hybrid_ir as ir
from hybrid_ir import Array, Tensor, TensorType


@dataclass(frozen=True)
class Blocked(ir.Primitive):
    """What a file calls BlockGrad. It is only ever spelled."""

    def infer(self, value: TensorType) -> TensorType:
        return value

    def evaluate(self, value: Array) -> Array:
        return value


def with_stops_kept(graph: ir.Graph) -> ir.Graph:
    """A stop under a gradient that is given by hand stays out, since the derived one takes that one's place."""
    reached, stops = set(graph.outputs), set()
    for node in reversed(graph.nodes):
        if reached.isdisjoint(node.results):
            continue
        if not isinstance(marker := node.primitive, ir.WithGradient):
            reached.update(x for x in node.operands if x.dtype.kind == "f")
        elif marker.rule:
            reached.update(node.operands[1:])
        else:
            stops.add(node)
    if not stops:
        return graph
    copies: dict[Tensor, Tensor] = {tensor: tensor for tensor in graph.inputs}
    for node in graph.nodes:
        primitive = Blocked() if node in stops else node.primitive
        copy = ir.Node(primitive, tuple(copies[x] for x in node.operands), node.label)
        copies.update(zip(node.results, copy.results, strict=True))
    return ir.Graph(graph.inputs, [copies[x] for x in graph.outputs])

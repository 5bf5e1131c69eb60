"""From a symbolic graph to IR, for given input types."""

from collections.abc import Mapping, Sequence

import hybrid_ir as ir
from hybrid._graph.annotations import check_fixed_shape
from hybrid._graph.infer import Solver, apply, open_shape
from hybrid._graph.nodes import Entry, Node, as_created
from hybrid._ops import Context


def lower(heads: Sequence[Entry], inputs: Mapping[Node, ir.Tensor], context: Context) -> list[ir.Tensor]:
    """The tensors of `heads`, given one for each variable. Operators run as they were created, as do eager draws."""
    nodes = as_created(heads)
    solver = Solver()
    if any(map(open_shape, nodes)):
        solver.give({node: tensor.type for node, tensor in inputs.items()})
        solver.solve(heads)
    values: dict[Node, Sequence[ir.Tensor]] = {}
    unlabelled = 0
    for node in nodes:
        if node.op is None:
            check_fixed_shape(node, inputs[node].shape)
            values[node] = [inputs[node]]
            continue
        operands = [values[source][position] for source, position in node.inputs]
        values[node] = apply(node, operands, context, solver.shapes.get(Entry(node)))
        for made in ir.ancestors(values[node], set(operands), since=unlabelled):
            made.label = made.label or node.name
            unlabelled = made.serial + 1
    return [values[node][position] for node, position in heads]


def lower_graph(
    heads: Sequence[Entry], inputs: Sequence[tuple[Sequence[Node], ir.TensorType]], training: bool
) -> tuple[ir.Graph, int]:
    """A graph with one input for each group of variables, and the number of random draws that it makes."""
    context = Context(training)
    tensors = [ir.placeholder(*tensor_type) for _, tensor_type in inputs]
    bound = {node: tensor for (nodes, _), tensor in zip(inputs, tensors, strict=True) for node in nodes}
    outputs = lower(heads, bound, context)
    return context.graph(tensors, outputs), context.draws

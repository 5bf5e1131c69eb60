"""From a symbolic graph to IR, for given input types."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._base.errors import MXNetError, printable
from hybrid._graph.annotations import check_fixed_shape, check_matched_axes
from hybrid._graph.formulas import Substitution
from hybrid._graph.infer import Solver, apply, open_shape
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, state_variables
from hybrid._graph.sparse import SparseValues
from hybrid._ops import OpContext

# For each input of a graph, the variables that stand for it, and its type.
Inputs = Sequence[tuple[Sequence[SymbolNode], ir.TensorType]]


class ForwardPass(NamedTuple):
    """A graph, with what a `Program` needs to know of it."""

    graph: ir.Graph
    draws: int
    graph_at: Callable[[Sequence[int]], ir.Graph] | None  # if it has named sizes
    state: Sequence[int]


class Lowering:
    """The tensors of the nodes that have been added. Operators run as they were created, as do eager draws."""

    def __init__(self, heads: Sequence[NodeEntry], inputs: Mapping[SymbolNode, ir.Tensor], context: OpContext) -> None:
        self.nodes = as_created(heads)
        self.values: dict[SymbolNode, list[ir.Tensor]] = {}
        self._inputs, self._context = inputs, context
        check_matched_axes({node: tensor.shape for node, tensor in inputs.items() if node.annotations})
        self._solver = Solver()
        if any(map(open_shape, self.nodes)):
            self._solver.give({node: tensor.type for node, tensor in inputs.items()})
            self._solver.solve(heads)
        self._state = set(state_variables(self.nodes))
        self._unlabelled = 0
        self.sparse = SparseValues()

    def read(self, entry: NodeEntry) -> ir.Tensor:
        """State is read as an array would be, after the writes so far."""
        value = self.values[entry.node][entry.position]
        return self._context.current(value) if entry.node in self._state else value

    def add(self, node: SymbolNode) -> None:
        if node.op is None:
            check_fixed_shape(node, self._inputs[node].shape)
            self.values[node] = [self._inputs[node]]
            return
        written = node.state_positions
        _require_variables(node, written)
        operands = [
            self.values[entry.node][entry.position] if at in written else self.read(entry)
            for at, entry in enumerate(node.inputs)
        ]
        self._context.node_name, self._context.input_names = node.name, [entry.node.name for entry in node.inputs]
        results = apply(node, operands, self._context, self._solver.shapes.get(NodeEntry(node)))
        results = self.values[node] = self.sparse.lowered(node, operands, results, self.read)
        for made in ir.ancestors(results, set(operands), since=self._unlabelled):
            made.label = made.label or node.name
            self._unlabelled = made.serial + 1


def lower(heads: Sequence[NodeEntry], inputs: Mapping[SymbolNode, ir.Tensor], context: OpContext) -> list[ir.Tensor]:
    """The tensors of `heads`, given one for each variable."""
    lowering = Lowering(heads, inputs, context)
    for node in lowering.nodes:
        lowering.add(node)
    outputs = list(map(lowering.read, heads))
    lowering.sparse.announce("the result of a graph", outputs)
    return outputs


def _require_variables(node: SymbolNode, positions: Sequence[int]) -> None:
    for source in (node.inputs[at].node for at in positions):
        if source.op is not None:
            raise MXNetError(
                f"{printable(node.name)} updates an array in place, which must therefore be an input as it is, "
                f"and not the result of {printable(source.name)}{node.origin}"
            )


def lower_graph(
    heads: Sequence[NodeEntry], inputs: Inputs, training: bool, sizes: ir.Sizes | None = None, recorded: bool = False
) -> tuple[ir.Graph, int]:
    """A graph with one input for each group of variables, and the number of random draws that it makes.

    The types may hold extents of `sizes`, which gain the guards that the graph needs, and are closed.
    """
    if sizes:
        return sizes.settle(lambda: _lower_with(sizes, sizes.refreshed, heads, inputs, training, recorded))
    context = OpContext(training)
    context.values.recorded = recorded
    tensors = [ir.placeholder(*tensor_type) for _, tensor_type in inputs]
    bound = {node: tensor for (nodes, _), tensor in zip(inputs, tensors, strict=True) for node in nodes}
    outputs = lower(heads, bound, context)
    return context.graph(tensors, outputs), context.draws


def static_graph(
    heads: Sequence[NodeEntry],
    inputs: Inputs,
    training: bool,
    sizes: ir.Sizes,
    values: Sequence[int],
    recorded: bool = False,
) -> ir.Graph:
    """What `lower_graph` would have given if the sizes had been these numbers. They must pass the guards."""
    return _lower_with(sizes, lambda extent: extent.at(values), heads, inputs, training, recorded)[0]


def _lower_with(
    sizes: ir.Sizes,
    replace: Callable[[ir.Extent], int],
    heads: Sequence[NodeEntry],
    inputs: Inputs,
    training: bool,
    recorded: bool,
) -> tuple[ir.Graph, int]:
    inputs = [(nodes, ir.replace_extents(tensor_type, replace)) for nodes, tensor_type in inputs]
    return lower_graph(Substitution(sizes, replace)(heads), inputs, training, recorded=recorded)

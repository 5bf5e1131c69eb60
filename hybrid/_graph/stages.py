"""Lowering a graph in which shapes depend on data: as far as it goes, with what the earlier stages have found."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._graph.lower import Inputs, Lowering
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._ops import OpContext
from hybrid._ops.values import DependsOnData, Question

# An output of a node, by the node's place in the order of creation.
Place = tuple[int, int]


class Stage(NamedTuple):
    """The graph's inputs are the key if it draws, the call's arrays, what earlier stages saved, and the weights.

    If there are `questions`, its outputs are their tensors and then the values at `saves`. Else they are the heads.
    """

    graph: ir.Graph
    draws: int
    reads: Sequence[Place]
    questions: Sequence[Question]
    saves: Sequence[Place]
    live: Collection[Place]  # all that later stages read, of this one and of earlier ones


def lower_stage(
    heads: Sequence[NodeEntry],
    inputs: Inputs,
    weights: int,
    training: bool,
    answers: Mapping[Hashable, Sequence[Any]],
    saved: Collection[Place],
    recorded: bool = False,
) -> Stage:
    """Every node is traced again, so that all shapes are in terms of the same sizes. `saved` values are only read."""
    context = OpContext(training)
    context.values.answers, context.values.recorded = answers, recorded
    tensors = [ir.placeholder(*tensor_type) for _, tensor_type in inputs]
    bound = {node: tensor for (nodes, _), tensor in zip(inputs, tensors, strict=True) for node in nodes}
    lowering = Lowering(heads, bound, context)
    questions: dict[Hashable, Question] = {}
    waiting: list[SymbolNode] = []
    restored: dict[Place, ir.Tensor] = {}
    for place, node in enumerate(lowering.nodes):
        context.values.place = place
        try:
            if not all(entry.node in lowering.values for entry in node.inputs):
                waiting.append(node)
                continue
            lowering.add(node)
        except DependsOnData as need:
            if need.asker is not context.values:
                raise  # from the body of a loop
            questions.update((question.key, question) for question in need.questions)
            waiting.append(node)
            continue
        for position, value in enumerate(results := lowering.values[node]):
            if (place, position) in saved:
                restored[place, position] = ir.placeholder(value.shape or (1,), value.dtype)
                results[position] = context.values.stand_in(value, restored[place, position].reshape(value.shape))

    edge = len(tensors) - weights
    given = [*tensors[:edge], *restored.values(), *tensors[edge:]]
    if not questions:
        return Stage(context.graph(given, list(map(lowering.read, heads))), context.draws, list(restored), (), (), ())
    places = {node: place for place, node in enumerate(lowering.nodes)}
    wanted = [*heads, *(entry for node in waiting for entry in node.inputs)]
    live = {(places[x.node], x.position): lowering.read(x) for x in wanted if x.node.op and x.node in lowering.values}
    # What follows from weights and shapes alone is cheaper to make again, and it stays packed or folded.
    on_data = {context.key, *given[: len(given) - weights]}
    for made in ir.ancestors(live.values()):
        on_data.update(() if on_data.isdisjoint(made.operands) else made.results)
    saves = {place: value for place, value in live.items() if place not in saved and value in on_data}
    outputs = [x.reshape(x.shape or (1,)) for x in (*(x.tensor for x in questions.values()), *saves.values())]
    context.updates = {}  # the last stage makes them
    kept = {*saves, *(live.keys() & restored.keys())}
    return Stage(context.graph(given, outputs), context.draws, list(restored), [*questions.values()], [*saves], kept)

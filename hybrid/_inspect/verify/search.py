"""Finds the layer at which a program goes wrong, by bisection over shorter programs.

Showing every layer's result at once would undo the fusion that may be at fault. A shorter program keeps all of it but
that across the cut.
"""

import bisect
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import printable
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created
from hybrid._graph.origin import Origin
from hybrid._inspect.verify.rounding import Tolerance
from hybrid._inspect.verify.trial import Mismatch, Trial, Variable
from hybrid_ir import Graph, Node, Tensor


class Layer(NamedTuple):
    name: str
    operator: str
    origin: Origin
    nodes: list[Node]


class Difference(NamedTuple):
    layer: Layer
    training: bool
    at_layer: Mismatch
    at_end: Mismatch

    @property
    def mode(self) -> str:
        return "training" if self.training else "inference"

    @property
    def kind(self) -> str:
        return "gradients" if self.at_end.in_gradients else "values"

    def __str__(self) -> str:
        lines = [
            f"compiled code first differs from the interpreter at layer {self.layer.name} ({self.layer.operator}),"
            f" in the {self.kind} of {self.mode}",
            f"  {self.at_layer}",
        ]
        if self.at_end != self.at_layer:
            lines.append(f"  in the end {self.at_end}")
        return "\n".join(map(printable, lines)) + (str(self.layer.origin) if self.layer.origin.line else "")


def first_difference(trial: Trial, tolerance: Tolerance) -> Difference | None:
    """Values are searched in the order of the forward pass, and gradients in that of the backward pass."""
    if not (at_end := trial.mismatch(tolerance)):
        return None
    layers = _layers(trial)
    shorten: Callable[[Trial, Sequence[Layer], int], Trial] = _last_gradients if at_end.in_gradients else _first_values

    @functools.cache
    def mismatch_within(count: int) -> Mismatch | None:
        if count == len(layers):
            return at_end
        found = shorten(trial, layers, count).mismatch(tolerance)
        return found if found and found.in_gradients == at_end.in_gradients else None

    count = bisect.bisect_left(range(len(layers)), True, 1, key=lambda count: mismatch_within(count) is not None)
    layer = layers[-count if at_end.in_gradients else count - 1]
    return Difference(layer, trial.training, mismatch_within(count) or at_end, at_end)


def _operators(heads: Sequence[NodeEntry]) -> Iterator[SymbolNode]:
    """Those of bodies too, since work that is the same in each step moves out of its loop."""
    for node in as_created(heads):
        for body in node.subgraphs:
            yield from _operators(body.heads)
        yield node


def _layers(trial: Trial) -> list[Layer]:
    """The graph's nodes, split where their label changes. Names may repeat, so they are matched in order."""
    named: defaultdict[str, deque[tuple[str, Origin]]] = defaultdict(deque)
    for symbol in _operators(trial.heads):
        if symbol.op:
            named[symbol.name].append((symbol.op.name, symbol.origin))
    layers: list[Layer] = []
    unlabelled: list[Node] = []
    for node in trial.graph.nodes:
        if (waiting := named[node.label]) and (not layers or node.label != layers[-1].name):
            operator, origin = waiting.popleft() if len(waiting) > 1 else waiting[0]
            layers.append(Layer(node.label, operator, origin, [] if layers else unlabelled))
        (layers[-1].nodes if layers else unlabelled).append(node)
    return layers or [Layer("output", "a copy of an input", Origin(), unlabelled)]


def _names(trial: Trial, layers: Sequence[Layer]) -> dict[Tensor, str]:
    names = {x: f"the output of {layer.name}" for layer in layers for node in layer.nodes for x in node.results}
    return names | {x: variable.name for x, variable in zip(trial.graph.inputs, trial.variables, strict=True)}


def _first_values(trial: Trial, layers: Sequence[Layer], count: int) -> Trial:
    """The first `count` layers, giving all that the rest would read."""
    graph, names = trial.graph, _names(trial, layers)
    made = [x for layer in layers[:count] for node in layer.nodes for x in node.results]
    read = {*graph.outputs, *(x for layer in layers[count:] for node in layer.nodes for x in node.operands)}
    outputs = [tensor for tensor in reversed(made) if tensor in read]
    known = set(made)
    updates = {at: value for at, value in graph.updates.items() if value in known}
    return replace(trial, graph=Graph(graph.inputs, outputs, updates), output_names=[names[x] for x in outputs])


def _last_gradients(trial: Trial, layers: Sequence[Layer], count: int) -> Trial:
    """The whole forward pass, and the backward pass of the last `count` layers.

    What those read from before the cut sends its gradient to a new input, whose value nothing reads.
    """
    graph, names = trial.graph, _names(trial, layers)
    varying = {graph.inputs[at] for at in trial.wanted}
    for node in graph.nodes:
        if not varying.isdisjoint(node.operands):
            varying.update(node.results)
    copies: dict[Tensor, Tensor] = {}
    probes: dict[Tensor, Tensor] = {}
    for node in (node for layer in layers[-count:] for node in layer.nodes):
        for operand in node.operands:
            if operand not in copies and operand in varying and operand.dtype.kind == "f":
                probes[operand] = ir.placeholder(*operand.type)
                copies[operand] = ir.with_gradient(operand, lambda grad, value, probe: [grad], probes[operand])
        copy = Node(node.primitive, [copies.get(operand, operand) for operand in node.operands], node.label)
        copies.update(zip(node.results, copy.results, strict=True))
    outputs = [copies.get(output, output) for output in graph.outputs]
    updates = {at: copies.get(value, value) for at, value in graph.updates.items()}
    return replace(
        trial,
        graph=Graph([*graph.inputs, *probes.values()], outputs, updates),
        variables=[*trial.variables, *(Variable(names[x], np.zeros(trial.shape_of(x), x.dtype)) for x in probes)],
        weights=0,
        wanted=range(len(graph.inputs), len(graph.inputs) + len(probes)),
    )

"""Finding the weights that a symbolic graph multiplies by or looks rows up in. It needs no shapes but their ranks."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hybrid._graph.nodes import Body, NodeEntry, SymbolNode, as_created, variables
from hybrid._jit.owners import Weight
from hybrid._onnx.operators import Closure
from hybrid_ir import ShapeError

Owner = Callable[[SymbolNode], Weight | None]
# Between a norm and its layer may lie an offset, dropout, a slice and reshapes.
_STEPS_TO_GAIN = 6


class Reading(NamedTuple):
    """The input at `position` of `node` is made from `weight`. The rest is as in `WeightUse`, for the stored array.

    Two more kinds have no one axis of channels: a "stack" of matrices, and a "vector" that holds several.
    """

    node: SymbolNode
    position: int
    weight: Weight
    kind: str
    axes: tuple[int, int]
    data: int | None = None  # a position too
    data_axis: int | None = None


def owner_of(node: SymbolNode) -> Weight | None:
    return node.owner() if node.owner else None


def readings(heads: Sequence[NodeEntry], owner: Owner = owner_of) -> list[Reading]:
    found: list[Reading] = []
    for node in as_created(heads):
        own = list(_own_readings(node, owner))
        # A product of two weights is no layer.
        if len({reading.position for reading in own if reading.kind == "matrix"}) < 2:
            found += own
        for body, positions in _bodies(node):
            outer = {variable: owner(node.inputs[at].node) for variable, at in positions.items()}
            places = {outer[variable]: at for variable, at in positions.items()}
            found += [
                Reading(node, places[x.weight], x.weight, x.kind, x.axes) for x in readings(body.heads, outer.get)
            ]
    return found


def _own_readings(node: SymbolNode, owner: Owner) -> Iterator[Reading]:
    if not (node.op and node.op.weight_uses):
        return
    positions = {name: at for at, name in enumerate(node.op.given_inputs(node.attrs)[: len(node.inputs)])}
    for use in node.op.weight_uses({**node.op.defaults, **node.attrs}):
        if (at := positions.get(use.weight)) is None:
            continue
        axes = use.output_axis, use.channel_axis
        if use.kind == "joined" and (vector := owner(node.inputs[at].node)):
            yield Reading(node, at, vector, "vector", (0, 0))
            continue
        if use.kind == "joined":
            parts = map(owner, variables([node.inputs[at]]))
            yield from (Reading(node, at, x, "matrix", axes) for x in parts if x and len(x.shape or ()) == 2)
            continue
        weight, order = _through_views(node.inputs[at].node, owner)
        if weight is None or len(order) < 2 or max(axes) >= len(order):
            continue
        if use.kind == "matrix" and len(order) > 2:
            yield Reading(node, at, weight, "stack", (0, 0))
        elif use.kind != "table" or len(order) == 2:
            stored = order[axes[0]], order[axes[1]]
            yield Reading(node, at, weight, use.kind, stored, positions.get(use.data or ""), use.data_axis)


def _through_views(node: SymbolNode, owner: Owner) -> tuple[Weight | None, list[int]]:
    """The parameter that `node` is a view of, and which of its axes each of the view's is."""
    views = []
    while node.op and node.op.axis_order:
        views.append((node.op.axis_order, {**node.op.defaults, **node.attrs}))
        node = node.inputs[0].node
    if (weight := owner(node)) is None:
        return None, []
    order = list(range(len(weight.shape or ())))
    for axis_order, attrs in reversed(views):
        try:
            order = [order[axis] for axis in axis_order(attrs, len(order))]
        except (IndexError, ShapeError):
            return None, []  # a call will say what is wrong with the graph
    return weight, order


def _gain_before(node: SymbolNode) -> Weight | None:
    """The vector that the value of `node` was last multiplied by, if that was lately. It is only a hint."""
    for _ in range(_STEPS_TO_GAIN):
        if node.op is None or node.op.weight_uses:
            break
        for name, entry in zip(node.op.given_inputs(node.attrs), node.inputs, strict=False):
            if name in node.op.gains and (gain := _through_views(entry.node, owner_of)[0]):
                return gain
        computed = [entry.node for entry in node.inputs if not _through_views(entry.node, owner_of)[0]]
        if not computed:
            break
        node = computed[0]
    return None


def _bodies(node: SymbolNode) -> Iterator[tuple[Body, dict[SymbolNode, int]]]:
    """The graphs of a loop or a branch, each with the inputs of `node` that its variables stand for."""
    if node.op and node.op.body_inputs:
        for body, positions in zip(node.subgraphs, node.op.body_inputs(node.attrs), strict=False):
            yield body, dict(zip(body.variables, positions, strict=False))
    for closure in node.attrs.values():
        if isinstance(closure, Closure):
            first = len(node.inputs) - node.attrs["wiring"].captured - closure.inputs
            sources = zip(closure.body.variables, closure.sources, strict=True)
            yield closure.body, {variable: first + at for variable, at in sources if at >= closure.inputs}


class Layers:
    """What the graphs so far do with each weight. It keeps none of their nodes."""

    def __init__(self) -> None:
        self.kinds: dict[Weight, set[str]] = {}
        self.axes: dict[Weight, set[tuple[int, int]]] = {}
        self.gains: dict[Weight, set[Weight]] = {}
        # For the name of each node, the weights that it reads as a layer's.
        self.by_node: dict[str, set[Weight]] = {}

    def add(self, heads: Sequence[NodeEntry]) -> list[Reading]:
        for node in as_created(heads):
            self.by_node.setdefault(node.name, set())
        found = readings(heads)
        for reading in found:
            self.kinds.setdefault(reading.weight, set()).add(reading.kind)
            self.axes.setdefault(reading.weight, set()).add(reading.axes)
            self.by_node[reading.node.name].add(reading.weight)
            is_dense = reading.kind == "matrix" and reading.data is not None
            if is_dense and (gain := _gain_before(reading.node.inputs[reading.data or 0].node)):
                self.gains.setdefault(reading.weight, set()).add(gain)
        return found

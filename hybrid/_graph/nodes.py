"""The nodes of a symbolic graph, and the walks over them. Nothing here recurses, so depth is free."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hybrid._graph.origin import Origin
from hybrid._ops import OPERATORS, Attrs, Operator
from hybrid_ir import TensorType

_serials = itertools.count()
Spellings = Mapping[tuple[str, str], str]


class SymbolNode:
    """An operator with checked attributes, or a variable if `op` is None. Serial numbers rise with time."""

    __slots__ = (
        "annotations", "attrs", "formulas", "inputs", "like", "name", "op", "origin", "owner", "serial", "spellings",
        "width",
    )  # fmt: skip

    def __init__(
        self,
        op: Operator | None,
        name: str,
        inputs: Iterable[NodeEntry] = (),
        attrs: Attrs | None = None,
        annotations: Mapping[str, str] | None = None,
        origin: Origin = Origin(),  # noqa: B008 (immutable)
    ) -> None:
        self.op = op
        self.name = name
        self.inputs = tuple(inputs)
        self.attrs = attrs or {}
        self.annotations = dict(annotations or {})
        self.origin = origin
        self.width = op.output_count(self.attrs) if op else 1
        self.serial = next(_serials)
        # For the variable of a parameter: a weak reference to it.
        self.owner: Callable[[], Any] | None = None
        # For a variable of a loop's body: the value whose type it has, and how many leading axes it lacks.
        self.like: tuple[NodeEntry, int] | None = None
        # If any attribute followed from a size that varies: all of them, in terms of the sizes.
        self.formulas: Attrs | None = None
        # Texts of attributes as they were given, by the attribute and the text of its checked value.
        self.spellings: Spellings | None = None

    @property
    def outputs(self) -> list[NodeEntry]:
        return [NodeEntry(self, position) for position in range(self.width)]

    @property
    def weights(self) -> list[NodeEntry]:
        """The inputs that its operator takes as a layer's parameters."""
        return [self.inputs[at] for at in self.op.weight_positions(self.attrs)] if self.op else []

    @property
    def state_positions(self) -> list[int]:
        """The inputs that it updates in place, itself or in a body, and that are no weights."""
        if not (self.op and self.op.body_inputs):
            return self.op.state_positions(self.attrs) if self.op else []
        bodies = zip(self.subgraphs, self.op.body_inputs(self.attrs), strict=False)
        fed = (pair for body, places in bodies for pair in zip(body.is_state, places, strict=False))
        return sorted({at for is_state, at in fed if is_state and at < len(self.inputs)})

    @property
    def subgraphs(self) -> Sequence[Body]:
        return self.attrs.get("subgraphs") or ()

    def copy(self, inputs: Iterable[NodeEntry]) -> SymbolNode:
        copy = SymbolNode(self.op, self.name, inputs, self.attrs, self.annotations, self.origin)
        copy.formulas, copy.spellings = self.formulas, self.spellings
        return copy


class NodeEntry(NamedTuple):
    """One output of a node."""

    node: SymbolNode
    position: int = 0


def depth_first(heads: Iterable[NodeEntry], stop: Container[SymbolNode] = ()) -> list[SymbolNode]:
    """The nodes that `heads` need, inputs first and left to right: the order of MXNet's lists and files."""
    order: list[SymbolNode] = []
    seen: set[SymbolNode] = set()
    waiting = [(head.node, False) for head in heads][::-1]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            order.append(node)
        elif node not in seen and node not in stop:
            seen.add(node)
            waiting.append((node, True))
            waiting += [(entry.node, False) for entry in reversed(node.inputs)]
    return order


def as_created(heads: Iterable[NodeEntry], stop: Container[SymbolNode] = ()) -> list[SymbolNode]:
    """The same nodes in the order in which eager code would run them."""
    return sorted(depth_first(heads, stop), key=lambda node: node.serial)


def variables(heads: Iterable[NodeEntry]) -> list[SymbolNode]:
    return [node for node in depth_first(heads) if node.op is None]


def auxiliary(nodes: Iterable[SymbolNode]) -> set[SymbolNode]:
    """The variables that one of `nodes` updates."""
    return {
        node.inputs[at].node
        for node in nodes
        if node.op
        for at in node.op.auxiliary_positions(node.attrs)
        if at < len(node.inputs) and node.inputs[at].node.op is None
    }


def state_variables(nodes: Iterable[SymbolNode]) -> list[SymbolNode]:
    """The variables that one of `nodes` updates, and that are no weights."""
    written = (node.inputs[at].node for node in nodes for at in node.state_positions)
    return list(dict.fromkeys(node for node in written if node.op is None))


def state_among(inputs: Iterable[Sequence[SymbolNode]], heads: Iterable[NodeEntry]) -> list[int]:
    """The positions of the `inputs` that are state. Each is given by the variables that stand for it."""
    state = set(state_variables(depth_first(heads)))
    return [at for at, nodes in enumerate(inputs) if state.intersection(nodes)]


def rebuild_part(
    heads: Sequence[NodeEntry], is_outside: Callable[[SymbolNode], bool], stand_in: Callable[[NodeEntry], NodeEntry]
) -> list[NodeEntry]:
    """A copy of the nodes that are not outside, which reads stand-ins for the others."""
    inside, waiting = set(), list(heads)
    while waiting:
        if (node := waiting.pop().node) not in inside and not is_outside(node):
            inside.add(node)
            waiting += node.inputs
    copies: dict[SymbolNode, SymbolNode] = {}

    def copied(entry: NodeEntry) -> NodeEntry:
        return NodeEntry(copies[entry.node], entry.position) if entry.node in inside else stand_in(entry)

    for node in sorted(inside, key=lambda node: node.serial):
        copies[node] = node.copy(map(copied, node.inputs))
    return list(map(copied, heads))


def rebuild(
    heads: Sequence[NodeEntry], replace: Callable[[SymbolNode, list[NodeEntry]], Sequence[NodeEntry]]
) -> list[NodeEntry]:
    """A new graph in which `replace(node, its new inputs)` gives the outputs that stand for each node's."""
    outputs: dict[SymbolNode, Sequence[NodeEntry]] = {}
    for node in as_created(heads):
        outputs[node] = replace(node, [outputs[source][position] for source, position in node.inputs])
    return [outputs[node][position] for node, position in heads]


class Body:
    """The graph inside a loop or a branch."""

    def __init__(self, heads: Iterable[NodeEntry]) -> None:
        self.heads = tuple(heads)
        self.variables = variables(self.heads)
        state = set(state_variables(depth_first(self.heads)))
        self.is_state = [variable in state for variable in self.variables]
        # Those of the latest call, which let the writer spell what depends on ranks.
        self.types: dict[SymbolNode, TensorType] = {}
        # The same, with the extents that vary.
        self.varying_types: dict[SymbolNode, TensorType] = {}


Record = tuple[Operator | str | None, str, list[tuple[int, int]], dict[str, Any], dict[str, str], Spellings | None]
Flat = tuple[list[Record], list[tuple[int, int]]]


def flatten(heads: Sequence[NodeEntry]) -> Flat:
    """The graph as lists, for pickle and deepcopy, which would otherwise recurse along it."""
    places = {node: place for place, node in enumerate(as_created(heads))}

    def numbered(entries: Sequence[NodeEntry]) -> list[tuple[int, int]]:
        return [(places[node], position) for node, position in entries]

    records: list[Record] = [
        (
            node.op.pickled if node.op else None,
            node.name,
            numbered(node.inputs),
            dict(node.attrs),
            node.annotations,
            node.spellings,
        )
        for node in places
    ]
    return records, numbered(heads)


def unflatten(flat: Flat) -> list[NodeEntry]:
    nodes: list[SymbolNode] = []
    for kind, name, inputs, attrs, notes, *spellings in flat[0]:
        entries = [NodeEntry(nodes[place], position) for place, position in inputs]
        nodes.append(SymbolNode(OPERATORS[kind] if isinstance(kind, str) else kind, name, entries, attrs, notes))
        nodes[-1].spellings = spellings[0] if spellings else None  # older pickles have none
    return [NodeEntry(nodes[place], position) for place, position in flat[1]]

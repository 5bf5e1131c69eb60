"""Turning a user's function into the body of a loop or a branch."""

from collections.abc import Sequence

from hybrid._graph.nodes import Entry, Node, as_created
from hybrid._graph.subgraph import Subgraph
from hybrid.symbol.symbol import Symbol


def formal(name: str, like: Symbol, drop_first_axis: bool = False) -> Symbol:
    """A variable for a body to run on, which stands for `like` or for one row of it."""
    node = Node(None, name)
    node.like = like._entry, int(drop_first_axis)
    return Symbol(node.outputs)


def close_over(
    outputs: Sequence[Symbol], formals: Sequence[Symbol], since: int | None = None
) -> tuple[Subgraph, list[int | Symbol]]:
    """The body that computes `outputs`, and for each of its variables a position in `formals` or an outer symbol.

    Operators with a serial number above `since`, by default that of the first formal, belong to the body.
    """
    positions = {symbol._entry: position for position, symbol in enumerate(formals)}
    first = min((entry.node.serial for entry in positions), default=0) if since is None else since
    inner: dict[Entry, Entry] = {}
    sources: dict[Node, int | Symbol] = {}
    names: set[str] = set()

    def inside(entry: Entry) -> Entry:
        if entry not in inner:
            name = entry.node.name if entry.node.name not in names else f"{entry.node.name}_{len(names)}"
            names.add(name)
            inner[entry] = Entry(Node(None, name))
            sources[inner[entry].node] = positions[entry] if entry in positions else Symbol([entry])
        return inner[entry]

    heads = [symbol._entry for symbol in outputs]
    for node in as_created(heads, _Before(first)):
        if node.op:
            inner.update(zip(node.outputs, node.copy(list(map(inside, node.inputs))).outputs, strict=True))
    body = Subgraph(map(inside, heads))
    return body, [sources[node] for node in body.variables]


class _Before:
    def __init__(self, serial: int) -> None:
        self.serial = serial

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.serial < self.serial

"""Turning a user's function into the body of a loop or a branch."""

from collections.abc import Sequence

from hybrid._base.errors import MXNetError
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created
from hybrid._graph.subgraph import Subgraph
from hybrid._ops.narrow_weights import QUANTIZED, ROUNDED
from hybrid.symbol.symbol import Symbol


def formal(name: str, like: Symbol, drop_first_axis: bool = False) -> Symbol:
    """A variable for a body to run on, which stands for `like` or for one row of it."""
    node = SymbolNode(None, name)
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
    inner: dict[NodeEntry, NodeEntry] = {}
    sources: dict[SymbolNode, int | Symbol] = {}
    names: set[str] = set()

    def inside(entry: NodeEntry) -> NodeEntry:
        if entry not in inner:
            name = entry.node.name if entry.node.name not in names else f"{entry.node.name}_{len(names)}"
            names.add(name)
            inner[entry] = NodeEntry(SymbolNode(None, name))
            sources[inner[entry].node] = positions[entry] if entry in positions else Symbol([entry])
        return inner[entry]

    heads = [symbol._entry for symbol in outputs]
    for node in as_created(heads, _Before(first)):
        if node.op:
            inner.update(zip(node.outputs, node.copy(list(map(inside, node.inputs))).outputs, strict=True))
    body = Subgraph(map(inside, heads))
    if any(is_state and isinstance(sources[x], int) for x, is_state in zip(body.variables, body.is_state, strict=True)):
        raise MXNetError("a cache is updated in place, so a loop cannot carry it; let the body close over it")
    return body, [sources[node] for node in body.variables]


class _Before:
    def __init__(self, serial: int) -> None:
        self.serial = serial

    def __contains__(self, node: object) -> bool:
        # A narrow weight is widened once, before the loop.
        return isinstance(node, SymbolNode) and (node.serial < self.serial or node.op in (ROUNDED, QUANTIZED))

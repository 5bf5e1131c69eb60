"""The marks by which a file says that some of MXNet's operators stand for one of ours, so that reading restores it.

The node of the result has `__stands_for__`: the operator, its attributes, and for each input the way from that node to
it, as a list of input positions. So the mark survives MXNet's renumbering and renaming of nodes. The new value of an
input that the operator updates is a further output of the graph, and has `__updates__`.
"""

import json
from collections import deque
from collections.abc import Sequence

from hybrid._base.errors import MXNetError
from hybrid._formats.files import parse_json
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, rebuild, state_variables
from hybrid._ops import OPERATORS, attributes

STANDS_FOR = "__stands_for__"
UPDATES = "__updates__"


def mark(result: SymbolNode, original: SymbolNode, inputs: Sequence[NodeEntry]) -> None:
    """Say that `result`, which was built from `inputs`, is what `original` computes."""
    assert original.op
    ways: dict[NodeEntry, list[int]] = {}
    waiting = deque([(result, list[int]())])
    while waiting:
        node, way = waiting.popleft()
        for position, entry in enumerate(node.inputs):
            if entry not in ways:
                ways[entry] = [*way, position]
                if entry not in inputs:
                    waiting.append((entry.node, ways[entry]))
    attrs = {name: attributes.to_text(value) for name, value in sorted(original.attrs.items()) if value is not None}
    described = {"op": original.op.name, "attrs": attrs, "inputs": [ways[entry] for entry in inputs]}
    result.annotations[STANDS_FOR] = json.dumps(described)


def update_output(state: SymbolNode, value: NodeEntry) -> NodeEntry:
    return NodeEntry(SymbolNode(OPERATORS["_copy"], f"{state.name}_new", [value], annotations={UPDATES: state.name}))


def restored(node: SymbolNode) -> SymbolNode:
    """The operator that a marked node stands for."""
    try:
        described = parse_json(node.annotations[STANDS_FOR].encode(errors="replace"))
    except ValueError as error:
        raise MXNetError(f"{STANDS_FOR} is {error}") from None
    match described:
        case {"op": str(kind), "attrs": dict(given), "inputs": list(ways)}:
            pass
        case _:
            raise MXNetError(f"{STANDS_FOR} must give an operator, its attributes and its inputs")
    op = OPERATORS.get(kind)
    if op is None or not op.restored_when_read:
        raise MXNetError(f"it stands for the unknown operator {kind!r:.100}")
    if not all(isinstance(value, str) for value in given.values()):
        raise MXNetError(f"the attributes in {STANDS_FOR} must be strings")
    attrs = op.check(given)
    if len(ways) != len(names := op.input_names(attrs)):
        raise MXNetError(f"{op.name} takes the inputs ({', '.join(names)}), but {STANDS_FOR} gives {len(ways)}")
    original = SymbolNode(op, node.name, [_follow(node, way) for way in ways], attrs)
    if original.width != node.width:
        raise MXNetError(f"a node of {node.width} outputs cannot stand for {op.name}")
    return original


def _follow(node: SymbolNode, way: object) -> NodeEntry:
    if not (isinstance(way, list) and way):
        raise MXNetError(f"each input in {STANDS_FOR} must be a list of positions")
    entry = NodeEntry(node)
    for position in way:
        if type(position) is not int or not 0 <= position < len(entry.node.inputs):
            raise MXNetError(f"{STANDS_FOR} leads to an input that {entry.node.name:.200} does not have")
        entry = entry.node.inputs[position]
    return entry


def with_state_in_place(heads: Sequence[NodeEntry]) -> list[NodeEntry]:
    """The graph less the outputs that give new values to state, which the restored operators update themselves."""
    kept = [head for head in heads if UPDATES not in head.node.annotations]
    state = set(state_variables(depth_first(kept)))
    names = {variable.name for variable in state}
    for head in heads:
        if (name := head.node.annotations.get(UPDATES)) is not None and name not in names:
            raise MXNetError(f"the output {head.node.name:.200} updates {name!r:.200}, which is no operator's state")
    if not state:
        return kept
    # In a file a variable means its old value, wherever it is read. A copy that comes before the write holds that.
    originals: dict[NodeEntry, NodeEntry] = {}

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node in state:
            old = NodeEntry(SymbolNode(OPERATORS["_copy"], f"{node.name}_old", node.outputs))
            originals[old] = NodeEntry(node)
            return [old]
        for at in node.state_positions:
            inputs[at] = originals.get(inputs[at], inputs[at])
        return node.copy(inputs).outputs if node.op else node.outputs

    return rebuild(kept, replace)

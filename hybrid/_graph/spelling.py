"""MXNet's habits in naming outputs and the variables that it makes unasked, and in writing attributes."""

import re
from collections.abc import Mapping

from hybrid._graph.nodes import NodeEntry, Spellings, SymbolNode
from hybrid._ops import Attrs, Operator, attributes

_WHOLE_NUMBERS = re.compile(r"[-\d, ()\[\]]+", re.ASCII)


def output_name(entry: NodeEntry) -> str:
    node, position = entry
    if node.op is None:
        return node.name
    if names := node.op.output_names:
        suffix = (names(node.attrs) if callable(names) else names)[position]
        return f"{node.name}_{suffix}" if suffix else node.name
    rule = node.op.numbers_single_output
    is_numbered = node.width > 1 or (rule({**node.op.defaults, **node.attrs}) if callable(rule) else rule)
    return f"{node.name}_output{position if is_numbered else ''}"


def answers_to(entry: NodeEntry, name: str) -> bool:
    """An operator's only output also goes by the plain name, where MXNet numbers it or has a word of its own."""
    return entry.node.op is not None and entry.node.width == 1 and name == f"{entry.node.name}_output"


def spellings(given: Attrs, checked: Attrs) -> Spellings | None:
    """MXNet keeps `axis=1` and `scalar=2` as they were written, and scripts read them back with `int`."""
    texts = {key: str(given[key]) for key in given.keys() & checked.keys() if isinstance(checked[key], float | tuple)}
    pairs = {(key, attributes.to_text(checked[key])): x for key, x in texts.items() if _WHOLE_NUMBERS.fullmatch(x)}
    return {(key, usual): text for (key, usual), text in pairs.items() if text != usual} or None


def implied_variable(op: Operator, name: str, argument: str, annotations: Mapping[str, str]) -> NodeEntry:
    """The variable for an input that the node `name` was not given."""
    init = op.initializers.get(argument)
    return NodeEntry(
        SymbolNode(None, f"{name}_{argument}", annotations={**annotations, **({"__init__": init} if init else {})})
    )

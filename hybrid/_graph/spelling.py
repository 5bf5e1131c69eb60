"""MXNet's habits in naming outputs and the variables that it makes unasked."""

from collections.abc import Mapping

from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._ops import Operator


def output_name(entry: NodeEntry) -> str:
    node, position = entry
    if node.op is None:
        return node.name
    if node.op.output_names:
        suffix = node.op.output_names[position]
        return f"{node.name}_{suffix}" if suffix else node.name
    return f"{node.name}_output{position if node.width > 1 or node.op.numbers_single_output else ''}"


def implied_variable(op: Operator, name: str, argument: str, annotations: Mapping[str, str]) -> NodeEntry:
    """The variable for an input that the node `name` was not given."""
    init = op.initializers.get(argument)
    return NodeEntry(
        SymbolNode(None, f"{name}_{argument}", annotations={**annotations, **({"__init__": init} if init else {})})
    )

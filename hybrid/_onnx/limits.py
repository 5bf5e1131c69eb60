"""What a model is held to before any of it is read."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._base.errors import MXNetError
from hybrid._onnx.versions import plain_domain

MAX_NODES = 1_000_000  # with functions expanded
MAX_OUTPUTS = 100_000  # of one node
MAX_NESTING = 16  # of subgraphs and functions

Functions = Mapping[tuple[str, str, str], Any]


def check_limits(graph: Any, functions: Functions) -> None:
    counts: dict[tuple[int, int], int] = {}

    def count_in_graph(graph: Any, depth: int) -> int:
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        _require_text([value.name for value in (*graph.input, *graph.output, *graph.initializer, *sparse)])
        return count_nodes(graph.node, depth)

    def count_in_attributes(attributes: Sequence[Any], depth: int) -> int:
        total = 0
        for attribute in attributes:
            _require_text([attribute.name])
            total += count_in_graph(attribute.g, depth) if attribute.type == attribute.GRAPH else 0
        return total

    def count_nodes(nodes: Sequence[Any], depth: int) -> int:
        if depth > MAX_NESTING:
            raise MXNetError(f"subgraphs and functions are nested more than {MAX_NESTING} deep, the limit")
        total = len(nodes)
        for node in nodes if total <= MAX_NODES else ():
            if len(outputs := node.output) > MAX_OUTPUTS:
                raise MXNetError(f"a node has more than {MAX_OUTPUTS:,} outputs, the limit")
            _require_text([node.name, kind := node.op_type, domain := node.domain, *outputs])
            total += count_in_attributes(node.attribute, depth + 1)
            if functions and (function := functions.get((plain_domain(domain), kind, node.overload))) is not None:
                if (id(function), depth) not in counts:
                    defaults = count_in_attributes(function.attribute_proto, depth + 1)
                    counts[id(function), depth] = defaults + count_nodes(function.node, depth + 1)
                total += counts[id(function), depth]
        if total > MAX_NODES:
            raise MXNetError(f"the graph has more than {MAX_NODES:,} nodes, the limit")
        return total

    count_in_graph(graph, 0)
    _require_text([axis.dim_param for value in graph.input for axis in value.type.tensor_type.shape.dim])


def _require_text(names: Sequence[object]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if bytes in map(type, names):
        raise MXNetError(
            f"the file is damaged: the name {next(x for x in names if type(x) is bytes)!r:.100} is no text"
        )

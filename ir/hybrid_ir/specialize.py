"""Finding and replacing the extents that vary, wherever a graph holds them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from hybrid_ir.extents import Extent, Sizes
from hybrid_ir.graph import Graph
from hybrid_ir.primitives.sources import placeholder
from hybrid_ir.tensor import Node, Tensor

T = TypeVar("T")


def replace_extents(value: T, replace: Callable[[Extent], int]) -> T:
    """Through tuples, dataclasses and graphs. What holds no extent stays the same object."""
    result: Any = value
    if isinstance(value, Extent):
        result = replace(value)
    elif isinstance(value, Graph):
        result = _in_graph(value, replace)
    elif isinstance(value, tuple):
        items = [replace_extents(item, replace) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            result = getattr(value, "_make", tuple)(items)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {name: replace_extents(field, replace) for name, field in vars(value).items()}
        if any(field is not getattr(value, name) for name, field in fields.items()):
            result = dataclasses.replace(value, **fields)
    return result  # type: ignore[no-any-return]


def _in_graph(graph: Graph, replace: Callable[[Extent], int]) -> Graph:
    def rebuild(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
        return Node(replace_extents(node.primitive, replace), [copies[x] for x in node.operands], node.label)

    inputs = [placeholder(*replace_extents(tensor.type, replace)) for tensor in graph.inputs]
    results, count = graph.inline(inputs, rebuild), len(graph.outputs)
    return Graph(inputs, results[:count], dict(zip(graph.updates, results[count:], strict=True)))


def specialize(graph: Graph, values: Sequence[int]) -> Graph:
    """The graph for these values of its sizes, which the interpreter can run. Differentiate before, not after."""
    return replace_extents(graph, lambda extent: extent.at(values))


def sizes_of(*values: object) -> Sizes | None:
    """Those that any extent in these types, primitives or graphs follows from."""
    for value in values:
        if isinstance(value, Extent):
            return value.sizes
        if isinstance(value, Graph):
            parts: Sequence[object] = [*(x.type for x in value.inputs), *(node.primitive for node in value.nodes)]
        elif isinstance(value, tuple):
            parts = value
        elif hasattr(value, "__dataclass_fields__"):
            parts = list(vars(value).values())
        else:
            continue
        if sizes := sizes_of(*parts):
            return sizes
    return None

"""What an ONNX file says of itself. It needs none of the weights, and no operator need be supported."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike
from hybrid._onnx import files
from hybrid._onnx.model import Port, ports_of
from hybrid._onnx.read import Reader, opsets_of
from hybrid._onnx.tensors import TensorReader


class Summary(NamedTuple):
    ir_version: int
    opsets: Mapping[str, int]
    producer: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    operators: Counter[str]  # with those in subgraphs and in the file's functions
    initializers: Mapping[str, int]  # the size of each


def read_summary(path: PathLike) -> Summary:
    file = Path(os.fsdecode(path))
    try:
        model = files.parse(file)
        inputs, outputs = ports_of(model.graph, Reader(TensorReader(None, None)))
    except MXNetError as error:
        raise MXNetError(f"{printable(str(file))}: {printable(str(error))}") from None
    graphs = [inner for body in (model.graph, *model.functions) for inner in _bodies(body)]
    operators = Counter(_kind(node) for graph in graphs for node in graph.node)
    sizes = {x.name: math.prod(x.dims) for graph in graphs for x in getattr(graph, "initializer", ())}
    sizes |= {x.values.name: math.prod(x.dims) for x in model.graph.sparse_initializer}
    producer = f"{model.producer_name} {model.producer_version}".strip()
    return Summary(model.ir_version, opsets_of(model), producer, inputs, outputs, operators, sizes)


def _bodies(body: Any) -> Iterator[Any]:
    """Protobuf limits their depth."""
    yield body
    for attribute in (attribute for node in body.node for attribute in node.attribute):
        for graph in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            yield from _bodies(graph)


def _kind(node: Any) -> str:
    return f"{node.op_type}" if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"

"""An ONNX file as a symbolic graph and the arrays of its parameters."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, starts_like_onnx
from hybrid._graph import annotations
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created
from hybrid._onnx import files
from hybrid._onnx.catalogue import OnnxOperator
from hybrid._onnx.limits import check_limits
from hybrid._onnx.operators import TAIL
from hybrid._onnx.read import Place, Reader, Stored, constant_node, opsets_of, own_node, with_variables
from hybrid._onnx.tensors import TensorReader, UnsupportedError, dtype_of
from hybrid_ir import Array, DType

# A larger array that is not trained is a parameter all the same, so that no program needs a copy of its own.
_MAX_CONSTANT = 4096
_MAX_LISTED = 200


class MissingError(MXNetError):
    """The model needs these things, which are not supported."""

    missing: Sequence[str] = ()


class Port(NamedTuple):
    """An input or an output, as the file declares it."""

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None  # a number, a name, or None for an axis of which it says nothing


class Model(NamedTuple):
    heads: list[NodeEntry]
    variables: list[SymbolNode]  # one for each input
    inputs: list[Port]
    outputs: list[Port]
    arrays: dict[str, Array]  # of the other variables
    frozen: set[str]  # those that training leaves alone
    opsets: Mapping[str, int]


def read_model(path: PathLike) -> Model:
    if isinstance(path, bytes) and starts_like_onnx(path):
        raise TypeError("expected the path of an ONNX file, not its content; write that to a file first")
    file = Path(os.fsdecode(path))
    try:
        return from_message(files.parse(file), TensorReader(file, file.parent))
    except MXNetError as error:
        raise MXNetError(f"{printable(str(file))}: {printable(str(error))}") from None


def from_message(model: Any, tensors: TensorReader) -> Model:
    graph, opsets = model.graph, opsets_of(model)
    reader = Reader(tensors, {(x.domain, x.name, x.overload): x for x in model.functions})
    check_limits(graph, reader.functions)
    inputs, outputs = ports_of(graph, reader)
    if not outputs:
        raise MXNetError("the graph has no output")
    variables = [SymbolNode(None, reader.unique(port.name), annotations=_declaration(port)) for port in inputs]
    scope = {
        port.name: own_node("Input", port.name, variable.outputs, name=port.name, dtype=port.dtype, shape=port.shape)
        for port, variable in zip(inputs, variables, strict=True)
    }
    if len(scope) < len(inputs):
        raise MXNetError("two inputs have the same name")
    results = reader.graph(graph, scope, Place(opsets))
    if missing := list(reader.missing):
        more = f", and {len(missing) - _MAX_LISTED} more" if missing[_MAX_LISTED:] else ""
        error = MissingError(f"the model needs what is not supported: {'; '.join(missing[:_MAX_LISTED])}{more}")
        error.missing = missing
        raise error
    heads = [own_node("Output", port.name, [entry]) for port, entry in zip(outputs, results, strict=True)]

    nodes = as_created(heads)
    settings, statistics = _settings(nodes, variables), _read_as(nodes, "statistics") | _beside_scales(nodes)
    arrays, frozen, constants = {}, set(), {}
    for node in nodes:
        if (stored := reader.stored.get(node)) is None:
            continue
        is_trained = _is_weight(stored) and node not in settings
        if is_trained or stored.array.size > _MAX_CONSTANT:
            arrays[node.name] = array = stored.array
            frozen.update([] if is_trained and node not in statistics else [node.name])
            rate = 0 if node.name in frozen else None  # for a Module, which reads no grad_req
            node.annotations = annotations.for_variable(node.name, array.shape, array.dtype, rate, rate, None)
        else:
            constants[node] = constant_node(node.name, stored.array)
    return Model(with_variables(heads, constants), variables, inputs, outputs, arrays, frozen, opsets)


def _is_weight(stored: Stored) -> bool:
    """Exporters also keep numbers such as a norm's epsilon in initializers. Those have no axis."""
    return stored.is_initializer and stored.array.dtype.kind == "f" and stored.array.ndim > 0 and stored.array.size > 0


def _read_as(nodes: Sequence[SymbolNode], role: str) -> set[SymbolNode]:
    """The sources of the inputs that their operators list under `role`."""
    found = set()
    for node in nodes:
        if isinstance(node.op, OnnxOperator) and (listed := getattr(node.op, role)):
            names = list(node.op.given_inputs(node.attrs))
            names += [TAIL] * (len(node.inputs) - len(names))
            found |= {entry.node for name, entry in zip(names, node.inputs, strict=False) if name in listed}
    return found


def _beside_scales(nodes: Sequence[SymbolNode]) -> set[SymbolNode]:
    """A dynamically quantized file multiplies an input's scale by its weight's, in an ordinary node."""

    def is_scale(entry: NodeEntry) -> bool:
        return isinstance(entry.node.op, OnnxOperator) and entry.position == entry.node.op.scale_output

    pairs = (node.inputs for node in nodes if len(node.inputs) == 2 and any(map(is_scale, node.inputs)))
    return {entry.node for pair in pairs for entry in pair}


def _settings(nodes: Sequence[SymbolNode], inputs: Sequence[SymbolNode]) -> set[SymbolNode]:
    """The nodes that lead to a setting of an operator, if no input's elements do."""
    on_data = set(inputs)
    for node in nodes:
        if node.op and not node.op.shape_only and any(entry.node in on_data for entry in node.inputs):
            on_data.add(node)
    found = _read_as(nodes, "settings") - on_data
    for node in reversed(nodes):
        if node in found and node.op and not node.op.shape_only:
            found.update(entry.node for entry in node.inputs)
    return found


def ports_of(graph: Any, reader: Reader) -> tuple[list[Port], list[Port]]:
    """Its inputs and its outputs."""
    # Old files list their initializers among the inputs.
    given = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    inputs = [_port(value, reader) for value in graph.input if value.name not in given]
    return inputs, [_port(value, reader) for value in graph.output]


def _port(value: Any, reader: Reader) -> Port:
    kind, dtype, shape = value.type.WhichOneof("value"), None, None
    tensor = value.type.tensor_type
    try:
        if kind not in (None, "tensor_type"):
            raise UnsupportedError(f"the {kind.removesuffix('_type').replace('_', ' ')} {value.name!r:.100}")
        dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    except UnsupportedError as error:
        reader.missing[str(error)] = None
    if tensor.HasField("shape"):
        shape = tuple(map(_extent, tensor.shape.dim))
        if len(shape) > annotations.MAX_RANK:
            raise MXNetError(f"{value.name!r:.100} has more than {annotations.MAX_RANK} axes, the limit")
    return Port(value.name, dtype, shape)


def _extent(axis: Any) -> int | str | None:
    if axis.HasField("dim_value"):
        return axis.dim_value if axis.dim_value >= 0 else None
    return axis.dim_param or None


def _declaration(port: Port) -> dict[str, str]:
    shape = None if port.shape is None else tuple(x if isinstance(x, int) else 0 for x in port.shape) or (1,)
    notes = annotations.for_variable(port.name, shape, port.dtype, None, None, None)
    return notes | annotations.for_named_axes([x if isinstance(x, str) else "" for x in port.shape or ()])

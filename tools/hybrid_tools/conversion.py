"""`convert`: between the two formats of graphs, or between those of arrays."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from hybrid._base.errors import printable
from hybrid._graph import annotations, write
from hybrid._onnx.package import require_onnx
from hybrid.base import MXNetError
from hybrid.deploy._guards import refuse_pinned
from hybrid.gluon._export import write_pair
from hybrid.onnx._export import _OPSET, _output_name, _write
from hybrid.onnx._load import owned
from hybrid.symbol.symbol import Symbol
from hybrid_ir import Array, TensorType
from hybrid_tools.array_files import convert_arrays, kind_of
from hybrid_tools.compiling import fixed_by_graph, inference_of
from hybrid_tools.graphs import GraphFile
from hybrid_tools.inputs import Input, parse_one_signature

_GRAPH_SUFFIX, _WEIGHTS_SUFFIX = "-symbol.json", "-0000.params"


def convert(arguments: Namespace) -> None:
    source, destination, kind = arguments.source, arguments.destination, kind_of(arguments.source)
    if kind not in ("graph", "onnx"):
        if arguments.input or arguments.params:
            raise MXNetError(f"--input and --params are for a graph, which {source} is not")
        convert_arrays(source, destination)
        return
    suffix = _GRAPH_SUFFIX if kind == "onnx" else ".onnx"
    if not destination.name.endswith(suffix):
        raise MXNetError(f"{source} is a graph, not a file of arrays, so {destination} must end in {suffix}")
    if destination.resolve() == source.resolve():
        raise MXNetError(f"the output {destination} would overwrite the file that it is made from")
    file, inputs = GraphFile(source), parse_one_signature(arguments.input)
    weights = weights_for(file, arguments.params)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        (to_mxnet if file.model else to_onnx)(file, inputs, weights, destination)
    for note in notes:
        print(f"hybrid-tools: {printable(' '.join(str(note.message).split()))}", file=sys.stderr)


def weights_for(file: GraphFile, path: Path | None) -> dict[str, Array]:
    """By default, those that `export` wrote with the graph."""
    beside = file.path.with_name(file.path.name.removesuffix(_GRAPH_SUFFIX) + _WEIGHTS_SUFFIX)
    return file.weights(beside if not (path or file.model) and beside.exists() else path) or {}


def to_onnx(file: GraphFile, inputs: Mapping[str, Input], weights: Mapping[str, Array], path: Path) -> None:
    require_onnx()
    inference, _ = inference_of(file, inputs, weights)
    refuse_pinned(inference)
    _write(inference._replace(output_names=list(map(_output_name, inference.output_names))), path, _OPSET)


def to_mxnet(file: GraphFile, inputs: Mapping[str, Input], weights: Mapping[str, Array], path: Path) -> None:
    types = {file.variables[name][0]: TensorType(array.shape, array.dtype) for name, array in weights.items()}
    lowered = file.lower(inputs, {node.name: kind for node, kind in types.items()})
    for (name, given), tensor in zip(lowered.inputs.items(), lowered.graph.inputs[bool(lowered.draws) :], strict=False):
        (node,), names = file.variables[name], dict(given.names)
        types[node] = TensorType(given.shape, tensor.dtype)
        node.annotations.pop(annotations.NAMED_AXES, None)
        node.annotations |= annotations.for_named_axes([names.get(axis, "") for axis in range(len(given.shape))])
        fixing = annotations.for_fixed_axes(given.shape, list(names))
        node.annotations |= fixing if given.fixed_names else {"__shape__": fixing["__shape__"]}
    for size in fixed_by_graph(file, inputs, lowered.inputs):
        warnings.warn(f"{path} takes only sizes for which {size}", stacklevel=1)
    arrays = {name: owned(array) for name, array in weights.items()}
    write_pair(Symbol(file.heads), write.write(file.heads, types), arrays, str(path).removesuffix(_GRAPH_SUFFIX), 0)

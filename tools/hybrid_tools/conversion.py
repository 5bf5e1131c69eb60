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
from hybrid_tools.precision import as_asked, asks_for_precision

_GRAPH_SUFFIX, _WEIGHTS_SUFFIX = "-symbol.json", "-0000.params"


def convert(arguments: Namespace) -> None:
    source, destination, kind = arguments.source, arguments.destination, kind_of(arguments.source)
    optimizes = asks_for_precision(arguments)
    if kind not in ("graph", "onnx"):
        if arguments.input or arguments.params or optimizes:
            raise MXNetError(f"--input, --params and --precision are for a graph, which {source} is not")
        convert_arrays(source, destination)
        return
    suffixes = (_GRAPH_SUFFIX, ".onnx") if optimizes else (_GRAPH_SUFFIX,) if kind == "onnx" else (".onnx",)
    if not destination.name.endswith(suffixes):
        suffix = " or ".join(suffixes)
        raise MXNetError(f"{source} is a graph, not a file of arrays, so {destination} must end in {suffix}")
    file, inputs = GraphFile(source), parse_one_signature(arguments.input)
    params, is_onnx = weights_path(file, arguments.params), destination.name.endswith(".onnx")
    for output in [destination] if is_onnx else [destination, _weights_beside(destination)]:
        if any(path and path.resolve() == output.resolve() for path in (source, params, arguments.calibration)):
            raise MXNetError(f"the output {output} would overwrite the file that it is made from")
    file = as_asked(file, params, arguments, sys.stdout)
    weights = file.weights(params) or {}
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        (to_onnx if is_onnx else to_mxnet)(file, inputs, weights, destination)
    for note in notes:
        print(f"hybrid-tools: {printable(' '.join(str(note.message).split()))}", file=sys.stderr)


def _weights_beside(graph: Path) -> Path:
    return graph.with_name(graph.name.removesuffix(_GRAPH_SUFFIX) + _WEIGHTS_SUFFIX)


def weights_path(file: GraphFile, path: Path | None) -> Path | None:
    """By default, the file that `export` wrote with the graph."""
    beside = _weights_beside(file.path)
    return beside if not (path or file.model) and beside.exists() else path


def weights_for(file: GraphFile, path: Path | None) -> dict[str, Array]:
    return file.weights(weights_path(file, path)) or {}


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

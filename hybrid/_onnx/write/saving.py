"""Writing a network's forward pass as an ONNX file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

import hybrid_ir as ir
from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, atomic_write
from hybrid._jit.inference import Inference
from hybrid._onnx.write.calls import INT64, UnwritableError, call_all
from hybrid._onnx.write.narrow import with_rounded_weights
from hybrid._onnx.write.protos import GraphWriter
from hybrid_ir import Array, Tensor

_OLDEST_OPSET = 13
# Protobuf's limit is 2 GiB. The rest is room for the names and shapes of the initializers.
_MAX_FILE_BYTES = 2**31 - 2**24
# Smaller tensors stay in the model, since shape inference must read them.
_MIN_EXTERNAL_BYTES = 1024
# So that a runtime can map each tensor.
_PAGE = 4096


def save(
    inference: Inference, path: PathLike, opset: int, external_data: bool = False, inner_shapes: bool = False
) -> None:
    """Without `external_data`, weights get a file of their own only if the model could not hold them."""
    newest = onnx.defs.onnx_opset_version()
    if isinstance(opset, bool) or not isinstance(opset, int) or not _OLDEST_OPSET <= opset <= newest:
        raise ValueError(f"opset must be an integer from {_OLDEST_OPSET} to {newest}, not {opset!r:.50}")
    try:
        model, arrays = _model(inference, opset)
    except UnwritableError as error:
        raise MXNetError(printable(f"cannot export {os.fspath(path)}: {error}")) from None
    if inner_shapes:
        model.graph.value_info.extend(_inner_shapes(model, arrays))
    is_too_large = model.ByteSize() + sum(array.nbytes for array in arrays.values()) > _MAX_FILE_BYTES
    # The model is put in place last, so a failure while writing either file leaves the old pair whole.
    with atomic_write(path) as file:
        if not (external_data or is_too_large):
            model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
            file.write(model.SerializeToString())
            return
        data_path = f"{os.fspath(path)}.data"
        with atomic_write(data_path) as data:
            model.graph.initializer.extend(_written(arrays, data, os.path.basename(data_path)))
            file.write(model.SerializeToString())
            file.flush()


def _inner_shapes(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> Sequence[onnx.ValueInfoProto]:
    """Inference sees large tensors as inputs, so that their size is no obstacle."""
    outline = onnx.ModelProto()
    outline.CopyFrom(model)
    for name, array in arrays.items():
        if array.nbytes < _MIN_EXTERNAL_BYTES:
            outline.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            outline.graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
    return list(onnx.shape_inference.infer_shapes(outline, data_prop=True).graph.value_info)


def _written(arrays: Mapping[str, Array], file: BinaryIO, location: str) -> Iterator[onnx.TensorProto]:
    for name, array in arrays.items():
        if array.nbytes < _MIN_EXTERNAL_BYTES:
            yield numpy_helper.from_array(array, name)
            continue
        file.write(bytes(-file.tell() % _PAGE))
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ("location", location), ("offset", file.tell()), ("length", array.nbytes):
            tensor.external_data.add(key=key, value=str(value))
        file.write(np.ascontiguousarray(array).view(np.uint8).data)
        yield tensor


def _distinct(wanted: Sequence[str], taken: Sequence[str]) -> list[str]:
    """All values of a file have one set of names."""
    names = dict.fromkeys(["", *taken])
    start = len(names)
    for name in wanted:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)[start:]


def _fresh_key() -> Tensor:
    """Our random numbers are hashes of a key, which the runtime draws anew in each run."""
    (drawn,) = call_all("RandomUniform", [], [ir.TensorType((2,), np.dtype("float32"))], shape=(2,), high=2.0**24)
    return drawn.astype(INT64)


def _model(inference: Inference, opset: int) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model that lacks its initializers, and those."""
    graph, input_names, state = inference.graph, inference.input_names, inference.state_positions
    if len(graph.updates) > len(state):
        raise UnwritableError("the graph writes to its own parameters, which in a file are constants")
    arguments = graph.inputs[bool(inference.draws) :]
    updated = [graph.updates[at + bool(inference.draws)] for at in state]
    results = [*graph.outputs, *updated]
    if inference.draws:
        results = ir.Graph(graph.inputs, results).inline([_fresh_key(), *arguments])

    outputs = _distinct([*inference.output_names, *(f"{input_names[at]}_new" for at in state)], input_names)
    weight_names = _distinct(inference.weight_names, [*input_names, *outputs])
    sources = zip(inference.sizes.names if inference.sizes else (), inference.size_sources, strict=False)
    sizes = {size: (input_names[position], axis) for size, (position, axis) in sources if position < len(input_names)}
    writer = GraphWriter(opset, [*input_names, *outputs, *weight_names], sizes)
    inputs = dict(zip(inference.inputs, input_names, strict=True))
    graph = with_rounded_weights(ir.Graph(arguments, results), len(inputs))
    weights = dict(zip(graph.inputs[len(inputs) :], weight_names, strict=True))
    written = writer.write(graph, inputs, weights, outputs)

    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(written, opset_imports=opsets, ir_version=version, producer_name="hybrid")
    if inference.sizes and inference.sizes.guards:
        model.doc_string = f"For sizes with {', '.join(map(str, inference.sizes.guards))}."
    stored = (array.astype(x.dtype, copy=False) for x, array in zip(weights, inference.weights, strict=True))
    arrays = dict(zip(weight_names, stored, strict=True)) | writer.constants
    return model, {name: array for name, array in arrays.items() if name in writer.read}

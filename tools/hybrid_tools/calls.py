"""The arrays that a command runs a graph on: from `--data`, or made up to suit what each input is for."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import hybrid_ir as ir
from hybrid import ndarray
from hybrid._graph.guesses import BATCH
from hybrid.base import MXNetError
from hybrid.gluon import SymbolBlock
from hybrid.onnx._load import block_of
from hybrid_ir import DTYPES, Array, TensorType
from hybrid_tools.array_files import read_contents
from hybrid_tools.graphs import GraphFile, Lowered, StagedError
from hybrid_tools.inputs import Input, declared_inputs, parse_one_signature

_MASK, _POSITIONS = re.compile("mask", re.IGNORECASE), re.compile("position", re.IGNORECASE)


def with_data(
    file: GraphFile | None, inputs: Mapping[str, Input], path: Path | None
) -> tuple[dict[str, Input], dict[str, Array]]:
    """`inputs` with the shapes and dtypes of the arrays at `path`, and those arrays. An ONNX file need not be given."""
    if not path:
        return dict(inputs), {}
    arrays = read_contents(path).arrays
    if not isinstance(arrays, dict) or not arrays:
        raise MXNetError(f"{path} must hold arrays that are named after the graph's inputs")
    data = {name: file.fitted(name, array) if file else np.atleast_1d(array) for name, array in arrays.items()}
    completed = dict(inputs)
    for name, array in data.items():
        if array.dtype not in DTYPES:
            raise MXNetError(f"{path}: {name!r:.100} is {array.dtype}, not one of {', '.join(map(str, DTYPES))}")
        given = inputs.get(name, Input(array.shape, None))
        fits = len(given.shape) == array.ndim and all(
            x in (0, y) for x, y in zip(given.shape, array.shape, strict=True)
        )
        if not fits or (given.dtype is not None and given.dtype != array.dtype):
            raise MXNetError(f"{path}: {name!r:.100} is {TensorType(array.shape, array.dtype)}, unlike its --input")
        completed[name] = Input(array.shape, array.dtype, given.names)
    return completed, data


def with_example(
    file: GraphFile, given: Mapping[str, Input], path: Path | None
) -> tuple[dict[str, Input], dict[str, Array]]:
    """As `with_data`, but the axes that an ONNX file names still vary."""
    inputs, data = with_data(file, given, path)
    if file.model and data:
        declared = declared_inputs(file.model.inputs)
        shapeless = {name: x for name, x in inputs.items() if name not in declared or not declared[name].shape}
        named = file.all_inputs({**shapeless, **given})
        alike = (name for name, x in inputs.items() if len(x.shape) == len(named[name].shape))
        inputs |= {name: inputs[name]._replace(names=named[name].names) for name in alike}
    return inputs, data


def made_up(kind: TensorType, seed: int = 0) -> Array:
    """Values in [0, 1) suit variances, scores and indices alike."""
    return np.random.default_rng(seed).random(kind.shape, np.float32).astype(kind.dtype)


def made_up_input(name: str, kind: TensorType, seed: int, limit: int | None = None) -> Array:
    """A mask hides nothing, positions count up, and tokens are random below the `limit` of their table."""
    shape, dtype = kind
    if _MASK.search(name) or dtype.kind == "b":
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return made_up(kind, seed)
    if _POSITIONS.search(name):
        return np.broadcast_to(np.arange(shape[-1]) % (limit or shape[-1] or 1), shape).astype(dtype)
    return np.random.default_rng(seed).integers(min(limit or 1, np.iinfo(dtype).max), size=shape, dtype=dtype)


def made_up_inputs(lowered: Lowered) -> dict[str, Array]:
    tensors = dict(zip(lowered.inputs, lowered.graph.inputs[bool(lowered.draws) :], strict=False))
    limits = _index_limits(lowered.graph)
    return {
        name: made_up_input(name, ir.replace_extents(tensor.type, ir.present), seed, limits.get(tensor))
        for seed, (name, tensor) in enumerate(tensors.items())
    }


def _index_limits(graph: ir.Graph) -> dict[ir.Tensor, int]:
    """For each input that is looked up as it is, the length of the shortest table."""
    limits: dict[ir.Tensor, int] = {}
    for node in graph.nodes:
        if isinstance(check := node.primitive, ir.CheckIndex) and check.axis != check.CACHE:
            (index,), extent = node.operands, ir.present(check.extent)
            while isinstance(index.node.primitive, ir.Reshape | ir.Transpose | ir.Cast):
                (index,) = index.node.operands
            limits[index] = min(limits.get(index, extent), extent)
    return limits


def guessed_arrays(inputs: Mapping[str, Input]) -> dict[str, Array]:
    """For inputs with all their sizes, where no graph says what they are for. An integer may be a size, and so is 1."""
    arrays = {}
    for seed, (name, given) in enumerate(inputs.items()):
        kind = TensorType(given.shape, np.dtype("float32") if given.dtype is None else given.dtype)
        is_count = kind.dtype.kind in "iu" and not _POSITIONS.search(name)
        arrays[name] = np.ones(*kind) if is_count else made_up_input(name, kind, seed)
    return arrays


def example_arrays(
    file: GraphFile, inputs: Mapping[str, Input], data: Mapping[str, Array], weights: Mapping[str, Array], batch: int
) -> dict[str, Array]:
    """One for each input of the file, in order. Those that `data` lacks are made up."""
    if file.model and (names := file.all_inputs(inputs)).keys() == data.keys():
        return {name: data[name] for name in names}
    types = {name: TensorType(array.shape, array.dtype) for name, array in weights.items()}
    try:
        return made_up_inputs(file.lower(inputs, types, batch=batch)) | dict(data)
    except StagedError as staged:
        return guessed_arrays(staged.inputs) | dict(data)


def block_call(file: GraphFile, arguments: Namespace, batch: int = BATCH) -> tuple[SymbolBlock, list[ndarray.NDArray]]:
    """An ONNX file's block and its arguments. Only a call can go through stages."""
    assert file.model
    given, weights = parse_one_signature(arguments.input), file.weights(arguments.params) or {}
    arrays = example_arrays(file, *with_data(file, given, arguments.data), weights, batch)
    block = block_of(file.model)
    if given:
        varying = {name: dict(x.names) for name, x in file.all_inputs(given).items() if x.names}
        block.hybridize(dynamic=varying or False)
    return block, [ndarray.array(array, dtype=array.dtype) for array in arrays.values()]

"""`verify`: a graph's compiled code beside the interpreter."""

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from hybrid._graph.nodes import as_created, auxiliary
from hybrid._inspect.verify import Trial, Variable, checked_tolerance, first_difference
from hybrid.base import MXNetError
from hybrid_ir import DTYPES, Array, TensorType
from hybrid_tools.array_files import read_contents
from hybrid_tools.compiling import read_weights, require_weights
from hybrid_tools.graphs import GraphFile
from hybrid_tools.inputs import Input, parse_fixed_signature
from hybrid_tools.report import Report


def verify_graph(arguments: Namespace) -> int:
    tolerance = checked_tolerance(arguments.rtol, arguments.atol)
    for trial in _trials(arguments):
        try:
            difference = first_difference(trial, tolerance)
        except IndexError as error:  # a bad index among the inputs must not exit as a difference does
            raise MXNetError(f"{arguments.graph}: {error}") from None
        if difference:
            found = {
                "layer": difference.layer.name,
                "operator": difference.layer.operator,
                "mode": difference.mode,
                "kind": difference.kind,
                **difference.at_layer._asdict(),
            }
            del found["in_gradients"]
            Report({"difference": found}, str(difference)).show(arguments.json)
            return 1
    checked = "inference and training" if arguments.training else "inference"
    Report({"difference": None}, f"compiled code agrees with the interpreter in {checked}").show(arguments.json)
    return 0


def _trials(arguments: Namespace) -> Iterator[Trial]:
    file, inputs = GraphFile(arguments.graph), parse_fixed_signature(arguments.input)
    data = _read_data(arguments.data, inputs) if arguments.data else {}
    inputs |= {name: Input(array.shape, array.dtype) for name, array in data.items()}
    inputs = file.with_state(inputs)
    weights = read_weights(arguments.params)
    types = {name: TensorType(array.shape, array.dtype) for name, array in weights.items()}
    arrays = {name: array for name, array in weights.items() if name not in inputs} | data
    statistics = {node.name for node in auxiliary(as_created(file.heads))}
    random = np.random.default_rng(0)
    for training in (False, True) if arguments.training else (False,):
        lowered = file.lower(inputs, types, training)
        # What only training reads is a label, which a file of weights does not hold.
        if arguments.params and not training:
            require_weights(file, lowered, weights)
        for name, tensor in zip(inputs, lowered.graph.inputs[bool(lowered.draws) :], strict=False):
            if name not in arrays:
                arrays[name] = random.random(tensor.shape).astype(tensor.dtype)
        arrays |= {name: _made_up_weight(kind, random) for name, kind in lowered.weights.items() if name not in arrays}
        yield from Trial.each(
            lowered.graph,
            file.heads,
            [Variable(name, arrays[name]) for name in inputs],
            [Variable(name, arrays[name], name not in statistics) for name in lowered.weights],
            training,
        )


def _read_data(path: Path, inputs: Mapping[str, Input]) -> dict[str, Array]:
    arrays = read_contents(path).arrays
    if not isinstance(arrays, dict) or not arrays:
        raise MXNetError(f"{path} must hold arrays that are named after the graph's inputs")
    data = {name: np.atleast_1d(array) for name, array in arrays.items()}
    for name, array in data.items():
        if array.dtype not in DTYPES:
            raise MXNetError(f"{path}: {name!r:.100} is {array.dtype}, not one of {', '.join(map(str, DTYPES))}")
        if name in inputs and inputs[name] not in (Input(array.shape, None), Input(array.shape, array.dtype)):
            raise MXNetError(f"{path}: {name!r:.100} is {TensorType(array.shape, array.dtype)}, unlike its --input")
    return data


def _made_up_weight(kind: TensorType, random: np.random.Generator) -> Array:
    """Filters keep the size of a signal, since an overflow would agree with anything. A vector may be a variance."""
    if len(kind.shape) < 2:
        return random.uniform(0.5, 1, kind.shape).astype(kind.dtype)
    return random.normal(0, max(math.prod(kind.shape[1:]), 1) ** -0.5, kind.shape).astype(kind.dtype)

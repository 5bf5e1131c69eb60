"""`verify`: a graph's compiled code beside the interpreter."""

import math
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from hybrid._graph.nodes import as_created, auxiliary
from hybrid._inspect.verify import Trial, Variable, checked_tolerance, difference_in_call, first_difference
from hybrid._inspect.verify.search import Difference
from hybrid_ir import Array, TensorType
from hybrid_tools.calls import block_call, made_up_inputs, with_data
from hybrid_tools.graphs import GraphFile, require_weights
from hybrid_tools.inputs import parse_fixed_signature
from hybrid_tools.precision import open_graph
from hybrid_tools.report import Report

# The interpreter is slow.
_BATCH = 2


def verify_graph(arguments: Namespace) -> int:
    if difference := _first_difference(arguments):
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


def _first_difference(arguments: Namespace) -> Difference | None:
    tolerance, file = checked_tolerance(arguments.rtol, arguments.atol), open_graph(arguments)
    if file.model:
        block, arrays = block_call(file, arguments, _BATCH)
        return difference_in_call(block, arrays, arrays, arguments.training, tolerance)
    return next(filter(None, (first_difference(trial, tolerance) for trial in _trials(file, arguments))), None)


def _trials(file: GraphFile, arguments: Namespace) -> Iterator[Trial]:
    given, data = with_data(file, parse_fixed_signature(arguments.input), arguments.data)
    inputs, weights = file.all_inputs(given), file.weights(arguments.params) or {}
    types = {name: TensorType(array.shape, array.dtype) for name, array in weights.items()}
    arrays = {name: array for name, array in weights.items() if name not in inputs} | data
    statistics = {node.name for node in auxiliary(as_created(file.heads))}
    random = np.random.default_rng(0)
    for training in (False, True) if arguments.training else (False,):
        lowered = file.lower(inputs, types, training)
        # What only training reads is a label, which a file of weights does not hold.
        if arguments.params and not training:
            require_weights(file, lowered, weights)
        arrays = made_up_inputs(lowered) | arrays
        arrays |= {name: _made_up_weight(kind, random) for name, kind in lowered.weights.items() if name not in arrays}
        yield from Trial.each(
            lowered.graph,
            file.heads,
            [Variable(name, arrays[name]) for name in inputs],
            [Variable(name, arrays[name], name not in statistics) for name in lowered.weights],
            training,
        )


def _made_up_weight(kind: TensorType, random: np.random.Generator) -> Array:
    """Filters keep the size of a signal, since an overflow would agree with anything. A vector may be a variance."""
    if len(kind.shape) < 2:
        return random.uniform(0.5, 1, kind.shape).astype(kind.dtype)
    return random.normal(0, max(math.prod(kind.shape[1:]), 1) ** -0.5, kind.shape).astype(kind.dtype)

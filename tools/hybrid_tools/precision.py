"""The options `--precision`, `--calibration`, `--max-error` and `--exclude`, which every command takes alike."""

import dataclasses
import functools
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from hybrid._base.errors import printable
from hybrid._graph.annotations import declared_dtype
from hybrid._graph.nodes import NodeEntry, as_created, state_variables
from hybrid.base import MXNetError
from hybrid.gluon._optimize import optimized_symbol
from hybrid.onnx._load import owned
from hybrid.symbol.symbol import Symbol
from hybrid_ir import Array, Shape, TensorType
from hybrid_tools.calibration import Call, read_calls
from hybrid_tools.calls import with_data
from hybrid_tools.graphs import GraphFile, require_weights, without_users_line
from hybrid_tools.inputs import Input, parse_inputs


class Request(NamedTuple):
    """The arguments of `hybrid.optimize`."""

    precision: str
    calibration: Sequence[Call] | None
    max_error: float | None
    exclude: Sequence[str]


def open_graph(arguments: Namespace) -> GraphFile:
    """For a command whose output has no place for the report."""
    return as_asked(GraphFile(arguments.graph), arguments.params, arguments, sys.stderr)


def as_asked(file: GraphFile, params: Path | None, arguments: Namespace, report_to: TextIO) -> GraphFile:
    """`file`, or else its graph in the precision that the options ask for, which holds its own weights."""
    if not asks_for_precision(arguments):
        return file
    weights = file.weights(params)
    request = request_for(file, weights, arguments)
    names = request.calibration[0] if request.calibration else _inputs(file, arguments)
    arrays = {name: owned(array) for name, array in (weights or {}).items()}
    options: dict[str, Any] = request._asdict()
    try:
        graph, arrays, report = optimized_symbol(Symbol(file.heads), arrays, list(names), **options)
    except (MXNetError, ValueError, TypeError, IndexError) as error:
        reason = "; ".join([without_users_line(error), *getattr(error, "__notes__", ())])
        data = f" on {arguments.calibration}" if arguments.calibration else ""
        raise MXNetError(f"cannot optimize {file.path}{data}: {reason}") from None
    if layers := tuple(layer for layer in report.layers if request.calibration or layer.note):
        for line in str(dataclasses.replace(report, layers=layers)).split("\n"):
            print(printable(line), file=report_to)
    return file.with_graph(graph, {name: array._data for name, array in arrays.items()})


def asks_for_precision(arguments: Namespace) -> bool:
    given = {"--calibration": arguments.calibration, "--max-error": arguments.max_error, "--exclude": arguments.exclude}
    for option, value in given.items():
        if value is not None and not arguments.precision:
            raise MXNetError(f"{option} needs --precision")
    if arguments.max_error is not None and not arguments.calibration:
        raise MXNetError("--max-error needs --calibration, on which the error is measured")
    if arguments.max_error is not None and not arguments.max_error >= 0:
        raise MXNetError(f"--max-error must be at least 0, such as 0.01, not {arguments.max_error}")
    return bool(arguments.precision)


def request_for(file: GraphFile, weights: Mapping[str, Array] | None, arguments: Namespace) -> Request:
    if not (weights or file.model):
        raise MXNetError(f"--precision needs the weights of {file.path}")
    inputs, calls = _inputs(file, arguments), None
    if not file.model:
        require_weights(file, file.lower(inputs, _types(weights or {})), weights or {})
    if arguments.calibration:
        state = {node.name for node in state_variables(as_created(file.heads))}
        calls = read_calls(arguments.calibration, {name: x for name, x in inputs.items() if name not in state})
        calls = calls if file.model else _completed(file, calls, weights or {})
    return Request(arguments.precision, calls, arguments.max_error, arguments.exclude or ())


def _inputs(file: GraphFile, arguments: Namespace) -> dict[str, Input]:
    """Those of the first signature, with the dtypes that the graph declares."""
    data = getattr(arguments, "data", None)
    given, _ = with_data(file, parse_inputs(arguments.input)[0], data[0] if data and isinstance(data, list) else data)
    inputs = file.all_inputs(given)
    if not inputs:
        raise MXNetError(f"--precision needs the inputs of {file.path}; give them with --input")
    untyped = (name for name, x in inputs.items() if x.dtype is None and name in file.variables)
    return inputs | {name: inputs[name]._replace(dtype=declared_dtype(file.variables[name][0])) for name in untyped}


def _types(arrays: Mapping[str, Array]) -> dict[str, TensorType]:
    return {name: TensorType(array.shape, array.dtype) for name, array in arrays.items()}


def _completed(file: GraphFile, calls: Sequence[Call], weights: Mapping[str, Array]) -> list[Call]:
    """With zeros for the other variables that have no weights: state, and labels that only training reads."""
    others = [name for name in file.variables if name not in weights and name not in calls[0]]

    @functools.cache
    def zeros_for(shapes: tuple[Shape, ...]) -> Call:
        inputs = {name: Input(shape, x.dtype) for (name, x), shape in zip(calls[0].items(), shapes, strict=True)}
        solver = file.lower(inputs, _types(weights)).solver
        return {
            name: np.zeros(*kind) for name in others if (kind := solver.type_of(NodeEntry(file.variables[name][0])))
        }

    return [call | zeros_for(tuple(x.shape for x in call.values())) if others else call for call in calls]

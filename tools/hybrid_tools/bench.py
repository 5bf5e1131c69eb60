"""`bench`: a model's start, latency and memory, beside those in other engines."""

import tempfile
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hybrid_runtime

from hybrid._base.errors import printable
from hybrid._formats import params
from hybrid._graph.nodes import NodeEntry
from hybrid._inspect.tables import quantity, table
from hybrid._onnx.summary import read_summary
from hybrid.base import MXNetError
from hybrid_ir import Array
from hybrid_tools.array_files import kind_of
from hybrid_tools.calls import example_arrays, guessed_arrays, made_up, with_data
from hybrid_tools.compiling import inference_of
from hybrid_tools.conversion import to_onnx, weights_for
from hybrid_tools.engines import ENGINES, Measurement, compare_engines
from hybrid_tools.graphs import GraphFile
from hybrid_tools.inputs import Input, declared_inputs, examples, overridden, parse_one_signature
from hybrid_tools.narrow_weights import among_nodes
from hybrid_tools.precision import asks_for_precision, request_for
from hybrid_tools.report import Report, counted, spell_shape

_BATCH = 1  # for latency
_QUANTIZING = {"QuantizeLinear", "DynamicQuantizeLinear"}


def bench_graph(arguments: Namespace) -> int:
    file = None if kind_of(arguments.graph) == "onnx" else GraphFile(arguments.graph)
    inputs, data = with_data(file, parse_one_signature(arguments.input), arguments.data)
    threads = hybrid_runtime.num_threads() if arguments.threads is None else arguments.threads
    options = {"threads": threads, "peers_python": arguments.peers_python, "optimize": _optimizing(arguments)}
    if file is None:
        call = _onnx_call(arguments, inputs, data)
        results = compare_engines(arguments.graph, [call], **options)
        is_narrow = not _QUANTIZING.isdisjoint(read_summary(arguments.graph).operators)
    else:
        call, results = _through_export(file, weights_for(file, arguments.params), inputs, data, options)
        is_narrow = bool(among_nodes(file.heads))
    for result in results if is_narrow or arguments.precision else ():
        result.agrees = None  # no tolerance tells a fault from a rounding that went the other way
    engines = [asdict(result) | {"latency_seconds": result.latency_seconds} for result in results]
    shapes = {name: array.shape for name, array in call.items()}
    title = (
        f"{', '.join(f'{name} {spell_shape(shape)}' for name, shape in shapes.items())}; {counted(threads, 'thread')}"
    )
    if arguments.precision:
        title += f"; hybrid in {arguments.precision}, and the others in the file's precision"
    text = "\n".join([printable(title), "", *_lines(results)])
    Report({"inputs": shapes, "threads": threads, "engines": engines}, text).show(arguments.json)
    if results[0].status != "ok":
        raise MXNetError(f"hybrid cannot run {arguments.graph}")
    return int(any(result.agrees is False for result in results))


def _optimizing(arguments: Namespace) -> dict[str, Any] | None:
    if not asks_for_precision(arguments):
        return None
    file = GraphFile(arguments.graph)
    return request_for(file, weights_for(file, arguments.params), arguments)._asdict()


def _onnx_call(arguments: Namespace, inputs: Mapping[str, Input], data: Mapping[str, Array]) -> dict[str, Array]:
    try:
        file = GraphFile(arguments.graph)
    except MXNetError:
        # Its own process will say why, and the peers may yet run it.
        declared = overridden(declared_inputs(read_summary(arguments.graph).inputs), inputs)
        return guessed_arrays(next(examples(declared, _BATCH))[1]) | dict(data)
    return example_arrays(file, inputs, data, weights_for(file, arguments.params), _BATCH)


def _through_export(
    file: GraphFile,
    weights: Mapping[str, Array],
    inputs: Mapping[str, Input],
    data: Mapping[str, Array],
    options: Mapping[str, Any],
) -> tuple[dict[str, Array], list[Measurement]]:
    call = example_arrays(file, inputs, data, weights, _BATCH)
    fixed = {name: Input(array.shape, array.dtype) for name, array in call.items()}
    _, lowered = inference_of(file, fixed, weights)
    with tempfile.TemporaryDirectory(prefix="hybrid-bench-") as scratch:
        exported, own_weights, refused = Path(scratch, "model.onnx"), Path(scratch, "model.params"), []
        # A block wants an array for every variable, even for a label that only training reads.
        others = {
            name: lowered.solver.type_of(NodeEntry(x[0])) for name, x in file.variables.items() if name not in call
        }
        arrays = {name: weights[name] if name in weights else made_up(kind) for name, kind in others.items() if kind}
        params.write(own_weights, arrays, np_shape=not all(array.ndim for array in arrays.values()))
        try:
            to_onnx(file, fixed, weights, exported)
        except (MXNetError, ImportError) as error:
            refused = [Measurement(name, "failed", f"there is no ONNX file for it: {error}") for name in ENGINES[1:]]
        results = compare_engines(
            exported,
            [call],
            engines=ENGINES[:1] if refused else ENGINES,
            own_files=(file.path, own_weights if arrays else ""),
            **options,
        )
    return call, results + refused


def _lines(results: Sequence[Measurement]) -> list[str]:
    ran = [result for result in results if result.status == "ok"]
    header = ("engine", "version", "cold start", "warm start", "latency", "peak memory", "when cold", "outputs")
    lines = [table(header, map(_row, ran), "<<>>>>><")] if ran else []
    for result in results:
        if result.status == "missing":
            lines.append(f"{result.engine} is not installed; --peers-python names another environment's Python")
        elif result.status == "failed":
            lines.append(printable(f"{result.engine} failed: {result.error}"))
    return lines


def _row(result: Measurement) -> list[str]:
    starts = (f"{seconds:.2f} s" for seconds in (result.cold_seconds, result.warm_seconds))
    memory = (quantity(size or 0, "B") for size in (result.peak_bytes, result.cold_peak_bytes))
    verdict = {True: "agree, to", False: "DIFFER, by", None: "within"}[result.agrees]
    outputs = "" if result.difference is None else f"{verdict} {result.difference:.1g}"
    latency = f"{(result.latency_seconds or 0) * 1e3:.3f} ms"
    return [result.engine, result.version.partition("-")[0], *starts, latency, *memory, outputs]

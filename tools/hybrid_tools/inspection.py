"""`inspect`: what a file holds."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import hybrid_runtime
import numpy as np

from hybrid._array import trees
from hybrid._base.errors import printable
from hybrid._inspect.tables import quantity, table
from hybrid.base import MXNetError
from hybrid.deploy._model import read_model
from hybrid_ir import Array
from hybrid_tools.array_files import kind_of, read_named
from hybrid_tools.histograms import finite_values, plot_histograms
from hybrid_tools.layers import describe_graph
from hybrid_tools.narrow_weights import among_arrays, with_precisions
from hybrid_tools.onnx_summary import describe_onnx
from hybrid_tools.report import Report, counted, spell_number, spell_shape

_MEASURES = ("size", "min", "max", "mean", "std", "nonfinite")


def inspect(arguments: Namespace) -> None:
    path, kind = arguments.file, kind_of(arguments.file)
    if arguments.input and kind not in ("graph", "onnx"):
        raise MXNetError(f"--input is for a -symbol.json or an ONNX model, which {path} is not")
    if kind in ("graph", "onnx", "model"):
        if arguments.plot is not None:
            raise MXNetError(f"--plot is for a file of arrays, which {path} is not")
        describe = describe_graph if kind == "graph" else describe_onnx
        report = describe_model(path) if kind == "model" else describe(path, arguments.input)
    else:
        checkpoint = trees.contents(path) if kind == "checkpoint" else None
        arrays = checkpoint.arrays if checkpoint else read_named(path)
        report = with_precisions(describe_arrays(arrays), among_arrays(arrays))
        report = _with_values(report, checkpoint) if checkpoint else report
        if arguments.plot is not None:
            plot_histograms(arrays, Path(arguments.plot or f"{path.stem}.png"))
    Report({"kind": kind, **report.data}, report.text).show(arguments.json)


def _statistics(array: Array) -> dict[str, Any]:
    """The range and moments are of the finite values."""
    values = finite_values(array)
    found: dict[str, Any] = dict.fromkeys(_MEASURES) | {"size": array.size, "nonfinite": array.size - values.size}
    if values.size:
        number = float if values.dtype.kind == "f" else int
        low, high = number(values.min()), number(values.max())
        # Squares of large float64 values would overflow. A power of two scales them without rounding.
        exponent = np.frexp(float(max(-low, high)))[1]
        scaled = np.ldexp(values.astype(np.float64), -exponent)
        mean, std = np.ldexp([scaled.mean(), scaled.std()], exponent).tolist()
        found |= {"min": low, "max": high, "mean": mean, "std": std}
    return found


def describe_arrays(arrays: Mapping[str, Array]) -> Report:
    entries = [
        {"name": name, "shape": array.shape, "dtype": array.dtype.name, "bytes": array.nbytes, **_statistics(array)}
        for name, array in arrays.items()
    ]
    totals = {key: sum(entry[key] for entry in entries) for key in ("size", "bytes", "nonfinite")}
    rows = (
        (entry["name"], spell_shape(entry["shape"]), entry["dtype"], *(spell_number(entry[key]) for key in _MEASURES))
        for entry in entries
    )
    lines = (
        table(("name", "shape", "dtype", *_MEASURES[:-1], "nan/inf"), rows, "<<<>>>>>>"),
        f"total: {counted(len(entries), 'array')}, {counted(totals['size'], 'value')}, "
        f"{quantity(totals['bytes'], 'B')}, {totals['nonfinite']:,} NaN or infinite",
    )
    return Report({"arrays": entries, "totals": {"arrays": len(entries), **totals}}, "\n".join(lines))


def _with_values(report: Report, checkpoint: trees.Contents) -> Report:
    values = table(("name", "value"), ((name, f"{value!r:.200}") for name, value in checkpoint.values.items()), "<<")
    text = f"checkpoint, format {checkpoint.version}\n\n{values}\n\n{report.text}"
    return Report({"format": checkpoint.version, "values": checkpoint.values, **report.data}, text)


def _stage_lines(stages: Sequence[hybrid_runtime.Stage]) -> Iterator[str]:
    said: set[str] = set()
    for number, stage in enumerate(stages, 1):
        yield f"stage {number}: {counted(len(set(stage.kernels)), 'kernel')}"
        yield from (f"  needs {requirement}" for requirement in stage.requirements if requirement not in said)
        yield from (f"  finds {question.expected} for the node {question.node!r}" for question in stage.questions)
        said.update(stage.requirements)


def _stage_data(stage: hybrid_runtime.Stage) -> dict[str, Any]:
    finds = [{"node": question.node, "values": question.expected} for question in stage.questions]
    return {"kernels": len(set(stage.kernels)), "requirements": stage.requirements, "finds": finds}


def describe_model(path: Path) -> Report:
    info = read_model(hybrid_runtime.describe_model, path)
    weight_bytes = sum(info.block_bytes)
    lines = [
        f"compiled model, format {info.format}, {quantity(path.stat().st_size, 'B')}",
        printable(f"target: {info.target} ({' '.join(info.features)})"),
        *([printable(f"precision: products in {' and '.join(info.precisions)}")] if info.precisions else []),
        f"{counted(info.kernel_count, 'kernel')}, {quantity(weight_bytes, 'B')} of packed weights",
    ]
    signatures = []
    for number, (signature, example) in enumerate(zip(info.signatures, info.examples, strict=True)):
        sides = {"input": signature.inputs, "output": signature.outputs}
        sides |= {"state": signature.states} if signature.states else {}
        rows = ((side, x.name, spell_shape(x.shape), x.dtype) for side, tensors in sides.items() for x in tensors)
        sizes = ", ".join(f"{name}={value}" for name, value in signature.sizes)
        memory = f"{quantity(example.arena_bytes, 'B')} of working memory" + (f" at {sizes}" if sizes else "")
        stages = signature.stages
        summary = f"in {counted(len(stages), 'stage')}" if stages else f"with {memory}"
        lines += ["", printable(f"signature {number}, {summary}")]
        lines.append(table(("side", "name", "shape", "dtype"), rows, "<<<<"))
        lines += (printable(f"needs {requirement}") for requirement in signature.requirements)
        lines += map(printable, _stage_lines(stages))
        specs = {
            f"{side}s": [{"name": x.name, "shape": x.shape, "dtype": x.dtype} for x in sides[side]] for side in sides
        }
        varying = {"sizes": dict(signature.sizes), "requirements": signature.requirements}
        work = {"stages": list(map(_stage_data, stages))} if stages else {"arena_bytes": example.arena_bytes}
        signatures.append({**specs, **work, **varying})
    data = {key: getattr(info, key) for key in ("format", "architecture", "target", "features", "precisions")}
    data |= {"kernels": info.kernel_count, "weight_bytes": weight_bytes, "signatures": signatures}
    return Report(data, "\n".join(lines))

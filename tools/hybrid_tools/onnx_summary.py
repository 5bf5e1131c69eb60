"""`inspect` on an ONNX file, whether or not it can be loaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hybrid._base.errors import printable
from hybrid._inspect.tables import quantity, table
from hybrid._onnx import files
from hybrid._onnx.model import MissingError, Port, from_message
from hybrid._onnx.summary import read_summary
from hybrid._onnx.tensors import TensorReader
from hybrid.base import MXNetError
from hybrid_tools.layers import describe_graph
from hybrid_tools.report import Report, counted


def describe_onnx(path: Path, input_options: Sequence[str]) -> Report:
    summary = read_summary(path)
    opsets = {domain or "ai.onnx": version for domain, version in summary.opsets.items()}
    sides = {"input": summary.inputs, "output": summary.outputs}
    operators = dict(sorted(summary.operators.items(), key=lambda item: (-item[1], item[0])))
    parameters = sum(summary.initializers.values())
    data: dict[str, Any] = {"ir_version": summary.ir_version, "opsets": opsets, "producer": summary.producer}
    data |= {f"{side}s": list(map(_described, ports)) for side, ports in sides.items()}
    data |= {"operators": operators, "initializers": len(summary.initializers), "parameters": parameters}
    data |= _obstacles(path)
    ports = (
        (side, x.name, _spelled(x), "?" if x.dtype is None else x.dtype.name)
        for side, ports in sides.items()
        for x in ports
    )
    parts = [
        printable(
            f"ONNX model, {quantity(path.stat().st_size, 'B')}, from {summary.producer or 'an unnamed producer'}"
        ),
        printable(f"IR version {summary.ir_version}; opsets: {', '.join(f'{x} {y}' for x, y in opsets.items())}"),
        "",
        table(("side", "name", "shape", "dtype"), ports, "<<<<"),
        "",
        table(("operator", "count"), ((name, f"{count:,}") for name, count in operators.items()), "<>"),
        f"total: {counted(sum(operators.values()), 'node')}, {counted(parameters, 'parameter')} "
        f"in {counted(len(summary.initializers), 'initializer')}",
    ]
    if data["unsupported"]:
        parts += ["", "it cannot be loaded, as these are not supported:"]
        parts += (f"  {printable(name)}" for name in data["unsupported"])
    elif data["error"]:
        parts += ["", printable(f"it cannot be loaded: {data['error']}")]
    if input_options:
        layers = describe_graph(path, input_options)
        data, parts = data | {key: layers.data[key] for key in ("layers", "totals")}, [*parts, "", layers.text]
    return Report(data, "\n".join(parts))


def _obstacles(path: Path) -> dict[str, Any]:
    try:
        from_message(files.parse(path), TensorReader(path, path.parent))
    except MXNetError as error:
        return {"unsupported": list(error.missing) if isinstance(error, MissingError) else [], "error": str(error)}
    return {"unsupported": [], "error": None}


def _described(port: Port) -> dict[str, Any]:
    return {"name": port.name, "shape": port.shape, "dtype": None if port.dtype is None else port.dtype.name}


def _spelled(port: Port) -> str:
    if port.shape is None:
        return "unknown"
    return ", ".join("?" if extent is None else str(extent) for extent in port.shape) or "scalar"

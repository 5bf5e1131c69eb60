"""MXNet's functions for ONNX files. New code has `hybrid.onnx.load` and `hybrid.onnx.export`."""

from hybrid._formats.files import PathLike
from hybrid._onnx.model import Port, read_model
from hybrid._onnx.summary import read_summary
from hybrid.gluon import SymbolBlock
from hybrid.gluon._parameter import Contexts
from hybrid.ndarray.ndarray import NDArray
from hybrid.onnx import export_model, load
from hybrid.onnx._load import owned
from hybrid.symbol.symbol import Symbol

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon"]


def import_model(model_file: PathLike) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """The graph, its arguments and its auxiliary states, of which ONNX has none.

    The symbol holds ONNX's operators, which become MXNet's when it is saved.
    """
    model = read_model(model_file)
    return Symbol(model.heads), {name: owned(array) for name, array in model.arrays.items()}, {}


def import_to_gluon(model_file: PathLike, ctx: Contexts) -> SymbolBlock:
    """The block that `hybrid.onnx.load` gives, with its parameters on `ctx`."""
    block = load(model_file)
    block.reset_ctx(ctx)
    return block


def get_model_metadata(model_file: PathLike) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    """Names and shapes, under `input_tensor_data` and `output_tensor_data`. An extent that is no number is 0."""
    summary = read_summary(model_file)
    sides = {"input_tensor_data": summary.inputs, "output_tensor_data": summary.outputs}
    return {key: [(port.name, _shape(port)) for port in ports] for key, ports in sides.items()}


def _shape(port: Port) -> tuple[int, ...]:
    return tuple(extent if isinstance(extent, int) else 0 for extent in port.shape or ())

"""MXNet's `contrib` package: other names for the contrib operators, a loader adapter, ONNX files and vocabularies."""

from hybrid.contrib import io, ndarray, onnx, symbol, text
from hybrid.contrib import ndarray as nd
from hybrid.contrib import symbol as sym

__all__ = ["io", "nd", "ndarray", "onnx", "sym", "symbol", "text"]

"""MXNet's `contrib` package: its operators, a loader adapter, ONNX files, lower precisions and vocabularies."""

from hybrid.contrib import amp, io, ndarray, onnx, quantization, symbol, text
from hybrid.contrib import ndarray as nd
from hybrid.contrib import quantization as quant
from hybrid.contrib import symbol as sym

__all__ = ["amp", "io", "nd", "ndarray", "onnx", "quant", "quantization", "sym", "symbol", "text"]

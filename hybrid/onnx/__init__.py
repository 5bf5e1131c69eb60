"""ONNX files, in and out. They need the `onnx` extra."""

from hybrid._base.publishing import publish as _publish
from hybrid.onnx._export import export, export_model
from hybrid.onnx._load import load

__all__ = ["export", "export_model", "load"]
_publish(globals())

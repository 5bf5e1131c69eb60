"""From a graph of primitives to an ONNX file. Only `protos` and `saving` need the `onnx` package."""

"""ONNX's operators. Those that are not here run through the function bodies in their schemas."""

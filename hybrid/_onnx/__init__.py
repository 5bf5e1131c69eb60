"""ONNX files: reading them into graphs, their operators, and writing them."""

"""Symbolic graphs: nodes, inference of shapes and dtypes, lowering, and MXNet's JSON."""

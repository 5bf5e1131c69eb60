"""Random programs over the public API, checked against a NumPy reference. See docs/testing.md."""

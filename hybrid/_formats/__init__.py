"""Files, to and from NumPy arrays."""

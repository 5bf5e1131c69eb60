"""Runs graphs on NDArrays, and records them for autograd."""

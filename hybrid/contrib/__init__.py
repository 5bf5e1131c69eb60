"""MXNet's `contrib` package: other names for the contrib operators, a loader adapter, and vocabularies."""

from hybrid.contrib import io, ndarray, symbol, text
from hybrid.contrib import ndarray as nd
from hybrid.contrib import symbol as sym

__all__ = ["io", "nd", "ndarray", "sym", "symbol", "text"]

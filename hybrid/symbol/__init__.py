"""Graphs, and the operators as functions that build them. Also known as `sym`."""

from hybrid._frontend.namespace import populate
from hybrid.ndarray import moveaxis, waitall
from hybrid.symbol import _internal as _internal
from hybrid.symbol import contrib, image, linalg, op, random
from hybrid.symbol._compose import frontend as _frontend
from hybrid.symbol._like_arrays import arange, concatenate, empty, eye, full, histogram, linspace, ones, zeros
from hybrid.symbol.symbol import Group, Symbol, Variable, load, load_json, var

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "concatenate",
    "contrib",
    "empty",
    "eye",
    "full",
    "histogram",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_json",
    "moveaxis",
    "ones",
    "op",
    "random",
    "var",
    "waitall",
    "zeros",
]
__all__[:], __getattr__, __dir__ = populate(globals(), _frontend, "", own=__all__)

"""Graphs, and the operators as functions that build them. Also known as `sym`."""

from hybrid._frontend.namespace import populate
from hybrid.symbol import _internal as _internal
from hybrid.symbol import contrib, image, linalg, op, random
from hybrid.symbol._compose import frontend as _frontend
from hybrid.symbol._creation import arange, eye, full, histogram, linspace, ones, zeros
from hybrid.symbol.symbol import Group, Symbol, Variable, load, load_json, var

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "contrib",
    "eye",
    "full",
    "histogram",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_json",
    "ones",
    "op",
    "random",
    "var",
    "zeros",
]
__all__[:], __getattr__, __dir__ = populate(globals(), _frontend, "", own=__all__)

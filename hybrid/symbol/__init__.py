"""Graphs, and the operators as functions that build them. Also known as `sym`."""

from hybrid import ndarray as _ndarray
from hybrid._array.namespace import populate
from hybrid._base.publishing import publish
from hybrid._jit.symbol import frontend as _frontend
from hybrid.ndarray import moveaxis, waitall
from hybrid.symbol import _internal as _internal
from hybrid.symbol import contrib, image, linalg, numpy, numpy_extension, op, random, sparse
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
    "sparse",
    "var",
    "waitall",
    "zeros",
]
np, npx = numpy, numpy_extension
publish(globals())
__all__[:], __getattr__, __dir__ = populate(globals(), _frontend, "", own=__all__, eager=_ndarray.__all__)

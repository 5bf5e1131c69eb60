"""NumPy's interface, with gradients, and compiled inside a hybridized block. Also known as `np`."""

from typing import Any

import numpy as _numpy

from hybrid._base.publishing import publish
from hybrid._numpy import protocols as _protocols
from hybrid._numpy.array import ndarray
from hybrid._numpy.functions import FUNCTIONS as _FUNCTIONS
from hybrid.numpy import linalg, random

_NUMPYS_OWN = """bool bool_ dtype e euler_gamma finfo float16 float32 float64 iinfo inf int8 int16 int32 int64 nan
newaxis pi set_printoptions uint8 uint16 uint32 uint64"""
_OLD_SPELLINGS = {"NAN": _numpy.nan, "NaN": _numpy.nan, "NINF": -_numpy.inf, "PINF": _numpy.inf}
_OLD_SPELLINGS |= {"NZERO": -0.0, "PZERO": 0.0}
_GATHERED = {name: getattr(_numpy, name) for name in _NUMPYS_OWN.split()} | _OLD_SPELLINGS | _FUNCTIONS

__all__ = ["linalg", "ndarray", "random"]
__all__ += _GATHERED
globals().update(_GATHERED)
publish(globals())
_protocols.install(_FUNCTIONS, vars(linalg))


def __getattr__(name: str) -> Any:
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name)

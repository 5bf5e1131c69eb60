"""What NumPy has dropped since 1.23, the last release that MXNet runs on."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

_fromstring: Callable[..., Any] = np.fromstring


def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **keywords: Any) -> Any:
    """Parse text or, without `sep`, copy binary data."""
    if sep:
        return _fromstring(string, dtype, count, sep=sep, **keywords)
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count, **keywords).copy()


def asfarray(a: Any, dtype: Any = np.float64) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def in1d(ar1: Any, ar2: Any, *args: Any, **keywords: Any) -> Any:
    return np.isin(ar1, ar2, *args, **keywords).ravel()


# Each value, with the names that it has lost.
_SPELLINGS: list[tuple[Any, str]] = [
    (int, "int"),
    (float, "float"),
    (complex, "complex"),
    (object, "object"),
    (str, "str unicode"),
    (np.bool_, "bool8"),
    (np.intp, "int0"),
    (np.uintp, "uint0"),
    (np.float64, "float_"),
    (np.longdouble, "longfloat"),
    (np.complex64, "singlecomplex"),
    (np.complex128, "complex_ cfloat"),
    (np.clongdouble, "clongfloat longcomplex"),
    (np.bytes_, "string_ bytes0"),
    (np.str_, "unicode_ str0"),
    (np.object_, "object0"),
    (np.void, "void0"),
    (np.sctypeDict, "typeDict"),
    (np.inf, "Inf Infinity infty PINF"),
    (-np.inf, "NINF"),
    (np.nan, "NaN NAN"),
    (0.0, "PZERO"),
    (-0.0, "NZERO"),
    (np.prod, "product"),
    (np.cumprod, "cumproduct"),
    (np.all, "alltrue"),
    (np.any, "sometrue"),
    (np.round, "round_"),
    (np.vstack, "row_stack"),
    (np.trapezoid, "trapz"),
    (np.asmatrix, "mat"),
    (asfarray, "asfarray"),
    (in1d, "in1d"),
    (lambda a: a.item(), "asscalar"),
    (lambda a: np.sort(a, axis=0), "msort"),
    (math, "math"),
    (warnings, "warnings"),
    *((getattr(np.exceptions, name), name) for name in (*np.exceptions.__all__, "RankWarning")),
]


def install() -> None:
    for value, names in _SPELLINGS:
        for name in names.split():
            vars(np).setdefault(name, value)
    vars(np)["fromstring"] = fromstring
    vars(np.lib).setdefault("pad", np.pad)

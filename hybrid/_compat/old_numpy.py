"""What NumPy has dropped since 1.23, the last release that MXNet runs on."""

import ast
import functools
import math
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from hybrid._graph.origin import user_stacklevel

_fromstring: Callable[..., Any] = np.fromstring
_RAGGED = "making an array of objects from sequences of different lengths; say dtype=object"


def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **keywords: Any) -> Any:
    """Parse text or, without `sep`, copy binary data."""
    if sep:
        return _fromstring(string, dtype, count, sep=sep, **keywords)
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count, **keywords).copy()


def asfarray(a: Any, dtype: Any = np.float64) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def in1d(ar1: Any, ar2: Any, *args: Any, **keywords: Any) -> Any:
    return np.isin(ar1, ar2, *args, **keywords).ravel()


def _uses_mxnet(scope: dict[str, Any]) -> bool:
    homes = (x.__name__ if isinstance(x, ModuleType) else x.__module__ for x in list(scope.values()) if _is_named(x))
    return any(str(home).partition(".")[0] in ("mxnet", "hybrid") for home in homes)


def _is_named(value: object) -> bool:
    return type(value) is FunctionType or issubclass(type(value), ModuleType | type)


def _is_old_code(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of a script or of a package that imports MXNet."""
    package = str(scope.get("__name__")).partition(".")[0]
    if package.startswith("hybrid"):
        return False
    modules = (module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package)
    return _uses_mxnet(scope) or any(_uses_mxnet(getattr(module, "__dict__", {})) for module in modules)


def _lenient(make: Callable[..., Any]) -> Callable[..., Any]:
    """For old code, ragged lists give arrays of objects, and `copy=False` copies if it must. Others count on errors."""

    @functools.wraps(make)
    def lenient(*args: Any, **keywords: Any) -> Any:
        try:
            return make(*args, **keywords)
        except ValueError as error:
            is_ragged = "inhomogeneous" in str(error) and len(args) == 1 and keywords.get("dtype") is None
            if not (is_ragged or keywords.get("copy") is False) or not _is_old_code(sys._getframe(1).f_globals):
                raise
        if is_ragged:
            warnings.warn(_RAGGED, np.exceptions.VisibleDeprecationWarning, stacklevel=2)
            keywords["dtype"] = object
        return make(*args, **keywords | {"copy": keywords.get("copy", make.__name__ == "array") or None})

    return lenient


def _saving_ragged(save: Callable[..., None]) -> Callable[..., None]:
    """For old code, ragged lists are saved as arrays of objects. They are converted before anything is written."""

    @functools.wraps(save)
    def saving(*args: Any, **keywords: Any) -> None:
        scope = sys._getframe(1).f_globals

        def converted(value: Any) -> Any:
            try:
                return np.asanyarray(value) if isinstance(value, list | tuple) else value
            except ValueError as error:
                if "inhomogeneous" not in str(error) or not _is_old_code(scope):
                    raise
            warnings.warn(_RAGGED, np.exceptions.VisibleDeprecationWarning, stacklevel=user_stacklevel())
            return np.asanyarray(value, object)

        save(*map(converted, args), **{name: converted(value) for name, value in keywords.items()})

    return saving


_SCALAR_TYPES = {
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "complex": [np.complex64, np.complex128, np.clongdouble],
    "others": [bool, object, bytes, str, np.void],
}
# The files of `numpy.lib` that have become private. Their functions are in `numpy` itself.
_LIB_FILES = "arraypad arraysetops function_base histograms index_tricks nanfunctions shape_base twodim_base type_check"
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
    (lambda a: len(np.atleast_1d(a)), "alen"),
    (lambda a, b: np.issubdtype(a.dtype if isinstance(a, np.ndarray) else a, b), "issubsctype"),
    (_SCALAR_TYPES, "sctypes"),
    (ast.literal_eval, "safe_eval"),
    (np.lib.array_utils.byte_bounds, "byte_bounds"),
    (math, "math"),
    (warnings, "warnings"),
    *((getattr(np.exceptions, name), name) for name in (*np.exceptions.__all__, "RankWarning")),
]


def install() -> None:
    for value, names in _SPELLINGS:
        for name in names.split():
            vars(np).setdefault(name, value)
    vars(np).update(fromstring=fromstring, array=_lenient(np.array), asarray=_lenient(np.asarray))
    vars(np).update({name: _saving_ragged(vars(np)[name]) for name in ("save", "savez", "savez_compressed")})
    for name in _LIB_FILES.split():
        vars(np.lib)[name] = sys.modules[f"numpy.lib.{name}"] = np
    vars(np.lib).setdefault("pad", np.pad)

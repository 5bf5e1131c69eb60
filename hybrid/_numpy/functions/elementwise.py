"""Functions that work element by element."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hybrid._jit import tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.calls import call, combine, into, operand
from hybrid._numpy.scalars import is_scalar, pair
from hybrid._numpy.values import NumpyMethods, is_number
from hybrid._ops import OPERATORS
from hybrid._ops.numpy.arithmetic import BINARY
from hybrid._ops.numpy.one_element import UNARY

__all__ = ["around", "clip", "isclose", "nan_to_num", "where"]

# The keywords of NumPy's ufuncs, with the values that ask for nothing.
_UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
_ALIASES = {
    "abs": "absolute",
    "invert": "bitwise_not",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "divide": "true_divide",
    "remainder": "mod",
    "round": "around",
    "round_": "around",
}


def _require_defaults(name: str, keywords: Mapping[str, Any]) -> None:
    for keyword, value in keywords.items():
        if keyword not in _UFUNC_DEFAULTS:
            raise TypeError(f"{name} has no argument {keyword!r}")
        default = _UFUNC_DEFAULTS[keyword]
        if type(value) is not type(default) or value != default:
            raise TypeError(f"{name} takes only {keyword}={default!r}; use np.where or astype")


def _named(function: Callable[..., Any], name: str, summary: str | None) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def _of_one(name: str, operator: str) -> Callable[..., Any]:
    def function(x: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs:
            _require_defaults(name, kwargs)
        return getattr(np, name)(x) if out is None and is_scalar(x) else call(operator, x, out=out)

    return _named(function, name, OPERATORS[operator].function.__doc__)


def _of_two(name: str) -> Callable[..., Any]:
    def function(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs:
            _require_defaults(name, kwargs)
        if out is None and is_scalar(x1) and is_scalar(x2):
            return getattr(np, name)(x1, x2)
        return combine(name, x1, x2, out)

    summary = OPERATORS[BINARY[name].arrays].function.__doc__ or ""
    return _named(function, name, summary.replace("lhs", "x1").replace("rhs", "x2"))


def around(x: Any, decimals: int = 0, out: Any = None, **kwargs: Any) -> Any:
    """The nearest number with so many decimals. Halves go to the even one."""
    _require_defaults("around", kwargs)
    if out is None and is_scalar(x):
        return np.around(x, decimals)
    return call("_npi_around", x, out=out, decimals=decimals)


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    """With numbers in place of NaN and the infinities, which by default become the extremes of the dtype."""
    if is_scalar(x):
        return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    x = operand(x)
    if not copy and isinstance(x, Symbol):
        raise tracing.untraceable("copy=False", "Use the function's result")
    return call("_npi_nan_to_num", x, out=None if copy else x, nan=nan, posinf=posinf, neginf=neginf)


def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    """The elements limited to a range. A bound is a number, an array that broadcasts, or None."""
    if a_min is None and a_max is None:
        return _FUNCTIONS["positive"](a, out)
    raised = a if a_min is None else _FUNCTIONS["maximum"](a, a_min)
    limited = raised if a_max is None else _FUNCTIONS["minimum"](raised, a_max)
    return limited if out is None else into(out, operand(limited), "clip")


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """Whether an element of `a` is within `atol + rtol * abs(b)` of that of `b`."""
    if is_scalar(a) and is_scalar(b):
        return np.isclose(a, b, rtol, atol, equal_nan)
    return call("_np_isclose", *pair(a, b), rtol=rtol, atol=atol, equal_nan=equal_nan)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` is not 0, and `y` elsewhere. Without them, it is `nonzero(condition)`."""
    if x is None and y is None:
        return operand(condition).nonzero()
    if x is None or y is None:
        raise ValueError("where takes both x and y, or neither")
    if is_scalar(condition) and is_scalar(x) and is_scalar(y):
        return x if condition else y
    if is_number(x) and is_number(y):
        return call("_npi_where_scalar2", condition, x=x, y=y)
    x, y, condition = pair(x, y, condition)
    return call("_npi_where", condition, x, y)


def _round_method(self: Any, decimals: int = 0, out: Any = None) -> Any:
    """The nearest number with so many decimals. Halves go to the even one."""
    return around(self, decimals, out)


def _clip_method(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    """The elements limited to a range. A bound is a number, an array that broadcasts, or None."""
    return clip(self, min, max, out)


_FUNCTIONS = {name: _of_one(name, operator) for name, operator in {**UNARY, "positive": "_np_copy"}.items()}
_FUNCTIONS |= {name: _of_two(name) for name in BINARY} | {"around": around}
_FUNCTIONS |= {alias: _FUNCTIONS[name] for alias, name in _ALIASES.items()}
globals().update(_FUNCTIONS)
__all__ += [name for name in _FUNCTIONS if name not in __all__]

_METHODS = {"round": _round_method, "__round__": _round_method, "clip": _clip_method}
for _special, _name in {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}.items():
    _METHODS[f"__{_special}__"] = _FUNCTIONS[_name]
for _name, _method in _METHODS.items():
    setattr(NumpyMethods, _name, _method)

"""Sums, extremes, means and spreads along axes. As in MXNet, some order their arguments unlike their methods."""

from collections.abc import Callable
from typing import Any

from hybrid._numpy.calls import call, combine, into, operand
from hybrid._numpy.values import NumpyMethods, method

__all__ = [
    "all", "alltrue", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "cumsum", "max", "mean",
    "min", "prod", "product", "ptp", "sometrue", "std", "sum", "var",
]  # fmt: skip


def _reduce(name: str, a: Any, out: Any, **attrs: Any) -> Any:
    """What is None is left out, since MXNet cannot read that for every attribute."""
    return call(name, a, out=out, **{key: value for key, value in attrs.items() if value is not None})


def sum(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None, out: Any = None
) -> Any:
    """The sum along `axis`. Booleans and integers other than int32 and uint64 are added up in int64."""
    return _reduce("_np_sum", a, out, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial)


def _sum_method(
    self: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    return sum(self, axis, dtype, keepdims, initial, out)


@method
def prod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    """The product along `axis`, in the dtype that `sum` gives."""
    return _reduce("_np_prod", a, out, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial)


@method
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Running totals along `axis`, or along the flattened array, in the dtype that `sum` gives."""
    return _reduce("_npi_cumsum", a, out, axis=axis, dtype=dtype)


def max(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None, initial: Any = None) -> Any:
    """The largest element along `axis`. An empty axis needs `initial`, which counts as one more element."""
    return _reduce("_np_max", a, out, axis=axis, keepdims=keepdims, initial=initial)


def min(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None, initial: Any = None) -> Any:
    """The smallest element along `axis`. An empty axis needs `initial`, which counts as one more element."""
    return _reduce("_np_min", a, out, axis=axis, keepdims=keepdims, initial=initial)


def all(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """Whether no element along `axis` is 0."""
    return _reduce("_np_all", a, out, axis=axis, keepdims=keepdims)


def any(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """Whether some element along `axis` is not 0."""
    return _reduce("_np_any", a, out, axis=axis, keepdims=keepdims)


def _with_out_first(function: Callable[..., Any]) -> Callable[..., Any]:
    def as_method(self: Any, axis: Any = None, out: Any = None, keepdims: bool = False, **keywords: Any) -> Any:
        return function(self, axis, keepdims, out, **keywords)

    return as_method


@method
def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The first position of the largest element along `axis`, or in the flattened array, as int64."""
    return _reduce("_npi_argmax", a, out, axis=axis, keepdims=keepdims)


@method
def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The first position of the smallest element along `axis`, or in the flattened array, as int64."""
    return _reduce("_npi_argmin", a, out, axis=axis, keepdims=keepdims)


@method
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """The mean along `axis`. That of integers is float32 by default."""
    return _reduce("_npi_mean", a, out, axis=axis, dtype=dtype, keepdims=keepdims)


@method
def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    """The variance along `axis`. The divisor is the number of elements less `ddof`."""
    return _reduce("_npi_var", a, out, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims)


@method
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    """The square root of `var`."""
    return _reduce("_npi_std", a, out, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims)


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, out: Any = None) -> Any:
    """The weighted mean along `axis` and, if `returned`, the sum of the weights of each."""
    inputs = [a] if weights is None else [a, weights]
    found = call("_npi_average", *inputs, axis=axis, returned=returned, weighted=weights is not None)
    return (into(out, found[0], "average"), found[1]) if returned else into(out, found, "average")


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """The largest element along `axis` less the smallest."""
    a = operand(a)
    return combine("subtract", max(a, axis, keepdims), min(a, axis, keepdims), out)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """How many elements along `axis` are not 0, as int64."""
    return sum(combine("not_equal", a, 0), axis, keepdims=keepdims)


product, amax, amin, alltrue, sometrue = prod, max, min, all, any
for _function in sum, max, min, all, any:
    _method = _sum_method if _function is sum else _with_out_first(_function)
    _method.__name__ = _method.__qualname__ = _function.__name__
    _method.__doc__ = _function.__doc__
    setattr(NumpyMethods, _function.__name__, _method)

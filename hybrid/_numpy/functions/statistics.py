"""Sorting, quantiles, counts in bins, differences and polynomials."""

from typing import Any

import numpy as np

from hybrid._jit import tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.attributes import as_number
from hybrid._numpy.calls import call, into
from hybrid._numpy.scalars import is_scalar, pair, unrounded
from hybrid._numpy.values import NumpyMethods, method

__all__ = [
    "argsort", "bincount", "diff", "ediff1d", "histogram", "median", "percentile", "polyval", "quantile", "sort",
]  # fmt: skip

# A stable sort is a right answer to each.
_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def _require_plain_sort(kind: str | None, order: Any) -> None:
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    if order is not None:
        raise ValueError("order names the fields of a record, and no array has fields")


def sort(a: Any, axis: int | None = -1, kind: str | None = None, order: Any = None) -> Any:
    """A copy with the elements in order along `axis`, and NaN last. None flattens the array."""
    _require_plain_sort(kind, order)
    return call("_npi_sort", a, axis=axis)


def _sort_in_place(self: Any, axis: int = -1, kind: str | None = None, order: Any = None) -> None:
    """Put the elements in order along `axis`, in place."""
    if isinstance(self, Symbol):
        raise tracing.untraceable("x.sort()", "Write x = np.sort(x)")
    into(self, sort(self, axis, kind, order), "sort")


setattr(NumpyMethods, "sort", _sort_in_place)  # noqa: B010


@method
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, order: Any = None) -> Any:
    """The int64 positions that put the elements in a stable order along `axis`. None flattens the array."""
    _require_plain_sort(kind, order)
    return call("_npi_argsort", a, axis=axis, dtype="int64")


def _values_now(x: Any) -> Any:
    """As NumPy's array, for a check. A symbol has none yet."""
    return np.empty(0) if isinstance(x, Symbol) else x.asnumpy() if isinstance(x, NumpyMethods) else np.asarray(x)


def _quantiles(name: str, whole: int, a: Any, q: Any, out: Any, **attrs: Any) -> Any:
    shares = _values_now(q)
    if not ((shares >= 0) & (shares <= whole)).all():
        raise ValueError(f"q must be from 0 to {whole}, not {shares}")
    if is_scalar(q):
        return call(name, a, out=out, q_scalar=q, **attrs)
    return call(name, a, unrounded(q), out=out, **attrs)


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
    *,
    method: str | None = None,
) -> Any:
    """The values below which the shares `q` of the elements lie. `method` is NumPy's newer name for `interpolation`."""
    return _quantiles("_np_quantile", 1, a, q, out, axis=axis, interpolation=method or interpolation, keepdims=keepdims)


def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
    *,
    method: str | None = None,
) -> Any:
    """As `quantile`, with `q` in percent. Neither overwrites its input, even if it may."""
    chosen = method or interpolation
    return _quantiles("_npi_percentile", 100, a, q, out, axis=axis, interpolation=chosen, keepdims=keepdims)


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool | None = None, keepdims: bool = False
) -> Any:
    """The middle element along `axis`, or the mean of the two in the middle."""
    return percentile(a, 50, axis, out, overwrite_input, keepdims=keepdims)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: bool | None = None
) -> tuple[Any, Any]:
    """The counts or weights of the elements in so many equal `bins`, or between these edges, and the edges."""
    if normed is not None:
        raise TypeError("histogram does not take normed; use density")
    if isinstance(bins, str):
        raise TypeError(f"bins must be a count or the edges; get those for {bins!r} from np.histogram_bin_edges")
    inputs, attrs = [a], dict[str, Any](weighted=weights is not None, density=bool(density))
    if is_scalar(bins):
        attrs |= {"bin_cnt": bins, "range": range if range is None else tuple(map(as_number, range))}
    else:
        edges = _values_now(bins).ravel()
        if (edges[1:] < edges[:-1]).any():
            raise ValueError(f"the edges of the bins must rise, unlike {edges}")
        inputs.append(unrounded(bins))
    counts, edges = call("_np_histogram", *inputs, *([] if weights is None else [weights]), **attrs)
    return counts, edges


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """How often each integer from 0 up occurs, or the sum of its weights."""
    inputs = [unrounded(x)] if weights is None else [unrounded(x), weights]
    return call("_npi_bincount", *inputs, minlength=minlength, has_weights=weights is not None)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """Each element along `axis` less the one before, `n` times over, after joining `prepend` and `append` to it."""
    for edge, at_end in (prepend, False), (append, True):
        if edge is not None and n != 0:
            a = call("_np_extended", *pair(a, edge), axis=axis, at_end=at_end)
    return call("_npi_diff", a, n=n, axis=axis)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences along the flattened array, between `to_begin` and `to_end`."""
    inputs, attrs = [ary], dict[str, Any]()
    for name, edge in ("to_begin", to_begin), ("to_end", to_end):
        is_array = edge is not None and not is_scalar(edge)
        attrs |= {f"{name}_arr_given": is_array, f"{name}_scalar": None if is_array else edge}
        if is_array:
            inputs.append(unrounded(edge))
    return call("_npi_ediff1d", *inputs, **attrs)


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with the coefficients `p`, of the highest power first, at each element of `x`."""
    return call("_npi_polyval", *pair(p, x))

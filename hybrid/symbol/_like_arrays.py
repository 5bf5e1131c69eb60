"""Functions of `sym` that take what their namesakes in `nd` take, so that one `hybrid_forward` serves both."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid import ndarray
from hybrid._array.methods import rank_of
from hybrid._jit import tracing
from hybrid._jit.symbol import frontend
from hybrid.context import Context
from hybrid.symbol import _creation
from hybrid.symbol.symbol import Symbol


def _in_either_order(function: Callable[..., Any]) -> Callable[..., Any]:
    """`nd` has a `ctx` before `dtype`, and `sym` has none. A context or a surplus argument tells the order of `nd`."""
    eager = getattr(ndarray, function.__name__)
    places = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in inspect.signature(function).parameters.values())

    @functools.wraps(function)
    def either(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > places or any(isinstance(argument, Context) for argument in arguments):
            return function(**inspect.signature(eager).bind_partial(*arguments).arguments, **keywords)
        return function(*arguments, **keywords)

    return either


zeros = _in_either_order(_creation.zeros)
ones = _in_either_order(_creation.ones)
eye = _in_either_order(_creation.eye)
arange = _in_either_order(_creation.arange)
linspace = _in_either_order(_creation.linspace)


@_in_either_order
def full(shape: _creation.ShapeLike, val: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """As `zeros`, with `val`: a number, or a symbol that is broadcast."""
    if isinstance(val, Symbol):
        blank = zeros(shape, dtype, **kwargs)
        return val.astype("float32" if dtype is None else dtype)._with_rank(rank_of(shape)).broadcast_like(blank)
    _require_no_table(val)
    return _creation.full(shape, val, dtype, **kwargs)


def empty(shape: _creation.ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """As `zeros`."""
    return zeros(shape, dtype, ctx=ctx, stype=stype)


def concatenate(arrays: Sequence[Symbol], axis: int = 0, always_copy: bool = True) -> Any:
    """Join a list of symbols along `axis`. Without `always_copy`, a single one is returned itself."""
    return frontend.call("Concat", *arrays, dim=axis) if always_copy or len(arrays) != 1 else arrays[0]


def histogram(a: Symbol, bins: int | Symbol = 10, range: tuple[float, float] | None = None, **kwargs: Any) -> Any:
    """The counts of the elements in equal `bins` over `range`, or between given edges, and the edges.

    In a hybridized block, `range` is by default that of the elements.
    """
    _require_no_table(bins)
    if tracing.current.trace is None:
        return _creation.histogram(a, bins, range, **kwargs)
    is_float = np.dtype(a.dtype).kind == "f"
    values = a if is_float else a.astype("float64")
    if range is None and not isinstance(bins, Symbol):
        bins = _spanning_edges(values, bins)
    counts, edges = _creation.histogram(values, bins, range, **kwargs)
    return [counts, edges if is_float else edges.astype("float32")]


def _spanning_edges(values: Symbol, count: int) -> Any:
    """As in NumPy, equal values get a range of width 1."""
    least, most = values.min(), values.max()
    margin = (least == most) * 0.5
    low, high = least - margin, most + margin
    return concatenate([arange(count, dtype=values.dtype) * ((high - low) / count) + low, high])


def _require_no_table(value: Any) -> None:
    if tracing.means_arrays() and np.ndim(value if isinstance(value, list | tuple | np.ndarray) else 0):
        raise tracing.untraceable("a list or a NumPy array of values", tracing.KEEP_FIXED_VALUES)

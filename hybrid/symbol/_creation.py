"""Symbols that come from no input."""

from collections.abc import Sequence
from typing import Any

from hybrid._array.ndarray import checked_stype
from hybrid._jit.symbol import frontend
from hybrid.symbol.symbol import Symbol

ShapeLike = int | Sequence[int]


def _source(kind: str, dtype: Any, **keywords: Any) -> Any:
    stype = checked_stype(keywords.pop("stype", None))
    source = frontend.call(kind, dtype="float32" if dtype is None else dtype, **keywords)
    return source if stype == "default" else frontend.call("cast_storage", source, stype=stype)


def zeros(shape: ShapeLike, dtype: Any = None, **kwargs: Any) -> Any:
    """Zeros, float32 by default. An extent of 0 is inferred from the operators that use the result."""
    return _source("_zeros", dtype, shape=shape, **kwargs)


def ones(shape: ShapeLike, dtype: Any = None, **kwargs: Any) -> Any:
    """As `zeros`, with ones."""
    return _source("_ones", dtype, shape=shape, **kwargs)


def full(shape: ShapeLike, val: float, dtype: Any = None, **kwargs: Any) -> Any:
    """As `zeros`, with `val`."""
    return _source("_full", dtype, shape=shape, value=val, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Any:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, each `repeat` times. float32 by default."""
    limits = {"start": start, "stop": stop, "step": step}
    return _source("_arange", dtype, **limits, repeat=repeat, infer_range=infer_range, name=name, **kwargs)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    name: str | None = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`. float32 by default."""
    return _source("_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, name=name, **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Any:
    """An `N` by `M` matrix, square if `M` is 0, with ones on the diagonal `k` places above the main one."""
    return _source("_eye", dtype, N=N, M=M, k=k, **kwargs)


def histogram(a: Symbol, bins: int | Symbol = 10, range: tuple[float, float] | None = None, **kwargs: Any) -> Any:
    """The counts of the elements in equal `bins` over `range`, or between given edges, and the edges."""
    if isinstance(bins, Symbol):
        return frontend.call("_histogram", a, bins, **kwargs)
    if range is None:
        raise ValueError("histogram: a number of bins needs a range")
    return frontend.call("_histogram", a, bin_cnt=bins, range=range, **kwargs)

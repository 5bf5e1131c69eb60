"""Borders, triangles and diagonals."""

from typing import Any

from hybrid._numpy.calls import call
from hybrid._numpy.values import method

__all__ = ["diag", "diagflat", "diagonal", "pad", "trace", "tril", "triu"]

_PAD_OPTIONS = {"constant": "constant_values", "reflect": "reflect_type", "symmetric": "reflect_type"}


def _has_items(value: Any) -> bool:
    return isinstance(value, tuple | list) or bool(getattr(value, "ndim", 0))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if _has_items(value) else (value,)


def _pairs(value: Any) -> tuple[tuple[Any, ...], ...]:
    """From a number, a pair, or a list of those. NumPy's own broadcasting would pin extents."""
    items = _as_tuple(value)
    rows = map(_as_tuple, items) if any(map(_has_items, items)) else [items]
    return tuple(row * 2 if len(row) == 1 else row for row in rows)


def pad(x: Any, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Any:
    """With a border, in the mode "constant", "edge", "reflect", "symmetric", "maximum", "minimum" or "wrap"."""
    options = {name: value for name, value in kwargs.items() if (name, value is None) != ("stat_length", True)}
    if unknown := options.keys() - {_PAD_OPTIONS.get(mode)}:
        raise ValueError(f"pad: the mode {mode!r} takes no {min(unknown)}")
    if "constant_values" in options:
        fills = _pairs(options.pop("constant_values"))
        is_single = len(fills) == 1 and len(fills[0]) == 2 and fills[0][0] == fills[0][1]
        options = {"constant_value": fills[0][0]} if is_single else {"constant_values": fills}
    return call("_npi_pad", x, pad_width=_pairs(pad_width), mode=mode, **options)


def tril(m: Any, k: int = 0) -> Any:
    """With zeros above the diagonal that is `k` places above the main one, in each matrix."""
    return call("_npi_tril", m, k=k)


def triu(m: Any, k: int = 0) -> Any:
    """With zeros below the diagonal that is `k` places above the main one, in each matrix."""
    return call("_np_triu", m, k=k)


def diag(array: Any, k: int = 0) -> Any:
    """The diagonal `k` places above the main one of a matrix, or the matrix that has a vector there."""
    return call("_np_diag", array, k=k)


def diagflat(array: Any, k: int = 0) -> Any:
    """`diag` of the flattened array."""
    return call("_np_diagflat", array, k=k)


@method
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A copy of the diagonal `offset` places above the main one of two axes, on a new last axis."""
    return call("_np_diagonal", a, offset=offset, axis1=axis1, axis2=axis2)


@method
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> Any:
    """The sum along `diagonal`, in the dtype that `sum` gives."""
    return call("_np_trace", a, offset=offset, axis1=axis1, axis2=axis2, out=out)

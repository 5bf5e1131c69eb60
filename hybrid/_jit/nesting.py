"""Nested arguments and results, as a flat list of arrays and a hashable pattern to put them back into."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.context import Context
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit import numbers, tracing


class Fixed(NamedTuple):
    """A plain value, such as None or a number, which is part of the trace. Its text tells 1 from 1.0 and True."""

    value: Any
    text: str


# None for an array, Fixed for a plain value, and a tuple of patterns for a list or a tuple.
Pattern = Any


def flatten(value: Any, leaves: list[Any]) -> Pattern:
    """The pattern of `value`. Its arrays or symbols are appended to `leaves`."""
    if isinstance(value, SymbolBase) and len(value._heads) != 1:
        value = [value._beside([head]) for head in value._heads]
    if isinstance(value, NDArray | SymbolBase):
        leaves.append(value)
        return None
    if isinstance(value, list | tuple):
        parts = tuple([flatten(item, leaves) for item in value])
        # A tuple of plain values must stay one, since x[(0, 1)] is not x[[0, 1]].
        is_plain = isinstance(value, tuple) and parts and all(isinstance(part, Fixed) for part in parts)
        return _fixed(value) if is_plain else parts
    if value is None or isinstance(value, bool | int | float | str | np.generic | np.dtype | type | Context):
        return _fixed(value)
    raise tracing.untraceable(
        f"an argument or a result of type {type(value).__name__}",
        "Use NDArrays, None, numbers, strings, and lists or tuples of them",
    )


def _fixed(value: Any) -> Fixed:
    value = numbers.plain(value)
    return Fixed(value, repr(value))


def unflatten(pattern: Pattern, leaves: Iterator[Any]) -> Any:
    """As in MXNet, a tuple that holds arrays comes back as a list."""
    if pattern is None:
        return next(leaves)
    return pattern.value if isinstance(pattern, Fixed) else [unflatten(part, leaves) for part in pattern]


def count_leaves(pattern: Pattern) -> int:
    return 1 if pattern is None else 0 if isinstance(pattern, Fixed) else sum(map(count_leaves, pattern))


def holds_symbols(value: Any) -> bool:
    return any(map(holds_symbols, value)) if isinstance(value, list | tuple) else isinstance(value, SymbolBase)

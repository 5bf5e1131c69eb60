"""Nested arguments and results, as a flat list of arrays and a hashable pattern to put them back into."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._array.sparse.arrays import BaseSparseNDArray, CSRNDArray
from hybrid._base.context import Context
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit import numbers, tracing
from hybrid._ops import packed_csr


class Fixed(NamedTuple):
    """A plain value, such as None or a number, which is part of the trace. Its text tells 1 from 1.0 and True."""

    value: Any
    text: str


class Packed(NamedTuple):
    """A CSR matrix, whose leaf is the dense array that `packed_csr` makes of its entries."""

    width: int
    dtype: str

    def unpacked(self, leaf: NodeEntry) -> list[NodeEntry]:
        attrs = {"width": self.width, "dtype": np.dtype(self.dtype)}
        return SymbolNode(packed_csr.UNPACK, leaf.node.name, [leaf], attrs).outputs


class Keywords(dict[str, Any]):
    """As the last of a call's arguments: those that go by keyword."""


class Keyed(NamedTuple):
    """A dict or a named tuple. Code can see the order of a dict, so that is part of the trace."""

    kind: Any
    keys: tuple[Any, ...]  # strings, or else Fixed
    parts: tuple[Any, ...]

    @property
    def is_dict(self) -> bool:
        return issubclass(self.kind, dict)

    @property
    def plain_keys(self) -> list[Any]:
        return [key if type(key) is str else key.value for key in self.keys]

    def __repr__(self) -> str:
        """Checkpoints know a call by this text. In older ones a named tuple is a tuple."""
        return f"{self.kind.__name__}({self.keys}, {self.parts})" if self.is_dict else repr(self.parts)


# The pattern of an array of `mx.np`.
NUMPY = "np"
# None for a classic array, NUMPY, Packed, Fixed for a plain value, Keyed, and a tuple of patterns for another list.
Pattern = Any
GRADIENT_OF_INPUT = "the gradient of an input"
# Only its own code knows how to make another kind of dict again.
_DICTS = (dict, OrderedDict, Keywords)
_PLAIN = (type(None), bool, int, float, str, np.generic, np.dtype, type, Context)


def flatten(value: Any, leaves: list[Any]) -> Pattern:
    """The pattern of `value`. Its arrays or symbols are appended to `leaves`."""
    if type(value) is NDArray:
        leaves.append(value)
        return None
    if isinstance(value, SymbolBase) and len(value._heads) != 1:
        value = [value._beside([head]) for head in value._heads]
    if isinstance(value, NDArray | SymbolBase):
        if isinstance(value, BaseSparseNDArray):
            return _flatten_sparse(value, leaves)
        leaves.append(value)
        return NUMPY if value._is_numpy else None
    if isinstance(value, list | tuple):
        parts = tuple([flatten(item, leaves) for item in value])
        # A tuple of plain values must stay one, since x[(0, 1)] is not x[[0, 1]].
        if isinstance(value, tuple) and parts and all(isinstance(part, Fixed) for part in parts):
            return _fixed(value)
        return Keyed(type(value), value._fields, parts) if hasattr(value, "_fields") else parts
    if type(value) in _DICTS:
        keys = tuple([key if type(key) is str else _fixed_key(key) for key in value])
        return Keyed(type(value), keys, tuple([flatten(item, leaves) for item in value.values()]))
    if isinstance(value, _PLAIN):
        return _fixed(value)
    raise tracing.untraceable(
        f"an argument or a result of type {type(value).__name__}",
        "Use NDArrays, None, numbers, strings, and lists, tuples, named tuples or plain dicts of them",
    )


def _flatten_sparse(array: BaseSparseNDArray, leaves: list[Any]) -> Pattern:
    if not isinstance(array, CSRNDArray):
        leaves.append(array._densified("a compiled graph"))
    elif array._port[0].alive:
        leaves.append(array._densified(GRADIENT_OF_INPUT))
    elif not packed_csr.can_pack(matrix := array._matrix):
        leaves.append(array._densified("a compiled graph"))
    else:
        leaves.append(array._beside(packed_csr.pack(matrix)))
        return Packed(array.shape[1], matrix.dtype.name)
    return None


def is_leaf(pattern: Pattern) -> bool:
    return pattern is None or pattern == NUMPY or type(pattern) is Packed


def leaves_of(pattern: Pattern) -> list[Pattern]:
    return [pattern] if is_leaf(pattern) else [leaf for part in parts_of(pattern) for leaf in leaves_of(part)]


def without_packing(pattern: Pattern) -> Pattern:
    """With dense arrays in place of CSR ones."""
    if is_leaf(pattern) or isinstance(pattern, Fixed):
        return None if type(pattern) is Packed else pattern
    parts = tuple(map(without_packing, parts_of(pattern)))
    return pattern._replace(parts=parts) if isinstance(pattern, Keyed) else parts


def is_plain(value: Any) -> bool:
    """Whether a trace sees `value` just as it is."""
    return bool(value) and all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def _fixed_key(key: Any) -> Fixed:
    if not is_plain(key):
        raise tracing.untraceable(f"a dict with a key of type {type(key).__name__}", "Use strings or numbers as keys")
    return _fixed(key)


def _fixed(value: Any) -> Fixed:
    value = numbers.plain(value)
    return Fixed(value, repr(value))


def unflatten(pattern: Pattern, leaves: Iterator[Any]) -> Any:
    """As in MXNet, a tuple that holds arrays comes back as a list. A named tuple keeps its type."""
    if pattern is None:
        return next(leaves)
    if pattern == NUMPY:
        return next(leaves).as_np_ndarray()
    if isinstance(pattern, Fixed):
        return pattern.value
    if isinstance(pattern, Packed):
        leaf = next(leaves)
        return leaf._beside(pattern.unpacked(leaf._entry))
    if not isinstance(pattern, Keyed):
        return [unflatten(part, leaves) for part in pattern]
    items = [unflatten(part, leaves) for part in pattern.parts]
    return pattern.kind(zip(pattern.plain_keys, items, strict=True)) if pattern.is_dict else pattern.kind._make(items)


def parts_of(pattern: Pattern) -> tuple[Pattern, ...]:
    """The patterns that lie directly in `pattern`."""
    if is_leaf(pattern) or isinstance(pattern, Fixed):
        return ()
    return pattern.parts if isinstance(pattern, Keyed) else tuple(pattern)


def count_leaves(pattern: Pattern) -> int:
    return 1 if is_leaf(pattern) else sum(map(count_leaves, parts_of(pattern)))


def map_values(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied to all that is not a list, a tuple or a dict."""
    if type(value) in _DICTS:
        return type(value)((key, map_values(change, item)) for key, item in value.items())
    if not isinstance(value, list | tuple):
        return change(value)
    items = [map_values(change, item) for item in value]
    return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)


def holds(kind: type, value: Any) -> bool:
    """Whether there is a `kind` of array anywhere in `value`."""
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, (list, tuple)):
        return isinstance(value, kind)
    for item in value:  # noqa: SIM110 (`any` shows in the time of a call)
        if holds(kind, item):
            return True
    return False


def first_array(value: Any) -> NDArray | None:
    if isinstance(value, NDArray):
        return value
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return next((found for found in map(first_array, items) if found is not None), None)

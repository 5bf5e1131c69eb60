"""Row-sparse gradients: on their way back over the tape, and in a dense array that knows which rows are in use."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._array.storage import Storage
from hybrid._exec import backends
from hybrid_ir import Array, Shape

# The same for every batch, so that no sum is grouped by what came before.
_TYPICAL_ROWS = 1024


def row_counts(how_many: int) -> list[int]:
    """The extents of so many lists of rows, each of any length, for one graph."""
    sizes = ir.Sizes(ir.Size(f"rows{at}", _TYPICAL_ROWS, _TYPICAL_ROWS) for at in range(how_many))
    sizes.close()
    return [sizes[name] for name in sizes.names]


@functools.lru_cache(maxsize=256)
def _refill(table_type: ir.TensorType) -> Any:
    """Compiled code that zeroes some rows of a table and then adds to some, in place."""
    table, (old, new) = ir.placeholder(*table_type), row_counts(2)
    cleared = ir.Rows(ir.placeholder((old,), "int64"), ir.full((old, *table.shape[1:]), 0, table.dtype))
    added = ir.Rows(ir.placeholder((new,), "int64"), ir.placeholder((new, *table.shape[1:]), table.dtype))
    graph = ir.Graph([table, cleared.numbers, *added], [], {0: added.added_to(cleared.written_to(table))})
    return backends.COMPILED.plain(graph, 0)[0]


def _run_refill(table: Array, cleared: Array, numbers: Array, values: Array) -> None:
    _refill(ir.TensorType(table.shape, table.dtype))([table, cleared, numbers, values], (len(cleared), len(numbers)))


def no_rows() -> Array:
    return np.empty(0, "int64")


def _nonzero_rows(table: Array) -> Array:
    return np.flatnonzero((table != 0).any(tuple(range(1, table.ndim))))


def union(*lists: Array) -> Array:
    """The row numbers that are in any of the lists, in order. `np.unique` takes several times as long."""
    ranked = np.sort(np.concatenate(lists))
    return ranked.compress(np.diff(ranked, prepend=-1) != 0)


@dataclass(frozen=True, eq=False)
class RowGradient:
    """The sum of several `ir.Rows`, as arrays. It has as much of NumPy's interface as the tape uses."""

    shape: Shape
    parts: Sequence[tuple[Array, Array]]

    __array_ufunc__ = None  # so that an array leaves a sum to `__radd__`

    @property
    def dtype(self) -> ir.DType:
        return self.parts[0][1].dtype

    def joined(self) -> Sequence[Array]:
        return self.parts[0] if len(self.parts) == 1 else list(map(np.concatenate, zip(*self.parts, strict=True)))

    def astype(self, dtype: Any, copy: bool = False) -> RowGradient:
        return RowGradient(self.shape, [(rows, values.astype(dtype, copy=copy)) for rows, values in self.parts])

    def copy(self) -> Array:
        """As a dense array."""
        return self._added_to(np.zeros(self.shape, self.dtype))

    def __add__(self, other: RowGradient | Array) -> RowGradient | Array:
        if isinstance(other, RowGradient):
            return RowGradient(self.shape, [*self.parts, *other.parts])
        return self._added_to(other.copy("C"))

    __radd__ = __add__

    def _added_to(self, table: Array) -> Array:
        _run_refill(table, no_rows(), *self.joined())
        return table


class UsedRows:
    """The rows of a dense table that its row-sparse array stores. All others are zero, and so may these be."""

    def __init__(self, table: Array, storage: Storage, numbers: Array | None = None) -> None:
        """Without `numbers`, they are the rows that are not zero."""
        self._table, self._storage = table, storage
        self._numbers, self._is_current = no_rows(), False
        if numbers is not None:
            self._note(numbers)

    def expire(self) -> None:
        self._is_current = False

    @property
    def numbers(self) -> Array:
        """In order. A write from outside adds the rows that it leaves nonzero; if there is none, none is used."""
        if not self._is_current:
            found = _nonzero_rows(self._table)
            self._note(union(self._numbers, found) if len(found) else found)
        return self._numbers

    def values(self) -> Array:
        return self._table.take(self.numbers, 0)

    def assign(self, numbers: Array, values: Array) -> None:
        self.receive(RowGradient(self._table.shape, [(numbers, values)]), adds=False)

    def overwrite(self, numbers: Array, values: Array) -> None:
        """Write these rows, and leave the others."""
        before, was_current = self._numbers, self._is_current
        with self._storage:
            self._table[numbers] = values
        if was_current:
            self._note(before if len(before) == len(self._table) else union(before, numbers))

    def clear(self) -> None:
        self.assign(no_rows(), self._table[:0].copy())

    def receive(self, gradient: RowGradient | Array, adds: bool) -> None:
        """Take a gradient, or add it. Of a dense one, the rows that are not zero count as used, as in MXNet."""
        table, before = self._table, self.numbers
        with self._storage:
            if isinstance(gradient, RowGradient):
                used, values = gradient.joined()
                _run_refill(table, no_rows() if adds else before, used, values)
            else:
                used = _nonzero_rows(gradient)
                table[...] = table + gradient if adds else gradient
        self._note(union(before, used) if adds else union(used))

    def _note(self, numbers: Array) -> None:
        self._numbers, self._is_current = numbers, True
        self._storage.watch(self)

"""The content of CSR and row-sparse arrays, as NumPy arrays that are never written."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid_ir import Array, DType, Shape, forks


def _integers(values: Any) -> Array:
    return np.array(values, "int64")


@dataclass(frozen=True, eq=False)
class Compressed:
    """Zeros, but for the stored entries: elements of a CSR matrix, or whole rows.

    The parts are as a user or a file gave them. All that reads by their indices must take them from `canonical`.
    """

    shape: Shape
    values: Array
    indices: Array

    stype: ClassVar[str]
    indexed_axes: ClassVar[int]

    def __post_init__(self) -> None:
        if len(self.shape) < self.indexed_axes or (self.stype == "csr" and len(self.shape) != 2):
            raise MXNetError(f"a {self.stype} array cannot have the shape {self.shape}")
        if math.prod(self.shape) >= 2**63:
            raise MXNetError(f"an array of shape {self.shape} has more elements than int64 can number")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name in vars(self)}

    @classmethod
    def from_keys(cls, shape: Shape, keys: Array, values: Array) -> Self:
        """`keys` are in range and ascend."""
        raise NotImplementedError

    @property
    def index(self) -> tuple[Array, ...]:
        """Where the entries stand in the dense array."""
        raise NotImplementedError

    @property
    def keys(self) -> Array:
        """One number for each entry, which ascends with its place in the dense array."""
        raise NotImplementedError

    @classmethod
    def zeros(cls, shape: Shape, dtype: DType) -> Self:
        return cls.from_keys(shape, _integers([]), np.empty((0, *shape[cls.indexed_axes :]), dtype))

    @classmethod
    def from_dense(cls, dense: Array) -> Self:
        cls.zeros(dense.shape, dense.dtype)  # refuses the wrong rank
        is_stored = (dense != 0).any(tuple(range(cls.indexed_axes, dense.ndim)))
        return cls.from_keys(dense.shape, np.flatnonzero(is_stored), dense[is_stored])

    @classmethod
    def from_unordered(cls, shape: Shape, keys: Array, values: Array) -> Self:
        """Entries with the same key are added."""
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        totals = np.add.reduceat(values[order], starts, dtype=values.dtype) if len(keys) else values
        return cls.from_keys(shape, keys[order[starts]], totals)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def fault(self, full: bool = True) -> str | None:
        """What makes the parts unusable. Unless `full`, only their shapes are looked at."""
        if self.indices.ndim != 1 or self.values.shape != (len(self.indices), *self.shape[self.indexed_axes :]):
            return f"data of shape {self.values.shape} and indices of shape {self.indices.shape} do not fit it"
        extent = self.shape[self.indexed_axes - 1]
        if full and len(self.indices) and not 0 <= self.indices.min() <= self.indices.max() < extent:
            return f"its indices run from {self.indices.min()} to {self.indices.max()}, and must be in [0, {extent})"
        return None

    def check(self, full: bool = True, ordered: bool = False) -> None:
        fault = self.fault(full)
        if fault is None and ordered and not self._is_ordered():
            fault = "its indices must ascend, without repeats"
        if fault:
            raise MXNetError(f"a {self.stype} array of shape {self.shape} is malformed: {fault}")

    def _is_ordered(self) -> bool:
        return bool((np.diff(self.keys) > 0).all())

    @forks.cached_property
    def _reordered(self) -> Self | None:
        self.check()
        return None if self._is_ordered() else self.from_unordered(self.shape, self.keys, self.values)

    @property
    def canonical(self) -> Self:
        """Checked, in order, and without repeats."""
        return self._reordered or self

    def dense(self) -> Array:
        dense, canonical = np.zeros(self.shape, self.dtype), self.canonical
        dense[canonical.index] = canonical.values
        return dense

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)

    def values_at(self, keys: Array) -> Array:
        """Zeros for the keys that are not stored."""
        own, found = self.keys, np.zeros((len(keys), *self.values.shape[1:]), self.dtype)
        if len(own):
            places = np.searchsorted(own, keys).clip(max=len(own) - 1)
            is_stored = own[places] == keys
            found[is_stored] = self.values[places[is_stored]]
        return found

    def converted(self, kind: type[Compressed]) -> Compressed:
        """In either storage type, with no dense array on the way."""
        if isinstance(self, kind):
            return self
        empty, own = kind.zeros(self.shape, self.dtype), self.canonical
        if kind is Csr:
            places, columns = own.values.nonzero()
            return Csr.from_keys(self.shape, own.indices[places] * self.shape[1] + columns, own.values[places, columns])
        rows, places = np.unique(own.index[0], return_inverse=True)
        values = np.zeros((len(rows), self.shape[1]), self.dtype)
        values[places, own.indices] = own.values
        return empty.from_keys(self.shape, rows, values)


@dataclass(frozen=True, eq=False)
class RowSparse(Compressed):
    """`values[i]` is row `indices[i]`."""

    stype = "row_sparse"
    indexed_axes = 1

    @classmethod
    def from_keys(cls, shape: Shape, keys: Array, values: Array) -> Self:
        return cls(shape, values, keys)

    @property
    def index(self) -> tuple[Array, ...]:
        return (self.indices,)

    @property
    def keys(self) -> Array:
        return self.indices


@dataclass(frozen=True, eq=False)
class Csr(Compressed):
    """Row `i` has the entries from `indptr[i]` up to `indptr[i + 1]`, and `indices` are their columns."""

    indptr: Array

    stype = "csr"
    indexed_axes = 2

    @classmethod
    def from_keys(cls, shape: Shape, keys: Array, values: Array) -> Self:
        height, width = shape if len(shape) == 2 else (0, 0)  # the constructor refuses that
        rows, columns = np.divmod(keys, max(width, 1))
        return cls(shape, values, columns, offsets(np.bincount(rows, minlength=height)))

    @classmethod
    def from_scipy(cls, matrix: Any, dtype: DType) -> Self:
        matrix = matrix.tocsr()
        shape = tuple(map(int, matrix.shape))
        return cls(shape, matrix.data.astype(dtype), _integers(matrix.indices), _integers(matrix.indptr)).canonical

    @classmethod
    def stacked(cls, parts: list[Csr]) -> Self:
        """The rows of matrices of one width."""
        lengths = np.concatenate([np.diff(part.indptr) for part in parts])
        values, indices = np.concatenate([x.values for x in parts]), np.concatenate([x.indices for x in parts])
        return cls((len(lengths), parts[0].shape[1]), values, indices, offsets(lengths))

    @property
    def index(self) -> tuple[Array, ...]:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr)), self.indices

    @property
    def keys(self) -> Array:
        keys: Array = self.index[0] * self.shape[1] + self.indices
        return keys

    def fault(self, full: bool = True) -> str | None:
        if self.indptr.shape != (self.shape[0] + 1,):
            return f"indptr must have one entry more than there are rows, and has the shape {self.indptr.shape}"
        if fault := super().fault(full):
            return fault
        if full and (
            self.indptr[0] or self.indptr[-1] != len(self.values) or (self.indptr[1:] < self.indptr[:-1]).any()
        ):
            return f"indptr must rise from 0 to {len(self.values)}, the number of values"
        return None

    def take(self, rows: Array) -> Csr:
        """`rows` are in range."""
        starts = self.indptr[rows]
        lengths = self.indptr[rows + 1] - starts
        indptr = offsets(lengths)
        places = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return Csr((len(rows), self.shape[1]), self.values[places], self.indices[places], indptr)

    def sliced(self, rows: slice = slice(None), columns: slice = slice(None)) -> Csr:
        part, kept = self.take(np.arange(*rows.indices(self.shape[0]))), range(self.shape[1])[columns]
        if kept == range(self.shape[1]):
            return part
        places, rest = np.divmod(part.indices - kept.start, kept.step)
        is_kept = (rest == 0) & (places >= 0) & (places < len(kept))
        keys = part.index[0][is_kept] * len(kept) + places[is_kept]
        return Csr.from_unordered((part.shape[0], len(kept)), keys, part.values[is_kept])


def offsets(lengths: Array) -> Array:
    """The `indptr` of rows with so many entries."""
    return np.concatenate([_integers([0]), np.cumsum(lengths, dtype="int64")])


KINDS: dict[str, type[Compressed]] = {"row_sparse": RowSparse, "csr": Csr}

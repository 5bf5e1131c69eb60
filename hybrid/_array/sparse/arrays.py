"""CSR and row-sparse arrays."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from hybrid._array import tape
from hybrid._array.ndarray import SPARSE_KINDS, NDArray
from hybrid._array.rows import UsedRows
from hybrid._array.sparse.base import BaseSparseNDArray as BaseSparseNDArray
from hybrid._array.sparse.base import _is_everything
from hybrid._array.sparse.base import _restore_sparse as _restore_sparse
from hybrid._base.context import _CPU, Context
from hybrid._formats.compressed import Compressed, Csr, RowSparse
from hybrid._ops.getitem import normalize_key
from hybrid_ir import Array


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse row form. Make one with `nd.sparse.csr_matrix` or `tostype('csr')`."""

    _format = Csr

    @property
    def _matrix(self) -> Csr:
        return cast(Csr, self._content)

    @property
    def indptr(self) -> NDArray:
        """A copy of the int64 positions in `data` at which the rows start, and at which the last one ends."""
        return self._beside(cast(Csr, self._parts).indptr.copy())

    def asscipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_matrix`."""
        import scipy.sparse

        matrix = self._matrix
        return scipy.sparse.csr_matrix((matrix.values, matrix.indices, matrix.indptr), self.shape, copy=True)

    def __getitem__(self, key: Any) -> NDArray:
        """Rows by a number, a slice or a list, and two slices, give a CSR copy that is still a matrix."""
        if _is_everything(key):
            return self
        entries = list(normalize_key(key))
        entries = entries[:-1] if entries[-1] is ... else entries
        match entries:
            case [slice()] | [slice(), slice()]:
                part, key = self._matrix.sliced(*entries), tuple(entries)
            case [int() | np.ndarray() as rows] if np.ndim(rows) <= 1:
                key = _row_numbers(np.atleast_1d(rows), len(self))
                part = self._matrix.take(key)
            case _:
                return self._densified("indexing")[key]
        result = from_content(part, self._context)
        if tape.is_recorded(self):
            result._port = self._densified("the gradient of indexing")[key]._port
        return result


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores some of its rows. Make one with `nd.sparse.row_sparse_array` or `tostype('row_sparse')`."""

    _format = RowSparse

    @property
    def _rows(self) -> UsedRows | None:  # type: ignore[override]
        return self._backing.rows

    def _track_rows(self, numbers: Array | None) -> None:
        self._backing.rows = UsedRows(self._data, self._storage, numbers)

    @property
    def _parts(self) -> Compressed:
        rows = self._rows
        return RowSparse(self.shape, rows.values(), rows.numbers) if rows else super()._parts

    def _assign(self, content: Compressed) -> None:
        if not self._rows:
            super()._assign(content)
        elif content.values.any():
            self._rows.assign(content.indices, content.values)
        else:
            self._rows.clear()  # `grad *= 0` leaves no row in use, as `grad[:] = 0` does

    def retain(self, *args: Any, **kwargs: Any) -> Any:
        """A copy with only the rows `indices`: see `nd.sparse.retain`."""
        return self._frontend.call("_sparse_retain", self, *args, **kwargs)


SPARSE_KINDS.update(csr=CSRNDArray, row_sparse=RowSparseNDArray)


def _row_numbers(rows: Array, height: int) -> Array:
    if rows.dtype == bool:
        return np.arange(height)[rows]
    if len(outside := rows[(rows < -height) | (rows >= height)]):
        raise IndexError(f"index {outside[0]} is out of bounds for axis 0 with size {height}")
    return np.where(rows < 0, rows.astype("int64") + height, rows.astype("int64"))


def from_content(content: Compressed, context: Context = _CPU) -> BaseSparseNDArray:
    return (CSRNDArray if isinstance(content, Csr) else RowSparseNDArray)(content, context)

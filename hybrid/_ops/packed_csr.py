"""A CSR matrix as one dense input of a graph, whose two axes that vary give its height and bound its entries.

The entries fill, in order, a grid with as many rows as the matrix. The array has the shape `(height, 3, grid's width)`,
for each entry's row, column and value, in float64. Entries of row -1 pad the grid.
"""

from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._formats.compressed import Csr
from hybrid._ops.registry import Operator
from hybrid_ir import Array, DType, Shape, Tensor

# Up to here, float64 holds every integer.
_EXACT = 2**53


def can_pack(matrix: Csr) -> bool:
    is_exact = matrix.dtype.kind == "f" or np.abs(matrix.values.astype("float64")).max(initial=0) < _EXACT
    return bool(is_exact) and 0 < matrix.shape[1] <= _EXACT


def pack(matrix: Csr) -> Array:
    height, count = matrix.shape[0], len(matrix.values)
    width = -(-count // max(height, 1))
    entries = np.zeros((3, height * width))
    # The padding names a column that is in use, so that it adds no row to a row-sparse gradient.
    entries[0, count:], entries[1, count:] = -1, matrix.indices[:1].sum()
    entries[0, :count], entries[1, :count], entries[2, :count] = *matrix.index, matrix.values
    return np.ascontiguousarray(entries.reshape(3, height, width).swapaxes(0, 1))


class Entries(NamedTuple):
    """A matrix as vectors, with an element for each entry. Those that are not `real` may hold any value."""

    shape: Shape
    rows: Tensor
    columns: Tensor
    values: Tensor
    real: Tensor

    @classmethod
    def of(cls, packed: Tensor, width: int, dtype: DType) -> "Entries":
        height = packed.shape[0]
        rows, columns, values = (packed[:, part].reshape((height * packed.shape[2],)) for part in range(3))
        rows, columns = rows.astype("int64"), columns.astype("int64").clip(0, width - 1)
        return cls((height, width), rows.clip(0, height - 1), columns, values.astype(dtype), rows >= 0)

    @property
    def transposed(self) -> "Entries":
        return self._replace(shape=self.shape[::-1], rows=self.columns, columns=self.rows)

    def summed_by_row(self, terms: Tensor) -> Tensor:
        """`terms` has an element or a row for each entry."""
        real = self.real.reshape((self.real.size, *[1] * (terms.ndim - 1)))
        return ir.Rows(self.rows, ir.where(real, terms, 0)).dense(self.shape[0])

    def dense(self) -> Tensor:
        height, width = self.shape
        flat = self._replace(shape=(height * width, 1), rows=self.rows * width + self.columns)
        return flat.summed_by_row(self.values).reshape(self.shape)


def _unpack(packed: Tensor, *, width: int, dtype: DType) -> Tensor:
    return Entries.of(packed, width, dtype).dense()


# Operators with a sparse form read the entries, which leaves this result unused. No file holds it.
UNPACK = Operator("_unpack_csr", _unpack)

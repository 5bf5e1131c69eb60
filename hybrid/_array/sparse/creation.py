"""Making sparse arrays."""

from typing import Any

import numpy as np

from hybrid._array import creation
from hybrid._array.indexing import exact_array
from hybrid._array.ndarray import NDArray
from hybrid._array.sparse.arrays import BaseSparseNDArray, from_content
from hybrid._base.context import Context, _resolve
from hybrid._formats.compressed import Csr, RowSparse
from hybrid_ir import Array, DType, Shape


def zeros(
    stype: str, shape: creation.ShapeLike, ctx: Context | None = None, dtype: Any = None, **kwargs: Any
) -> NDArray:
    """An array of this storage type with no entries, float32 by default."""
    made: NDArray = creation.zeros(shape, ctx, dtype, stype, **kwargs)
    return made


def empty(stype: str, shape: creation.ShapeLike, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """As `zeros`."""
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of a sparse array or of a SciPy matrix, by default with its dtype."""
    if not (isinstance(source_array, BaseSparseNDArray) or creation.is_scipys(source_array)):
        raise TypeError(f"sparse.array takes a sparse array, not {type(source_array).__name__}; use tostype")
    return creation.array(source_array, ctx, dtype)


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A CSR matrix from `(data, indices, indptr)`, `(data, (rows, columns))`, a shape, or any other matrix.

    Without `shape`, it is as large as the indices need. The dtype is by default that of the data, or float32 for lists.
    """
    shape = None if shape is None else creation._shape(shape)
    match arg1:
        case tuple((data, tuple((rows, columns)))):
            content = _from_coordinates(
                _values(data, dtype), _indices(rows, "rows"), _indices(columns, "columns"), shape
            )
        case tuple((_, _)):
            return _of_shape(zeros("csr", arg1, ctx, dtype), shape)
        case tuple((data, indices, indptr)):
            indices, indptr = _indices(indices, "indices"), _indices(indptr, "indptr")
            content = Csr(shape or (len(indptr) - 1, _extent(indices)), _values(data, dtype), indices, indptr)
        case tuple():
            raise ValueError(f"csr_matrix takes a tuple of two or three parts, not of {len(arg1)}")
        case _:
            return _converted(arg1, "csr", shape, ctx, dtype)
    return from_content(content, _resolve(ctx))


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A row-sparse array from `(data, indices)`, a shape, or any other array. See `csr_matrix` for the defaults."""
    shape = None if shape is None else creation._shape(shape)
    if not isinstance(arg1, tuple):
        return _converted(arg1, "row_sparse", shape, ctx, dtype)
    if all(isinstance(extent, int | np.integer) for extent in arg1):
        return _of_shape(zeros("row_sparse", arg1, ctx, dtype), shape)
    if len(arg1) != 2:
        raise ValueError(f"row_sparse_array takes a shape or (data, indices), not a tuple of {len(arg1)} parts")
    values, indices = _values(arg1[0], dtype), _indices(arg1[1], "indices")
    if shape and not values.size and not len(indices):
        values = values.reshape(0, *shape[1:])
    return from_content(RowSparse(shape or (_extent(indices), *values.shape[1:]), values, indices), _resolve(ctx))


def _from_coordinates(values: Array, rows: Array, columns: Array, shape: Shape | None) -> Csr:
    empty = Csr.zeros(shape or (_extent(rows), _extent(columns)), values.dtype)
    if not values.shape == rows.shape == columns.shape:
        raise ValueError(f"data, rows and columns have the shapes {values.shape}, {rows.shape} and {columns.shape}")
    for name, index, extent in zip(("row", "column"), (rows, columns), empty.shape, strict=True):
        if len(outside := index[(index < 0) | (index >= extent)]):
            raise ValueError(f"a matrix of shape {empty.shape} has no {name} {outside[0]}")
    return Csr.from_unordered(empty.shape, rows * empty.shape[1] + columns, values)


def _converted(source: Any, stype: str, shape: Shape | None, ctx: Context | None, dtype: Any) -> NDArray:
    return _of_shape(creation.array(source, ctx, _dtype_for(source, dtype)).tostype(stype), shape)


def _of_shape(made: NDArray, shape: Shape | None) -> NDArray:
    if shape is not None and shape != made.shape:
        raise ValueError(f"shape is {shape}, but the source has the shape {made.shape}")
    return made


def _dtype_for(source: Any, dtype: Any) -> DType:
    return creation._dtype(getattr(source, "dtype", None) if dtype is None else dtype)


def _values(source: Any, dtype: Any) -> Array:
    return creation.array(source, dtype=_dtype_for(source, dtype))._data


def _indices(source: Any, name: str) -> Array:
    indices = exact_array(source, np.dtype("int64"))
    if indices.ndim != 1 or indices.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a list of integers, not {indices.dtype} of shape {indices.shape}")
    return indices.astype("int64")


def _extent(indices: Array) -> int:
    if not len(indices):
        raise ValueError("an array without entries needs a shape")
    return max(int(indices.max()) + 1, 0)

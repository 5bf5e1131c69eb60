"""Eager indexing and assignment. NumPy does them directly, since results may be views and keys change at each call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hybrid._engine import tape
from hybrid._ops.getitem import index_array
from hybrid.ndarray import ndarray as arrays
from hybrid_ir import Shape, sum_dtype

if TYPE_CHECKING:
    from hybrid.ndarray.ndarray import NDArray

Key = tuple[Any, ...]


def numpy_key(key: Any) -> Key:
    """`key` with its own copy of each index array, and an ellipsis so that NumPy never gives a scalar."""
    entries = []
    has_ellipsis = False
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is ...:
            has_ellipsis = True
        elif isinstance(entry, int | np.integer):
            entry = int(entry)
        elif entry is not None and not isinstance(entry, slice):
            entry = index_array(entry)
        entries.append(entry)
    return tuple(entries) if has_ellipsis else (*entries, ...)


def _is_advanced(key: Key) -> bool:
    return np.ndarray in map(type, key)


def read(source: NDArray, key: Key) -> NDArray:
    picked, shape = source._data[key], source.shape
    shared = picked.flags.c_contiguous and not _is_advanced(key)
    result = arrays.NDArray(np.ascontiguousarray(picked), source._context, source._storage if shared else None)
    return tape.record_linear("indexing", source, result, lambda seed: _spread(seed, key, shape))


def _spread(picked: NDArray, key: Key, shape: Shape) -> NDArray:
    """The adjoint of `read`: zeros of `shape`, with `picked` added at `key`."""
    if _is_advanced(key):
        totals = np.zeros(shape, sum_dtype(picked._data.dtype))
        np.add.at(totals, key, picked._data.astype(totals.dtype, copy=False))
        with np.errstate(over="ignore"):
            whole = totals.astype(picked.dtype, copy=False)
    else:
        whole = np.zeros(shape, picked.dtype)
        whole[key] = picked._data
    return tape.record_linear("indexing", picked, arrays.NDArray(whole, picked._context), lambda seed: read(seed, key))


def write(target: NDArray, key: Key, value: Any) -> None:
    is_array = isinstance(value, arrays.NDArray)
    values = value._data if is_array else np.asarray(value)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"cannot assign {value!r:.100} to an NDArray")
    if _is_advanced(key) and np.may_share_memory(values, target._data):
        values = values.copy()
    with target._storage, np.errstate(all="ignore"):
        target._data[key] = values
    if is_array and tape.is_recorded(value):
        _record_write(target, key, value)


def _record_write(target: NDArray, key: Key, value: NDArray) -> None:
    # Which element of `value` each element of `target` now is, after broadcasting and repeated indices.
    origins = np.full(target.shape, -1)
    origins[key] = np.arange(value.size).reshape(value.shape)
    written = origins >= 0
    sources, size, shape, dtype = origins[written], value.size, value.shape, value.dtype

    def adjoint(seed: NDArray) -> NDArray:
        return _spread(read(seed, (written,)), (sources,), (size,))._view(shape).astype(dtype, copy=False)

    tape.record_linear("assignment", value, target, adjoint)

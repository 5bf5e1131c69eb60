"""Eager indexing and assignment. NumPy does them directly, since results may be views and keys change at each call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid._array import tape
from hybrid._array.base import AnyArray, NDArrayBase
from hybrid._base import modes
from hybrid._ops.getitem import Key
from hybrid_ir import Array, DType, Shape, sum_dtype

_modes = modes.current


def _is_advanced(key: Key) -> bool:
    return np.ndarray in map(type, key)


def read(source: AnyArray, key: Key) -> AnyArray:
    picked, shape = source._data[key], source.shape
    shared = picked.flags.c_contiguous and not _is_advanced(key)
    picked = np.asarray(picked, order="C") if source._is_numpy or _modes.np_shape else np.ascontiguousarray(picked)
    result = source._beside(picked, source._storage if shared else None)
    return tape.record_linear("indexing", source, result, lambda seed: _spread(seed, key, shape))


def _spread(picked: AnyArray, key: Key, shape: Shape) -> AnyArray:
    """The adjoint of `read`: zeros of `shape`, with `picked` added at `key`."""
    if _is_advanced(key):
        totals = np.zeros(shape, sum_dtype(picked._data.dtype))
        np.add.at(totals, key, picked._data.astype(totals.dtype, copy=False))
        with np.errstate(over="ignore"):
            whole = totals.astype(picked.dtype, copy=False)
    else:
        whole = np.zeros(shape, picked.dtype)
        whole[key] = picked._data
    return tape.record_linear("indexing", picked, picked._beside(whole), lambda seed: read(seed, key))


def exact_array(source: Any, dtype: DType) -> Array:
    """`source` as an array on its way to `dtype`. One float in a list would make NumPy round its large integers."""
    array = np.asarray(source)
    if dtype in ("int64", "uint64") and array.dtype == "float64" and isinstance(source, list | tuple):
        return np.array(source, dtype) if (abs(array) >= 2**53).any() else array
    return array


def assign(target: Array, key: Any, values: Array) -> None:
    """Values that do not fit the target's dtype are converted without a warning."""
    if values.dtype == target.dtype:
        target[key] = values  # setting NumPy's error state would take longer than a small copy
    else:
        with np.errstate(all="ignore"):
            target[key] = values


def write(target: NDArrayBase, key: Key, value: Any) -> None:
    if not target._data.ndim and not _is_advanced(key) and key == (slice(None), ...):
        key = (...,)  # `x[:] = value` is how programs fill any array
    is_array = isinstance(value, NDArrayBase)
    values = value._data if is_array and not value._is_sparse else exact_array(value, target._data.dtype)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"cannot assign {value!r:.100} to an NDArray")
    if _is_advanced(key) and np.may_share_memory(values, target._data):
        values = values.copy()
    with target._storage:
        assign(target._data, key, values)
    keeps_earlier = is_being_filled(target) and (_is_advanced(key) or target._data[key].size < target.size)
    recorded = value if is_array and tape.is_recorded(value) else None
    if keeps_earlier or recorded is not None:
        _Assignment(target, key, recorded, keeps_earlier)
    elif is_being_filled(target):
        target._drop_grad()


def is_being_filled(array: NDArrayBase) -> bool:
    """Whether it is on the tape because recorded values were assigned to it, as to the rows of a buffer."""
    producer = array._port[0]
    return producer.alive and isinstance(producer, _Assignment)


class _Assignment(tape.Entry):
    """`target[key] = value`, where None is a value without a gradient. Other elements keep their earlier producer."""

    def __init__(self, target: NDArrayBase, key: Key, value: NDArrayBase | None, keeps_earlier: bool) -> None:
        self.key, self.keeps_earlier = key, keeps_earlier
        sources = [target._port] if keeps_earlier else []
        self.value_type = None if value is None else (value.shape, value.dtype)
        super().__init__("assignment", sources if value is None else [*sources, value._port], [target])

    def recorded_backward(self, seeds: list[NDArrayBase | None]) -> Sequence[NDArrayBase | None]:
        (seed,) = seeds
        assert seed is not None
        grads = [_without(seed, self.key)] if self.keeps_earlier else []
        if self.value_type:
            # Which element of the value each element of the target is, after broadcasting and repeated indices.
            (shape, dtype), origins = self.value_type, np.full(seed.shape, -1)
            origins[self.key] = np.arange(math.prod(shape)).reshape(shape)
            written = origins >= 0
            flat = _spread(read(seed, (written,)), (origins[written],), (math.prod(shape),))
            grads.append(flat._view(shape).astype(dtype, copy=False))
        return grads


def _without(array: AnyArray, key: Key) -> AnyArray:
    """A copy with zeros at `key`, which is its own adjoint."""
    rest = array.asnumpy()
    rest[key] = 0
    return tape.record_linear("assignment", array, array._beside(rest), lambda x: _without(x, key))

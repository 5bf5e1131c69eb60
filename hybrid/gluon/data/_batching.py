"""Reading and transforming a whole batch at once, where that gives what stacking its samples would."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray, in_mode, wrap
from hybrid._numpy.array import ndarray
from hybrid_ir import DTYPES, Array

# One array, or a list of one for each field of the samples.
Batch = NDArray | list[NDArray]

# NumPy samples of the others have always been widened, and programs count on that.
_KEPT = [dtype for dtype in DTYPES if dtype.name not in ("int16", "uint16", "uint32")]


def _shortcut(owner: Any, name: str, *replaces: str) -> Any:
    """The method `name`, unless a subclass or the instance has since redefined what it stands in for."""
    definer = next((kind for kind in type(owner).__mro__ if name in vars(kind)), None)
    if definer is None:
        return None
    for method in replaces:
        if method in vars(owner) or getattr(type(owner), method, None) is not getattr(definer, method, None):
            return None
    return getattr(owner, name)


def read_batch(dataset: Any, indices: Sequence[int]) -> Batch | None:
    """None if the samples must be read one by one."""
    read = _shortcut(dataset, "_read_batch", "__getitem__")
    return read(indices) if read else None


def takes_batches(transform: Any) -> bool:
    """Whether `transform` treats a batch of three-axis images as it treats each, with no hook to tell."""
    check = _shortcut(transform, "_takes_batches", "__call__", "forward", "hybrid_forward")
    return bool(check and not transform._forward_hooks and not transform._forward_pre_hooks and check())


def adopt(values: Array, source: object = None) -> NDArray:
    """An array of the same dtype, which is one of `mx.np` after `set_np()` or if their `source` was.

    Unless that was an NDArray, int16, uint16 and uint32 are widened.
    """
    if isinstance(source, NDArray):
        return in_mode(wrap(values)._as_kind_of(source))
    if values.dtype in _KEPT:
        return in_mode(wrap(values))
    for dtype in (values.dtype.newbyteorder("="), np.dtype("int32"), np.dtype("int64")):
        if dtype in _KEPT and np.can_cast(values.dtype, dtype):
            return in_mode(wrap(values.astype(dtype)))
    raise TypeError(f"cannot make a batch of {values.dtype} values; convert them, or give the loader a batchify_fn")


def gather(columns: Sequence[Any], indices: Sequence[int]) -> Batch | None:
    """Rows of arrays, or None unless all columns are plain arrays."""
    arrays = [column._data if type(column) in (NDArray, ndarray) else column for column in columns]
    rows = np.asarray(indices)
    if rows.dtype.kind != "i" or rows.ndim != 1:
        return None
    if not all(type(array) in (np.ndarray, np.memmap) and array.dtype in DTYPES for array in arrays):
        return None
    batch = [adopt(array[rows], column) for array, column in zip(arrays, columns, strict=True)]
    return batch if len(batch) > 1 else batch[0]

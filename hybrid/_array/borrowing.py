"""Arrays on the memory of other libraries, through DLPack or from a NumPy array."""

from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError
from hybrid_ir import DTYPES, Array


class _Capsule:
    """A bare capsule as the producer that NumPy expects."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class _Writable:
    """NumPy takes a capsule from before DLPack 1.0 as read-only, because such a capsule has no way to say."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def from_dlpack(dlpack: Any) -> NDArray:
    """An array that shares the memory of a DLPack capsule, or of any object with `__dlpack__`."""
    if isinstance(dlpack, NDArray):
        return dlpack.detach()
    if hasattr(dlpack, "__dlpack__"):
        try:
            dlpack = dlpack.__dlpack__(max_version=(1, 0))
        except TypeError:  # a producer from before DLPack 1.0
            dlpack = dlpack.__dlpack__()
    if type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack takes a capsule or an object with __dlpack__, not {type(dlpack).__name__}")
    unversioned = '"dltensor"' in repr(dlpack)
    try:
        array = np.from_dlpack(_Capsule(dlpack))
    except (BufferError, RuntimeError, ValueError) as error:
        raise MXNetError(f"from_dlpack needs an unused capsule of CPU memory in a dtype of NumPy: {error}") from None
    return _borrow(np.asarray(_Writable(array)) if unversioned else array)


def from_numpy(ndarray: Array, zero_copy: bool = True) -> NDArray:
    """An array that shares the memory of a C-contiguous NumPy array, or without `zero_copy` a copy in its dtype."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    if zero_copy:
        return _borrow(np.asarray(ndarray))
    copy = _borrow(np.array(ndarray, ndarray.dtype.newbyteorder("="), order="C"))
    copy._storage.take_back()
    return copy


def _borrow(array: Array) -> NDArray:
    if array.dtype not in DTYPES:
        raise MXNetError(f"cannot share {array.dtype} memory: the dtype must be one of {', '.join(map(str, DTYPES))}")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise MXNetError("cannot share memory that is not C-contiguous and aligned; copy it with nd.array")
    result = NDArray(array.reshape(array.shape or (1,)))
    result._storage.lend()
    return result

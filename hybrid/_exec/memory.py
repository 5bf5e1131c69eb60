"""Allocation. Large arrays come from the runtime's pool, so that they are reused and not page-faulted again."""

import contextlib
import math
import mmap

import hybrid_runtime
import numpy as np

from hybrid_ir import Array, DType, Shape

LARGE = 1 << 12
_OWN_PAGES = 1 << 16


def empty(shape: Shape, dtype: DType) -> Array:
    small = math.prod(shape) * dtype.itemsize < LARGE
    return np.empty(shape, dtype) if small else hybrid_runtime.empty(shape, dtype)


def zeros(shape: Shape, dtype: DType) -> Array:
    array = empty(shape, dtype)
    array.fill(0)
    return array


def untouched_zeros(shape: Shape, dtype: DType, huge_pages: bool = True) -> Array:
    """For what may never be used, as a gradient in inference: a large one takes memory only when it is written.

    Without `huge_pages`, a few scattered rows take little.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _OWN_PAGES:
        return zeros(shape, dtype)
    pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a system may have no huge pages
        pages.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, dtype, pages)


copy = hybrid_runtime.copy

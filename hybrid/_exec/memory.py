"""Allocation. Large arrays come from the runtime's pool, so that they are reused and not page-faulted again."""

import math

import hybrid_runtime
import numpy as np

from hybrid_ir import Array, DType, Shape

LARGE = 1 << 12


def empty(shape: Shape, dtype: DType) -> Array:
    small = math.prod(shape) * dtype.itemsize < LARGE
    return np.empty(shape, dtype) if small else hybrid_runtime.empty(shape, dtype)


def zeros(shape: Shape, dtype: DType) -> Array:
    array = empty(shape, dtype)
    array.fill(0)
    return array


copy = hybrid_runtime.copy

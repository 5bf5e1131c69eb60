"""Counter-based random numbers: an element is a hash of the key and its position, so every executor agrees."""

import math
from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

from hybrid_ir.primitives.elementwise import elementwise, log, sqrt
from hybrid_ir.primitives.sources import iota
from hybrid_ir.tensor import Operand, Tensor

# SplitMix64's increment and multipliers, as signed integers.
_GOLDEN, _FIRST, _SECOND = (word - 2**64 for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def derive_key(key: Tensor, counter: Operand) -> Tensor:
    """An independent int64 key for each value of an int64 `counter`."""
    state = key + (
        counter * _GOLDEN if isinstance(counter, Tensor) else (int(counter) * _GOLDEN + 2**63) % 2**64 - 2**63
    )
    state = (state ^ elementwise("shr", state, 30)) * _FIRST
    state = (state ^ elementwise("shr", state, 27)) * _SECOND
    return state ^ elementwise("shr", state, 31)


def random_bits(key: Tensor, shape: Iterable[int]) -> Tensor:
    return derive_key(key, iota(shape) + 1)


def uniform(key: Tensor, shape: Iterable[int], dtype: npt.DTypeLike = "float32") -> Tensor:
    """Floats in [0, 1)."""
    digits = np.finfo(np.dtype(dtype).name).nmant + 1
    whole = elementwise("shr", random_bits(key, shape), 64 - digits)
    return (whole.astype("int32") if digits < 32 else whole).astype(dtype) * 2.0**-digits


def normal(key: Tensor, shape: Iterable[int], dtype: npt.DTypeLike = "float32") -> Tensor:
    """Standard normal floats, by the Box-Muller transform."""
    shape, wide = tuple(shape), np.promote_types(dtype, "float32")
    radius = sqrt(-2 * log(1 - uniform(derive_key(key, 1), shape, wide)))
    return (radius * elementwise("cos", 2 * math.pi * uniform(derive_key(key, 2), shape, wide))).astype(dtype)

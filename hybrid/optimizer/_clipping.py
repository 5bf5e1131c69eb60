"""Limiting the joint norm of all gradients: inside a compiled update, and on arrays for the other ways to update."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

import hybrid_ir as ir
from hybrid._array.sparse.arrays import BaseSparseNDArray
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array, Tensor

# PyTorch's, so that clipped steps have its numbers.
_EPSILON = 1e-6


def checked_limit(max_norm: float | None) -> float | None:
    if max_norm is None:
        return None
    if isinstance(max_norm, bool) or not isinstance(max_norm, Real) or not float(max_norm) > 0:
        raise ValueError(f"clip_global_norm must be a positive number or None, not {max_norm!r}")
    return float(max_norm)


def _stored_values(array: NDArray) -> Array:
    if isinstance(array, BaseSparseNDArray):
        return array._content.values
    return array._rows.values() if array._rows else array._data


def global_norm(arrays: Iterable[NDArray]) -> float:
    # In float64, since gradients that need clipping are the ones whose squares overflow.
    flat = (_stored_values(array).reshape(-1) for array in arrays)
    return math.sqrt(sum(np.einsum("i,i", values, values, dtype=np.float64) for values in flat))


def shrinking(norm: float, max_norm: float) -> float:
    """The factor that brings gradients of a finite `norm` within the limit."""
    return min(max_norm / (norm + _EPSILON), 1.0)


def rescale(grad: NDArray, factor: float) -> None:
    """Multiply in place. Of a row-sparse gradient only the used rows are touched, and they stay in use."""
    if grad._rows:
        grad._rows.assign(grad._rows.numbers, (grad._rows.values() * np.float64(factor)).astype(grad.dtype))
    else:
        grad *= factor


def traced_norm(grads: Sequence[Tensor]) -> Tensor:
    wide = [grad.astype("float64") for grad in grads]
    return ir.sqrt(functools.reduce(operator.add, [(grad * grad).sum() for grad in wide]))


def traced_shrinking(norm: Tensor, max_norm: Tensor) -> Tensor:
    return ir.minimum(max_norm / (norm + _EPSILON), 1)

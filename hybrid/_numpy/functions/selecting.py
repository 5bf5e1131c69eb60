"""Selecting elements by positions or by masks, and finding such positions."""

from typing import Any

import numpy as np

from hybrid._numpy.calls import call, operand, operands
from hybrid._numpy.functions.shapes import as_list
from hybrid._numpy.scalars import is_scalar, unrounded
from hybrid._numpy.values import method

__all__ = [
    "argwhere", "compress", "diag_indices_from", "extract", "flatnonzero", "nonzero", "take", "take_along_axis",
    "unique", "unravel_index",
]  # fmt: skip


def as_positions(indices: Any) -> Any:
    """Python's numbers and lists as NumPy's arrays, since float32 does not hold every position."""
    return np.asarray(indices) if is_scalar(indices) else unrounded(indices)


@method
def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
    """The slices at `indices` along `axis`, or elements of the flattened array. `mode` may be "clip" or "wrap" too."""
    a, indices = operands(a, as_positions(indices))
    return call("_npi_take", a.reshape(-1) if axis is None else a, indices, axis=axis or 0, mode=mode, out=out)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    """Along `axis`, the elements at `indices`, such as `argsort` gives. On the other axes the two broadcast."""
    return call("_np_take_along_axis", arr, as_positions(indices), axis=axis)


@method
def nonzero(a: Any) -> tuple[Any, ...]:
    """For each axis, the int64 coordinates of the elements that are not 0. An array without axes counts as a vector."""
    a = operand(a)
    places = call("_npx_nonzero", a)
    return tuple(places[:, axis] for axis in range(max(a.ndim, 1)))


def argwhere(a: Any) -> Any:
    """A row of int64 coordinates for each element that is not 0."""
    a = operand(a)
    places = call("_npx_nonzero", a)
    return places if a.ndim else places[:, :0]


def flatnonzero(a: Any) -> Any:
    """The int64 positions in the flattened array of the elements that are not 0."""
    return call("_npx_nonzero", operand(a).reshape(-1)).reshape(-1)


def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    """The slices along `axis`, or elements of the flattened array, where the vector `condition` is not 0."""
    condition, a = operands(condition, a)
    if condition.ndim != 1:
        raise ValueError(f"compress: condition must have one axis, not {condition.ndim}")
    return take(a, flatnonzero(condition), axis, out=out)


def extract(condition: Any, arr: Any) -> Any:
    """The elements of the flattened array where the flattened `condition` is not 0."""
    condition, arr = operands(condition, arr)
    return take(arr, flatnonzero(condition))


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements, or slices along `axis`, in order. With any of the vectors of int64 it gives a tuple."""
    extras: dict[str, Any] = {
        "return_index": return_index,
        "return_inverse": return_inverse,
        "return_counts": return_counts,
    }
    found = call("_npi_unique", ar, axis=axis, **extras)
    return tuple(found) if any(extras.values()) else found


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """For each axis of `shape`, the int64 coordinates of these flat positions. A Python number gives numbers."""
    if order not in ("C", "F"):
        raise ValueError(f"unravel_index: order must be 'C' or 'F', not {order!r}")
    shape = (shape,) if is_scalar(shape) else tuple(shape)
    if is_scalar(indices):
        return tuple(map(int, np.unravel_index(int(indices), shape, "C" if order == "C" else "F")))
    if not shape:
        raise ValueError("unravel_index: an array of positions needs a shape with axes")
    direction = 1 if order == "C" else -1
    found = call("_np_unravel_index", as_positions(indices), shape=shape[::direction])
    return tuple(as_list(found, len(shape))[::direction])


def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    """For each axis, the int64 coordinates of the main diagonal."""
    arr = operand(arr)
    rows = call("_npi_diag_indices_from", arr)
    return tuple(rows[axis] for axis in range(arr.ndim))

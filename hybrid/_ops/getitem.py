"""`x[key]` as an operator, with NumPy's rules for basic and advanced indexing."""

import enum
import math
import operator as builtin
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._ops.registry import operator
from hybrid_ir import Array, Tensor


class Span(NamedTuple):
    """A slice that can be hashed."""

    start: int | None
    stop: int | None
    step: int | None


class Listed(NamedTuple):
    """An index array that is known while tracing."""

    shape: ir.Shape
    values: tuple[int, ...]
    mask_extent: int | None = None  # if the values are the true positions of a mask


class _Marker(enum.Enum):
    INPUT = enum.auto()


# Stands for the operator's next index input.
INPUT = _Marker.INPUT


def index_array(entry: Any) -> Array:
    """A list or an array as integers, or as a mask if it is boolean. MXNet's indices are usually floats."""
    array = np.asarray(entry)
    if not array.ndim or array.dtype.kind not in "biuf":
        raise IndexError(f"an index must be an integer, a slice, None, ..., a list or an array, not {entry!r:.100}")
    with np.errstate(invalid="ignore"):
        return array.copy() if array.dtype.kind == "b" else array.astype(np.int64)


def encode_key(key: Any, kind: type) -> tuple[tuple[Any, ...], list[Any]]:
    """The `key` attribute and the index inputs for `x[key]`, where index inputs are of type `kind`."""
    entries: list[Any] = []
    inputs = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, kind):
            inputs.append(entry)
            entries.append(INPUT)
        elif entry is None or entry is ...:
            entries.append(entry)
        elif isinstance(entry, int | np.integer):
            entries.append(int(entry))
        elif isinstance(entry, slice):
            bounds = entry.start, entry.stop, entry.step
            entries.append(Span(*(None if bound is None else builtin.index(bound) for bound in bounds)))
        else:
            array = index_array(entry)
            parts = zip(array.nonzero(), array.shape, strict=True) if array.dtype.kind == "b" else [(array, None)]
            entries += [Listed(part.shape, tuple(part.ravel().tolist()), extent) for part, extent in parts]
    return tuple(entries), inputs


@operator("_index")
def index(data: Tensor, *indices: Tensor, key: Any) -> Tensor:
    """`data[key]`, for a key from `encode_key`. An index input raises IndexError when it runs out of range."""
    try:
        return _advanced(data, key, indices) if any(map(_is_array, key)) else data[tuple(map(_basic, key))]
    except (IndexError, ValueError) as error:
        raise ir.ShapeError(str(error)) from None


def _is_array(entry: Any) -> bool:
    return entry is INPUT or isinstance(entry, Listed)


def _basic(entry: Any) -> Any:
    return slice(*entry) if isinstance(entry, Span) else entry


def _advanced(data: Tensor, key: Sequence[Any], indices: Sequence[Tensor]) -> Tensor:
    # Beside an array, an integer counts as an array of rank 0.
    picked = [at for at, entry in enumerate(key) if _is_array(entry) or isinstance(entry, int)]
    data = data[tuple(slice(None) if at in picked else _basic(entry) for at, entry in enumerate(key))]
    ellipsis = next((at for at, entry in enumerate(key) if entry is ...), len(key))
    axes = [at if at < ellipsis else at + data.ndim - len(key) for at in picked]
    inputs = iter(indices)
    flat = ir.constant(0, "int64")
    for at, axis in zip(picked, axes, strict=True):
        extent = data.shape[axis]
        flat = flat * extent + _positions(
            next(inputs) if key[at] is INPUT else key[at], extent, axis - key[:at].count(None)
        )
    others = [axis for axis in range(data.ndim) if axis not in axes]
    # The picked axes stay in place if they are neighbours in the key, and go first otherwise.
    place = axes[0] if picked[-1] - picked[0] == len(picked) - 1 else 0
    shape = [data.shape[axis] for axis in others]
    shape.insert(place, math.prod(data.shape[axis] for axis in axes))
    return ir.take(data.transpose([*others[:place], *axes, *others[place:]]).reshape(shape), flat, place)


def checked_index(index: Tensor, extent: int, axis: int) -> Tensor:
    """Positions from 0, for an index that may count from the end. One out of range, or NaN, raises IndexError."""
    whole = index.astype("int64")
    if index.dtype.kind == "f":
        whole = ir.where(ir.equal(index, index), whole, ir.lowest(whole.dtype))
    whole = ir.CheckIndex(extent, axis)(whole)
    return ir.where(whole < 0, whole + extent, whole)


def _positions(entry: Tensor | Listed | int, extent: int, axis: int) -> Tensor:
    if isinstance(entry, Tensor):
        if entry.dtype.kind == "b":
            raise IndexError("a boolean mask cannot be traced, as its values decide the result's shape; use F.where")
        return checked_index(entry, extent, axis)
    if isinstance(entry, Listed) and entry.mask_extent not in (None, extent):
        raise IndexError(f"a mask of length {entry.mask_extent} does not fit an axis of size {extent}")
    values = np.array(entry) if isinstance(entry, int) else np.array(entry.values, np.int64).reshape(entry.shape)
    for value in values[(values < -extent) | (values >= extent)][:1]:
        raise IndexError(f"index {value} is out of bounds for an axis of size {extent}")
    return ir.constant(np.where(values < 0, values + extent, values), "int64")

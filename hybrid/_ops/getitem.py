"""The key of `x[key]`, by NumPy's rules. Eager arrays, traces and graph files all read it from here."""

import enum
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

import hybrid_ir as ir
from hybrid._ops.attributes import pinned
from hybrid._ops.formulas import as_index
from hybrid_ir import Array, Tensor

Key = tuple[Any, ...]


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
WHOLE = Span(None, None, None)


def normalize_key(key: Any, input_kind: type | None = None) -> Key:
    """A tuple of ints, slices, None, an ellipsis and copies of index arrays, with which NumPy never gives a scalar.

    Entries of the type `input_kind` have no values yet, and stay as they are.
    """
    entries = []
    has_ellipsis = False
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is ...:
            has_ellipsis = True
        elif isinstance(entry, int | np.integer):
            entry = int(entry)
        elif not isinstance(entry, slice | ir.Extent | None) and not (input_kind and isinstance(entry, input_kind)):
            entry = _index_array(entry)
        entries.append(entry)
    return tuple(entries) if has_ellipsis else (*entries, ...)


def _index_array(entry: Any) -> Array:
    """A list or an array as integers, or as a mask if it is boolean. MXNet's indices are usually floats."""
    array = np.asarray(entry)
    if array.dtype == object:
        array = np.asarray(pinned(entry))
    is_number = isinstance(entry, float | np.generic)
    if is_number or array.dtype.kind not in "biuf":
        raise IndexError(f"an index must be an integer, a slice, None, ..., a list or an array, not {entry!r:.100}")
    if array.dtype == np.uint64:
        array = np.minimum(array, 2**63 - 1)  # or a huge one would count from the end
    with np.errstate(invalid="ignore"):
        return array.copy() if array.dtype.kind == "b" else array.astype(np.int64)


def encode_key(key: Any, input_kind: type) -> tuple[Key, list[Any]]:
    """The normalised key as an attribute that can be hashed, and its index inputs, which are of `input_kind`."""
    entries: list[Any] = []
    inputs = []
    for entry in normalize_key(key, input_kind):
        if isinstance(entry, input_kind):
            inputs.append(entry)
            entries.append(INPUT)
        elif isinstance(entry, slice):
            bounds = entry.start, entry.stop, pinned(entry.step)
            entries.append(Span(*(x if isinstance(x, ir.Extent | None) else operator.index(x) for x in bounds)))
        elif isinstance(entry, np.ndarray):
            parts = zip(entry.nonzero(), entry.shape, strict=True) if entry.dtype.kind == "b" else [(entry, None)]
            entries += [Listed(part.shape, tuple(part.ravel().tolist()), extent) for part, extent in parts]
        else:
            entries.append(entry)
    return tuple(entries), inputs


class Pick(NamedTuple):
    """An index array of a key, and the axis along which it picks."""

    array: Listed | _Marker
    axis: int  # after the basic step
    source_axis: int  # before it


class Selection(NamedTuple):
    """An encoded key as two steps: basic indexing, then one gather by all the index arrays."""

    basic: Sequence[int | Span | None]  # an entry for each axis, and None for each new one
    picks: Sequence[Pick]
    place: int  # where the axes of the index arrays go among the `other_axes`

    @property
    def other_axes(self) -> list[int]:
        """Those that the basic step leaves, and that no array picks from."""
        rank = sum(not is_position(entry) for entry in self.basic)
        return [axis for axis in range(rank) if all(pick.axis != axis for pick in self.picks)]


def select(key: Key, rank: int) -> Selection:
    """What an encoded key does to an array of `rank` axes."""
    spare = rank - _axes_named(key)
    if spare < 0:
        raise IndexError(f"too many indices for an array of rank {rank}")
    if key.count(...) > 1:
        raise IndexError("an index can have only one ellipsis")
    gap = key.index(...) if ... in key else len(key)
    basic: list[int | Span | None] = []
    picks = []
    for entry in (*key[:gap], *[WHOLE] * spare, *key[gap + 1 :]):
        if _is_array(entry):
            dropped = sum(is_position(earlier) for earlier in basic)
            picks.append(Pick(entry, len(basic) - dropped, len(basic) - basic.count(None)))
        basic.append(WHOLE if _is_array(entry) else entry)
    # The picked axes stay in place if they are neighbours in the key, and go first otherwise. Integers count as picks.
    picking = [at for at, entry in enumerate(key) if _is_array(entry) or is_position(entry)]
    in_place = picks and picking[-1] - picking[0] == len(picking) - 1
    return Selection(basic, picks, picks[0].axis if in_place else 0)


def select_at_any_rank(key: Key) -> Selection | None:
    """As `select`, if the key only slices leading axes, and so does the same whatever axes follow."""
    return None if any(map(_is_array, key)) or ... in key[:-1] else select(key, _axes_named(key))


def _axes_named(key: Key) -> int:
    return sum(entry is not None and entry is not ... for entry in key)


def is_position(entry: Any) -> TypeGuard[int]:
    return isinstance(entry, int | ir.Extent)


def _is_array(entry: Any) -> TypeGuard[Listed | _Marker]:
    return entry is INPUT or isinstance(entry, Listed)


def checked_index(index: Tensor, extent: int, axis: int) -> Tensor:
    """Positions from 0, for an index that may count from the end. One out of range, or NaN, raises IndexError."""
    whole = as_index(index)
    if index.dtype.kind == "f":
        whole = ir.where(ir.equal(index, index), whole, ir.lowest(whole.dtype))
    whole = ir.CheckIndex(extent, axis)(whole)
    return ir.where(whole < 0, whole + extent, whole)

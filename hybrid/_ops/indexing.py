"""`x[key]` as an operator, and as MXNet's own operators for a graph file."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._ops import any_shape
from hybrid._ops.getitem import (
    INPUT,
    WHOLE,
    Key,
    Listed,
    Selection,
    Span,
    checked_index,
    is_position,
    select,
    select_at_any_rank,
)
from hybrid._ops.masks import coordinates, true_positions
from hybrid._ops.registry import Attrs, Make, OpContext, operator
from hybrid_ir import Tensor


def _in_mxnets_operators(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    """The result holds for any input of the same rank."""
    data, *indices = inputs
    if any(dtype.kind == "b" for _, dtype in types[1:-1]):
        raise ir.ShapeError("MXNet's classic graphs have no boolean masks; use F.where")
    ranks = [len(shape) for shape, _ in types]
    selection = select(attrs["key"], ranks[0]) if ranks[0] else select_at_any_rank(attrs["key"])
    if selection is None or (selection.picks and not ranks[-1]):
        raise ir.ShapeError(
            "this indexing needs the rank of its input; give the variables shapes, or use HybridBlock.export"
        )
    data = spell_basic(make, data, selection.basic)
    return _spell_gather(make, data, indices, selection, ranks[-1]) if selection.picks and ranks[-1] else data


class _Masked(NamedTuple):
    """The positions along one axis at which a mask is true."""

    positions: Tensor
    mask_extent: int | None  # None for a mask without axes, which adds one


def _without_masks(key: Key, indices: Sequence[Tensor], context: OpContext) -> tuple[Key, list[Tensor | _Masked]]:
    """With an index input for each axis of a mask."""
    given, entries, inputs = iter(indices), list[Any](), list[Tensor | _Masked]()
    for entry in key:
        if entry is not INPUT:
            entries.append(entry)
            continue
        parts: Sequence[Tensor | _Masked] = [index := next(given)]
        if index.dtype.kind == "b":
            found = coordinates(true_positions(index.reshape((index.size,)), context), index.shape or (1,))
            parts = list(map(_Masked, found, index.shape or [None]))
        entries += [INPUT] * len(parts)
        inputs += parts
    return tuple(entries), inputs


@operator(
    "_index",
    written_as=_in_mxnets_operators,
    takes_extents=["key"],
    for_any_shape=any_shape.index,
    sizes_from_data=True,
)
def index(data: Tensor, *inputs: Tensor, key: Any, context: OpContext) -> Tensor:
    """`data[key]`, for a key from `encode_key`. An index input raises IndexError when it runs out of range."""
    key, indices = _without_masks(key, inputs, context)
    adds_axis = [isinstance(x, _Masked) and x.mask_extent is None for x in indices]
    try:
        selection = select(key, data.ndim + sum(adds_axis))
        for pick in itertools.compress((pick for pick in selection.picks if pick.array is INPUT), adds_axis):
            data = data.expand_dims(pick.source_axis)
        data = data[tuple(slice(*entry) if isinstance(entry, Span) else entry for entry in selection.basic)]
        return _gather(data, indices, selection) if selection.picks else data
    except (IndexError, ValueError) as error:
        raise ir.ShapeError(str(error)) from None


def _gather(data: Tensor, indices: Sequence[Tensor | _Masked], selection: Selection) -> Tensor:
    inputs = iter(indices)
    flat = ir.constant(0, "int64")
    for entry, axis, source_axis in selection.picks:
        extent = data.shape[axis]
        flat = flat * extent + _positions(entry if isinstance(entry, Listed) else next(inputs), extent, source_axis)
    picked, others, place = [pick.axis for pick in selection.picks], selection.other_axes, selection.place
    shape = [data.shape[axis] for axis in others]
    shape.insert(place, math.prod(data.shape[axis] for axis in picked))
    return ir.take(data.transpose([*others[:place], *picked, *others[place:]]).reshape(shape), flat, place)


def _positions(entry: Tensor | Listed | _Masked, extent: int, axis: int) -> Tensor:
    if isinstance(entry, Tensor):
        return checked_index(entry, extent, axis)
    if entry.mask_extent not in (None, extent):
        raise IndexError(f"a mask of length {entry.mask_extent} does not fit an axis of size {extent}")
    if isinstance(entry, _Masked):
        return entry.positions
    values = np.array(entry.values, np.int64).reshape(entry.shape)
    if values.size and int(np.maximum(values, ~values).max()) >= extent:
        outside = values[np.maximum(values, ~values) >= ir.present(extent)]
        raise IndexError(f"index {outside[0]} is out of bounds for an axis of size {extent}")
    if ir.varies(extent) and (values < 0).any():
        return ir.constant(values) + ir.constant(values < 0, "int64") * extent
    return ir.constant(np.where(values < 0, values + ir.present(extent), values), "int64")


def spell_basic(make: Make, data: Any, key: Sequence[int | Span | None], is_numpy: bool = False) -> Any:
    """With `is_numpy`, the input and the result may have no axes."""
    spans = [Span(at, at + 1 or None, None) if is_position(at) else at for at in key if at is not None]
    if not is_numpy or any(span != WHOLE for span in spans):
        begin, end, step = zip(*spans or [WHOLE], strict=True)
        data = make("slice", data, begin=begin, end=end, step=step)
    for axis, entry in enumerate(key):
        if entry is None:
            data = make("expand_dims", data, axis=axis)
    dropped = [axis for axis, entry in enumerate(key) if is_position(entry)]
    return make("_np_squeeze" if is_numpy else "squeeze", data, axis=dropped) if dropped else data


def _spell_gather(make: Make, data: Any, inputs: Sequence[Any], selection: Selection, result_rank: int) -> Any:
    given = iter(inputs)
    indices = [
        _spell_constant(make, entry) if isinstance(entry, Listed) else make("Cast", next(given), dtype="int64")
        for entry, _, _ in selection.picks
    ]
    if len(indices) > 1:
        widest = indices[0]
        for other in indices[1:]:
            widest = make("broadcast_add", widest, other)
        zeros = make("zeros_like", widest)
        indices = [make("broadcast_add", zeros, other) for other in indices]
    data = _spell_transpose(make, data, [*(pick.axis for pick in selection.picks), *selection.other_axes])
    data = make("gather_nd", data, make("stack", *indices, axis=0))
    new, place = result_rank - len(selection.other_axes), selection.place
    return _spell_transpose(make, data, [*range(new, new + place), *range(new), *range(new + place, result_rank)])


def _spell_constant(make: Make, listed: Listed) -> Any:
    """MXNet's graphs hold no tables, so each element is a node."""
    if not listed.values:
        raise ir.ShapeError("its index is an empty list, and MXNet has no empty arrays")
    elements = [make("_full", shape=(1,), value=value, dtype="int64") for value in listed.values]
    return make("Reshape", make("Concat", *elements, dim=0), shape=listed.shape)


def _spell_transpose(make: Make, data: Any, axes: list[int]) -> Any:
    return data if axes == sorted(axes) else make("transpose", data, axes=axes)

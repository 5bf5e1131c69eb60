"""Operators that select elements by positions or by masks, and those that find such positions."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._ops import formulas, lookups, uniqueness
from hybrid._ops.attributes import Range
from hybrid._ops.creation import Extents
from hybrid._ops.getitem import checked_index
from hybrid._ops.masks import coordinates, true_positions
from hybrid._ops.numpy import shapes_in_files as in_files
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.numpy.joining import along_axis
from hybrid._ops.numpy.shapes import at_least
from hybrid._ops.registry import OPERATORS, Attrs, OpContext
from hybrid_ir import DType, Tensor

_UNIQUE_EXTRAS = ("return_index", "return_inverse", "return_counts")


@numpy_operator("_npi_take", weight_uses=OPERATORS["take"].weight_uses, **in_files.by_rule(in_files.take))
def take(a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip") -> Tensor:
    """The slices of `a` at `indices` along `axis`. An index out of range is clipped, wraps around or raises."""
    return lookups.take(at_least(a, 1), indices, axis=axis, mode=mode)


@numpy_operator("_np_take_along_axis", respelled=always)
def take_along_axis(arr: Tensor, indices: Tensor, *, axis: int | None) -> Tensor:
    """Along `axis`, the elements at `indices`. On the other axes the two broadcast."""
    arr, axis = along_axis(arr, axis)
    if indices.ndim != arr.ndim or indices.dtype.kind == "b":
        raise ir.ShapeError(f"indices must be positions, with {arr.ndim} axes")
    extent = arr.shape[axis]
    others = ir.broadcast_shapes(*(ir.with_extent(x.shape, axis, 1) for x in (arr, indices)))
    return ir.Gather(axis)(arr.broadcast_to(ir.with_extent(others, axis, extent)), checked_index(indices, extent, axis))


def _where_true(mask: Tensor, context: OpContext) -> Tensor:
    return true_positions(mask.astype("bool").reshape((mask.size,)), context)


@numpy_operator("_npx_nonzero", aliases=["_npi_nonzero"], sizes_from_data=True)
def nonzero(x: Tensor, *, context: OpContext) -> Tensor:
    """A row of coordinates for each element that is not 0. An array without axes counts as a vector."""
    return ir.stack(coordinates(_where_true(x, context), x.shape or (1,)), 1)


@numpy_operator("_npi_boolean_mask", sizes_from_data=True)
def boolean_mask(data: Tensor, index: Tensor, *, axis: int = 0, context: OpContext) -> Tensor:
    """The slices along `axis` at which `index` is not 0."""
    formulas.require_shape("index", index, (data.shape[ir.normalize_axis(axis, data.ndim)],))
    return ir.take(data, _where_true(index, context), axis)


def _require_mask(data: Tensor, mask: Tensor, start_axis: int) -> int:
    """Returns the axis after those of the mask."""
    formulas.require_shape("the mask", mask, data.shape[start_axis : start_axis + mask.ndim])
    return start_axis + mask.ndim


@numpy_operator("_npi_boolean_mask_assign_scalar")
def assign_number(data: Tensor, mask: Tensor, *, value: float, start_axis: Annotated[int, Range(0)]) -> Tensor:
    """With `value` where `mask`, which lies along the axes from `start_axis` on, is not 0."""
    after = data.ndim - _require_mask(data, mask, start_axis)
    return ir.where(mask.astype("bool").reshape(mask.shape + (1,) * after), value, data)


def _value_as_data(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    return [*dtypes[:2], dtypes[0]]


@numpy_operator("_npi_boolean_mask_assign_tensor", operand_dtypes=_value_as_data, sizes_from_data=True)
def assign_array(
    data: Tensor, mask: Tensor, value: Tensor, *, start_axis: Annotated[int, Range(0)], context: OpContext
) -> Tensor:
    """As for a number, with values that broadcast to the elements which the mask selects."""
    end = _require_mask(data, mask, start_axis)
    joined, places = data.reshape((*data.shape[:start_axis], mask.size, *data.shape[end:])), _where_true(mask, context)
    values = value.broadcast_to(ir.with_extent(joined.shape, start_axis, places.size))
    return ir.Scatter(start_axis)(joined, formulas.along(places, start_axis, joined.ndim), values).reshape(data.shape)


@numpy_operator(
    "_npi_unique",
    outputs=lambda attrs: 1 + sum(attrs[x] for x in _UNIQUE_EXTRAS),
    sizes_from_data=True,
    written_as=in_files.unique,
)
def unique(
    data: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    context: OpContext,
) -> list[Tensor]:
    """The distinct elements, or slices along `axis`, in order, and then the positions and counts that are asked for."""
    found = uniqueness.unique(data, axis, True, context)
    return [
        x for x, is_wanted in zip(found, (True, return_index, return_inverse, return_counts), strict=True) if is_wanted
    ]


@numpy_operator("_np_repeat_each", respelled=always)
def repeat_each(data: Tensor, sources: Tensor, *, length: int, axis: int | None = None) -> Tensor:
    """The slices at `sources` along `axis`, which repeat its `length` positions."""
    data, axis = along_axis(at_least(data, 1), axis)
    if data.shape[axis] != length:
        raise ir.ShapeError(f"there are {length} repeats for an axis of size {data.shape[axis]}")
    return ir.take(data, formulas.as_index(sources), axis)


@numpy_operator("_np_repeat_by_data", sizes_from_data=True, respelled=always)
def repeat_by_data(data: Tensor, counts: Tensor, *, axis: int | None = None, context: OpContext) -> Tensor:
    """Repeat each slice along `axis` as often as its count says. One count serves all slices."""
    data, axis = along_axis(at_least(data, 1), axis)
    counts = formulas.as_index(counts).broadcast_to((data.shape[axis],))
    ((total,),), ((has_negative,),) = context.values.together([abs(counts).sum()], [(counts < 0).max()])
    if has_negative:
        raise ir.ShapeError("repeats must not be negative")
    ending_here = formulas.scatter((total + 1,), ir.CumulativeSum()(counts), ir.full(counts.shape, 1, "int64"), 0)
    return ir.take(data, ir.CumulativeSum()(ending_here)[:-1], axis)


@numpy_operator(
    "_np_unravel_index", outputs=lambda attrs: len(attrs["shape"]), takes_extents=["shape"], respelled=always
)
def unravel_index(indices: Tensor, *, shape: Extents) -> list[Tensor]:
    """For each axis of `shape`, the int64 coordinates of these flat positions. One out of range raises IndexError."""
    flat, size = formulas.as_index(indices), math.prod(shape)
    # Less `size`, a negative position is out of range too.
    return coordinates(ir.CheckIndex(size, 0)(ir.where(flat < 0, flat - size, flat)), shape)

"""Operators that join arrays, cut them, and put slices in or take them out."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import hybrid_ir as ir
from hybrid._ops import formulas, slicing
from hybrid._ops.attributes import Count, Ints, Range
from hybrid._ops.getitem import checked_index
from hybrid._ops.masks import true_positions
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy import shapes_in_files as in_files
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.numpy.shapes import at_least
from hybrid._ops.registry import Attrs, OpContext
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import DType, Tensor

Sections = Annotated[int, Range(0, 1 << 20)]


def along_axis(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, the flattened array and its only one."""
    return (a.reshape((a.size,)), 0) if axis is None else (a, ir.normalize_axis(axis, a.ndim))


def _joined_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {} if attrs["axis"] is None else slicing.concat_shapes({"dim": attrs["axis"]}, inputs, outputs)


@numpy_operator("_npi_concatenate", operand_dtypes=promotion.common, input_shapes=_joined_shapes)
def concatenate(*data: Tensor, num_args: Count, axis: int | None = 0) -> Tensor:
    """Join arrays along `axis`, or join the flattened arrays."""
    return slicing.concat(*(along_axis(part, axis)[0] for part in data), num_args=num_args, dim=axis or 0)


numpy_operator("_npi_stack", operand_dtypes=promotion.common)(slicing.stack)


def _define_stack(
    name: str, shaped: Callable[[Tensor], Tensor], axis: int, respelled: gaps.Gap = gaps.on_booleans
) -> None:
    @numpy_operator(f"_npi_{name}", operand_dtypes=promotion.common, respelled=respelled)
    def stack(*data: Tensor, num_args: Count) -> Tensor:
        """Join arrays as NumPy's function of this name does."""
        parts = list(map(shaped, data))
        return slicing.concat(*parts, num_args=num_args, dim=min(axis, parts[0].ndim - 1))


_define_stack("vstack", lambda a: at_least(a, 2), 0)
_define_stack("hstack", lambda a: at_least(a, 1), 1)
_define_stack("dstack", lambda a: at_least(a, 3), 2)
# MXNet cannot infer the shapes of computed vectors for this one.
_define_stack("column_stack", lambda a: a if a.ndim > 1 else a.reshape((a.size, 1)), 1, always)


def _parts(data: Tensor, axis: int, starts: Ints, sections: int) -> list[Tensor]:
    """Unlike the classic operator's, the starts are the bounds of slices: they may fall, or lie outside the axis."""
    if sections:
        return slicing.split_v2(data, indices=(), axis=axis, sections=sections)
    if not starts:
        raise ir.ShapeError("it needs sections or indices")
    return [data.slice_axis(axis, start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def _define_split(name: str, least_rank: int, chosen_axis: Callable[[Tensor, int], int], **facts: Any) -> None:
    @numpy_operator(
        f"_npi_{name}",
        outputs=lambda attrs: attrs["sections"] or len(attrs["indices"]),
        splits=True,
        takes_extents=["indices"],
        **facts,
    )
    def split(
        data: Tensor, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: Sections = 0
    ) -> list[Tensor]:
        """Cut an axis into `sections`, or into parts that start at `indices`."""
        formulas.require_rank("the array", data, least_rank)
        axis = ir.normalize_axis(chosen_axis(data, axis), data.ndim)
        if sections and name != "split":
            slicing.require_equal_parts(data, axis, sections)
        parts = _parts(data, axis, indices, sections)
        return [part.squeeze(axis) for part in parts] if squeeze_axis else parts


_define_split("split", 1, lambda data, axis: axis, **in_files.by_rule(in_files.split))
_define_split("hsplit", 1, lambda data, axis: min(data.ndim - 1, 1), **in_files.by_rule(in_files.hsplit))
_define_split("dsplit", 3, lambda data, axis: 2, **in_files.by_rule(in_files.split))


@numpy_operator(
    "_np_split_equally",
    outputs=lambda attrs: attrs["num_outputs"],
    splits=True,
    node_stem="split",
    **in_files.by_rule(in_files.split_equally),
)
def split_equally(data: Tensor, *, num_outputs: slicing.Parts, axis: int = 1) -> list[Tensor]:
    """Cut `axis` into equal parts."""
    return slicing.split(data, num_outputs=num_outputs, axis=axis)


def _position(index: int, extent: int, last: int) -> int:
    if not -extent <= index <= last:
        raise ir.ShapeError(f"index {index} is out of bounds for an axis of size {extent}")
    return index + extent if index < 0 else index


def _stretch(extent: int, start: int | None, stop: int | None, step: int | None) -> ir.Stretch:
    if step == 0:
        raise ir.ShapeError("the step of a slice must not be 0")
    return ir.Stretch.of(slice(start, stop, step), extent)


def _as_slices(values: Tensor, arr: Tensor, axis: int, count: int) -> Tensor:
    """`values` broadcast to `count` slices of `arr`. As in an assignment, it may have more axes, of length 1."""
    spare = range(max(values.ndim - arr.ndim, 0))
    return values.squeeze(spare).broadcast_to(ir.with_extent(arr.shape, axis, count))


def _for_one_place(values: Tensor, arr: Tensor, axis: int, is_scalar: bool) -> Tensor:
    """Any number of slices may go to one place. For an index without axes, the first axis of `values` counts them."""
    values = values.reshape((1,) * (arr.ndim - values.ndim) + values.shape)
    values = values.moveaxis(0, axis) if is_scalar else values
    return _as_slices(values, arr, axis, values.shape[axis])


def _inserted(arr: Tensor, axis: int, places: Tensor, values: Tensor) -> Tensor:
    if places.size == 1:
        values = _for_one_place(values, arr, axis, is_scalar=not places.ndim)
    else:
        values = _as_slices(values, arr, axis, places.size)
    # The sort is stable, so a new slice stays before the old one whose place it names.
    places = ir.concat([places.broadcast_to((values.shape[axis],)), ir.iota(arr.shape[axis])], 0)
    return ir.take(ir.concat([values, arr], axis), ir.ArgSort()(places), axis)


def _values_as_array(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    return [dtypes[0] if at == 1 and attrs["val"] is None else dtype for at, dtype in enumerate(dtypes)]


def _define_insert(kind: str) -> None:
    @numpy_operator(
        f"_npi_insert_{kind}",
        node_stem="insert",
        operand_dtypes=_values_as_array,
        takes_extents=["int_ind", "start", "stop"],
        respelled=always,
    )
    def insert(
        *inputs: Tensor,
        val: float | None = None,
        start: int | None = None,
        stop: int | None = None,
        step: int | None = None,
        int_ind: int | None = None,
        axis: int | None = None,
    ) -> Tensor:
        """Put values before a position, before those of a slice, or before those of the last input.

        The inputs are the array, the values unless they are the number `val`, and those positions.
        """
        slicing.require_count(inputs, 1 + (val is None) + (kind == "tensor"))
        arr, axis = along_axis(inputs[0], axis)
        values, extent = inputs[1] if val is None else ir.constant(val, arr.dtype), arr.shape[axis]
        if kind == "tensor":
            return _inserted(arr, axis, _places_between(inputs[-1], extent, axis), values)
        if int_ind is None:
            chosen = _stretch(extent, start, stop, step)
            return _inserted(arr, axis, ir.iota(chosen.length) * chosen.step + chosen.start, values)
        place, new = _position(int_ind, extent, extent), _for_one_place(values, arr, axis, is_scalar=True)
        return ir.concat([arr.slice_axis(axis, 0, place), new, arr.slice_axis(axis, place, None)], axis)


def _places_between(index: Tensor, extent: int, axis: int) -> Tensor:
    """As `checked_index`, but the end of the axis is a place too."""
    if index.ndim > 1:
        raise ir.ShapeError(f"the positions must have at most one axis, not the shape {index.shape}")
    if index.dtype.kind == "b":
        raise ir.ShapeError("the positions cannot be a mask; use np.flatnonzero of it")
    index = formulas.as_index(index)
    return checked_index(ir.where(index < 0, index - 1, index), extent + 1, axis)


for _kind in "scalar", "slice", "tensor":
    _define_insert(_kind)


@numpy_operator("_np_kept", shape_only=["arr"], respelled=always)
def kept(arr: Tensor, obj: Tensor, *, axis: int | None = None) -> Tensor:
    """A mask of the positions along `axis` that `obj`, a mask or an array of positions, does not name."""
    arr, axis = along_axis(arr, axis)
    extent = arr.shape[axis]
    if obj.dtype.kind == "b":
        formulas.require_shape("a mask", obj, (extent,))
        return ~obj
    named = checked_index(obj.reshape((obj.size,)), extent, axis)
    return ir.Scatter(0)(ir.full((extent,), True, "bool"), named, ir.full(named.shape, False, "bool"))


@numpy_operator("_np_delete_slice", node_stem="delete", takes_extents=["int_ind", "start", "stop"], respelled=always)
def delete_slice(
    arr: Tensor,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Without the position `int_ind` along `axis`, or else without those of a slice."""
    arr, axis = along_axis(arr, axis)
    extent = arr.shape[axis]
    if int_ind is None:
        gone = _stretch(extent, start, stop, step)
    else:
        gone = ir.Stretch(_position(int_ind, extent, extent - 1), 1)
    first, gap = gone.start if gone.step > 0 else gone.last, abs(gone.step) - 1
    place = ir.iota(extent - gone.length)
    passed = ir.minimum((place - first) / gap + 1, gone.length) if gap else gone.length
    return ir.take(arr, ir.where(place < first, place, place + passed), axis)


@numpy_operator("_npi_delete", sizes_from_data=True)
def delete(
    *inputs: Tensor,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
    context: OpContext,
) -> Tensor:
    """As `_np_delete_slice`, or without the positions in a second input. Only MXNet's files hold it."""
    slicing.require_count(inputs, 2 if step is None and int_ind is None else 1)
    if len(inputs) == 1:
        return delete_slice(inputs[0], start=start, stop=stop, step=step, int_ind=int_ind, axis=axis)
    arr, axis = along_axis(inputs[0], axis)
    return ir.take(arr, true_positions(kept(arr, inputs[1], axis=axis), context), axis)

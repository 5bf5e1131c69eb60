"""Operators that read a shape, make a tensor of one, or move elements by position alone."""

import itertools
import math
from typing import Any, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import integers, onnx_operator, scalar
from hybrid._ops import OpContext, borders, formulas, reshaping
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.borders import stretch_of
from hybrid_ir import DType, Tensor

# Exporters write the largest integer for "to the end". No axis is this long, so it needs no guard.
_ENDLESS = 2**31 - 1


@onnx_operator("Shape", shape_only=["data"])
def shape_of(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return integers(data.shape[start:end])


@onnx_operator("Size", shape_only=["data"])
def size_of(data: Tensor) -> Tensor:
    return ir.constant(data.size, "int64")


@onnx_operator("Reshape")
def reshape(data: Tensor, shape: Tensor, *, allowzero: bool = False, context: OpContext) -> Tensor:
    (extents,) = context.values.sizes(shape)
    for axis, extent in enumerate(extents):
        # Where a 0 would copy the same extent anyway, it need not be ruled out.
        if not allowzero and not (axis < data.ndim and ir.same(extent, data.shape[axis])) and extent == 0:
            extents[axis] = data.shape[axis]
    open_axes = [axis for axis, extent in enumerate(extents) if ir.present(extent) == -1 and extent == -1]
    if len(open_axes) == 1:
        rest = math.prod(extents[: open_axes[0]] + extents[open_axes[0] + 1 :])
        if ir.varies(rest) and (quotient := ir.exact_quotient(data.size, rest)) is not None:
            extents[open_axes[0]] = quotient
    return data.reshape(extents)


@onnx_operator("Flatten")
def flatten(data: Tensor, *, axis: int = 1) -> Tensor:
    return formulas.rows(data, axis if axis == data.ndim else ir.normalize_axis(axis, data.ndim))


@onnx_operator("Squeeze")
def squeeze(data: Tensor, axes: Tensor | None = None, *, context: OpContext) -> Tensor:
    return reshaping.without_axes(data, None if axes is None else context.values.numbers(axes)[0])


@onnx_operator("Unsqueeze")
def unsqueeze(data: Tensor, axes: Tensor, *, context: OpContext) -> Tensor:
    return reshaping.with_new_axes(data, context.values.numbers(axes)[0])


@onnx_operator("Transpose", axis_order=lambda attrs, rank: attrs["perm"] or range(rank)[::-1])
def transpose(data: Tensor, *, perm: Ints | None = None) -> Tensor:
    return data.transpose(range(data.ndim)[::-1] if perm is None else perm)


@onnx_operator("Expand")
def expand(data: Tensor, shape: Tensor, *, context: OpContext) -> Tensor:
    return data.broadcast_to(ir.broadcast_shapes(data.shape, tuple(context.values.sizes(shape)[0])))


@onnx_operator("Tile")
def tile(data: Tensor, repeats: Tensor, *, context: OpContext) -> Tensor:
    pairs = list(zip(context.values.sizes(repeats)[0], data.shape, strict=True))
    apart = data.reshape(n for extent in data.shape for n in (1, extent))
    return apart.broadcast_to(itertools.chain(*pairs)).reshape(map(math.prod, pairs))


@onnx_operator("Concat")
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    parts = [first, *others]
    return ir.concat([part for part in parts if not ir.same(part.shape[axis], 0)] or parts, axis)


@onnx_operator("Split")
def split(
    data: Tensor,
    split: Tensor | None = None,
    *,
    axis: int = 0,
    num_outputs: Count | None = None,
    outputs: int,
    context: OpContext,
) -> list[Tensor]:
    axis = ir.normalize_axis(axis, data.ndim)
    extent, count = data.shape[axis], num_outputs or outputs
    if split is None:
        if count > outputs + 1024:
            raise ir.ShapeError(f"num_outputs is {count}, but it has {outputs} outputs")
        each = ir.ceil_divide(extent, count)
        lengths = [ir.smaller(each, ir.larger(extent - each * part, 0)) for part in range(count)]
    else:
        (lengths,) = context.values.sizes(split)
        if sum(lengths) != extent or any(length < 0 for length in lengths):
            raise ir.ShapeError(f"the lengths {lengths} do not add up to {extent}")
    starts = itertools.accumulate(lengths, initial=0)
    return [stretch_of(data, axis, ir.Stretch(start, length)) for start, length in zip(starts, lengths, strict=False)]


@onnx_operator("Slice")
def slice_of(
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    context: OpContext,
) -> Tensor:
    count = int(starts.size)
    axes = ir.iota(count) if axes is None else axes
    steps = ir.full((count,), 1, "int64") if steps is None else steps
    (firsts, lasts), (listed, strides) = context.values.together([starts, ends], [axes, steps], signed=True)
    ir.normalize_axes(listed, data.ndim)
    for first, last, axis, step in zip(firsts, lasts, listed, strides, strict=True):
        data = stretch_of(data, axis % data.ndim, _stretch(first, last, step, data.shape[axis]))
    return data


def _stretch(first: int, last: int, step: int, extent: int) -> ir.Stretch:
    if abs(step) >= _ENDLESS:  # its stride would overflow
        every = _stretch(first, last, 1 if step > 0 else -1, extent)
        return ir.Stretch(every.start, ir.smaller(every.length, 1))
    if step > 0 and ir.varies(last) and not ir.varies(extent) and 0 <= first <= last <= extent:
        # A table's first rows. A guard keeps their count a plain size, which the shapes around it can equal.
        return ir.Stretch(first, ir.ceil_divide(last - first, step), step)
    is_endless = ir.varies(extent) and not ir.varies(last) and last * (1 if step > 0 else -1) >= _ENDLESS
    if step < 0 and first < 0 and first < -extent:
        first = 0  # where Python would take nothing
    return ir.Stretch.of(slice(first, None if is_endless else last, step), extent)


@onnx_operator("Pad", settings=["constant_value"], attribute_aliases={"value": "constant_value"})
def pad(
    data: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    context: OpContext,
) -> Tensor:
    axes = ir.iota(data.ndim) if axes is None else axes
    (amounts,), (listed,) = context.values.together([pads], [axes], signed=True)
    if len(amounts) != 2 * len(ir.normalize_axes(listed, data.ndim)):
        raise ir.ShapeError(f"pads must have two numbers for each of {len(listed)} axes, not {len(amounts)}")
    widths = [(0, 0)] * data.ndim
    for axis, low, high in zip(listed, amounts, amounts[len(listed) :], strict=False):
        extent, cut_low, cut_high = data.shape[axis], -low if low < 0 else 0, -high if high < 0 else 0
        if (length := extent - cut_low - cut_high) < 0:  # one end cuts into the other's padding
            data, widths[axis] = data.slice_axis(axis, 0, 0), (low + extent + high, 0)
        else:
            data = stretch_of(data, axis % data.ndim, ir.Stretch(cut_low, length))
            widths[axis] = low + cut_low, high + cut_high
    if mode != "constant":
        for axis, (low, high) in enumerate(widths):
            data = borders.padded_from_inside(data, axis, low, high, mode)
        return data
    if constant_value is None or ir.same(constant_value.size, 0):
        return ir.pad(data, widths)
    fill = scalar(constant_value, "constant_value").astype(data.dtype)
    if (known := context.values.peek(fill)) and not ir.varies(known[0]):
        return ir.pad(data, widths, known[0])
    return ir.where(ir.pad(ir.full(data.shape, True, "bool"), widths), ir.pad(data, widths), fill)


@onnx_operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Any = None, context: OpContext) -> Tensor:
    fill = ir.constant(np.float32(0) if value is None else np.asarray(value).reshape(()))
    return fill.broadcast_to(context.values.sizes(shape)[0])


@onnx_operator("Range", settings=["start", "limit", "delta"])
def number_range(
    start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: DType | None = None, context: OpContext
) -> Tensor:
    formulas.same_dtype(start, limit, delta)
    dtype, values = start.dtype, context.values
    start, limit, delta = (scalar(x, "each input") for x in (start, limit, delta))
    if ir.same(tuple(values.peek(delta) or ()), (0,)):
        raise ir.ShapeError("delta must not be 0")
    if dtype.kind == "f":
        wide = (stash_type or np.dtype("float32")) if dtype == "float16" else dtype
        start, limit, delta = (x.astype(wide) for x in (start, limit, delta))
        ((count,),) = values.sizes(ir.elementwise("ceil", (limit - start) / delta).astype("int64"))
    else:
        ((first,), (last,)), ((step,),) = values.together([start, limit], [delta])
        count = ir.ceil_divide(last - first if step > 0 else first - last, abs(step))
    result = ir.iota(ir.larger(count, 0), start.dtype)
    result = result if values.peek(delta) == [1] else result * delta
    return (result if ir.same(tuple(values.peek(start) or ()), (0,)) else result + start).astype(dtype)


@onnx_operator("EyeLike")
def eye_like(data: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    formulas.require_rank("the input", data, 2, 2)
    return ir.equal(borders.diagonal_numbers(data), k).astype(dtype or data.dtype)


@onnx_operator("Trilu")
def triangle(data: Tensor, k: Tensor | None = None, *, upper: bool = True) -> Tensor:
    formulas.require_rank("the input", data, 2)
    return borders.triangle(data, 0 if k is None else scalar(k, "k"), upper)

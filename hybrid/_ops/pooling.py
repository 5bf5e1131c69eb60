"""Pooling over windows of fixed or adaptive size."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Hint, Ints, Range
from hybrid._ops.convolution import Layout, channel_axis, window
from hybrid._ops.registry import operator
from hybrid_ir import Shape, Tensor, Window


def _extended(geometry: Window, extents: Shape, convention: str) -> Window:
    """With more padding at the far end, for the windows that the convention adds."""
    if convention == "valid":
        return geometry
    high = []
    axes = zip(geometry.padded(extents), geometry.size, geometry.stride, geometry.high, strict=True)
    for padded, size, stride, margin in axes:
        count = ir.ceil_divide(padded - size + stride if convention == "full" else padded, stride)
        high.append(margin + ir.larger((count - 1) * stride + size - padded, 0))
    return dataclasses.replace(geometry, high=tuple(high))


def window_counts(geometry: Window, extents: Shape, counted: Sequence[tuple[int, int]], dtype: ir.DType) -> Tensor:
    """How many taps of each window, but at least one, lie in the `counted` range of positions along every axis."""
    counts = ir.constant(1, dtype)
    for axis, (count, (low, high)) in enumerate(zip(geometry.positions(extents), counted, strict=True)):
        size, stride, gap, pad = geometry.size[axis], geometry.stride[axis], geometry.dilation[axis], geometry.low[axis]
        if ir.same(low, -pad) and ir.at_least(high, (count - 1) * stride - pad + geometry.span[axis]):
            counts = counts * size
        else:
            start = ir.iota(count, "int32") * stride - pad
            first, end = (edge - start if gap == 1 else (edge + gap - 1 - start) / gap for edge in (low, high))
            inside = ir.maximum(ir.minimum(end, size) - ir.maximum(first, 0), 1)
            counts = counts * formulas.along(inside.astype(dtype), axis, len(extents))
    return counts


def root_of(total: Tensor, degree: float) -> Tensor:
    """With the gradient 0 at 0."""
    empty = ir.equal(total, 0)
    return ir.where(empty, 0, ir.where(empty, 1, total) ** (1 / degree))


@operator("Pooling", aliases=["Pooling_v1"])
def pooling(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    cudnn_off: Hint = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: Count | None = None,
    count_include_pad: bool | None = None,
    layout: Layout = None,
) -> Tensor:
    """The maximum, mean, sum or `p_value`-norm of each window, or with `global_pool` of each whole channel.

    The convention 'full' keeps a last window that overhangs, and 'same' keeps `ceil(extent / stride)` windows.
    """
    formulas.require_rank("data", data, 3, 5)
    channels = channel_axis(layout, data)
    source = data.moveaxis(channels, 1)
    if pool_type in ("avg", "sum"):
        source = formulas.summable(source)
    elif pool_type == "lp":
        if p_value is None:
            raise ir.ShapeError("the pool_type 'lp' needs p_value")
        source = formulas.widened(source) ** p_value
    extents = source.shape[2:]
    if global_pool:
        windows = source.reshape(source.shape[:2] + (1,) * len(extents) + extents)
        counts = ir.like(math.prod(extents), source)
    else:
        sliding = window(kernel, stride, (), pad)
        formulas.require_rank(f"data for the kernel {kernel}", data, sliding.rank + 2, sliding.rank + 2)
        geometry = _extended(sliding, extents, pooling_convention)
        windows = ir.Unfold(geometry, ir.lowest(source.dtype) if pool_type == "max" else 0)(source)
        margins = (0,) * len(extents) if count_include_pad is False else geometry.low
        counted = [(-margin, extent + margin) for extent, margin in zip(extents, margins, strict=True)]
        counts = window_counts(geometry, extents, counted, source.dtype)
    taps = tuple(range(data.ndim, windows.ndim))
    result = formulas.first_max(windows, taps).squeeze(taps) if pool_type == "max" else windows.sum(taps)
    if pool_type == "avg":
        result = result / counts
    elif pool_type == "lp" and p_value:
        result = root_of(result, p_value)
    return result.astype(data.dtype).moveaxis(1, channels)


def _adaptive_mean(data: Tensor, axis: int, count: int) -> Tensor:
    extent = data.shape[axis]
    if (size := ir.exact_quotient(extent, count)) is not None:
        return data.reshape((*data.shape[:axis], count, size, *data.shape[axis + 1 :])).mean(axis + 1)
    bins = ir.iota((count, 1))
    start, stop = bins * extent / count, ((bins + 1) * extent + (count - 1)) / count
    position = start + ir.iota(ir.smaller(extent // count + 2, 2 * extent))  # none along an empty axis
    tail = (1,) * (data.ndim - axis - 1)
    values = ir.where((position < stop).reshape(position.shape + tail), ir.take(data, position, axis), 0)
    return values.sum(axis + 1) / (stop - start).astype(data.dtype).reshape((count, *tail))


@operator("_contrib_AdaptiveAvgPooling2D", takes_extents=["output_size"])
def adaptive_average_pooling(data: Tensor, *, output_size: Annotated[Ints, Range(1)] = ()) -> Tensor:
    """The means of `output_size` windows, by default one, that cover each image."""
    formulas.require_rank("data", data, 4, 4)
    if len(output_size) > 2:
        raise ir.ShapeError(f"output_size must be one or two numbers, not {output_size}")
    height, width = ((output_size or (1,)) * 2)[:2]
    if ir.same((height, width), (1, 1)):
        return data.mean((2, 3), keepdims=True)
    return formulas.in_floats(lambda x: _adaptive_mean(_adaptive_mean(x, 2, height), 3, width), data)

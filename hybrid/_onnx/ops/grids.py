"""Operators that read an image at coordinates in another tensor, and the grids of such coordinates."""

import functools
import math
from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._onnx.ops.layers import padded_window
from hybrid._ops import OpContext, deformable, formulas, resampling, scalars
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.formulas import widened
from hybrid._ops.resampling import Tap
from hybrid_ir import Tensor

# Opset 20 dropped the prefix "bi".
Interpolation = Literal["linear", "nearest", "cubic", "bilinear", "bicubic"]
Padding = Literal["zeros", "border", "reflection"]

_CUBIC_SLOPE = -0.75
# From this far outside, no tap reaches the image.
_OUT_OF_REACH = 3


def _taps(position: Tensor, mode: Interpolation) -> list[Tap]:
    if mode == "nearest":
        return [Tap(ir.elementwise("rint", position), ir.like(1, position))]
    if mode.endswith("linear"):
        return resampling.linear_taps(position)
    places = [ir.floor(position) + shift for shift in (-1, 0, 1, 2)]
    return [Tap(at, resampling.cubic_weight(abs(position - at), _CUBIC_SLOPE)) for at in places]


def _brought_inside(at: Tensor, extent: int, padding: Padding, align_corners: bool) -> Tensor:
    if padding == "zeros":
        return at
    if padding == "border":
        return at.clip(0, extent - 1)
    period = ir.larger(2 * extent - 2, 1) if align_corners else 2 * extent
    at = at % period
    return ir.where(at < extent, at, (period if align_corners else period - 1) - at)


@onnx_operator("GridSample")
def grid_sample(
    data: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Interpolation = "linear",
    padding_mode: Padding = "zeros",
) -> Tensor:
    formulas.require_rank("the input", data, 3)
    formulas.require_rank("the grid", grid, data.ndim, data.ndim)
    batch, rank, extents = data.shape[0], data.ndim - 2, grid.shape[1:-1]
    formulas.require_shape("the grid", grid, (batch, *extents, rank))
    source, points = widened(data), widened(grid).reshape((batch, 1, math.prod(extents), rank))
    taps = []
    for axis, extent in enumerate(data.shape[2:]):
        point = points[..., rank - 1 - axis] + 1
        position = point * 0.5 * (extent - 1) if align_corners else (point * extent - 1) * 0.5
        if padding_mode != "reflection":  # an infinity would give NaN
            position = position.clip(-_OUT_OF_REACH, extent + _OUT_OF_REACH)
        found = _taps(position, mode)
        places = [_brought_inside(ir.stop_gradient(tap.at), extent, padding_mode, align_corners) for tap in found]
        taps.append([Tap(at, tap.share.astype(source.dtype)) for at, tap in zip(places, found, strict=True)])
    return resampling.sampled(source, taps).reshape(data.shape[:2] + extents).astype(data.dtype)


# Its body branches on the rank, and counts with a range of floats whose length depends on rounding.
@onnx_operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: bool = False, context: OpContext) -> Tensor:
    batch, _, *extents = context.values.sizes(size)[0]
    rank = len(extents)
    formulas.require_shape("theta", theta, (batch, rank, rank + 1))
    matrix = widened(theta).reshape((batch, *(1,) * rank, rank, rank + 1))
    terms = []
    for axis, extent in enumerate(extents):
        doubled = ir.iota(extent, matrix.dtype) * 2
        if align_corners:
            line = doubled * scalars.ratio(1, ir.larger(extent - 1, 1), matrix.dtype) - 1
        else:
            line = (doubled + 1) / extent - 1
        terms.append(matrix[..., rank - 1 - axis] * formulas.along(line, 1 + axis, rank + 2))
    return functools.reduce(Tensor.__add__, terms, matrix[..., rank]).astype(theta.dtype)


@onnx_operator("DeformConv")
def deformable_convolution(
    data: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    offset_group: Count = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    formulas.require_rank("the weight", weight, 3)
    _, window = padded_window(data, kernel_shape or weight.shape[2:], strides, dilations, pads, "NOTSET")
    mask, bias = (None if x is None else widened(x) for x in (mask, bias))
    wide = deformable.deformed(widened(data), widened(offset), mask, widened(weight), bias, window, group, offset_group)
    return wide.astype(data.dtype)

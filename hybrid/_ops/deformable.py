"""Convolutions that read each tap at a learned offset."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Hint, Ints
from hybrid._ops.convolution import convolution, window
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.resampling import interpolated
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor


def _inputs(*names: str) -> Callable[[Attrs], Sequence[str]]:
    return lambda attrs: (*names, "weight") if attrs["no_bias"] else (*names, "weight", "bias")


def _parameter_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    channels = inputs[0][1] // attrs["num_group"] if inputs[0] else 0
    return {"weight": (attrs["num_filter"], channels, *attrs["kernel"]), "bias": (attrs["num_filter"],)}


@dataclasses.dataclass(frozen=True)
class _Taps:
    """Where each tap reads. `rows` and `columns` are `(batch * offset groups, 1, taps * result pixels)`."""

    data: Tensor  # with each offset group as a sample of its own
    rows: Tensor
    columns: Tensor


def _taps(data: Tensor, offset: Tensor, geometry: ir.Window, groups: int) -> _Taps:
    formulas.require_rank("data", data, 4, 4)
    batch, channels = data.shape[:2]
    if channels % groups:
        raise ir.ShapeError(f"{channels} channels do not divide into {groups} deformable groups")
    extents, count = geometry.positions(data.shape[2:]), math.prod(geometry.size)
    formulas.require_shape("offset", offset, (batch, groups * count * 2, *extents))
    shifts = offset.reshape((batch * groups, *geometry.size, 2, *extents))

    def coordinate(axis: int) -> Tensor:
        tap = formulas.along(ir.iota(geometry.size[axis]) * geometry.dilation[axis], axis, 4)
        start = formulas.along(ir.iota(extents[axis]) * geometry.stride[axis] - geometry.low[axis], 2 + axis, 4)
        return formulas.rows(shifts[:, :, :, axis] + (tap + start).astype(offset.dtype))[:, None]

    return _Taps(data.reshape((batch * groups, channels // groups, *data.shape[2:])), coordinate(0), coordinate(1))


def _mixed(samples: Tensor, weight: Tensor, bias: Tensor | None, filters: int, groups: int) -> Tensor:
    return convolution(
        samples, formulas.rows(weight)[..., None, None], bias, kernel=(1, 1), num_filter=filters, num_group=groups
    )


@operator(
    "_contrib_DeformableConvolution",
    used_inputs=_inputs("data", "offset"),
    input_shapes=_parameter_shapes,
    in_float32=True,
    weights=["weight", "bias"],
)
def deformable_convolution(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: Count,
    num_group: Count = 1,
    num_deformable_group: Count = 1,
    workspace: Hint = 1024,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    """A 2-D convolution whose taps move by `offset`, which holds y and x for each deformable group and tap."""
    taps = _taps(data, offset, window(kernel, stride, dilate, pad), num_deformable_group)
    batch, channels, height, width = data.shape
    formulas.require_shape("weight", weight, (num_filter, channels // num_group, *kernel))
    # This older form does not fade to zero: it stops at the near edges, and repeats the last pixel at the far ones.
    inside = (taps.rows >= 0) & (taps.rows < height) & (taps.columns >= 0) & (taps.columns < width)
    samples = interpolated(taps.data, ir.minimum(taps.rows, height - 1), ir.minimum(taps.columns, width - 1))
    samples = ir.where(inside, samples, 0).reshape((batch, channels * math.prod(kernel), *offset.shape[2:]))
    return _mixed(samples, weight, bias, num_filter, num_group)


@operator(
    "_contrib_ModulatedDeformableConvolution",
    used_inputs=_inputs("data", "offset", "mask"),
    input_shapes=_parameter_shapes,
    in_float32=True,
    weights=["weight", "bias"],
)
def modulated_deformable_convolution(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: Count,
    num_group: Count = 1,
    num_deformable_group: Count = 1,
    workspace: Hint = 1024,
    no_bias: bool = False,
    im2col_step: Hint = 64,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    """As `DeformableConvolution`, with each tap scaled by `mask`."""
    taps = _taps(data, offset, window(kernel, stride, dilate, pad), num_deformable_group)
    batch, channels = data.shape[:2]
    formulas.require_shape("weight", weight, (num_filter, channels // num_group, *kernel))
    formulas.require_shape("mask", mask, ir.with_extent(offset.shape, 1, offset.shape[1] // 2))
    samples = interpolated(taps.data, taps.rows, taps.columns) * mask.reshape(taps.rows.shape)
    samples = samples.reshape((batch, channels * math.prod(kernel), *offset.shape[2:]))
    return _mixed(samples, weight, bias, num_filter, num_group)

"""Convolutions that read each tap at a learned offset."""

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


def _taps(data: Tensor, offset: Tensor, geometry: ir.Window, groups: int) -> tuple[Tensor, list[Tensor]]:
    """The data with each offset group as a sample of its own, and along each axis where the taps read it.

    The coordinates are `(batch * groups, 1, taps * result pixels)`.
    """
    rank = geometry.rank
    formulas.require_rank("data", data, rank + 2, rank + 2)
    batch, channels = data.shape[:2]
    if channels % groups:
        raise ir.ShapeError(f"{channels} channels do not divide into {groups} deformable groups")
    extents, count = geometry.positions(data.shape[2:]), math.prod(geometry.size)
    formulas.require_shape("offset", offset, (batch, groups * count * rank, *extents))
    shifts = offset.reshape((batch * groups, *geometry.size, rank, *extents)).moveaxis(1 + rank, 0)

    def coordinate(axis: int) -> Tensor:
        tap = formulas.along(ir.iota(geometry.size[axis]) * geometry.dilation[axis], axis, 2 * rank)
        start = formulas.along(ir.iota(extents[axis]) * geometry.stride[axis] - geometry.low[axis], axis, rank)
        return formulas.rows(shifts[axis] + (tap + start).astype(offset.dtype))[:, None]

    return data.reshape((batch * groups, channels // groups, *data.shape[2:])), list(map(coordinate, range(rank)))


def _mixed(samples: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    ones = (1,) * (samples.ndim - 2)
    filters = weight.reshape((weight.shape[0], math.prod(weight.shape[1:]), *ones))
    return convolution(samples, filters, bias, kernel=ones, num_filter=int(weight.shape[0]), num_group=groups)


def deformed(
    data: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    geometry: ir.Window,
    groups: int,
    offset_groups: int,
) -> Tensor:
    """The convolution over any number of axes, whose taps fade to zero outside the data."""
    images, coordinates = _taps(data, offset, geometry, offset_groups)
    batch, channels = data.shape[:2]
    formulas.require_shape("weight", weight, (weight.shape[0], channels // groups, *geometry.size))
    samples = interpolated(images, *coordinates)
    if mask is not None:
        formulas.require_shape("mask", mask, ir.with_extent(offset.shape, 1, offset.shape[1] // geometry.rank))
        samples = samples * mask.reshape(coordinates[0].shape)
    samples = samples.reshape((batch, channels * math.prod(geometry.size), *offset.shape[2:]))
    return _mixed(samples, weight, bias, groups)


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
    formulas.require_rank("data", data, 4, 4)
    images, (rows, columns) = _taps(data, offset, window(kernel, stride, dilate, pad), num_deformable_group)
    batch, channels, height, width = data.shape
    formulas.require_shape("weight", weight, (num_filter, channels // num_group, *kernel))
    # This older form does not fade to zero: it stops at the near edges, and repeats the last pixel at the far ones.
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    samples = interpolated(images, ir.minimum(rows, height - 1), ir.minimum(columns, width - 1))
    samples = ir.where(inside, samples, 0).reshape((batch, channels * math.prod(kernel), *offset.shape[2:]))
    return _mixed(samples, weight, bias, num_group)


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
    formulas.require_rank("data", data, 4, 4)
    formulas.require_shape("weight", weight, (num_filter, data.shape[1] // num_group, *kernel))
    geometry = window(kernel, stride, dilate, pad)
    return deformed(data, offset, mask, weight, bias, geometry, num_group, num_deformable_group)

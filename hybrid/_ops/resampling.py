"""Operators that read feature maps `(batch, channels, height, width)` at other positions."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._ops import any_shape, formulas, scalars
from hybrid._ops.attributes import Count, Hint, Ints, Range
from hybrid._ops.convolution import deconvolution
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor

ResizeMode = Literal["size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]


def _bilinear_kernel(scale: int) -> Ints:
    return (2 * scale - scale % 2,) * 2


def _upsampling_weight(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {"weight": (inputs[0][1], 1, *_bilinear_kernel(attrs["scale"]))} if inputs[0] else {}


def repeated(data: Tensor, factors: Mapping[int, int]) -> Tensor:
    """With each element so many times in a row, along the axes that have a factor."""
    groups = [(n, factors[axis]) if axis in factors else (n,) for axis, n in enumerate(data.shape)]
    apart = data.reshape(n for group in groups for n in (group[0], 1)[: len(group)])
    return apart.broadcast_to(n for group in groups for n in group).reshape(map(math.prod, groups))


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel, whose slope at the distance 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return ir.where(distance <= 1, near, ir.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0))


def _enlarged(data: Tensor, height: int, width: int) -> Tensor:
    rows, columns = data.shape[2:]
    # The factors are those of this call, which leaves the sizes free.
    down, across = (ir.present(new) // max(ir.present(old), 1) for new, old in [(height, rows), (width, columns)])
    if not rows or not columns or (rows * down, columns * across) != (height, width):
        raise ir.ShapeError(f"{data.shape} does not scale to {height} by {width} pixels by a whole factor")
    return repeated(data, {2: down, 3: across}).reshape((*data.shape[:2], height, width))


@operator(
    "UpSampling",
    used_inputs=lambda attrs: ("data", "weight") if attrs["sample_type"] == "bilinear" else (),
    input_shapes=_upsampling_weight,
    in_float32=True,
    weights=["weight"],
    initializers={"weight": '["bilinear", {}]'},
    writes_num_args=True,
)
def upsampling(
    *inputs: Tensor,
    scale: Count,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: Count = 1,
    workspace: Hint = 512,
) -> Tensor:
    """Enlarge by a whole factor.

    `nearest` repeats the pixels of each input up to the first one's new size, and joins the results. `bilinear` is a
    transposed convolution of each channel with the second input, which `init.Bilinear` fills.
    """
    for data in inputs:
        formulas.require_rank("an input", data, 4, 4)
    channels, height, width = inputs[0].shape[1:]
    if sample_type == "bilinear":
        channels = int(channels)  # as the count of groups
        if len(inputs) != 2 or num_filter not in (0, channels):
            raise ir.ShapeError(f"bilinear takes data and a weight, and num_filter must be {channels}")
        return deconvolution(
            inputs[0],
            inputs[1],
            kernel=_bilinear_kernel(scale),
            stride=(scale, scale),
            pad=(scale // 2,) * 2,
            num_filter=channels,
            num_group=channels,
        )
    enlarged = [_enlarged(data, height * scale, width * scale) for data in inputs]
    return ir.concat(enlarged, 1) if multi_input_mode == "concat" else functools.reduce(Tensor.__add__, enlarged)


def _stretched(data: Tensor, axis: int, extent: int, align_corners: bool) -> Tensor:
    source = data.shape[axis]
    if ir.same(extent, source):
        return data
    position = ir.iota(extent, data.dtype)
    if align_corners:
        position = position * scalars.ratio(source - 1, ir.larger(extent - 1, 1), data.dtype)
    else:
        position = ir.maximum((position + 0.5) * scalars.ratio(source, extent, data.dtype) - 0.5, 0)
    before = position.astype("int32")
    share = formulas.along(position - before.astype(data.dtype), axis, 4)
    nearest = ir.take(data, before, axis)
    mixed = nearest * (1 - share) + ir.take(data, before + 1, axis) * share
    if ir.varies(extent - source):  # where they turn out equal, a share of 0 must not make NaN of an infinity
        return ir.where(ir.equal(scalars.vector([extent - source], "int64"), 0), nearest, mixed)
    return mixed


def _new_extent(mode: ResizeMode, extent: int, wanted: int, scale: float | None) -> int:
    if mode.startswith("to_"):
        misfit = (extent + ("odd" in mode)) % 2
        return extent + misfit if mode.endswith("up") else extent - misfit
    if scale is None:
        if mode == "odd_scale":
            raise ir.ShapeError("the mode odd_scale needs scale_height and scale_width")
        return wanted
    odd = extent % 2 if mode == "odd_scale" else 0
    numerator, denominator = float(np.float32(scale)).as_integer_ratio()
    if numerator * (extent - odd) <= 2**24:  # MXNet's float32 product is exact, so a formula can give it
        return numerator * (extent - odd) // denominator + odd
    return int(np.float32(scale) * np.float32(int(extent - odd))) + odd


@operator(
    "_contrib_BilinearResize2D",
    used_inputs=lambda attrs: ("data", "like") if attrs["mode"] == "like" else ("data",),
    takes_extents=["height", "width"],
    for_any_shape=any_shape.resize,
)
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: Count = 1,
    width: Count = 1,
    scale_height: Annotated[float, Range(0, 1e9)] | None = None,
    scale_width: Annotated[float, Range(0, 1e9)] | None = None,
    mode: ResizeMode = "size",
    align_corners: bool = True,
) -> Tensor:
    """Resize to `height` and `width`, by the scales, to the size of `like`, or to the nearest even or odd size."""
    formulas.require_rank("data", data, 4, 4)
    if like is None:
        height = _new_extent(mode, data.shape[2], height, scale_height)
        width = _new_extent(mode, data.shape[3], width, scale_width)
    else:
        formulas.require_rank("like", like, 4, 4)
        height, width = like.shape[2:]
    if height < 1 or width < 1:
        raise ir.ShapeError(f"the result would have {height} by {width} pixels")
    wide = _stretched(formulas.widened(data), 3, width, align_corners)
    return _stretched(wide, 2, height, align_corners).astype(data.dtype)


class Tap(NamedTuple):
    """For each point, a whole coordinate along one axis, as a float, and its share of the result."""

    at: Tensor
    share: Tensor


def linear_taps(position: Tensor) -> list[Tap]:
    low = ir.floor(position)
    return [Tap(low, 1 - (position - low)), Tap(low + 1, position - low)]


def sampled(data: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
    """The weighted sum over all ways to choose a tap `(batch, 1, points)` for each spatial axis, with zeros outside."""
    extents = data.shape[2:]
    pixels, dtype = data.reshape((*data.shape[:2], math.prod(extents))), formulas.position_dtype(math.prod(extents))

    def corner(chosen: Sequence[Tap]) -> Tensor:
        inside = [(tap.at >= 0) & (tap.at < extent) for tap, extent in zip(chosen, extents, strict=True)]
        # Floats convert to int32 a vector at a time. A position that it cannot hold is outside, and so is not used.
        index, *others = (tap.at.astype("int32").astype(dtype) for tap in chosen)
        for other, extent in zip(others, extents[1:], strict=True):
            index = index * extent + other
        found = ir.where(functools.reduce(Tensor.__and__, inside), formulas.gather(pixels, index, 2), 0)
        return found * functools.reduce(Tensor.__mul__, (tap.share for tap in chosen))

    return functools.reduce(Tensor.__add__, map(corner, itertools.product(*taps)))


def interpolated(data: Tensor, *coordinates: Tensor) -> Tensor:
    """Each channel at the pixel coordinates `(batch, 1, points)`, with zeros outside."""
    return sampled(data, list(map(linear_taps, coordinates)))


@operator("BilinearSampler", in_float32=True)
def bilinear_sampler(data: Tensor, grid: Tensor, *, cudnn_off: Hint = None) -> Tensor:
    """Read `data` at the points `grid` `(batch, 2, height, width)`: x then y, from -1 to 1, with zeros outside."""
    formulas.require_rank("data", data, 4, 4)
    formulas.require_rank("grid", grid, 4, 4)
    batch, channels, height, width = data.shape
    formulas.require_shape("grid", grid, (batch, 2, *grid.shape[2:]))
    points = grid.reshape((batch, 2, grid.shape[2] * grid.shape[3])) + 1
    down, across = (scalars.ratio(extent - 1, 2, points.dtype) for extent in (height, width))
    found = interpolated(data, points[:, 1:] * down, points[:, :1] * across)
    return found.reshape((batch, channels, *grid.shape[2:]))


@operator("GridGenerator", in_float32=True, takes_extents=["target_shape"])
def grid_generator(data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)) -> Tensor:
    """A grid for `BilinearSampler`, from affine matrices `(batch, 6)` or from a flow in pixels `(batch, 2, h, w)`."""
    if transform_type == "warp":
        formulas.require_rank("data", data, 4, 4)
        formulas.require_shape("data", data, (data.shape[0], 2, *data.shape[2:]))
        target_shape = data.shape[2:]
    elif data.shape[1:] != (6,) or len(target_shape) != 2 or any(extent < 1 for extent in target_shape):
        raise ir.ShapeError(f"affine takes rows of 6 and a positive target_shape, not {target_shape}")
    height, width = target_shape
    x, y = ir.iota((1, width), data.dtype), ir.iota((height, 1), data.dtype)
    x_step, y_step = (scalars.ratio(2, ir.larger(extent - 1, 1), data.dtype) for extent in (width, height))
    if transform_type == "warp":
        return ir.stack([(data[:, 0] + x) * x_step - 1, (data[:, 1] + y) * y_step - 1], 1)
    matrix = data.reshape((data.shape[0], 2, 3, 1, 1))
    return matrix[:, :, 0] * (x * x_step - 1) + matrix[:, :, 1] * (y * y_step - 1) + matrix[:, :, 2]


@operator(
    "SpatialTransformer",
    input_shapes=lambda attrs, inputs, outputs: {"loc": ((inputs[0] or (0,))[0], 6)},
    in_float32=True,
    takes_extents=["target_shape"],
)
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Ints = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    cudnn_off: Hint = None,
) -> Tensor:
    """`BilinearSampler` on the grid that the affine matrices `loc` give."""
    return bilinear_sampler(data, grid_generator(loc, transform_type=transform_type, target_shape=target_shape))

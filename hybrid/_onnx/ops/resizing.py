"""Resize and Upsample, which work on one axis after another."""

import functools
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import OpContext, formulas
from hybrid._ops.attributes import Ints
from hybrid._ops.resampling import cubic_weight, repeated
from hybrid_ir import Tensor

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_MAX_DENOMINATOR = 4096
# A broadcast pays once the copies of an element fill a vector. For fewer a gather is faster, and keeps the layout.
_FEWEST_BROADCAST = 8


class _Scaling(NamedTuple):
    """Of one axis. The scale is `up / down`, which need not be `new / old`."""

    old: int
    new: int
    up: int
    down: int


class _Filter(NamedTuple):
    is_cubic: bool
    cubic_coefficient: float
    antialias: bool
    exclude_outside: bool


def _by_scale(extent: int, scale: float) -> _Scaling:
    if not 0 < scale < 2**31:
        raise ir.ShapeError(f"a scale must be positive and below 2**31, not {scale}")
    # A float such as 1/300 stands for the fraction, of which the new size is then a formula.
    fraction = Fraction(scale).limit_denominator(_MAX_DENOMINATOR)
    up, down = (fraction if np.float32(float(fraction)) == np.float32(scale) else scale).as_integer_ratio()
    return _Scaling(extent, extent * up // down, up, down)


def _by_sizes(extents: list[int], sizes: list[int], policy: Policy) -> list[_Scaling]:
    if any(size < 0 for size in sizes):
        raise ir.ShapeError(f"sizes must not be negative, but are {sizes}")
    scalings = [_Scaling(old, new, new, old) for old, new in zip(extents, sizes, strict=True)]
    if policy == "stretch":
        return scalings
    up, down = sizes[0], extents[0]
    for other in scalings[1:]:
        if (other.up * down < up * other.down) == (policy == "not_larger"):
            up, down = other.up, other.down
    return [_Scaling(old, (2 * old * up + down) // (2 * down), up, down) for old in extents]


def _positions(scaling: _Scaling, transformation: Transformation) -> Tensor:
    """Where each result lies in the input. It is one quotient of whole numbers, so that ties are exact."""
    old, new, up, down = scaling
    if transformation == "align_corners":
        step, first, divisor = old - 1, 0, ir.larger(new - 1, 1)
    elif transformation == "asymmetric":
        step, first, divisor = down, 0, up
    elif transformation == "tf_half_pixel_for_nn":
        step, first, divisor = 2 * down, down, 2 * up
    elif transformation == "half_pixel_symmetric":
        step, first, divisor = 2 * down, (1 - new) * down + (old - 1) * up, 2 * up
    else:
        step, first, divisor = 2 * down, down - up, 2 * up
    position = (ir.iota(new, "float64") * step + first) / divisor
    if transformation == "pytorch_half_pixel" and not ir.at_least(new, 2):
        return ir.where(ir.constant(new, "int64") > 1, position, 0)
    return position


def _cropped_positions(scaling: _Scaling, start: Tensor, end: Tensor) -> Tensor:
    steps = ir.constant(scaling.new - 1, "float64")
    share = ir.where(steps > 0, ir.iota(scaling.new, "float64") / ir.maximum(steps, 1), 0.5)
    return (start * (1 - share) + end * share) * (scaling.old - 1)


def _rounded(position: Tensor, rounding: Rounding) -> Tensor:
    if rounding.startswith("round"):
        position = position + (0.5 if rounding.endswith("ceil") else -0.5)
    return ir.elementwise("floor" if rounding in ("floor", "round_prefer_ceil") else "ceil", position)


def _repeats(scaling: _Scaling, transformation: Transformation, rounding: Rounding) -> int | None:
    """The factor, if the nearest elements are each element so many times, and a broadcast should make them."""
    factor = ir.exact_quotient(scaling.up, scaling.down)
    if factor is None or ir.varies(factor) or factor < _FEWEST_BROADCAST:
        return None
    if transformation in ("asymmetric", "tf_half_pixel_for_nn"):
        return factor if rounding == "floor" else None
    return factor if "half_pixel" in transformation and rounding.startswith("round") else None


def _filtered(data: Tensor, axis: int, position: Tensor, scaling: _Scaling, kind: _Filter) -> Tensor:
    radius, narrowing = 2 if kind.is_cubic else 1, ir.constant(1, "float64")
    widens = kind.antialias and not ir.at_least(scaling.up, scaling.down)
    if widens:
        radius = ir.larger(ir.ceil_divide(radius * scaling.down, ir.larger(scaling.up, 1)), radius)
        narrowing = ir.minimum(ir.constant(scaling.up, "float64") / scaling.down, 1)
    taps = ir.floor(position) + (ir.iota((2 * radius, 1), "float64") + (1 - radius))
    distance = abs(taps - position) * narrowing
    weights = cubic_weight(distance, kind.cubic_coefficient) if kind.is_cubic else ir.maximum(1 - distance, 0)
    if kind.exclude_outside:
        weights = ir.where((taps >= 0) & (taps < scaling.old), weights, 0)
    if widens or kind.exclude_outside:
        total = weights.sum(0)
        weights = weights / ir.where(ir.equal(total, 0), 1, total)
    index, weights = taps.astype(formulas.position_dtype(scaling.old)), weights.astype(data.dtype)
    if widens:
        return (ir.take(data, index, axis) * weights.reshape(weights.shape + (1,) * (data.ndim - axis - 1))).sum(axis)
    terms = (ir.take(data, index[at], axis) * formulas.along(weights[at], axis, data.ndim) for at in range(2 * radius))
    return functools.reduce(Tensor.__add__, terms)


def _scalings(
    extents: list[int], scales: Tensor | None, sizes: Tensor | None, policy: Policy, context: OpContext
) -> list[_Scaling]:
    given = [x for x in (scales, sizes) if x is not None and x.size]
    if len(given) != 1 or given[0].shape != (len(extents),):
        raise ir.ShapeError(f"either scales or sizes must have a number for each of {len(extents)} axes")
    if given[0] is sizes:
        return _by_sizes(extents, context.values.sizes(given[0])[0], policy)
    return list(map(_by_scale, extents, context.values.numbers(given[0])[0]))


def _is_unchanged(scaling: _Scaling, axis: int, rank: int) -> bool:
    # Files spell the batch and the channels in many ways, but hardly ever resize them. That is worth a guard.
    return ir.same(scaling.up, scaling.down) or (axis < min(2, rank - 2) and scaling.up == scaling.down)


@onnx_operator("Resize", settings=["roi", "scales"])
def resize(
    data: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
    context: OpContext,
) -> Tensor:
    transformation = coordinate_transformation_mode
    if opset < 11:  # the second input is the scales
        roi, scales, transformation = None, roi, "asymmetric"
    listed = [ir.normalize_axis(axis, data.ndim) for axis in axes or range(data.ndim)]
    ir.normalize_axes(listed, data.ndim)
    scalings = _scalings([data.shape[axis] for axis in listed], scales, sizes, keep_aspect_ratio_policy, context)
    crops: dict[int, Tensor] = {}
    if transformation == "tf_crop_and_resize" and roi is not None and roi.size:
        formulas.require_shape("roi", roi, (2 * len(listed),))
        crops = {axis: roi[at :: len(listed)].astype("float64") for at, axis in enumerate(listed)}
        crops = {axis: ends for axis, ends in crops.items() if context.values.peek(ends) != [0, 1]}
    kind = _Filter(mode == "cubic", cubic_coeff_a, antialias, exclude_outside)
    result, outside = data if mode == "nearest" else formulas.widened(data), []
    for axis, scaling in sorted(zip(listed, scalings, strict=True), key=lambda pair: -pair[0]):
        if axis not in crops and _is_unchanged(scaling, axis, data.ndim):
            continue
        if transformation == "tf_crop_and_resize":
            ends = crops.get(axis, ir.iota(2, "float64"))
            position = _cropped_positions(scaling, ends[0], ends[1])
            coarse = position.astype("float32")  # as the corners are, whose rounding must not lose the last pixel
            outside.append(formulas.along((coarse < 0) | (coarse > scaling.old - 1), axis, data.ndim))
        else:
            position = _positions(scaling, transformation)
        rounding = nearest_mode if opset >= 11 else "ceil" if scaling.up < scaling.down else "floor"
        if mode != "nearest":
            result = _filtered(result, axis, position, scaling, kind)
        elif factor := _repeats(scaling, transformation, rounding):
            result = repeated(result, {axis: factor})
        else:
            result = ir.take(result, _rounded(position, rounding).astype(formulas.position_dtype(scaling.old)), axis)
    if outside:
        result = ir.where(functools.reduce(Tensor.__or__, outside), extrapolation_value, result)
    if result.dtype != data.dtype and data.dtype.kind in "iu":
        result = ir.elementwise("rint", result).clip(ir.lowest(data.dtype), ir.highest(data.dtype))
    return result.astype(data.dtype)


@onnx_operator("Upsample", settings=["scales"])
def upsample(
    data: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear"] = "nearest", context: OpContext
) -> Tensor:
    return resize(data, scales, mode=mode, opset=10, context=context)

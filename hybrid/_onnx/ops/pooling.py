"""Pooling over windows or whole channels, its inverse, and the norms that pool."""

import dataclasses
import math
from typing import Literal, NamedTuple

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._onnx.ops.layers import AutoPad, padded_window
from hybrid._ops import OpContext, formulas, normalization
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.getitem import checked_index
from hybrid._ops.pooling import root_of, window_counts
from hybrid._ops.registry import Attrs
from hybrid_ir import Tensor, Window


class _Sliding(NamedTuple):
    """The attributes that place the windows."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    auto_pad: str
    ceil_mode: bool

    def padded(self, data: Tensor, fill: float = 0) -> tuple[Tensor, Window]:
        return padded_window(data, self.kernel, self.strides, self.dilations, self.pads, self.auto_pad, fill)

    def extended(self, window: Window) -> Window:
        """With room for a last window that overhangs, unless it would start past the data."""
        if not self.ceil_mode or self.auto_pad.startswith("SAME"):
            return window
        axes = zip(window.high, window.stride, window.span, strict=True)
        return dataclasses.replace(window, high=tuple(max(n, min(n + step - 1, span - 1)) for n, step, span in axes))

    def windows(self, data: Tensor, fill: float = 0) -> Tensor:
        data, window = self.padded(data, fill)
        return ir.Unfold(self.extended(window), fill)(data)

    @property
    def taps(self) -> Ints:
        """The axes of `windows` that run through one window."""
        return tuple(range(2 + len(self.kernel), 2 + 2 * len(self.kernel)))


@onnx_operator("MaxPool")
def max_pool(
    data: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Tensor]:
    sliding = _Sliding(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    windows, taps = sliding.windows(data, ir.lowest(data.dtype)), sliding.taps
    largest = formulas.first_max(windows, taps)
    if outputs == 1:
        return [largest.squeeze(taps)]
    extents, nowhere = data.shape[2:], 2**62
    places = sliding.windows(ir.iota((1, 1, *extents)), nowhere)
    place = ir.where(ir.equal(windows, largest) | ir.not_equal(windows, windows), places, nowhere).min(taps)
    if storage_order:
        coordinates = [place / math.prod(extents[axis + 1 :]) % extent for axis, extent in enumerate(extents)]
        place = sum((x * math.prod(extents[:axis]) for axis, x in enumerate(coordinates)), ir.zeros_like(place))
    return [largest.squeeze(taps), ir.iota(data.shape[:2] + (1,) * len(extents)) * math.prod(extents) + place]


def _disputed(attrs: Attrs) -> str:
    """ONNX counts what a last window overhangs, and ONNX Runtime does not.

    Without dilations, files come from frameworks that do not count it either. With them there is nothing to go by.
    """
    is_disputed = attrs["ceil_mode"] and attrs["count_include_pad"] and max(attrs["dilations"], default=1) > 1
    return "with ceil_mode, count_include_pad and dilations together" if is_disputed else ""


@onnx_operator("AveragePool", refuses=_disputed)
def average_pool(
    data: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sliding = _Sliding(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    padded, window = sliding.padded(formulas.widened(data))
    extents, extended = padded.shape[2:], sliding.extended(window)
    if count_include_pad:  # but never what `ceil_mode` adds
        counted = [(-low, extent + high) for low, extent, high in zip(window.low, extents, window.high, strict=True)]
    else:
        counted = [(extent - own, extent) for extent, own in zip(extents, data.shape[2:], strict=True)]
    totals = ir.Unfold(extended)(padded).sum(sliding.taps)
    return (totals / window_counts(extended, extents, counted, totals.dtype)).astype(data.dtype)


@onnx_operator("MaxUnpool")
def max_unpool(
    data: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
    context: OpContext,
) -> Tensor:
    formulas.require_shape("indices", indices, data.shape)
    _, window = padded_window(data, kernel_shape, strides, (), pads, "NOTSET")
    if output_shape is None:
        axes = zip(data.shape[2:], window.stride, window.size, window.low, window.high, strict=True)
        shape = [*data.shape[:2], *((n - 1) * step + size - low - high for n, step, size, low, high in axes)]
    else:
        formulas.require_shape("output_shape", output_shape, (data.ndim,))
        (shape,) = context.values.sizes(output_shape)
    zeros = ir.full(shape, 0, data.dtype)
    places = checked_index(indices.reshape((data.size,)), zeros.size, 0)
    return ir.Scatter(0)(zeros.reshape((zeros.size,)), places, data.reshape((data.size,))).reshape(shape)


def _powers(data: Tensor, p: int) -> Tensor:
    return abs(formulas.widened(data)) ** p


@onnx_operator("LpPool")
def lp_pool(
    data: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: Count = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sliding = _Sliding(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return root_of(sliding.windows(_powers(data, p)).sum(sliding.taps), p).astype(data.dtype)


@onnx_operator("GlobalLpPool")
def global_lp_pool(data: Tensor, *, p: Count = 2) -> Tensor:
    return root_of(_powers(data, p).sum(range(2, data.ndim), keepdims=True), p).astype(data.dtype)


@onnx_operator("GlobalMaxPool")
def global_max_pool(data: Tensor) -> Tensor:
    return formulas.first_max(data, tuple(range(2, data.ndim)))


@onnx_operator("LpNormalization")
def lp_normalization(data: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = root_of(_powers(data, p).sum(axis, keepdims=True), p)
    return (formulas.widened(data) / ir.where(ir.equal(norm, 0), 1, norm)).astype(data.dtype)


@onnx_operator("LRN")
def local_response_norm(
    data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1, size: Count
) -> Tensor:
    formulas.require_rank("the input", data, 2)
    return normalization.across_channels(data, size, alpha, beta, bias)


# The older bodies subtract the squared mean from the mean square, which cancels for data that is far from 0.
@onnx_operator("MeanVarianceNormalization")
def mean_variance_normalization(data: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    x = formulas.widened(data)
    mean, variance = normalization.moments(x, tuple(ir.normalize_axes(axes or None, x.ndim)))
    return ((x - mean) / (root_of(variance, 2) + epsilon)).astype(data.dtype)

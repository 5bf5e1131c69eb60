"""Products, convolution, the softmax and the norms."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import formulas, matmul, normalization, weight_uses
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.formulas import along, widened
from hybrid_ir import DType, Shape, Tensor, Window

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
_FLOAT32 = np.dtype("float32")


@onnx_operator("MatMul", weight_uses=weight_uses.of_general_product)
def product(a: Tensor, b: Tensor) -> Tensor:
    formulas.require_rank("a", a, 1)
    formulas.require_rank("b", b, 1)
    return matmul.matmul(a, b)


@onnx_operator("Gemm", weight_uses=weight_uses.of_general_product)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    formulas.require_rank("A", a, 1)
    formulas.require_rank("B", b, 2, 2)
    result = matmul.matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b)
    terms = [(result, alpha)] if c is None or not beta else [(result, alpha), (c.broadcast_to(result.shape), beta)]
    if a.dtype.kind != "f" and not all(factor.is_integer() for _, factor in terms):
        terms = [(x.astype("float64"), factor) for x, factor in terms]
    scaled = [x if factor == 1 else x * factor for x, factor in terms]
    return sum(scaled[1:], scaled[0]).astype(a.dtype)


def padded_window(
    data: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str, fill: float = 0
) -> tuple[Tensor, Window]:
    """The window for ONNX's attributes. Padding before the data that varies is applied to the data instead."""
    rank = len(kernel)
    formulas.require_rank(f"the input for the kernel {kernel}", data, rank + 2, rank + 2)
    ones, zeros = (1,) * rank, (0,) * rank
    if auto_pad not in ("NOTSET", "") or not pads:
        pads = zeros * 2
    window = Window(kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:])
    if not auto_pad.startswith("SAME"):
        return data, window
    axes = zip(data.shape[2:], window.stride, window.span, strict=True)
    totals = [ir.larger((ir.ceil_divide(extent, step) - 1) * step + span - extent, 0) for extent, step, span in axes]
    low = tuple((total + (auto_pad == "SAME_LOWER")) // 2 for total in totals)
    high = tuple(total - before for total, before in zip(totals, low, strict=True))
    if ir.varies(*low):
        data, low = ir.pad(data, [(0, 0), (0, 0), *((before, 0) for before in low)], fill), zeros
    return data, Window(kernel, window.stride, window.dilation, low, high)


@onnx_operator("Conv", weight_uses=weight_uses.of_convolution)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    formulas.require_rank("the weight", weight, 3)
    data, window = padded_window(data, kernel_shape or weight.shape[2:], strides, dilations, pads, auto_pad)
    result = ir.Conv(window, group)(data, weight)
    return result if bias is None else result + per_channel("the bias", bias, result)


def per_channel(name: str, vector: Tensor, data: Tensor) -> Tensor:
    """`vector`, checked, and shaped to broadcast along the channels of `data` in its dtype."""
    formulas.require_shape(name, vector, data.shape[1:2] or (1,))
    return along(vector.astype(data.dtype), min(1, data.ndim - 1), data.ndim)


@onnx_operator("GlobalAveragePool")
def global_average_pool(data: Tensor) -> Tensor:
    return data.mean(range(2, data.ndim), keepdims=True)


def normalized(function: Callable[[Tensor, int], Tensor], data: Tensor, axis: int | None, opset: int) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = ir.normalize_axis((1 if opset < 13 else -1) if axis is None else axis, data.ndim)
    joined = data if opset >= 13 else data.reshape((*data.shape[:axis], math.prod(data.shape[axis:])))
    return function(widened(joined), axis).astype(data.dtype).reshape(data.shape)


@onnx_operator("Softmax")
def softmax(data: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return normalized(ir.softmax, data, axis, opset)


@onnx_operator("BatchNormalization", statistics=["mean", "variance"])
def batch_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    spatial: Literal[1] = 1,
    opset: int,
    outputs: int,
) -> list[Tensor]:
    x = widened(data)
    named = {"scale": scale, "the bias": bias, "the mean": mean, "the variance": variance}
    gain, shift, centre, spread = (per_channel(name, vector, x) for name, vector in named.items())
    if not (training_mode or (opset < 14 and outputs > 1)):
        factor = gain / ir.sqrt(spread + epsilon)
        return [(x * factor + (shift - centre * factor)).astype(data.dtype)]
    axes = (0, *range(2, x.ndim))
    found = normalization.moments(x, axes)
    result = normalization.standardized(x, *found, epsilon, axes) * gain + shift
    moved = [old * momentum + new * (1 - momentum) for old, new in zip((centre, spread), found, strict=True)]
    return [result.astype(data.dtype), *(x.reshape(mean.shape).astype(mean.dtype) for x in moved)]


def _in_stash(data: Tensor, stash_type: DType) -> Tensor:
    """In a dtype for statistics. It is never less exact than the data or than float32."""
    return data.astype(np.result_type(data.dtype, stash_type, _FLOAT32))


def _trailing(data: Tensor, axis: int) -> Ints:
    return tuple(range(ir.normalize_axis(axis, data.ndim), data.ndim))


def _within(name: str, factor: Tensor, shape: Shape, dtype: DType) -> Tensor:
    if ir.broadcast_shapes(factor.shape, shape) != shape:
        raise ir.ShapeError(f"{name} does not broadcast to {shape}")
    return factor.astype(dtype)


@onnx_operator("LayerNormalization", gains=["scale"])
def layer_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = _FLOAT32,
) -> list[Tensor]:
    x, axes = _in_stash(data, stash_type), _trailing(data, axis)
    mean, variance = normalization.moments(x, axes)
    result = normalization.standardized(x, mean, variance, epsilon, axes) * _within("scale", scale, x.shape, x.dtype)
    if bias is not None:
        result = result + _within("the bias", bias, x.shape, x.dtype)
    return [result.astype(data.dtype), mean.astype(stash_type), (1 / ir.sqrt(variance + epsilon)).astype(stash_type)]


# ONNX Runtime's optimizer writes the second name into the default domain.
@onnx_operator("RMSNormalization", "SimplifiedLayerNormalization", gains=["scale"])
def rms_norm(
    data: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = _FLOAT32
) -> list[Tensor]:
    x = _in_stash(data, stash_type)
    scaled, factor = normalization.root_mean_scaled(x, epsilon, _trailing(data, axis))
    return [(scaled * _within("scale", scale, x.shape, x.dtype)).astype(scale.dtype), factor.astype(stash_type)]


@onnx_operator("InstanceNormalization")
def instance_norm(data: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return normalization.instance_norm(data, scale, bias, eps=epsilon)


@onnx_operator("GroupNormalization")
def group_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float = 1e-5,
    num_groups: Count,
    stash_type: DType = _FLOAT32,
    opset: int,
) -> Tensor:
    x = normalization.in_groups(_in_stash(data, stash_type), num_groups)
    axes = tuple(range(2, x.ndim))
    result = normalization.standardized(x, *normalization.moments(x, axes), epsilon, axes)
    if opset >= 21:  # until then, each group had one scale
        result = result.reshape(data.shape)
    result = result * per_channel("scale", scale, result) + per_channel("the bias", bias, result)
    return result.reshape(data.shape).astype(data.dtype)

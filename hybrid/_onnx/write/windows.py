"""The rules for products, convolutions and windows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import hybrid_ir as ir
from hybrid._onnx.write.calls import call, common, spell, summable
from hybrid_ir import Tensor, Window

# Runtimes convolve, pool and normalise no other dtypes.
LAYER_DTYPES = ("float32", "float16")


def padded(data: Tensor, window: Window, fill: float) -> tuple[Tensor, Window]:
    """The data with its padding, and the window without."""
    widths, zeros = list(zip(window.low, window.high, strict=True)), (0,) * window.rank
    data = ir.pad(data, [(0, 0)] * (data.ndim - window.rank) + widths, fill)
    return data, dataclasses.replace(window, low=zeros, high=zeros)


def geometry(window: Window) -> dict[str, Any]:
    attributes = {"kernel_shape": window.size, "strides": window.stride, "pads": window.low + window.high}
    return attributes | ({"dilations": window.dilation} if max(window.dilation) > 1 else {})


def _adjoint(linear: Callable[[Tensor], Tensor], grad: Tensor, result: Tensor) -> Tensor:
    """`linear` takes and gives the dtype that `grad` is summed in."""
    grad = summable(grad)
    argument = ir.placeholder(result.shape, grad.dtype)
    (found,) = ir.gradients([linear(argument)], [grad], [argument])
    return ir.zeros_like(result) if found is None else found.astype(result.dtype)


def _windows(data: Tensor, window: Window, fill: float = 0) -> Tensor:
    lead = data.ndim - window.rank
    positions = window.positions(data.shape[lead:])
    data, _ = padded(data, window, fill)
    for axis in reversed(range(window.rank)):
        index = ir.iota((positions[axis], 1)) * window.stride[axis] + ir.iota(window.size[axis]) * window.dilation[axis]
        data = ir.take(data, index, lead + axis)
    return data.transpose([*range(lead), *range(lead, data.ndim, 2), *range(lead + 1, data.ndim, 2)])


@spell.register
def _unfold(primitive: ir.Unfold, result: Tensor, data: Tensor) -> Tensor:
    return _windows(data, primitive.window, primitive.fill)


@spell.register
def _fold(primitive: ir.Fold, result: Tensor, windows: Tensor) -> Tensor:
    return _adjoint(lambda x: _windows(x, primitive.window), windows, result)


@spell.register
def _matmul(primitive: ir.MatMul, result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if ir.same(a.shape[-1], 0):
        return ir.zeros_like(result)
    return call("MatMul", common(a), common(b), shape=result.shape).astype(result.dtype)


def _as_product(data: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    windows, rank = ir.Unfold(window)(data), window.rank
    positions, depth = windows.shape[2 : 2 + rank], math.prod(weight.shape[1:])
    patches = windows.transpose((0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)))
    patches = patches.reshape((data.shape[0], groups, depth, math.prod(positions)))
    product = weight.reshape((groups, weight.shape[0] // groups, depth)) @ patches
    return product.reshape((data.shape[0], weight.shape[0], *positions))


def convolution(primitive: ir.Conv, result: Tensor, data: Tensor, weight: Tensor, *bias: Tensor) -> Tensor | None:
    """None if runtimes have no such kernel."""
    window = primitive.window
    if data.dtype not in LAYER_DTYPES or ir.same(weight.size, 0):
        return None
    if ir.varies(*window.high):
        data, window = padded(data, window, 0)
    return call("Conv", data, weight, *bias, shape=result.shape, group=primitive.groups, **geometry(window))


def transposed_convolution(
    primitive: ir.ConvDataGrad, result: Tensor, data: Tensor, weight: Tensor, *bias: Tensor
) -> Tensor | None:
    """None if runtimes have no such kernel, or if the far border varies."""
    window = primitive.window
    axes = zip(data.shape[2:], window.stride, window.span, window.low, primitive.extents, strict=True)
    surplus = [(count - 1) * stride + span - low - extent for count, stride, span, low, extent in axes]
    if data.dtype not in LAYER_DTYPES or ir.same(weight.size, 0) or ir.varies(*surplus):
        return None
    attributes = geometry(dataclasses.replace(window, high=tuple(max(n, 0) for n in surplus)))
    if min(surplus) < 0:
        attributes["output_padding"] = tuple(max(-n, 0) for n in surplus)
    return call("ConvTranspose", data, weight, *bias, shape=result.shape, group=primitive.groups, **attributes)


@spell.register
def _conv(primitive: ir.Conv, result: Tensor, data: Tensor, weight: Tensor) -> Tensor:
    found = convolution(primitive, result, data, weight)
    return _as_product(data, weight, primitive.window, primitive.groups) if found is None else found


@spell.register
def _conv_data_grad(primitive: ir.ConvDataGrad, result: Tensor, grad: Tensor, weight: Tensor) -> Tensor:
    if (found := transposed_convolution(primitive, result, grad, weight)) is not None:
        return found
    weight = summable(weight)
    return _adjoint(lambda data: _as_product(data, weight, primitive.window, primitive.groups), grad, result)


@spell.register
def _conv_weight_grad(primitive: ir.ConvWeightGrad, result: Tensor, data: Tensor, grad: Tensor) -> Tensor:
    data = summable(data)
    return _adjoint(lambda weight: _as_product(data, weight, primitive.window, primitive.groups), grad, result)

"""Operators that spread channels over space: transposed convolution, folding, and the shuffles of pixels."""

from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._onnx.ops.layers import AutoPad, padded_window, per_channel
from hybrid._ops import OpContext, convolution, formulas, reshaping, weight_uses
from hybrid._ops.attributes import Count, Ints, Range
from hybrid_ir import Tensor, Window

Order = Literal["DCR", "CRD"]


@onnx_operator("ConvTranspose", weight_uses=weight_uses.of_transposed_convolution)
def transposed_convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    output_padding: Annotated[Ints, Range(0)] = (),
    output_shape: Annotated[Ints, Range(0)] = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    formulas.require_rank("the weight", weight, 3)
    explicit = pads if auto_pad in ("NOTSET", "") else ()
    _, window = padded_window(data, kernel_shape or weight.shape[2:], strides, dilations, explicit, "NOTSET")
    rank = window.rank
    if len(output_padding) not in (0, rank) or len(output_shape) not in (0, rank, rank + 2):
        raise ir.ShapeError(f"output_padding {output_padding} and output_shape {output_shape} must fit {rank} axes")
    lows, highs, extents, unreached = [], [], [], []
    for axis, (count, step, more) in enumerate(
        zip(data.shape[2:], window.stride, output_padding or (0,) * rank, strict=True)
    ):
        whole, low = (count - 1) * step + window.span[axis], window.low[axis]
        extent = whole + more - low - window.high[axis]
        if output_shape or auto_pad.startswith("SAME"):
            extent = output_shape[axis - rank] if output_shape else count * step
            low = (max(int(whole + more - extent), 0) + (auto_pad != "SAME_UPPER")) // 2
        if extent < 1:
            raise ir.ShapeError(f"the result would have the length {extent} along axis {axis + 2}")
        # Exactly `count` windows must fit, so zeros that would make room for another are added afterwards.
        overhang = int(low + extent - whole)
        beyond = max(overhang - (step - 1), 0)
        lows.append(low)
        highs.append(max(-overhang, 0))
        extents.append(extent - beyond)
        unreached.append((0, beyond))
    window = Window(window.size, window.stride, window.dilation, tuple(lows), tuple(highs))
    result = ir.pad(ir.ConvDataGrad(window, group, tuple(extents))(data, weight), [(0, 0), (0, 0), *unreached])
    return result if bias is None else result + per_channel("the bias", bias, result)


@onnx_operator("Col2Im")
def columns_to_image(
    data: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    context: OpContext,
) -> Tensor:
    (extents,), (block,) = context.values.together([image_shape], [block_shape])
    _, window = padded_window(ir.full((1, 1, *extents), 0, data.dtype), tuple(block), strides, dilations, pads, "")
    return convolution.folded(data, window, tuple(extents))


def _regrouped(data: Tensor, groups: int, size: int) -> Tensor:
    """With the channels, which are so many groups of that size, dealt out one from each group in turn."""
    formulas.require_rank("the input", data, 4, 4)
    return data.reshape((data.shape[0], groups, size, *data.shape[2:])).moveaxis(1, 2).reshape(data.shape)


@onnx_operator("DepthToSpace")
def depth_to_space(data: Tensor, *, blocksize: Count, mode: Order = "DCR") -> Tensor:
    if mode == "CRD":
        data = _regrouped(data, data.shape[1] // blocksize**2, blocksize**2)
    return reshaping.depth_to_space(data, block_size=blocksize)


@onnx_operator("SpaceToDepth")
def space_to_depth(data: Tensor, *, blocksize: Count, mode: Order = "DCR") -> Tensor:
    result = reshaping.space_to_depth(data, block_size=blocksize)
    return result if mode == "DCR" else _regrouped(result, blocksize**2, data.shape[1])

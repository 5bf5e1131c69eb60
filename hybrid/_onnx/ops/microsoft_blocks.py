"""ONNX Runtime's weights of a few bits, in blocks that each have a scale. They are multiplied as floats."""

from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator
from hybrid._onnx.ops import indexing, layers
from hybrid._onnx.ops.quantization import dequantize
from hybrid._ops import OpContext, formulas
from hybrid._ops.attributes import Count
from hybrid._ops.formulas import widened
from hybrid._ops.getitem import checked_index
from hybrid_ir import Tensor

Bits = Literal[2, 4, 8]


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The codes along the last axis, lowest bits first. They are found in floats, as MXNet's graphs have no shifts."""
    if packed.dtype != "uint8":
        raise ir.ShapeError(f"packed codes must be uint8, not {packed.dtype}")
    factors = ir.constant([0.5**shift for shift in range(0, 8, bits)], "float32")
    shifted = ir.elementwise("floor", widened(packed)[..., None] * factors)
    codes: Tensor = (shifted - ir.elementwise("floor", shifted * 0.5**bits) * 2**bits).astype("uint8")
    return codes.reshape((*packed.shape[:-1], packed.shape[-1] * 8 // bits))


@onnx_operator("MatMulNBits", domain=MICROSOFT, settings=["scales", "zero_points"])
def product(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: Count,
    N: Count,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,  # it allows less than float32, and never demands it
    bits: Bits = 4,
    block_size: Count,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    formulas.require_floats("A", a)
    formulas.same_dtype(a, scales)
    blocks = ir.ceil_divide(K, block_size)
    formulas.require_shape("B", b, (N, blocks, block_size * bits // 8))
    codes, scales = widened(_unpacked(b, bits)), widened(scales).reshape((N, blocks))
    if zero_points is None:
        zeros = ir.full(scales.shape, 2 ** (bits - 1), scales.dtype)
    elif zero_points.dtype.kind == "f":
        zeros = widened(zero_points).reshape(scales.shape)
    else:
        zeros = widened(_unpacked(zero_points.reshape((N, ir.ceil_divide(blocks * bits, 8))), bits)[:, :blocks])
    if g_idx is None:
        weight = formulas.rows((codes - zeros[..., None]) * scales[..., None])[:, :K]
    else:
        formulas.require_rank("g_idx", g_idx, 1, 1)
        block_of = checked_index(g_idx[:K], blocks, 1)
        weight = (formulas.rows(codes)[:, :K] - ir.take(zeros, block_of, 1)) * ir.take(scales, block_of, 1)
    result = layers.product(widened(a), weight.mT)
    if bias is not None:
        formulas.require_shape("the bias", bias, (N,))
        result = result + widened(bias)
    return result.astype(a.dtype)


@onnx_operator("GatherBlockQuantized", domain=MICROSOFT, settings=["scales"])
def gather(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Bits = 4,
    block_size: Count = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    is_widened: bool,
    context: OpContext,
) -> Tensor:
    """Unless the file has `data` in a type of fewer bits, each of its bytes holds several codes."""
    gather_axis, axis = (ir.normalize_axis(axis, data.ndim) for axis in (gather_axis, quantize_axis))
    formulas.require_rank("the scales", scales, data.ndim, data.ndim)
    if zero_points is not None:
        formulas.require_rank("the zero points", zero_points, data.ndim, data.ndim)

    def taken(table: Tensor) -> Tensor:
        return indexing.gather(table, indices, axis=gather_axis, context=context)

    # Only what is looked up is dequantized, if the blocks allow that.
    gathers_first = gather_axis not in (axis, data.ndim - 1)
    if gathers_first:
        formulas.require_shape("the scales", scales, ir.with_extent(scales.shape, gather_axis, data.shape[gather_axis]))
        data, scales, zero_points = taken(data), taken(scales), None if zero_points is None else taken(zero_points)
        axis += indices.ndim - 1 if axis > gather_axis else 0
    if not is_widened:
        data = _unpacked(data, bits)
        if zero_points is None:
            zero_points = ir.full(scales.shape, 2 ** (bits - 1), "uint8")
        else:
            zero_points = _unpacked(zero_points, bits)[..., : scales.shape[-1]]
    result = dequantize(data, scales, zero_points, axis=axis, block_size=block_size)
    return result if gathers_first else taken(result)

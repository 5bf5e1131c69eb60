"""From floats to integer codes and back. A product of two dequantized tensors runs on their codes."""

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator
from hybrid._ops import formulas
from hybrid._ops.creation import Extent
from hybrid._ops.formulas import widened
from hybrid_ir import DType, Tensor


def spread(name: str, values: Tensor, data: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point that broadcasts to `data`. It holds one number in all, for each position, or by block."""
    if ir.same(values.size, 1) and (not block_size or values.ndim < data.ndim):
        return values.reshape(())
    axis = ir.normalize_axis(axis, data.ndim)
    extent = data.shape[axis]
    if not block_size:
        formulas.require_shape(name, values, (extent,))
        return formulas.along(values, axis, data.ndim)
    formulas.require_shape(name, values, ir.with_extent(data.shape, axis, ir.ceil_divide(extent, block_size)))
    return ir.take(values, ir.iota(extent) / block_size, axis)


def require_codes(name: str, codes: Tensor, zero_point: Tensor | None = None, max_bits: int = 8) -> None:
    if codes.dtype.kind not in "iu" or 8 * codes.dtype.itemsize > max_bits:
        raise ir.ShapeError(f"{name} must hold integers of at most {max_bits} bits, not {codes.dtype}")
    if zero_point is not None and zero_point.dtype != codes.dtype:
        raise ir.ShapeError(f"{name} is {codes.dtype}, but its zero point is {zero_point.dtype}")


def nearest_codes(steps: Tensor, zero_point: Tensor) -> Tensor:
    """For distances from `zero_point` that are in steps of the scale already."""
    require_codes("the output", zero_point, max_bits=16)
    steps = widened(steps)
    return ir.quantize(steps, ir.like(1, steps), zero_point)


# `saturate` concerns only floats of 8 bits, which are refused.
@onnx_operator("QuantizeLinear", settings=["scale"])
@onnx_operator("QuantizeLinear", domain=MICROSOFT, settings=["scale"])
def quantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Extent = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: bool = True,
) -> Tensor:
    if zero_point is None:
        zero_point = ir.constant(0, "uint8" if output_dtype is None else output_dtype)
    elif output_dtype is not None and output_dtype != zero_point.dtype:
        raise ir.ShapeError(f"output_dtype is {output_dtype}, but the zero point is {zero_point.dtype}")
    dtype = scale.dtype if precision is None else precision
    scale = spread("the scale", scale, data, axis, block_size).astype(dtype if dtype.kind == "f" else "float64")
    return nearest_codes(data.astype(scale.dtype) / scale, spread("the zero point", zero_point, data, axis, block_size))


@onnx_operator("DequantizeLinear", settings=["scale"])
@onnx_operator("DequantizeLinear", domain=MICROSOFT, settings=["scale"])
def dequantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Extent = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    formulas.require_floats("the scale", scale)
    require_codes("a quantized input", data, zero_point, 32)
    if zero_point is not None:
        zero_point = spread("the zero point", zero_point, data, axis, block_size)
    result = ir.dequantize(data, widened(spread("the scale", scale, data, axis, block_size)), zero_point)
    return result.astype(scale.dtype if output_dtype is None else output_dtype)


@onnx_operator("DynamicQuantizeLinear", scale_output=1)
def dynamic_quantize(data: Tensor) -> list[Tensor]:
    """The codes, their scale and their zero point, for one range that holds 0 and all of `data`."""
    if data.dtype != "float32":
        raise ir.ShapeError(f"only float32 is quantized dynamically, not {data.dtype}")
    data = ir.stop_gradient(data)
    low, high = ir.minimum(data.min(), 0), ir.maximum(data.max(), 0)
    scale = ir.where(ir.equal(high, low), 1, (high - low) / 255)
    zero_point = ir.quantize(-low, scale, ir.constant(0, "uint8"))
    return [ir.quantize(data, scale, zero_point), scale, zero_point]

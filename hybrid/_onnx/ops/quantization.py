"""Linear quantization. Products of quantized tensors are summed exactly, in int32."""

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._onnx.ops import layers
from hybrid._onnx.ops.layers import AutoPad
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.creation import Extent
from hybrid._ops.formulas import widened
from hybrid_ir import DType, Tensor


def _spread(name: str, values: Tensor, data: Tensor, axis: int, block_size: int = 0) -> Tensor:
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


def _require_codes(name: str, dtype: DType, max_bits: int) -> None:
    if dtype.kind not in "iu" or 8 * dtype.itemsize > max_bits:
        raise ir.ShapeError(f"{name} must hold integers of at most {max_bits} bits, not {dtype}")


def _centred(codes: Tensor, zero_point: Tensor | None, max_bits: int = 8) -> Tensor:
    _require_codes("a quantized input", codes.dtype, max_bits)
    wide = codes.astype("int32" if codes.dtype.itemsize < 4 else "int64")
    if zero_point is None:
        return wide
    formulas.same_dtype(codes, zero_point)
    return wide - zero_point.astype(wide.dtype).broadcast_to(codes.shape)


def _codes(steps: Tensor, zero_point: Tensor) -> Tensor:
    """The nearest that the dtype of `zero_point` has, for a distance from it in steps of the scale."""
    dtype = zero_point.dtype
    _require_codes("the output", dtype, 16)
    whole = ir.elementwise("rint", widened(steps))
    return (whole + zero_point.astype(whole.dtype)).clip(ir.lowest(dtype), ir.highest(dtype)).astype(dtype)


# `saturate` concerns only floats of 8 bits, which are refused.
@onnx_operator("QuantizeLinear", settings=["scale"])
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
    scale = _spread("the scale", scale, data, axis, block_size).astype(dtype if dtype.kind == "f" else "float64")
    return _codes(data.astype(scale.dtype) / scale, _spread("the zero point", zero_point, data, axis, block_size))


@onnx_operator("DequantizeLinear", settings=["scale"])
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
    if zero_point is not None:
        zero_point = _spread("the zero point", zero_point, data, axis, block_size)
    factor = widened(_spread("the scale", scale, data, axis, block_size))
    result = _centred(data, zero_point, 32).astype(factor.dtype) * factor
    return result.astype(scale.dtype if output_dtype is None else output_dtype)


def _by_row(values: Tensor, matrix: Tensor) -> Tensor:
    """A vector for the left operand of a product runs along its rows."""
    return values[:, None] if values.ndim == 1 and matrix.ndim > 1 else values


@onnx_operator("MatMulInteger")
def integer_product(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    a_zero_point = None if a_zero_point is None else _by_row(a_zero_point, a)
    return layers.product(_centred(a, a_zero_point), _centred(b, b_zero_point))


@onnx_operator("QLinearMatMul", settings=["a_scale", "b_scale", "y_scale"])
def quantized_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    # Vectors become matrices, so that the scales meet the axes that they belong to.
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    sums = integer_product(left, right, a_zero_point, b_zero_point)
    factor = widened(_by_row(a_scale, left)) * widened(b_scale) / widened(_by_row(y_scale, sums))
    codes = _codes(sums.astype(factor.dtype) * factor.broadcast_to(sums.shape), _by_row(y_zero_point, sums))
    return codes.squeeze([axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1])


@onnx_operator("ConvInteger")
def integer_convolution(
    data: Tensor,
    weight: Tensor,
    data_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    if data_zero_point is not None:
        data_zero_point = scalar(data_zero_point, "the input's zero point")
    if weight_zero_point is not None:
        weight_zero_point = _spread("the weight's zero point", weight_zero_point, weight, 0)
    return layers.convolution(
        _centred(data, data_zero_point),
        _centred(weight, weight_zero_point),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@onnx_operator("QLinearConv", settings=["data_scale", "weight_scale", "y_scale"])
def quantized_convolution(
    data: Tensor,
    data_scale: Tensor,
    data_zero_point: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sums = integer_convolution(
        data,
        weight,
        data_zero_point,
        weight_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + layers.per_channel("the bias", bias, sums)
    factor = scalar(data_scale, "the input's scale") * _spread("the weight's scale", weight_scale, sums, 1)
    factor = widened(factor / scalar(y_scale, "the output's scale"))
    return _codes(sums.astype(factor.dtype) * factor, scalar(y_zero_point, "the output's zero point"))

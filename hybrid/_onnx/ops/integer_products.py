"""Products and convolutions of 8-bit codes, which are summed exactly, in int32."""

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator, scalar
from hybrid._onnx.ops import layers
from hybrid._onnx.ops.layers import AutoPad
from hybrid._onnx.ops.quantization import dynamic_quantize, nearest_codes, require_codes, spread
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.formulas import widened
from hybrid_ir import Tensor


def _by_row(values: Tensor) -> Tensor:
    """A vector for the left operand of a product runs along its rows."""
    return values[:, None] if values.ndim == 1 else values


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Vectors become matrices, so that scales and zero points meet the axes that they belong to."""
    formulas.require_rank("A", a, 1)
    formulas.require_rank("B", b, 1)
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _without_added_axes(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return result.squeeze([axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1])


def _sums(a: Tensor, b: Tensor, a_zero_point: Tensor | None, b_zero_point: Tensor | None) -> Tensor:
    """Of two matrices."""
    a_zero_point = None if a_zero_point is None else _by_row(a_zero_point)
    for name, codes, zero_point in ("A", a, a_zero_point), ("B", b, b_zero_point):
        require_codes(name, codes, zero_point)
        if zero_point is not None and ir.broadcast_shapes(zero_point.shape, codes.shape) != codes.shape:
            raise ir.ShapeError(f"the zero point of {name} does not broadcast to {codes.shape}")
    if b.ndim > 2 or not (a_zero_point is None or ir.same(a_zero_point.size, 1)):
        return ir.integer_product(ir.MatMul(), a, b, a_zero_point, b_zero_point)
    # As one product for all samples.
    a_zero_point = None if a_zero_point is None else a_zero_point.reshape(())
    sums = ir.integer_product(ir.MatMul(), formulas.rows(a, -1), b, a_zero_point, b_zero_point)
    return sums.reshape(a.shape[:-1] + b.shape[1:])


def _scaled(sums: Tensor, factor: Tensor) -> Tensor:
    formulas.require_floats("a scale", factor)
    return sums.astype(factor.dtype) * factor.broadcast_to(sums.shape)


@onnx_operator("MatMulInteger")
def integer_product(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return _without_added_axes(_sums(*_as_matrices(a, b), a_zero_point, b_zero_point), a, b)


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
    sums = _sums(*_as_matrices(a, b), a_zero_point, b_zero_point)
    factor = widened(_by_row(a_scale)) * widened(b_scale) / widened(_by_row(y_scale))
    return _without_added_axes(nearest_codes(_scaled(sums, factor), _by_row(y_zero_point)), a, b)


@onnx_operator("MatMulIntegerToFloat", domain=MICROSOFT, settings=["a_scale", "b_scale"])
def product_in_floats(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    # ONNX Runtime's optimizer passes the factors of a `Mul` as it finds them, so here a vector runs along the columns.
    result = _scaled(_sums(*_as_matrices(a, b), a_zero_point, b_zero_point), widened(a_scale) * widened(b_scale))
    if bias is not None:
        result = result + widened(bias).broadcast_to(result.shape)
    return _without_added_axes(result, a, b).astype(a_scale.dtype)


@onnx_operator("DynamicQuantizeMatMul", domain=MICROSOFT, settings=["b_scale"])
def dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero_point = dynamic_quantize(a)
    return product_in_floats(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@onnx_operator("QGemm", domain=MICROSOFT, settings=["a_scale", "b_scale", "y_scale"])
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """`c` is in steps of the sums. Without `y_scale` the result is in floats."""
    formulas.require_rank("A", a, 2, 2)
    formulas.require_rank("B", b, 2, 2)
    a, b = a.mT if transA else a, b.mT if transB else b
    sums = _sums(a, b, scalar(a_zero_point, "a_zero_point"), spread("b_zero_point", b_zero_point, b, 1))
    if c is not None:
        sums = sums + c.broadcast_to(sums.shape)
    factor = alpha * scalar(a_scale, "a_scale") * spread("b_scale", b_scale, b, 1)
    if y_scale is None and y_zero_point is None:
        return _scaled(sums, factor)
    if y_scale is None or y_zero_point is None:
        raise ir.ShapeError("y_scale and y_zero_point must be given together")
    return nearest_codes(_scaled(sums, factor / scalar(y_scale, "y_scale")), scalar(y_zero_point, "y_zero_point"))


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
    require_codes("the input", data, data_zero_point)
    require_codes("the weight", weight, weight_zero_point)
    formulas.require_rank("the weight", weight, 3)
    zero = ir.like(0, data) if data_zero_point is None else scalar(data_zero_point, "the input's zero point")
    if weight_zero_point is not None:
        weight_zero_point = spread("the weight's zero point", weight_zero_point, weight, 0)
    # Padding that varies is applied here, and must come out as the zero point.
    flipped = data ^ zero
    padded, window = layers.padded_window(flipped, kernel_shape or weight.shape[2:], strides, dilations, pads, auto_pad)
    data = data if padded is flipped else padded ^ zero
    return ir.integer_product(ir.Conv(window, group), data, weight, zero, weight_zero_point)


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
    factor = scalar(data_scale, "the input's scale") * spread("the weight's scale", weight_scale, sums, 1)
    factor = widened(factor / scalar(y_scale, "the output's scale"))
    return nearest_codes(_scaled(sums, factor), scalar(y_zero_point, "the output's zero point"))

"""ONNX Runtime's operators from codes to codes. Each dequantizes, does as the operator on floats, and quantizes."""

from collections.abc import Callable

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, TAIL, onnx_operator, scalar
from hybrid._onnx.ops import elementwise, layers, pooling, shapes
from hybrid._onnx.ops.quantization import dequantize, quantize
from hybrid._ops import formulas
from hybrid._ops.attributes import Ints
from hybrid_ir import Tensor

_SCALES = ["a_scale", "b_scale", "x_scale", "y_scale"]


def _floats(codes: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    zero_point = None if zero_point is None else scalar(zero_point, "a zero point")
    return dequantize(codes, scalar(scale, "a scale"), zero_point)


def _codes(result: Tensor, scale: Tensor, zero_point: Tensor | None, source: Tensor) -> Tensor:
    """Of the same dtype as the codes `source`."""
    zero_point = None if zero_point is None else scalar(zero_point, "a zero point")
    return quantize(result, scalar(scale, "a scale"), zero_point, output_dtype=source.dtype)


def _define_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @onnx_operator(name, domain=MICROSOFT, settings=_SCALES)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        result = function(_floats(a, a_scale, a_zero_point), _floats(b, b_scale, b_zero_point))
        return _codes(result, y_scale, y_zero_point, a)


_define_binary("QLinearAdd", Tensor.__add__)
_define_binary("QLinearMul", Tensor.__mul__)


@onnx_operator("QLinearWhere", domain=MICROSOFT, settings=_SCALES)
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    result = ir.where(condition, _floats(a, a_scale, a_zero_point), _floats(b, b_scale, b_zero_point))
    return _codes(result, y_scale, y_zero_point, a)


@onnx_operator("QLinearConcat", domain=MICROSOFT, settings=["y_scale", TAIL])
def concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if not inputs or len(inputs) % 3:
        raise ir.ShapeError("each of its parts must be three inputs: codes, a scale and a zero point")
    parts = map(_floats, inputs[::3], inputs[1::3], inputs[2::3])
    return shapes.concat(*(_codes(part, y_scale, y_zero_point, inputs[0]) for part in parts), axis=axis)


@onnx_operator("QLinearSigmoid", domain=MICROSOFT, settings=_SCALES)
def sigmoid(
    x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None, y_scale: Tensor, y_zero_point: Tensor | None = None
) -> Tensor:
    return _codes(formulas.sigmoid(_floats(x, x_scale, x_zero_point)), y_scale, y_zero_point, x)


@onnx_operator("QLinearLeakyRelu", domain=MICROSOFT, settings=_SCALES)
def leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _codes(elementwise.leaky_relu(_floats(x, x_scale, x_zero_point), alpha=alpha), y_scale, y_zero_point, x)


# The keyword `opset` would be the node's own.
@onnx_operator("QLinearSoftmax", domain=MICROSOFT, settings=_SCALES, attribute_aliases={"opset": "softmax_opset"})
def softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    axis: int = -1,
    softmax_opset: int,
) -> Tensor:
    result = layers.softmax(_floats(x, x_scale, x_zero_point), axis=axis, opset=softmax_opset)
    return _codes(result, y_scale, y_zero_point, x)


@onnx_operator("QLinearGlobalAveragePool", domain=MICROSOFT, settings=_SCALES)
def global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: bool = False,
) -> Tensor:
    axis = -1 if channels_last else 1
    result = layers.global_average_pool(_floats(x, x_scale, x_zero_point).moveaxis(axis, 1))
    return _codes(result.moveaxis(1, axis), y_scale, y_zero_point, x)


@onnx_operator("QLinearAveragePool", domain=MICROSOFT, settings=_SCALES)
def average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    auto_pad: layers.AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axis = -1 if channels_last else 1
    result = pooling.average_pool(
        _floats(x, x_scale, x_zero_point).moveaxis(axis, 1),
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _codes(result.moveaxis(1, axis), y_scale, y_zero_point, x)

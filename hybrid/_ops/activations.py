"""Activations, the softmax family and dropout."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import hybrid_ir as ir
from hybrid._ops import formulas, rewrites
from hybrid._ops.attributes import Hint, Ints, Range
from hybrid._ops.formulas import widened
from hybrid._ops.registry import Attrs, Make, OpContext, operator
from hybrid._ops.shape_rules import Found, Known, all_alike, merged, without_axis
from hybrid_ir import DType, Tensor

SELU_SCALE, SELU_SLOPE = 1.0507009873554805, 1.6732632423543772
# (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and keeps its digits far below zero. These make 2 * u.
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_SMOOTH = {
    "sigmoid": formulas.sigmoid,
    "tanh": ir.tanh,
    "softrelu": formulas.softplus,
    "softsign": formulas.softsign,
}


@operator("Activation", input_shapes=all_alike)
def activation(data: Tensor, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]) -> Tensor:
    """Apply `act_type` to each element. 'softrelu' is `log(1 + exp(x))`."""
    return formulas.relu(data) if act_type == "relu" else formulas.in_floats(_SMOOTH[act_type], data)


def _slope_shape(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    data = inputs[0] or outputs[0]
    return {"data": data, "gamma": data[1:2] or data} if data else {}


def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ir.elementwise("erf", x * math.sqrt(0.5)))


def elu(x: Tensor, slope: Tensor | float) -> Tensor:
    return ir.where(x > 0, x, slope * ir.elementwise("expm1", ir.minimum(x, 0)))


@operator(
    "LeakyReLU",
    used_inputs=lambda attrs: ["data", "gamma"][: 2 if attrs["act_type"] == "prelu" else 1],
    input_shapes=_slope_shape,
    weights=["gamma"],
    initializers={"gamma": '["Constant", {"value": 0.25}]'},
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    context: OpContext,
) -> Tensor:
    """ReLU's relatives. Below zero 'leaky' has `slope`, 'prelu' has `gamma`, and 'rrelu' draws a slope in training."""
    x = widened(data)
    if act_type == "gelu":
        result = gelu(x)
    elif act_type in ("elu", "selu"):
        result = elu(x, slope) if act_type == "elu" else SELU_SCALE * elu(x, SELU_SLOPE)
    else:
        factor: ir.Operand = slope
        if gamma is not None:
            formulas.require_rank("data", x, 1)
            factor = formulas.along(gamma, min(1, x.ndim - 1), x.ndim) if gamma.ndim == 1 else gamma
            factor = factor.reshape(factor.shape + (1,) * (x.ndim - factor.ndim)).astype(x.dtype).broadcast_to(x.shape)
        elif act_type == "rrelu":
            share = ir.uniform(context.next_key(), x.shape, x.dtype) if context.training else 0.5
            factor = lower_bound + share * (upper_bound - lower_bound)
        result = ir.where(x > 0, x, x * factor)
    return result.astype(data.dtype)


def _written_gelu(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    dtype = types[0].dtype
    x = rewrites.cast(make, inputs[0], dtype, rewrites.wide(dtype))
    slope = make("_plus_scalar", make("_mul_scalar", make("square", x), scalar=_GELU_CUBIC), scalar=_GELU_LINEAR)
    result = make("elemwise_mul", x, make("sigmoid", make("elemwise_mul", x, slope)))
    return rewrites.cast(make, result, rewrites.wide(dtype), dtype)


@operator("_contrib_gelu_tanh", input_shapes=all_alike, written_as=_written_gelu)
def gelu_tanh(data: Tensor) -> Tensor:
    """GELU's approximation `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`."""
    return formulas.in_floats(lambda x: x * formulas.sigmoid(x * (x * x * _GELU_CUBIC + _GELU_LINEAR)), data)


def _scaled(
    function: Callable[[Tensor], Tensor], data: Tensor, temperature: float | None, dtype: DType | None
) -> Tensor:
    """`function` always gets at least one axis."""
    x = widened(data.astype("float64") if dtype == "float64" else data).reshape(data.shape or (1,))
    return function(x if temperature is None else x / temperature).astype(dtype or data.dtype).reshape(data.shape)


def _softmax_inputs(attrs: Attrs) -> Sequence[str]:
    return ["data", "length"] if attrs["use_length"] else ["data"]


def _softmax_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    data = merged([inputs[0], outputs[0]])
    return {"data": data, "length": without_axis(data, attrs["axis"])} if data else {}


@operator(used_inputs=_softmax_inputs, input_shapes=_softmax_shapes)
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Tensor:
    """`exp(x / temperature)`, scaled to sum to 1 along `axis`. With `use_length`, positions from `length` on get 0."""
    if length is None:
        return _scaled(lambda x: ir.softmax(x, ir.normalize_axis(axis, x.ndim)), data, temperature, dtype)
    axis = ir.normalize_axis(axis, data.ndim)
    others = data.shape[:axis] + data.shape[axis + 1 :]
    formulas.require_shape("length", length, (others or (1,)) if length.ndim else others)
    position = ir.positions(data, axis)
    inside = position < length.astype(position.dtype).reshape(ir.with_extent(data.shape, axis, 1))

    def masked(x: Tensor) -> Tensor:
        return ir.where(inside, ir.softmax(ir.where(inside, x, -math.inf), axis), 0)

    return _scaled(masked, data, temperature, dtype)


@operator(input_shapes=all_alike)
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: Literal[False, 0] = False,
) -> Tensor:
    """The softmax of `-data`."""
    return _scaled(lambda x: ir.softmax(-x, axis), data, temperature, dtype)


@operator(input_shapes=all_alike)
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: Literal[False, 0] = False,
) -> Tensor:
    """The logarithm of the softmax, accurate where that underflows."""
    return _scaled(lambda x: formulas.log_softmax(x, axis), data, temperature, dtype)


@operator("SoftmaxActivation", input_shapes=all_alike)
def softmax_activation(data: Tensor, *, mode: Literal["instance", "channel"] = "instance") -> Tensor:
    """The softmax of each whole sample, or across the channels at each position."""
    return softmax(formulas.rows(data) if mode == "instance" else data, axis=1).reshape(data.shape)


@operator("Dropout", input_shapes=all_alike, outputs_in_file=2)
def dropout(
    data: Tensor,
    *,
    p: Annotated[float, Range(0, 1)] = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: Ints = (),
    cudnn_off: Hint = False,
    context: OpContext,
) -> Tensor:
    """In training, set a share `p` of the elements to zero and scale up the rest. The choice repeats along `axes`."""
    shared = ir.normalize_axes(axes, data.ndim)
    if not p or not (context.training or mode == "always"):
        return data
    shape = [1 if axis in shared else extent for axis, extent in enumerate(data.shape)]
    kept = ir.uniform(context.next_key(), shape) >= p
    return formulas.in_floats(lambda x: x * ir.where(kept, ir.like(1 / (1 - p) if p < 1 else 0, x), 0), data)

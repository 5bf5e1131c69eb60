"""Arithmetic, logic, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._ops import OpContext, activations, formulas
from hybrid._ops.formulas import in_floats
from hybrid._ops.weight_uses import same_order
from hybrid_ir import DType, Tensor

_PRIMITIVES = {
    "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh", "Atan": "atan", "Atanh": "atanh",
    "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh", "Exp": "exp", "Expm1": "expm1", "Floor": "floor",
    "Log1p": "log1p", "Round": "rint", "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt", "Tan": "tan",
    "Tanh": "tanh",
}  # fmt: skip
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: functools.partial(in_floats, functools.partial(ir.elementwise, op)) for name, op in _PRIMITIVES.items()},
    "Abs": Tensor.__abs__,
    "HardSwish": functools.partial(in_floats, lambda x: x * (x * (1 / 6) + 0.5).clip(0, 1)),
    "IsNaN": lambda x: ir.not_equal(x, x),
    "Mish": functools.partial(in_floats, lambda x: x * ir.tanh(formulas.softplus(x))),
    "Neg": Tensor.__neg__,
    "Not": lambda x: ir.equal(x, False),
    "Reciprocal": lambda x: 1 / x,
    "Relu": formulas.relu,
    "Sigmoid": functools.partial(in_floats, formulas.sigmoid),
    "Sign": lambda x: ir.where(ir.equal(x, x), ir.sign(x), x),
    "Softplus": functools.partial(in_floats, formulas.softplus),
    "Softsign": functools.partial(in_floats, formulas.softsign),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": Tensor.__add__,
    "And": Tensor.__and__,
    "Equal": ir.equal,
    "Greater": Tensor.__gt__,
    "GreaterOrEqual": Tensor.__ge__,
    "Less": Tensor.__lt__,
    "LessOrEqual": Tensor.__le__,
    "Or": Tensor.__or__,
    "PRelu": lambda x, slope: ir.where(x < 0, x * slope, x),
    "Sub": Tensor.__sub__,
    "Xor": Tensor.__xor__,
}
_OF_MANY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"Max": ir.maximum, "Min": ir.minimum, "Sum": Tensor.__add__}


@onnx_operator("Identity", axis_order=same_order)
def identity(data: Tensor) -> Tensor:
    return data


@onnx_operator("Mul", gains=["a", "b"])
def multiply(a: Tensor, b: Tensor) -> Tensor:
    return a * b


def _define_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @onnx_operator(name)
    def unary(data: Tensor) -> Tensor:
        return function(data)


def _define_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @onnx_operator(name)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)


def _define_of_many(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @onnx_operator(name)
    def of_many(first: Tensor, *others: Tensor) -> Tensor:
        return functools.reduce(function, others, first)


for _name, _unary in _UNARY.items():
    _define_unary(_name, _unary)
for _name, _binary in _BINARY.items():
    _define_binary(_name, _binary)
for _name, _binary in _OF_MANY.items():
    _define_of_many(_name, _binary)


@onnx_operator("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return in_floats(lambda *terms: functools.reduce(Tensor.__add__, terms) / len(terms), first, *others)


@onnx_operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """A norm that is spelled out divides a row by `sqrt(variance + epsilon)`. It multiplies instead, as ours do."""
    root = b.node
    is_deviation = root.primitive == ir.Elementwise("sqrt") and root.operands[0].node.primitive == ir.Elementwise("add")
    return a * (1 / b) if is_deviation and a.ndim == b.ndim and not ir.same(a.shape, b.shape) else a / b


@onnx_operator("Erf")
def erf(data: Tensor, *, context: OpContext) -> Tensor:
    """A GELU that is spelled out divides by the root of 2. It multiplies instead, as ours does."""
    if data.node.primitive == ir.Elementwise("div") and data.dtype != "float16":
        dividend, divisor = data.node.operands
        if ir.same(divisor.size, 1) and (known := context.values.peek(divisor)) and 1 < known[0] < 2:
            data = dividend * context.values.folded(1 / divisor)
    return in_floats(functools.partial(ir.elementwise, "erf"), data)


@onnx_operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    if fmod:
        return ir.elementwise("rem", a, b)
    rest = a % b
    if rest.dtype.kind != "f":
        return rest
    return ir.where(ir.equal(rest, 0), ir.where(b < 0, ir.like(-0.0, rest), 0.0), rest)


@onnx_operator("Pow", settings=["exponent"])
def power(base: Tensor, exponent: Tensor, *, context: OpContext) -> Tensor:
    known = context.values.peek(exponent) if ir.same(exponent.size, 1) else None
    if known and not ir.varies(known[0]) and known[0] in (1, 2, 3, 4):
        wide = formulas.widened(base) if base.dtype.kind == "f" else base
        raised: Tensor = wide ** known[0]
        return raised.astype(base.dtype).broadcast_to(ir.broadcast_shapes(base.shape, exponent.shape))
    if base.dtype.kind != "f" and exponent.dtype.kind != "f":
        return _integer_power(base, exponent)
    dtype = formulas.widened(base).dtype
    return (base.astype(dtype) ** exponent.astype(dtype)).astype(base.dtype)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since floats do not hold every result. Only for 1 and -1 can a larger exponent fit."""
    result, square, count = ir.constant(1, base.dtype), base, abs(exponent).astype("int64")
    for bit in range(6):
        result = ir.where(ir.not_equal(count & (1 << bit), 0), result * square, result)
        square = square * square
    result = ir.where(count > 63, result * square, result)
    return ir.where((exponent < 0) & ir.not_equal(abs(base), 1), 0, result)


@onnx_operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ir.where(condition, x, y)


@onnx_operator("Clip", settings=["min", "max"])
def clip(data: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    if min is not None:
        data = ir.maximum(data, scalar(min, "min").astype(data.dtype))
    return data if max is None else ir.minimum(data, scalar(max, "max").astype(data.dtype))


@onnx_operator("IsInf")
def is_infinite(data: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    return (ir.equal(data, -math.inf) & detect_negative) | (ir.equal(data, math.inf) & detect_positive)


# The other attributes of a cast concern only floats of 8 bits, which are refused.
@onnx_operator("Cast")
def cast(data: Tensor, *, to: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return data.astype(to)


@onnx_operator("CastLike")
def cast_like(data: Tensor, target: Tensor, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return data.astype(target.dtype)


@onnx_operator("LeakyRelu")
def leaky_relu(data: Tensor, *, alpha: float = float(np.float32(0.01))) -> Tensor:
    return in_floats(lambda x: ir.where(x < 0, x * alpha, x), data)


@onnx_operator("Elu")
def elu(data: Tensor, *, alpha: float = 1) -> Tensor:
    return in_floats(lambda x: activations.elu(x, alpha), data)


@onnx_operator("Selu")
def selu(data: Tensor, *, alpha: float = activations.SELU_SLOPE, gamma: float = activations.SELU_SCALE) -> Tensor:
    return in_floats(lambda x: gamma * activations.elu(x, alpha), data)


@onnx_operator("HardSigmoid")
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return in_floats(lambda x: (x * alpha + beta).clip(0, 1), data)


@onnx_operator("Swish")
def swish(data: Tensor, *, alpha: float = 1) -> Tensor:
    return in_floats(lambda x: x * formulas.sigmoid(x * alpha), data)


@onnx_operator("Gelu")
def gelu(data: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return activations.gelu_tanh(data) if approximate == "tanh" else in_floats(activations.gelu, data)

"""Primitives that compute each element from the same element of their broadcast operands."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hybrid_ir.primitives.sources import Constant, constant, like
from hybrid_ir.tensor import Gradients, Operand, Primitive, Tensor
from hybrid_ir.types import Array, DType, ShapeError, TensorType, broadcast_shapes, common_dtype

COMPARISONS = ("lt", "le", "eq", "ne")


class _Rule(NamedTuple):
    kinds: str  # the NumPy dtype kinds that it takes
    evaluate: Callable[..., Any]
    vjp: Callable[..., Gradients] | None = None  # (grad, result, *operands)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _shift_right(a: Array, b: Array) -> Any:
    unsigned = f"u{a.dtype.itemsize}"
    return (a.view(unsigned) >> b.view(unsigned)).view(a.dtype)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, otypes=["float64"])(x).astype(x.dtype)


def _route(grad: Tensor, to_first: Tensor) -> Gradients:
    return where(to_first, grad, 0), where(to_first, 0, grad)


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    return elementwise("trunc", a / b) if a.dtype.kind == "f" else a / b


def _power_gradients(grad: Tensor, result: Tensor, base: Tensor, exponent: Tensor) -> Gradients:
    # 0 ** 0 does not vary with its base, nor 0 ** 2 with its exponent, but the formulas would give 0 * inf.
    zero = equal(base, 0)
    # A known exponent stays known, since some have cheaper code.
    source = exponent.node.primitive
    lowered = constant(source.evaluate() - 1, exponent.dtype) if isinstance(source, Constant) else exponent - 1
    slope = exponent * where(zero & equal(exponent, 0), 1, base) ** lowered
    return grad * slope, grad * result * log(where(zero & (exponent >= 0), 1, base))


_RULES = {
    "add": _Rule("fiub", np.add, lambda g, y, a, b: (g, g)),
    "sub": _Rule("fiu", np.subtract, lambda g, y, a, b: (g, -g)),
    "mul": _Rule("fiub", np.multiply, lambda g, y, a, b: (g * b, g * a)),
    "div": _Rule("fiu", _divide, lambda g, y, a, b: (g / b, -g * y / b)),
    "rem": _Rule("fiu", np.fmod, lambda g, y, a, b: (g, -g * _quotient(a, b))),
    "pow": _Rule("f", np.power, _power_gradients),
    # Both propagate NaN. On a tie the first operand takes the gradient.
    "max": _Rule("fiub", np.maximum, lambda g, y, a, b: _route(g, a >= b)),
    "min": _Rule("fiub", np.minimum, lambda g, y, a, b: _route(g, a <= b)),
    "lt": _Rule("fiub", np.less),
    "le": _Rule("fiub", np.less_equal),
    "eq": _Rule("fiub", np.equal),
    "ne": _Rule("fiub", np.not_equal),
    "and": _Rule("iub", np.bitwise_and),
    "or": _Rule("iub", np.bitwise_or),
    "xor": _Rule("iub", np.bitwise_xor),
    "shr": _Rule("iu", _shift_right),  # fills with zeros; the count must be below the width
    "shl": _Rule("iu", np.left_shift),  # likewise
    "neg": _Rule("fiu", np.negative, lambda g, y, x: [-g]),
    "abs": _Rule("fiu", np.abs, lambda g, y, x: [g * sign(x)]),
    "floor": _Rule("f", np.floor),
    "ceil": _Rule("f", np.ceil),
    "trunc": _Rule("f", np.trunc),
    "rint": _Rule("f", np.rint),  # halves go to the even neighbour
    "sqrt": _Rule("f", np.sqrt, lambda g, y, x: [g * 0.5 / y]),
    "cbrt": _Rule("f", np.cbrt, lambda g, y, x: [g / (3 * y * y)]),
    "exp": _Rule("f", np.exp, lambda g, y, x: [g * y]),
    "expm1": _Rule("f", np.expm1, lambda g, y, x: [g * exp(x)]),
    "log": _Rule("f", np.log, lambda g, y, x: [g / x]),
    "log1p": _Rule("f", np.log1p, lambda g, y, x: [g / (1 + x)]),
    "tanh": _Rule("f", np.tanh, lambda g, y, x: [g * (1 - y * y)]),
    "erf": _Rule("f", _each(math.erf), lambda g, y, x: [g * (2 / math.sqrt(math.pi)) * exp(-x * x)]),
    "sin": _Rule("f", np.sin, lambda g, y, x: [g * elementwise("cos", x)]),
    "cos": _Rule("f", np.cos, lambda g, y, x: [-g * elementwise("sin", x)]),
    "tan": _Rule("f", np.tan, lambda g, y, x: [g * (1 + y * y)]),
    "asin": _Rule("f", np.arcsin, lambda g, y, x: [g / sqrt(1 - x * x)]),
    "acos": _Rule("f", np.arccos, lambda g, y, x: [-g / sqrt(1 - x * x)]),
    "atan": _Rule("f", np.arctan, lambda g, y, x: [g / (1 + x * x)]),
    "sinh": _Rule("f", np.sinh, lambda g, y, x: [g * elementwise("cosh", x)]),
    "cosh": _Rule("f", np.cosh, lambda g, y, x: [g * elementwise("sinh", x)]),
    "asinh": _Rule("f", np.arcsinh, lambda g, y, x: [g / sqrt(x * x + 1)]),
    "acosh": _Rule("f", np.arccosh, lambda g, y, x: [g / sqrt(x * x - 1)]),
    "atanh": _Rule("f", np.arctanh, lambda g, y, x: [g / (1 - x * x)]),
    "lgamma": _Rule("f", _each(_log_gamma)),  # its users supply digamma through `with_gradient`
}


@dataclass(frozen=True)
class Elementwise(Primitive):
    op: str

    @property
    def function(self) -> Callable[..., Any]:
        """On NumPy arrays. Most are ufuncs."""
        return _RULES[self.op].evaluate

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = common_dtype(*operands)
        if dtype.kind not in _RULES[self.op].kinds:
            raise ShapeError(f"{self.op} is not defined for {dtype}")
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return TensorType(shape, np.dtype("bool") if self.op in COMPARISONS else dtype)

    def evaluate(self, *operands: Array) -> Any:
        return self.function(*operands)

    def vjp(self, grad: Tensor, result: Tensor, *operands: Tensor) -> Gradients:
        rule = _RULES[self.op].vjp
        return rule(grad, result, *operands) if rule else [None] * len(operands)


@dataclass(frozen=True)
class Select(Primitive):
    def infer(self, condition: TensorType, chosen: TensorType, otherwise: TensorType) -> TensorType:
        if condition.dtype.kind != "b":
            raise ShapeError(f"the condition must be bool, not {condition.dtype}")
        shape = broadcast_shapes(condition.shape, chosen.shape, otherwise.shape)
        return TensorType(shape, common_dtype(chosen, otherwise))

    def evaluate(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return np.where(condition, chosen, otherwise)

    def vjp(self, grad: Tensor, result: Tensor, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Gradients:
        return None, *_route(grad, condition)


def saturating_dtype(target: DType) -> DType:
    """The integer that a float becomes on its way to the integer `target`."""
    return target if target.itemsize >= 4 else np.dtype("int32")


def integer_limits(source: DType, target: DType) -> tuple[float, float]:
    """The floats of `source` between which a conversion to an integer of 32 or 64 bits is exact."""
    limits = np.iinfo(target)
    return float(limits.min), float(np.nextafter(source.type(limits.max + 1.0), source.type(0)))


@dataclass(frozen=True)
class Cast(Primitive):
    """Floats become integers by truncation: NaN gives 0, 32 and 64 bits saturate, and narrower types then wrap.

    Truncation has no gradient.
    """

    dtype: DType

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(data.shape, self.dtype)

    def evaluate(self, data: Array) -> Array:
        if data.dtype.kind == "f" and self.dtype.kind in "iu":
            data = data.astype(np.promote_types(data.dtype, "float32"), copy=False)
            wide = saturating_dtype(self.dtype)
            data = np.where(data == data, data.clip(*integer_limits(data.dtype, wide)), 0).astype(wide)
        return data.astype(self.dtype, copy=False)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [None if data.dtype.kind == "f" and self.dtype.kind != "f" else grad.astype(data.dtype)]


@dataclass(frozen=True)
class Bitcast(Primitive):
    """The same bits as a number of another dtype, which has the same size. It has no gradient."""

    dtype: DType

    def infer(self, data: TensorType) -> TensorType:
        if data.dtype.itemsize != self.dtype.itemsize or "b" in (data.dtype.kind, self.dtype.kind):
            raise ShapeError(f"the bits of {data.dtype} cannot be read as {self.dtype}")
        return TensorType(data.shape, self.dtype)

    def evaluate(self, data: Array) -> Array:
        return data.view(self.dtype)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [None]


def elementwise(op: str, *operands: Operand) -> Tensor:
    first = next(operand for operand in operands if isinstance(operand, Tensor))
    return Elementwise(op)(*(like(operand, first) for operand in operands))


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    """Two Python numbers give float32."""
    if isinstance(otherwise, Tensor):
        chosen = like(chosen, otherwise)
    elif not isinstance(chosen, Tensor):
        chosen = constant(chosen, "float32")
    return Select()(condition, chosen, like(otherwise, chosen))


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise("max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("min", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return elementwise("eq", a, b)


def not_equal(a: Operand, b: Operand) -> Tensor:
    return elementwise("ne", a, b)


def sign(x: Tensor) -> Tensor:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def floor(x: Tensor) -> Tensor:
    return elementwise("floor", x)


def sqrt(x: Tensor) -> Tensor:
    return elementwise("sqrt", x)


def exp(x: Tensor) -> Tensor:
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    return elementwise("log", x)


def tanh(x: Tensor) -> Tensor:
    return elementwise("tanh", x)


def power(base: Operand, exponent: Operand) -> Tensor:
    if isinstance(base, Tensor) and isinstance(exponent, Real) and exponent in (1, 2, 3, 4):
        return math.prod([base] * (int(exponent) - 1), start=base)
    return elementwise("pow", base, exponent)

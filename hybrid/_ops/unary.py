"""Functions of one element."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import hybrid_ir as ir
from hybrid._ops import formulas, integers, scalars, special
from hybrid._ops.registry import operator
from hybrid._ops.shape_rules import all_alike, first_like_result
from hybrid._ops.weight_uses import same_order
from hybrid_ir import DType, Tensor

Function = Callable[[Tensor], Tensor]
# By the names of their operators.
FUNCTIONS: dict[str, Function] = {}


def _register(name: str, summary: str, function: Function, aliases: Sequence[str] = (), **facts: Any) -> None:
    def definition(data: Tensor) -> Tensor:
        return function(data)

    FUNCTIONS[name] = function
    definition.__doc__ = summary
    operator(name, aliases=aliases, input_shapes=all_alike, **facts)(definition)


def _real(name: str, summary: str, function: Function | str) -> None:
    """A function of real numbers, or the primitive of that name. Integers get its value truncated."""
    compute = partial(ir.elementwise, function) if isinstance(function, str) else function
    _register(name, summary, partial(formulas.in_floats, compute))


def _rounded(function: Function) -> Function:
    return lambda x: formulas.in_floats(function, x) if x.dtype.kind == "f" else ir.stop_gradient(x)


def _rounding(name: str, summary: str, function: Function | str) -> None:
    compute = partial(ir.elementwise, function) if isinstance(function, str) else function
    _register(name, summary, _rounded(compute))


def _in_float64(function: Function) -> Function:
    return lambda x: function(x.astype("float64")).astype(x.dtype)


def _logarithm(base: int, x: Tensor) -> Tensor:
    """A power of the base gives a whole number. For a narrower dtype, float64 is enough to see to that."""
    value = ir.log(x.astype("float64")) / math.log(base)
    if x.dtype != "float64":
        return value.astype(x.dtype)
    whole = ir.elementwise("rint", value)
    exact = ir.where(ir.equal(ir.power(base, whole), x) & (abs(value - whole) < 1e-9), whole, value)
    return ir.with_gradient(exact, lambda g, y, x: [g / (x * math.log(base))], x)


def _round_half_down(x: Tensor) -> Tensor:
    below, above = ir.floor(x), ir.elementwise("ceil", x)
    return ir.where(x - below <= above - x, below, above)


_register("abs", "The absolute value.", abs)
_register("negative", "The value with its sign changed.", lambda x: -x)
_register("square", "The square.", lambda x: x * x)
_register("sign", "-1, 0 or 1, by the sign.", ir.sign)
_register("relu", "`max(x, 0)`. NaN stays NaN.", formulas.relu)
_register("logical_not", "1 where an element is 0, and 0 elsewhere.", lambda x: ir.equal(x, 0).astype(x.dtype))
_register("_copy", "A copy.", lambda x: x, ["identity"], axis_order=same_order)
_register("BlockGrad", "A copy through which no gradient flows.", ir.stop_gradient, ["stop_gradient"])

_rounding("floor", "The nearest whole number below.", "floor")
_rounding("ceil", "The nearest whole number above.", "ceil")
_rounding("trunc", "The nearest whole number towards zero.", "trunc")
_rounding("fix", "The nearest whole number towards zero.", "trunc")
_rounding("round", "The nearest whole number. Halves go away from zero.", formulas.round_half_away)
_rounding("rint", "The nearest whole number. Halves go down.", _round_half_down)

_real("reciprocal", "`1 / x`.", lambda x: 1 / x)
_real("sqrt", "The square root.", "sqrt")
_real("rsqrt", "`1 / sqrt(x)`.", lambda x: 1 / ir.sqrt(x))
_real("cbrt", "The cube root.", "cbrt")
_real("rcbrt", "`1 / cbrt(x)`.", lambda x: 1 / ir.elementwise("cbrt", x))
_real("exp", "The exponential.", "exp")
_real("expm1", "`exp(x) - 1`, accurate near 0.", "expm1")
_real("log", "The natural logarithm.", "log")
_real("log1p", "`log(1 + x)`, accurate near 0.", "log1p")
_register("log2", "The logarithm to base 2.", partial(_logarithm, 2))
_register("log10", "The logarithm to base 10.", partial(_logarithm, 10))
_real("sigmoid", "`1 / (1 + exp(-x))`.", formulas.sigmoid)
_real("softsign", "`x / (1 + abs(x))`.", formulas.softsign)
_real("erf", "The error function.", "erf")
_real("degrees", "Radians as degrees.", lambda x: x * (180 / math.pi))
_real("radians", "Degrees as radians.", lambda x: x * (math.pi / 180))
for _name, _words in {"sin": "sine", "cos": "cosine", "tan": "tangent"}.items():
    _real(_name, f"The {_words} of an angle in radians.", _name)
    _real(f"{_name}h", f"The hyperbolic {_words}.", f"{_name}h")
    _real(f"arc{_name}", f"The inverse {_words}, in radians.", f"a{_name}")
    _real(f"arc{_name}h", f"The inverse hyperbolic {_words}.", f"a{_name}h")
_register("erfinv", "The inverse of the error function.", _in_float64(special.erfinv))
_register("gamma", "The gamma function.", _in_float64(special.gamma))
_register("gammaln", "The logarithm of the gamma function's absolute value.", _in_float64(special.log_gamma))
_register("digamma", "The derivative of `gammaln`.", _in_float64(special.digamma))


@operator("Cast", aliases=["cast"], input_shapes=all_alike)
def cast(data: Tensor, *, dtype: DType) -> Tensor:
    """Convert to `dtype`. Floats become integers by truncation. The gradient is converted back, even from integers."""
    if data.dtype.kind == "f" and dtype.kind in "iu":
        return ir.with_gradient(data.astype(dtype), lambda g, y, x: [g.astype(x.dtype)], data)
    return data.astype(dtype)


@operator("_identity_with_attr_like_rhs", input_shapes=first_like_result)
def identity_beside(lhs: Tensor, rhs: Tensor) -> Tensor:
    """A copy of `lhs`. It keeps `rhs` in a graph that has no other use for it."""
    return lhs


@operator(input_shapes=all_alike, is_amp_cast=True)
def amp_cast(data: Tensor, *, dtype: DType) -> Tensor:
    """Convert to `dtype`, in a mixed-precision graph."""
    return data.astype(dtype)


@operator(outputs=lambda attrs: attrs["num_outputs"], is_amp_cast=True)
def amp_multicast(*data: Tensor, num_outputs: int, cast_narrow: bool = False) -> list[Tensor]:
    """Convert the inputs to the widest of their dtypes, or to the narrowest."""
    if len(data) != num_outputs:
        raise ir.ShapeError(f"num_outputs is {num_outputs}, but there are {len(data)} inputs")
    choose = min if cast_narrow else max
    dtype = choose((x.dtype for x in data), key=lambda dtype: (dtype.kind == "f", dtype.itemsize))
    return [x.astype(dtype) for x in data]


def _nearest(number: float, dtype: DType) -> float:
    if dtype.kind == "f" or integers.holds(dtype, number, number):
        return number
    return min(max(number, ir.lowest(dtype)), ir.highest(dtype))


@operator(input_shapes=all_alike, takes_extents=["a_min", "a_max"])
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    """Limit the elements to the range from `a_min` to `a_max`."""
    return data.clip(_nearest(a_min, data.dtype), _nearest(a_max, data.dtype))


@operator(input_shapes=all_alike)
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * x + beta`, limited to the range from 0 to 1."""
    value = formulas.in_floats(lambda x: (alpha * x + beta).clip(0, 1), data)
    return ir.with_gradient(value, lambda g, y, x: [ir.where((y > 0) & (y < 1), g * alpha, 0)], data)


@operator(input_shapes=all_alike)
def smooth_l1(data: Tensor, *, scalar: float = 1) -> Tensor:
    """`(scalar * x) ** 2 / 2` within `1 / scalar ** 2` of zero, and a line of slope 1 beyond."""
    squared = scalar * scalar
    edge = 1 / squared if squared else math.inf
    return formulas.in_floats(lambda x: ir.where(abs(x) > edge, abs(x) - edge / 2, x * x * (squared / 2)), data)


@operator("_contrib_quadratic", input_shapes=all_alike)
def quadratic(data: Tensor, *, a: float = 0, b: float = 0, c: float = 0) -> Tensor:
    """`a * x ** 2 + b * x + c`."""
    return data * (a * data + b) + c


@operator("_contrib_div_sqrt_dim", input_shapes=all_alike)
def div_sqrt_dim(data: Tensor) -> Tensor:
    """Divide by the square root of the last axis's length."""
    return formulas.in_floats(lambda x: x / scalars.cast(scalars.root(data.shape[-1]), x.dtype), data)


@operator("_contrib_gradientmultiplier", input_shapes=all_alike)
def gradient_multiplier(data: Tensor, *, scalar: float = 1, is_int: bool = True) -> Tensor:
    """A copy whose gradient is multiplied by `scalar`."""
    return ir.with_gradient(data, lambda g, y, x: [g * scalar], data)


def _straight_through(function: Function) -> Function:
    return lambda x: ir.with_gradient(function(x), lambda g, y, x: [g], x)


_register(
    "_contrib_round_ste", "`round`, with the gradient of a copy.", _straight_through(_rounded(formulas.round_half_away))
)
_register(
    "_contrib_sign_ste", "`sign`, with the gradient of a copy.", _straight_through(partial(formulas.in_floats, ir.sign))
)

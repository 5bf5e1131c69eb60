"""Functions of one element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, unary
from hybrid._ops.attributes import Range
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import OPERATORS
from hybrid._ops.shape_rules import all_alike
from hybrid._ops.unary import Function
from hybrid_ir import Tensor

# The operator of each function that takes nothing but an array.
UNARY: dict[str, str] = {}
_REAL = """sqrt cbrt exp expm1 log log1p log2 log10 degrees radians sin cos tan sinh cosh tanh arcsin arccos arctan
arcsinh arccosh arctanh"""


def _define(name: str, summary: str | None, function: Function, **facts: Any) -> None:
    def definition(x: Tensor) -> Tensor:
        return function(x)

    definition.__doc__ = summary
    UNARY[name] = f"_np_{name}" if name in ("fabs", "signbit") else f"_npi_{name}"
    numpy_operator(UNARY[name], input_shapes=all_alike, **facts)(definition)


def _as_classic(name: str, **facts: Any) -> None:
    _define(name, OPERATORS[name].function.__doc__, unary.FUNCTIONS[name], **facts)


def _of_floats(test: Function, otherwise: bool = False) -> Callable[[Tensor], Tensor]:
    return lambda x: test(x) if x.dtype.kind == "f" else ir.full(x.shape, otherwise, "bool")


def _is_finite(x: Tensor) -> Tensor:
    return abs(x) < math.inf


def has_sign_bit(x: Tensor) -> Tensor:
    """A NaN counts as positive. Reading the bit itself would be an operation that files cannot hold."""
    return ir.where(ir.equal(x, 0), 1 / x, x) < 0 if x.dtype.kind == "f" else x < 0


def _sign(x: Tensor) -> Tensor:
    return ir.stop_gradient(ir.where(ir.equal(x, x), ir.sign(x), x))


def _to_even(x: Tensor) -> Tensor:
    return formulas.in_floats(partial(ir.elementwise, "rint"), x)


for _name in _REAL.split():
    _as_classic(_name, operand_dtypes=promotion.floating)
# MXNet computes these of integers in floats.
for _name in ("floor", "ceil", "trunc", "fix"):
    _as_classic(_name, respelled=gaps.unless_on_floats)
_as_classic("negative")
_as_classic("square", operand_dtypes=promotion.numeric, respelled=gaps.unless_on_floats)
_define("reciprocal", "`1 / x`, which for integers is truncated.", lambda x: 1 / x, operand_dtypes=promotion.numeric)
_define("absolute", "The absolute value.", lambda x: x if x.dtype.kind == "b" else abs(x), respelled=gaps.on_booleans)
_define("fabs", "The absolute value, as a float.", abs, operand_dtypes=promotion.floating, respelled=always)
_define("sign", "-1, 0 or 1, by the sign. NaN stays NaN.", _sign)
# MXNet's takes a half down.
_define(
    "rint", "The nearest whole number. Halves go to the even one.", _to_even,
    operand_dtypes=promotion.floating, respelled=always,
)  # fmt: skip
_define("bitwise_not", "`~x`.", Tensor.__invert__)
_define("logical_not", "Whether an element is 0.", lambda x: ir.equal(x, 0))
_define("signbit", "Whether an element is negative, or is -0.0.", has_sign_bit, respelled=always)
_define("isnan", "Whether an element is NaN.", _of_floats(lambda x: ir.not_equal(x, x)))
_define("isinf", "Whether an element is infinite.", _of_floats(lambda x: ir.equal(abs(x), math.inf)))
_define("isposinf", "Whether an element is `inf`.", _of_floats(lambda x: ir.equal(x, math.inf)))
_define("isneginf", "Whether an element is `-inf`.", _of_floats(lambda x: ir.equal(x, -math.inf)))
_define("isfinite", "Whether an element is neither infinite nor NaN.", _of_floats(_is_finite, otherwise=True))


# MXNet's takes a half away from zero.
@numpy_operator("_npi_around", input_shapes=all_alike, respelled=always)
def around(x: Tensor, *, decimals: Annotated[int, Range(-308, 308)] = 0) -> Tensor:
    """The nearest number with so many decimals. Halves go to the even one."""
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    if decimals == 0:
        return _to_even(x)
    scale = 10.0 ** abs(decimals)
    is_narrow = x.dtype.kind == "f" and scale < float(np.finfo("float32").max)
    wide = formulas.widened(x) if is_narrow else x.astype("float64")
    if decimals < 0:
        return (_to_even(wide / scale) * scale).astype(x.dtype)
    # A number that overflows on the way has no such digits to lose.
    scaled = wide * scale
    return ir.stop_gradient(ir.where(_is_finite(scaled), _to_even(scaled) / scale, wide).astype(x.dtype))


@numpy_operator("_npi_nan_to_num", input_shapes=all_alike)
def nan_to_num(
    data: Tensor, *, copy: bool = True, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """With numbers in place of NaN and the infinities, which by default become the extremes of the dtype.

    `copy` matters only to the caller, who may write the result back.
    """
    if data.dtype.kind != "f":
        return data
    largest = float(np.finfo(data.dtype).max)
    result = ir.where(ir.equal(data, math.inf), largest if posinf is None else posinf, data)
    result = ir.where(ir.equal(data, -math.inf), -largest if neginf is None else neginf, result)
    return ir.where(ir.equal(data, data), result, nan)

"""The functions of two elements that Python has no operator for, and `where`."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

import hybrid_ir as ir
from hybrid._ops import binary, formulas, integers, scalars
from hybrid._ops.binary import Function
from hybrid._ops.numpy import promotion
from hybrid._ops.numpy.arithmetic import define
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.numpy.one_element import has_sign_bit
from hybrid._ops.registry import Attrs
from hybrid_ir import DType, Tensor


def _copysign(a: Tensor, b: Tensor) -> Tensor:
    return ir.where(has_sign_bit(a) ^ has_sign_bit(b), -a, a)


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    def gradients(grad: Tensor, result: Tensor, y: Tensor, x: Tensor) -> ir.Gradients:
        radius = binary.hypot(y, x)
        return grad * (x / radius) / radius, -grad * (y / radius) / radius

    # The quotient of two zeros, or of two infinities, would be NaN.
    are_zero = ir.equal(y, 0) & ir.equal(x, 0)
    are_infinite = ir.equal(abs(y), math.inf) & ir.equal(abs(x), math.inf)
    slope = ir.where(are_zero, 0, ir.where(are_infinite, 1, abs(y / x)))
    acute = ir.elementwise("atan", slope)
    angle = ir.where(has_sign_bit(x), math.pi - acute, acute)
    return ir.with_gradient(ir.where(has_sign_bit(y), -angle, angle), gradients, y, x)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """Infinite even beside a NaN."""
    return ir.where(ir.equal(abs(a), math.inf) | ir.equal(abs(b), math.inf), math.inf, binary.hypot(a, b))


def _ldexp(a: Tensor, exponent: Tensor) -> Tensor:
    """In three factors, since the whole power may be out of range where the result is not."""
    limit = 2.5 * np.finfo(a.dtype).maxexp
    exponent = exponent.clip(-limit, limit)
    third = ir.elementwise("trunc", exponent / 3)
    factor = ir.power(2, third)
    return a * factor * factor * ir.power(2, exponent - 2 * third)


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind not in "iu":
        raise ir.ShapeError(f"it takes integers, not {a.dtype}; cast them with astype")
    return integers.greatest_common_divisor(a, b)


def _lcm(a: Tensor, b: Tensor) -> Tensor:
    return abs(a) / _gcd(a, b) * abs(b)


def _skipping_nan(choose: Function) -> Function:
    return lambda a, b: ir.where(ir.equal(b, b), ir.where(ir.equal(a, a), choose(a, b), b), a)


def _in_floats(function: Function) -> Function:
    return partial(formulas.in_floats, function)


_floating = partial(define, dtypes=promotion.floating)
# MXNet takes -0.0 for positive, and cannot even load the operators with a number.
_floating("copysign", "`{}` with the sign of `{}`", _copysign, respelled=always)
_floating("arctan2", "The angle of the point whose height is `{}` and whose abscissa is `{}`", _in_floats(_arctan2))
_floating("hypot", "`sqrt({} ** 2 + {} ** 2)`", _hypot, mirror="hypot")
_floating("ldexp", "`{} * 2 ** {}`", _in_floats(_ldexp))
_floating("logaddexp", "`log(exp({}) + exp({}))`", _in_floats(binary.log_add_exp), respelled=always)

define("lcm", "The least common multiple of `{}` and `{}`", _lcm, promotion.common, "lcm")
define("gcd", "The greatest common divisor of `{}` and `{}`", _gcd, promotion.common, "gcd", respelled=always)
define(
    "fmod", "The remainder of `{}` by `{}`, with the sign of the first", partial(ir.elementwise, "rem"),
    promotion.numeric, respelled=always,
)  # fmt: skip
for _name, _word, _choose in ("fmax", "larger", ir.maximum), ("fmin", "smaller", ir.minimum):
    _summary = f"The {_word} of `{{}}` and `{{}}`, or the one that is not NaN"
    define(_name, _summary, _skipping_nan(_choose), promotion.common, _name, respelled=always)
for _word, _summary in {"and": "both `{}` and `{}`", "or": "`{}` or `{}`", "xor": "just one of `{}` and `{}`"}.items():
    _name = f"logical_{_word}"
    define(_name, f"Where {_summary} is not 0", binary.logical(_word), promotion.compared, _name, respelled=always)


@numpy_operator("_np_isclose", operand_dtypes=promotion.compared, respelled=always)
def isclose(a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether an element of `a` is within `atol + rtol * abs(b)` of that of `b`."""
    return binary.is_close(a, b, rtol, atol, equal_nan)


@numpy_operator("_np_number_beside", shape_only=["data"], takes_extents=["scalar"], respelled=always)
def number_beside(data: Tensor, *, scalar: float, is_int: bool) -> Tensor:
    """A Python number without axes, in the dtype that it takes in arithmetic with `data`."""
    dtype = promotion.beside_number(data.dtype, is_int)
    if dtype.kind != "f" and not integers.holds(dtype, scalar, scalar):
        raise ir.ShapeError(f"the number {scalars.whole(scalar)} does not fit {dtype}; cast the array first")
    return ir.constant(scalar, dtype)


def _choices(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    return [dtypes[0], *promotion.common({}, dtypes[1:])]


def _choice_and_number(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    """MXNet's files do not say whether the number was an integer."""
    return [dtypes[0], promotion.beside_number(dtypes[1], scalars.are_whole(attrs["scalar"]))]


@numpy_operator("_npi_where", operand_dtypes=_choices)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` is not 0, and `y` elsewhere. The shapes broadcast."""
    return ir.where(condition.astype("bool"), x, y)


@numpy_operator("_npi_where_lscalar", operand_dtypes=_choice_and_number)
def where_number_first(condition: Tensor, x: Tensor, *, scalar: float = 0) -> Tensor:
    """`scalar` where `condition` is not 0, and `x` elsewhere."""
    return where(condition, ir.like(scalar, x), x)


@numpy_operator("_npi_where_rscalar", operand_dtypes=_choice_and_number)
def where_number_second(condition: Tensor, y: Tensor, *, scalar: float = 0) -> Tensor:
    """`y` where `condition` is not 0, and `scalar` elsewhere."""
    return where(condition, y, ir.like(scalar, y))


@numpy_operator("_npi_where_scalar2", takes_extents=["x", "y"])
def where_numbers(condition: Tensor, *, x: float = 0, y: float = 0) -> Tensor:
    """The number `x` where `condition` is not 0, and `y` elsewhere, as float32."""
    return where(condition, ir.constant(x, "float32"), ir.constant(y, "float32"))

"""Trigonometric functions of float32, and their inverses. Each polynomial is a minimax fit of the relative error."""

import math
from collections.abc import Callable

from hybrid_codegen.kernel.expr import FLOAT32, FLOAT64, INT64, Expr, Patched, apply, fma, polynomial, select

# Up to this, float64 subtracts a multiple of pi closely enough. Beyond it, float32 has under one value in a turn.
_LARGEST_ANGLE = 2.0**26
# Pi in two parts. The first is short, so that its product with a count of half turns is exact without FMA.
_PI_HIGH = math.floor(math.pi * 2**25) / 2**25
_PI_LOW = math.pi - _PI_HIGH + 1.2246467991473532e-16
# Adding this rounds a small float64 to an integer, which then stands in the low bits.
_ROUNDER = 1.5 * 2**52
# sin(x) / x, in x**2, up to pi / 2.
_SINE = (1, -0.1666666662611, 0.008333331106779, -0.0001984086796443, 2.752537150085e-06, -2.388867623804e-08)
# (asin(x) - x) / x**3, in x**2, up to 1 / 2.
_ARCSINE = (0.1666675392799, 0.0749524176979, 0.04547709886134, 0.02414760110121, 0.04221856653818)
# (atan(x) - x) / x**3, in x**2, up to 1.
_ARCTANGENT = (
    -0.3333315273477,
    0.1999377280533,
    -0.1421105507044,
    0.1066600371503,
    -0.07552212313367,
    0.04321183753142,
    -0.01636791369817,
    0.002920688661079,
)


def _wide_sine(x: Expr, ahead: float = 0) -> Expr:
    """`sin(x + ahead * pi)`, in float64."""
    x = x.cast(FLOAT64)
    shifted = fma(x, 1 / math.pi, ahead) + _ROUNDER if ahead else fma(x, 1 / math.pi, _ROUNDER)
    half_turns = shifted - _ROUNDER - ahead if ahead else shifted - _ROUNDER
    rest = fma(half_turns, -_PI_LOW, fma(half_turns, -_PI_HIGH, x))
    negated_if_odd = apply("xor", rest.bitcast(INT64), shifted.bitcast(INT64) << 63).bitcast(FLOAT64)
    return negated_if_odd * polynomial(rest * rest, _SINE)


def _for_any_angle(op: str, x: Expr, wide: Expr) -> Expr:
    return Patched(op, apply("abs", x) > _LARGEST_ANGLE, x, wide.cast(FLOAT32))


def _sin(x: Expr) -> Expr:
    return _for_any_angle("sin", x, _wide_sine(x))


def _cos(x: Expr) -> Expr:
    return _for_any_angle("cos", x, _wide_sine(x, 0.5))


def _tan(x: Expr) -> Expr:
    return _for_any_angle("tan", x, _wide_sine(x) / _wide_sine(x, 0.5))


def _folded_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether `abs(x) > 1 / 2`, and then `acos(abs(x)) / 2`, or else `asin(abs(x))`."""
    size = apply("abs", x)
    is_folded = size > 0.5
    square = select(is_folded, fma(size, -0.5, 0.5), x * x)
    sine = select(is_folded, apply("sqrt", square), size)
    return is_folded, fma(polynomial(square, _ARCSINE), sine * square, sine)


def _asin(x: Expr) -> Expr:
    is_folded, angle = _folded_arcsine(x)
    return apply("copysign", select(is_folded, fma(angle, -2, math.pi / 2), angle), x)


def _acos(x: Expr) -> Expr:
    is_folded, angle = _folded_arcsine(x)
    near_an_end = select(x < 0, fma(angle, -2, math.pi), angle * 2)
    return select(is_folded, near_an_end, apply("sub", math.pi / 2, apply("copysign", angle, x)))


def _atan(x: Expr) -> Expr:
    size = apply("abs", x)
    is_steep = size > 1
    slope = select(is_steep, apply("div", 1, size), size)
    square = slope * slope
    angle = fma(polynomial(square, _ARCTANGENT), slope * square, slope)
    return apply("copysign", select(is_steep, apply("sub", math.pi / 2, angle), angle), x)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "sin": _sin,
    "cos": _cos,
    "tan": _tan,
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
}

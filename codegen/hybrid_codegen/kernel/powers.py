"""Powers, roots and hyperbolic functions of float32.

They magnify the error of a logarithm or an exponential, or pass float32's range on the way. So they work in float64,
with polynomials just long enough for a float32 result. Each is a minimax fit.
"""

import math
from collections.abc import Callable

from hybrid_codegen.kernel.expr import FLOAT32, FLOAT64, INT64, Const, Expr, apply, fma, polynomial, select

# Adding this rounds a small float64 to an integer, which then stands in the low bits.
_ROUNDER = 1.5 * 2**52
_BITS_OF_ONE, _BITS_OF_ROOT_HALF, _BITS_OF_ROUNDER = 0x3FF0000000000000, 0x3FE6A09E667F3BCD, 0x4338000000000000
# log((1 + s) / (1 - s)) / s, in s**2, up to 0.172.
_LOGARITHM = (2, 0.6666666564507, 0.400003352871, 0.2853730197422, 0.2358228389105)
# expm1(x) / x, within log(2) / 2 of 0.
_EXPONENTIAL = (
    1,
    0.5000000046407,
    0.1666666681706,
    0.04166635469235,
    0.00833327305429,
    0.001394100587968,
    1.991416717e-4,
)
# Beyond this, an exponential is 0 or infinite in float32, even when halved.
_SATURATED = 128
# Below this, an odd function of slope 1 at 0 rounds to its argument.
_LINEAR = 2.0**-12


def _log(x: Expr) -> Expr:
    """For a float64 that is positive, normal and finite."""
    # Measured from sqrt(1/2), the mantissa falls in [0.707, 1.414).
    offset = x.bitcast(INT64) + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    exponent = ((offset >> 52) | _BITS_OF_ROUNDER).bitcast(FLOAT64) - (_ROUNDER + 1023)
    mantissa = ((offset & (2**52 - 1)) + _BITS_OF_ROOT_HALF).bitcast(FLOAT64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return fma(ratio, polynomial(ratio * ratio, _LOGARITHM), exponent * math.log(2))


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """`(s, p)` with `exp(x) = s * (1 + p)`, where `s` is a power of two."""
    x = apply("min", apply("max", x, -_SATURATED), _SATURATED)
    biased = fma(x, 1 / math.log(2), _ROUNDER + 1023)
    rest = fma(biased - (_ROUNDER + 1023), -math.log(2), x)
    return (biased.bitcast(INT64) << 52).bitcast(FLOAT64), rest * polynomial(rest, _EXPONENTIAL)


def _exp(x: Expr) -> Expr:
    scale, fraction = _exp_parts(x)
    return fma(fraction, scale, scale)


def _is_ordinary(size: Expr) -> Expr:
    return (size > 0) & (size < math.inf)


def _root(x: Expr) -> Expr:
    """`x ** 0.5`, which unlike `sqrt` is positive at -0 and at -inf."""
    return select(apply("eq", x, -math.inf), math.inf, apply("abs", apply("sqrt", x)))


_SHORT_POWERS: dict[float, Callable[[Expr], Expr]] = {
    -2: lambda x: apply("div", 1, x.cast(FLOAT64) * x.cast(FLOAT64)).cast(FLOAT32),
    -1: lambda x: apply("div", 1, x),
    -0.5: lambda x: apply("div", 1, _root(x)),
    0.5: _root,
    1.5: lambda x: apply("abs", x) * _root(x),
}


def _pow(x: Expr, y: Expr) -> Expr:
    if isinstance(y, Const) and y.value in _SHORT_POWERS:
        return _SHORT_POWERS[y.value](x)
    size = apply("abs", x)
    ordinary = _exp(_log(size.cast(FLOAT64)) * y.cast(FLOAT64)).cast(FLOAT32)
    # 0, infinity and NaN give themselves or their inverse.
    limit = select(y > 0, size, select(y < 0, apply("div", 1, size), y))
    magnitude = select(_is_ordinary(size), ordinary, limit)
    is_odd = _has_fraction(y * 0.5) & apply("eq", apply("trunc", y), y)
    signed = select(is_odd, apply("copysign", magnitude, x), magnitude)
    is_complex = (x < 0) & (x > -math.inf) & _has_fraction(y)
    is_one = apply("eq", y, 0) | apply("eq", select(apply("eq", apply("abs", y), math.inf), size, x), 1)
    return select(is_one, 1, select(is_complex, math.nan, signed))


def _has_fraction(x: Expr) -> Expr:
    return apply("ne", apply("trunc", x), x)


def _cbrt(x: Expr) -> Expr:
    size = apply("abs", x)
    root = _exp(_log(size.cast(FLOAT64)) * (1 / 3)).cast(FLOAT32)
    return select(_is_ordinary(size), apply("copysign", root, x), x)


def _sinh(x: Expr) -> Expr:
    scale, fraction = _exp_parts(apply("abs", x).cast(FLOAT64))
    grown = fma(fraction, scale, scale - 1)
    return apply("copysign", ((grown + grown / (grown + 1)) * 0.5).cast(FLOAT32), x)


def _cosh(x: Expr) -> Expr:
    grown = _exp(x.cast(FLOAT64))
    return fma(grown, 0.5, apply("div", 0.5, grown)).cast(FLOAT32)


def _asinh(x: Expr) -> Expr:
    size = apply("abs", x)
    wide = size.cast(FLOAT64)
    area = _log(wide + apply("sqrt", fma(wide, wide, 1))).cast(FLOAT32)
    return select((size > _LINEAR) & (size < math.inf), apply("copysign", area, x), x)


def _acosh(x: Expr) -> Expr:
    wide = x.cast(FLOAT64)
    area = _log(wide + apply("sqrt", fma(wide, wide, -1))).cast(FLOAT32)
    return select(x < 1, math.nan, select(x < math.inf, area, x))


def _atanh(x: Expr) -> Expr:
    size, wide = apply("abs", x), x.cast(FLOAT64)
    area = _log((wide + 1) / apply("sub", 1, wide)).cast(FLOAT32) * 0.5
    outside = select(apply("eq", size, 1), x * math.inf, math.nan)
    return select(size < _LINEAR, x, select(size < 1, area, outside))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "pow": _pow,
    "cbrt": _cbrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}

"""Functions built from the kernel IR's own arithmetic, so that they vectorise. docs/numerics.md gives their errors."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hybrid_codegen.kernel import powers, trigonometry
from hybrid_codegen.kernel.expr import (
    BOOL,
    FLOAT32,
    INT16,
    INT32,
    INT64,
    Apply,
    Const,
    Expr,
    apply,
    compute_dtype,
    fma,
    polynomial,
    select,
)
from hybrid_ir import DType, integer_limits, is_bfloat16, saturating_dtype

_HALF = np.finfo(np.float16)
# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a small float32 to an integer, which then stands in the low bits.
_ROUNDER = 1.5 * 2**23
# A minimax fit of 2**x on [-1/2, 1/2], with a relative error of 1e-7.
_POWER_OF_TWO = (1, 0.693146978, 0.240222421, 0.0555073374, 0.0096715127, 0.00132647273)
# A weighted minimax fit of 8 * (erfc(x) ** (-1 / 8) - 1) / x on [0, 4].
_ERF = (
    1.1283792,
    0.7161953,
    0.19633761,
    0.026992062,
    0.010625302,
    0.002102779,
    0.000253308,
    -2.617094e-05,
    3.7359343e-05,
)


def _reduce_exponent(x: Expr) -> tuple[Expr, Expr]:
    """`(n, p)` with `exp(x) = 2**n * (1 + p)`."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    series = polynomial(rest, [1 / math.factorial(power) for power in range(2, 8)])
    return shifted.bitcast(INT32) - 0x4B400000, fma(series, rest * rest, rest)


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 127) << 23).bitcast(FLOAT32)


def _exp(x: Expr) -> Expr:
    exponent, fraction = _reduce_exponent(apply("min", apply("max", x, -104), 89))
    # Two steps reach subnormal results and infinity, which no single power of two does.
    half = ((exponent + 256) >> 1) - 128
    scale = _power_of_two(half)
    return fma(fraction, scale, scale) * _power_of_two(exponent - half)


def decay(x: Expr) -> Expr:
    """`exp(x)` for `x <= 0`, in fewer steps. What would be subnormal in float32, and slow to multiply by, is zero."""
    if x.dtype != FLOAT32:
        return apply("exp", x)
    x = apply("max", x, -88)
    # With the exponent's bias in the rounder, the low bits are those of the power of two.
    shifted = fma(x, 1 / math.log(2), _ROUNDER + 127)
    rest = fma(x, 1 / math.log(2), apply("sub", _ROUNDER + 127, shifted))
    return polynomial(rest, _POWER_OF_TWO) * (shifted.bitcast(INT32) << 23).bitcast(FLOAT32)


def decayed_below(dtype: DType) -> float:
    """Where `decay` gives zero."""
    return -88 if dtype == FLOAT32 else -746


def _small_expm1(x: Expr) -> Expr:
    """For `abs(x) < 87`."""
    exponent, fraction = _reduce_exponent(x)
    scale = _power_of_two(exponent)
    return fma(fraction, scale, scale - 1)


def _expm1(x: Expr) -> Expr:
    return select(x > 20, _exp(x), _small_expm1(apply("max", x, -20)))


def _tanh(x: Expr) -> Expr:
    grown = _small_expm1(apply("min", apply("abs", x), 10) * 2)
    return apply("copysign", grown / (grown + 2), x)


def _erf(x: Expr) -> Expr:
    """From the odds erf / erfc, so that the distance from 1, which is all of GELU's tail, keeps its digits."""
    size = apply("min", apply("abs", x), 4)
    odds = size * polynomial(size, _ERF)
    for root in 8, 4, 2:  # each step squares 1 + odds / root
        odds = fma(odds * (0.5 / root), odds, odds)
    return apply("copysign", odds / (odds + 1), x)


def _log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    # Measured from sqrt(1/2), the mantissa falls in [0.707, 1.414).
    offset = select(subnormal, x * 2.0**23, x).bitcast(INT32) + (0x3F800000 - 0x3F3504F3)
    exponent = ((offset >> 23) - 127).cast(FLOAT32)
    exponent = select(subnormal, exponent - 23, exponent)
    rest = ((offset & 0x7FFFFF) + 0x3F3504F3).bitcast(FLOAT32) - 1
    ratio = rest / (rest + 2)
    square = ratio * ratio
    # log(1 + r) = 2 atanh(s) for s = r / (2 + r), and 2s = r - rs.
    series = fma(square, polynomial(square, [2 / 3, 2 / 5, 2 / 7, 2 / 9]), apply("neg", rest))
    finite = fma(exponent, _LN2_HIGH, fma(exponent, _LN2_LOW, fma(ratio, series, rest)))
    special = select(apply("eq", x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), finite, special)


def _log1p(x: Expr) -> Expr:
    grown = x + 1
    rounding = (x - (grown - 1)) / grown
    return _log(grown) + select((grown > 0) & (grown < math.inf), rounding, 0)


_FLOAT32_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    **trigonometry.FUNCTIONS,
    **powers.FUNCTIONS,
}


def elementwise(op: str, operands: Sequence[Expr]) -> Expr:
    if op in _FLOAT32_FUNCTIONS and operands[0].dtype == FLOAT32:
        return _FLOAT32_FUNCTIONS[op](*operands)
    return apply(op, *operands)


def convert(x: Expr, dtype: DType) -> Expr:
    """The `Cast` primitive."""
    if dtype == BOOL:
        return apply("ne", x, 0)
    if x.dtype.kind == "f" and dtype.kind in "iu" and (code := _known_to_fit(x)):
        x = code.cast(INT32)
    elif x.dtype.kind == "f" and dtype.kind in "iu":
        wide = saturating_dtype(dtype)
        low, high = integer_limits(x.dtype, wide)
        x = select(apply("eq", x, x), apply("min", apply("max", x, low), high), 0).cast(wide)
    # Passing through float32 would round twice.
    return rounded(x if x.dtype.kind == "f" else x.cast(compute_dtype(dtype)), dtype).cast(compute_dtype(dtype))


def _known_to_fit(x: Expr) -> Expr | None:
    """If `x` is clipped from zero to a small number, as a code is: the same with zero for NaN, at no further cost."""
    match x:
        case Apply(op="rint", operands=[inner]):
            return (code := _known_to_fit(inner)) and apply("rint", code)
        case Apply(op="min", operands=[Apply(op="max", operands=[free, Const(value=0) as low]), Const(value=high)]):
            return apply("min", apply("larger", low, free), high) if 0 <= high < 2**16 else None
    return None


def reinterpret(x: Expr, source: DType, target: DType) -> Expr:
    """The `Bitcast` primitive."""
    bits = to_stored(x, source)
    return bits.bitcast(target) if compute_dtype(target) == target else from_stored(bits.cast(INT16), target)


def from_stored(bits: Expr, dtype: DType) -> Expr:
    """The value of what memory holds for an element of `dtype`."""
    if is_bfloat16(dtype):
        return Apply("extend", (bits,), FLOAT32)
    return Apply("widen", (bits,), FLOAT32) if dtype == "float16" else bits


def to_stored(x: Expr, dtype: DType) -> Expr:
    """The reverse. `x` must be `rounded` already."""
    if compute_dtype(dtype) == dtype:
        return x
    if isinstance(x, Apply) and x.op == ("extend" if is_bfloat16(dtype) else "widen"):
        return x.operands[0]  # arithmetic would change a signalling NaN
    if is_bfloat16(dtype):
        return (x.bitcast(INT32) >> 16).cast(INT16)
    bits = (x * 2.0**-112).bitcast(INT32)
    return (((bits >> 13) & 0x7FFF) | ((bits >> 16) & 0x8000)).cast(INT16)


def rounded(x: Expr, dtype: DType) -> Expr:
    """The float `x` at the precision of `dtype`, if that has 16 bits."""
    if is_bfloat16(dtype):
        x = x.cast(FLOAT32)
        whole = x.bitcast(INT32)
        nearest = (whole + 0x7FFF + ((whole >> 16) & 1)) & -0x10000
        return select(apply("eq", x, x), nearest.bitcast(FLOAT32), math.nan)
    if dtype != "float16":
        return x
    size = apply("abs", x)
    # A number whose last place is float16's last place at this size.
    bits, exponent = (INT32, 0xFF << 23) if x.dtype == FLOAT32 else (INT64, 0x7FF << 52)
    power = (size.bitcast(bits) & exponent).bitcast(x.dtype)
    rounder = apply("max", power, _HALF.smallest_normal.item()) * 2.0 ** (np.finfo(x.dtype).nmant - _HALF.nmant)
    return apply("copysign", select(apply("le", 65520, size), math.inf, size + rounder - rounder), x)


def widened_in_steps(bits: Expr) -> Expr:
    """What "widen" stands for on a target that has no instruction for it."""
    wide = bits.cast(INT32)
    magnitude = (wide & 0x7FFF) << 13
    scaled = (magnitude.bitcast(FLOAT32) * 2.0**112).bitcast(INT32)
    return (select(magnitude < 0x0F800000, scaled, scaled | 0x7F800000) | ((wide >> 15) << 31)).bitcast(FLOAT32)

"""Functions of floats that ONNX lacks, or that its runtimes have for float32 alone, from those that all have."""

import math
from collections.abc import Callable

import numpy as np

import hybrid_ir as ir
from hybrid_ir import Tensor

# Beyond this, erf is 1 in float64. Up to it, so many points integrate the bell curve to the last digits.
_ERF_SATURATES, _ERF_POINTS = 6, 32
# Stirling's series in 1 / x**2, which has converged once x has been raised by so many steps.
_STIRLING, _STIRLING_STEPS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360), 10
# Beyond this, x * x + 1 is x * x.
_LARGE = 1e9


def _with_sign(size: Tensor, x: Tensor) -> Tensor:
    return ir.where(x < 0, -size, size)


def _trunc(x: Tensor) -> Tensor:
    return ir.where(x < 0, ir.elementwise("ceil", x), ir.floor(x))


def _cbrt(x: Tensor) -> Tensor:
    # In float32 a third is too far from one, for large arguments.
    return _with_sign(abs(x).astype("float64") ** (1 / 3), x).astype(x.dtype)


def _expm1(x: Tensor) -> Tensor:
    # The rounding of the exponential cancels between the difference and the logarithm.
    grown = ir.exp(x)
    near_zero = ir.where(ir.equal(grown, 1), x, (grown - 1) * x / ir.log(grown))
    return ir.where(abs(x) < 1, near_zero, grown - 1)


def _log1p(x: Tensor) -> Tensor:
    total = 1 + x
    near_zero = ir.where(ir.equal(total, 1), x, ir.log(total) * x / (total - 1))
    return ir.where(abs(x) < 1, near_zero, ir.log(total))


def _lgamma(data: Tensor) -> Tensor:
    x = data.astype("float64")
    positive = ir.where(x < 0, 1 - x, x)
    is_small = positive < _STIRLING_STEPS
    skipped = math.prod((positive + step for step in range(1, _STIRLING_STEPS)), start=positive)
    raised = ir.where(is_small, positive + _STIRLING_STEPS, positive)
    series = ir.like(_STIRLING[-1], x)
    for coefficient in _STIRLING[-2::-1]:
        series = series / (raised * raised) + coefficient
    value = (raised - 0.5) * (ir.log(raised) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / raised
    value = ir.where(ir.equal(x, 1) | ir.equal(x, 2), 0, value - ir.where(is_small, ir.log(skipped), 0))
    sine = ir.elementwise("sin", math.pi * abs(x - ir.elementwise("rint", x)))
    reflected = ir.where(ir.equal(x, -math.inf), math.inf, ir.log(math.pi / sine) - value)
    return ir.where(x < 0, reflected, value).astype(data.dtype)


def _erf(x: Tensor) -> Tensor:
    points, weights = np.polynomial.legendre.leggauss(_ERF_POINTS)
    reached = x.expand_dims(-1) * ir.constant((points + 1) / 2)
    area = (ir.exp(-reached * reached) * ir.constant(weights / math.sqrt(math.pi))).sum(-1) * x
    return ir.where(abs(x) > _ERF_SATURATES, ir.sign(x), area)


def _angle(rise: Tensor, run: Tensor) -> Tensor:
    """For a `run` that is not negative: the answer in float32, and one of Newton's steps, which triples its digits."""
    guess = ir.elementwise("atan", (rise / run).astype("float32")).astype("float64")
    sine, cosine = ir.elementwise("sin", guess), ir.elementwise("cos", guess)
    return guess + (rise * cosine - run * sine) / (run * cosine + rise * sine)


def _sinh(x: Tensor) -> Tensor:
    half = _expm1(abs(x) / 2)
    return _with_sign((half + half / (half + 1)) * _cosh(x / 2), x)


def _cosh(x: Tensor) -> Tensor:
    root = ir.exp(abs(x) / 2)  # the whole exponential would overflow too early
    return root / 2 * root + 0.5 / root / root


def _asinh(x: Tensor) -> Tensor:
    moderate = _log1p(abs(x) + x * x / (1 + ir.sqrt(1 + x * x)))
    return _with_sign(ir.where(abs(x) > _LARGE, ir.log(abs(x)) + math.log(2), moderate), x)


def _acosh(x: Tensor) -> Tensor:
    return ir.where(x > _LARGE, ir.log(x) + math.log(2), _log1p(x - 1 + ir.sqrt(x - 1) * ir.sqrt(x + 1)))


NOT_IN_ONNX: dict[str, Callable[[Tensor], Tensor]] = {
    "trunc": _trunc,
    "cbrt": _cbrt,
    "expm1": _expm1,
    "log1p": _log1p,
    "lgamma": _lgamma,
}
IN_FLOAT64: dict[str, Callable[[Tensor], Tensor]] = {
    "erf": _erf,
    "tan": lambda x: ir.elementwise("sin", x) / ir.elementwise("cos", x),
    "atan": lambda x: _angle(x.clip(-(_LARGE**2), _LARGE**2), ir.like(1, x)),
    "asin": lambda x: _angle(x, ir.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * _angle(ir.sqrt(1 - x), ir.sqrt(1 + x)),
    "sinh": lambda x: ir.where(abs(x) > _LARGE, x * math.inf, _sinh(x)),
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: _with_sign(_log1p(2 * abs(x) / (1 - abs(x))) / 2, x),
}

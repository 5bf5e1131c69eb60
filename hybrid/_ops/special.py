"""The gamma functions and the inverse error function. They compute in float64."""

import math

import hybrid_ir as ir
from hybrid_ir import Tensor

# The recurrence moves an argument this far up, to where the asymptotic series has converged.
_SHIFT = 10
# Bernoulli numbers B(2k) / 2k.
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)


def digamma(x: Tensor) -> Tensor:
    positive = ir.where(x > 0, x, 1 - x)
    far = positive + _SHIFT
    value = ir.log(far) - 0.5 / far
    for order, coefficient in enumerate(_SERIES, 1):
        value = value - coefficient * far ** (-2.0 * order)
    for step in range(_SHIFT):
        value = value - 1 / (positive + step)
    reflected = value - math.pi / ir.elementwise("tan", math.pi * ir.where(x > 0, 0.5, x - ir.floor(x)))
    return ir.where(x > 0, value, reflected)


def log_gamma(x: Tensor) -> Tensor:
    return ir.with_gradient(ir.elementwise("lgamma", x), lambda g, y, x: [g * digamma(x)], x)


def gamma(x: Tensor) -> Tensor:
    whole, size = ir.floor(x), ir.exp(log_gamma(x))
    # A factorial that fell just short would truncate to the wrong integer.
    size = ir.with_gradient(ir.where(ir.equal(x, whole), ir.elementwise("rint", size), size), lambda g, y, x: [g], size)
    signed = ir.where((x < 0) & ir.not_equal(whole % 2, 0), -size, size)
    return ir.where((x < 0) & ir.equal(x, whole), math.nan, signed)


def erfinv(x: Tensor) -> Tensor:
    # Winitzki's closed form is good to 0.2%, and each of Halley's steps triples the digits.
    logarithm = ir.elementwise("log1p", -x * x) / 0.147
    middle = 2 / (math.pi * 0.147) + logarithm * (0.147 / 2)
    root = ir.sign(x) * ir.sqrt(ir.maximum(ir.sqrt(middle * middle - logarithm) - middle, 0))
    for _ in range(3):
        step = (ir.elementwise("erf", root) - x) * _inverse_slope(root)
        root = root - step / (1 + root * step)
    value = ir.where(ir.equal(abs(x), 1), x * math.inf, root)
    return ir.with_gradient(value, lambda g, y, x: [g * _inverse_slope(y)], x)


def _inverse_slope(x: Tensor) -> Tensor:
    return ir.exp(x * x) * (math.sqrt(math.pi) / 2)

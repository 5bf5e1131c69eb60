"""Probability densities. Each element of the parameters has its samples along the last axis of `sample`."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.registry import operator
from hybrid._ops.special import log_gamma
from hybrid_ir import Tensor

Definition = TypeVar("Definition", bound=Callable[..., Any])


def _density(function: Definition) -> Definition:
    name = f"random_pdf_{function.__name__}"
    return operator(f"_{name}", aliases=[name])(function)


def _evaluate(logarithm: Callable[..., Tensor], is_log: bool, sample: Tensor, *parameters: Tensor) -> Tensor:
    for parameter in parameters:
        formulas.require_shape("each parameter", parameter, sample.shape[:-1] or (1,))
    spread = (parameter.reshape((*sample.shape[:-1], 1)) for parameter in parameters)
    return formulas.in_floats(lambda *x: logarithm(*x) if is_log else ir.exp(logarithm(*x)), sample, *spread)


def _times_log(factor: Tensor, x: Tensor) -> Tensor:
    """`factor * log(x)`, which is 0 where both are."""
    return factor * ir.log(ir.where(ir.equal(factor, 0) & ir.equal(x, 0), 1, x))


def _log_failures(x: Tensor, k: Tensor, p: Tensor) -> Tensor:
    return log_gamma(x + k) - log_gamma(x + 1) - log_gamma(k) + k * ir.log(p) + _times_log(x, 1 - p)


@_density
def uniform(sample: Tensor, low: Tensor, high: Tensor, *, is_log: bool = False) -> Tensor:
    """`1 / (high - low)` for every sample, or with `is_log` its logarithm."""
    return _evaluate(lambda x, low, high: -ir.log(high - low).broadcast_to(x.shape), is_log, sample, low, high)


@_density
def normal(sample: Tensor, mu: Tensor, sigma: Tensor, *, is_log: bool = False) -> Tensor:
    """The normal density, or with `is_log` its logarithm."""

    def logarithm(x: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        return -0.5 * ((x - mu) / sigma) ** 2 - ir.log(sigma * math.sqrt(2 * math.pi))

    return _evaluate(logarithm, is_log, sample, mu, sigma)


@_density
def gamma(sample: Tensor, alpha: Tensor, beta: Tensor, *, is_log: bool = False) -> Tensor:
    """The gamma density at the rate `beta`, or with `is_log` its logarithm."""

    def logarithm(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        return alpha * ir.log(beta) + _times_log(alpha - 1, x) - beta * x - log_gamma(alpha)

    return _evaluate(logarithm, is_log, sample, alpha, beta)


@_density
def exponential(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    """The exponential density at the rate `lam`, or with `is_log` its logarithm."""
    return _evaluate(lambda x, lam: ir.log(lam) - lam * x, is_log, sample, lam)


@_density
def poisson(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    """The Poisson probability, or with `is_log` its logarithm."""
    return _evaluate(lambda x, lam: _times_log(x, lam) - log_gamma(x + 1) - lam, is_log, sample, lam)


@_density
def negative_binomial(sample: Tensor, k: Tensor, p: Tensor, *, is_log: bool = False) -> Tensor:
    """The probability of `sample` failures before the `k`-th success, or with `is_log` its logarithm."""
    return _evaluate(_log_failures, is_log, sample, k, p)


@_density
def generalized_negative_binomial(sample: Tensor, mu: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    """The probability of a count of mean `mu` and dispersion `alpha`, or with `is_log` its logarithm."""
    return _evaluate(lambda x, mu, alpha: _log_failures(x, 1 / alpha, 1 / (mu * alpha + 1)), is_log, sample, mu, alpha)


@_density
def dirichlet(sample: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    """The Dirichlet density of the last axis, or with `is_log` its logarithm. Samples lie along the axis before."""
    if sample.ndim != alpha.ndim or sample.shape != alpha.shape:
        formulas.require_shape("alpha", alpha, sample.shape[:-2] + sample.shape[-1:])
        alpha = alpha.expand_dims(-2)

    def density(x: Tensor, alpha: Tensor) -> Tensor:
        logarithm = (_times_log(alpha - 1, x) - log_gamma(alpha)).sum(-1) + log_gamma(alpha.sum(-1))
        return logarithm if is_log else ir.exp(logarithm)

    return formulas.in_floats(density, sample, alpha)

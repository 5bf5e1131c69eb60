"""The seed of all random numbers, and the samplers of `nd.random`."""

from hybrid._base.context import _resolve
from hybrid._exec import rng
from hybrid.base import integer_types
from hybrid.context import Context
from hybrid.ndarray.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "seed",
    "shuffle",
    "uniform",
]


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Restart the one stream that operators, initializers and samplers draw from, on every CPU context."""
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"seed_state must be an integer, not {seed_state!r}")
    if ctx != "all":
        _resolve(Context(ctx))
    rng.set_state((int(seed_state), 0))

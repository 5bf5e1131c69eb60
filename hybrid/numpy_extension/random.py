"""The seed, and random samples that NumPy lacks."""

from hybrid._array import seeding
from hybrid._base.context import Context

__all__ = ["seed"]


def seed(seed: int, ctx: Context | str = "all") -> None:
    """As `mx.random.seed`."""
    seeding.seed(seed, ctx)

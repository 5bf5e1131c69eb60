"""The seed, and random samples that NumPy lacks."""

from typing import Any

from hybrid._array import seeding
from hybrid._base.context import Context
from hybrid._numpy.calls import call
from hybrid._numpy.drawing import float_dtype, is_plain, require, sample, size_for
from hybrid._ops.numpy.distributions import CHANCE

__all__ = ["bernoulli", "normal_n", "seed", "uniform_n"]


def seed(seed: int, ctx: Context | str = "all") -> None:
    """As `mx.random.seed`."""
    seeding.seed(seed, ctx)


def bernoulli(
    prob: Any = None,
    logit: Any = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    """1 with the probability `prob`, or with the sigmoid of `logit`, and otherwise 0."""
    if (prob is None) == (logit is None):
        raise ValueError("bernoulli takes either prob or logit")
    if prob is not None:
        require("prob", prob, CHANCE)
    given = {"prob": prob, "logit": logit}
    arrays = [x for x in given.values() if x is not None and not is_plain(x)]
    attrs = {name: x if is_plain(x) else None for name, x in given.items()}
    attrs |= {"is_logit": prob is None, "size": size_for(size, out), "dtype": float_dtype(dtype, out)}
    return call("_npi_bernoulli", *arrays, ctx=ctx, out=out, **attrs)


def normal_n(
    loc: Any = 0.0, scale: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Context | None = None
) -> Any:
    """As `np.random.normal`, but `batch_shape` goes before the shape of the parameters."""
    return sample("_npi_normal_n", loc, scale, size=batch_shape, dtype=dtype, ctx=ctx)


def uniform_n(
    low: Any = 0.0, high: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Context | None = None
) -> Any:
    """As `np.random.uniform`, but `batch_shape` goes before the shape of the parameters."""
    return sample("_npi_uniform_n", low, high, size=batch_shape, dtype=dtype, ctx=ctx)

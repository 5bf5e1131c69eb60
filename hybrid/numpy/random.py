"""Random samples, from the stream that `mx.random.seed` restarts. Parameters may be numbers or arrays.

Floats are float32 unless `dtype` says otherwise. Gradients flow to the parameters of `normal`, `lognormal`,
`multivariate_normal`, `exponential`, `gumbel`, `logistic`, `pareto`, `rayleigh` and `weibull`.
"""

from typing import Any

import numpy as np

from hybrid._array import seeding
from hybrid._array.ndarray import NDArray
from hybrid._base.context import Context
from hybrid._exec import rng
from hybrid._jit import tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.calls import call, into, operand
from hybrid._numpy.drawing import float_dtype, is_plain, known, require, sample, size_for
from hybrid._ops.numpy.distributions import NOT_NEGATIVE, POSITIVE

__all__ = [
    "beta",
    "chisquare",
    "choice",
    "exponential",
    "gamma",
    "gumbel",
    "logistic",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "normal",
    "pareto",
    "permutation",
    "power",
    "rand",
    "randint",
    "randn",
    "rayleigh",
    "seed",
    "shuffle",
    "uniform",
    "weibull",
]
_Place = Context | None
# By how much chances that were rounded to float32 may exceed 1 in sum.
_ROUNDING = 1e-5


def seed(seed: int) -> None:
    """As `mx.random.seed`."""
    seeding.seed(seed)


def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, ctx: _Place = None, out: Any = None
) -> Any:
    """Samples spread evenly over [low, high)."""
    return sample("_npi_uniform", low, high, size=size, dtype=dtype, ctx=ctx, out=out)


def rand(*size: int, **keywords: Any) -> Any:
    """As `uniform` over [0, 1), with the size as separate numbers."""
    return uniform(size=size or None, **keywords)


def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: _Place = None, out: Any = None
) -> Any:
    """Normal samples with mean `loc` and standard deviation `scale`."""
    return sample("_npi_normal", loc, scale, size=size, dtype=dtype, ctx=ctx, out=out)


def randn(*size: int, **keywords: Any) -> Any:
    """As `normal`, with the size as separate numbers."""
    return normal(size=size or None, **keywords)


def lognormal(
    mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None, ctx: _Place = None, out: Any = None
) -> Any:
    """Samples whose logarithms are normal, with this mean and standard deviation."""
    return call("_npi_exp", normal(mean, sigma, size_for(size, out), float_dtype(dtype, out), ctx), out=out)


def multivariate_normal(mean: Any, cov: Any, size: Any = None, check_valid: None = None, tol: None = None) -> Any:
    """`size` normal vectors for each mean and positive definite covariance, whose leading axes broadcast."""
    if check_valid is not None or tol is not None:
        raise ValueError("multivariate_normal takes neither check_valid nor tol: cov must be positive definite")
    mean, root = operand(mean), call("_npi_cholesky", cov)
    zeros = call("zeros_like", mean + root[..., 0])
    noise = sample("_npi_normal_n", zeros, 1, size=size, dtype=None, ctx=None)
    return mean + (root @ noise[..., None])[..., 0]


def exponential(scale: Any = 1.0, size: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Exponential samples with mean `scale`."""
    return sample("_npi_exponential", scale, size=size, ctx=ctx, out=out)


def gumbel(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Gumbel samples with mode `loc`."""
    return sample("_npi_gumbel", loc, scale, size=size, ctx=ctx, out=out)


def logistic(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Logistic samples with mean `loc`."""
    return sample("_npi_logistic", loc, scale, size=size, ctx=ctx, out=out)


def pareto(a: Any, size: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Pareto samples of the second kind, which start at 0."""
    return sample("_npi_pareto", a, size=size, ctx=ctx, out=out)


def power(a: Any, size: Any = None) -> Any:
    """Samples from 0 to 1, of the density `a * x ** (a - 1)`."""
    return sample("_npi_powerd", a, size=size, ctx=None)


def rayleigh(scale: Any = 1.0, size: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Rayleigh samples with mode `scale`."""
    return sample("_npi_rayleigh", scale, size=size, ctx=ctx, out=out)


def weibull(a: Any, size: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Weibull samples of scale 1."""
    return sample("_npi_weibull", a, size=size, ctx=ctx, out=out)


def gamma(
    shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: _Place = None, out: Any = None
) -> Any:
    """Gamma samples with mean `shape * scale`."""
    return sample("_npi_gamma", shape, scale, size=size, dtype=dtype, ctx=ctx, out=out)


def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: _Place = None) -> Any:
    """Chi-square samples with `df` degrees of freedom."""
    require("df", df, POSITIVE)
    return gamma((df if is_plain(df) else operand(df)) / 2, 2, size, dtype, ctx)


def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: _Place = None) -> Any:
    """Beta samples with mean `a / (a + b)`."""
    require("a", a, POSITIVE)
    require("b", b, POSITIVE)
    if np.dtype(dtype := float_dtype(dtype)).kind != "f":
        raise TypeError(f"beta: dtype must be a float type, not {np.dtype(dtype)}")
    if not (is_plain(a) and is_plain(b)):
        a, b = (x if is_plain(x) else call("BlockGrad", x).astype("float64") for x in (a, b))
        # Both get the whole shape, and NaN where either is not positive.
        zeros = sum(0 * call("_npi_log", x) for x in (a, b) if not is_plain(x))
        a, b = a + zeros, b + zeros

    def log_of_gamma(shape: Any) -> Any:
        """The sample itself would underflow for a small shape."""
        raised, level = gamma(shape + 1, 1, size, "float64", ctx), uniform(1, 0 * shape, size, "float64", ctx)
        return call("_npi_log", raised) + call("_npi_log", level) / shape

    return call("_npx_sigmoid", log_of_gamma(a) - log_of_gamma(b)).astype(dtype)


def randint(
    low: Any, high: Any = None, size: Any = None, dtype: Any = None, ctx: _Place = None, out: Any = None
) -> Any:
    """Integers spread evenly over [low, high), or over [0, low). They are int64 by default."""
    low, high = (0, low) if high is None else (low, high)
    size, dtype = size_for(size, out), np.dtype("int64" if dtype is None else dtype)
    _require_range(known(low), known(high), dtype)
    if is_plain(low) and is_plain(high):
        shape = () if size is None else size
        whole = call("_npi_random_randint", low=low, high=high, shape=shape, dtype="int64", ctx=ctx)
    else:
        low, high = (x if is_plain(x) else operand(x).astype("int64") for x in (low, high))
        whole = low + uniform(0, high - low, size, "float64", ctx).astype("int64")
    return into(out, whole if dtype == "int64" else whole.astype(dtype), "randint")


def _require_range(low: Any, high: Any, dtype: np.dtype[Any]) -> None:
    """A bound that is None is not known yet."""
    if dtype.kind not in "biu":
        raise TypeError(f"randint: dtype must be an integer type, not {dtype}")
    if low is None or high is None:
        return
    if np.any(low >= high):
        raise ValueError(f"low must be below high, but they are {low} and {high}")
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if dtype != "int64" and (np.any(low < least) or np.any(high - 1 > most)):  # the draw itself checks int64
        raise ValueError(f"[{low}, {high}) is no range of {dtype} integers")


def _population(a: Any) -> Any:
    """An array without axes stands for its number."""
    return int(a) if isinstance(a, NDArray | np.ndarray) and not a.ndim else a


def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, ctx: _Place = None, out: Any = None) -> Any:
    """Elements of an array, or integers below a number, drawn evenly or in proportion to `p`."""
    a, size = _population(a), size_for(size, out)
    if p is not None and (chances := known(p)) is not None:
        require("p", p, NOT_NEGATIVE)
        needed = 1 if replace or size is None else np.prod(size)
        if not np.isfinite(chances).all() or np.count_nonzero(chances) < needed:
            raise ValueError(f"p must be finite, with at least {needed} elements that are not zero")
    arrays = [] if is_plain(a) else [operand(a)]
    attrs = {"a": None if arrays else a, "size": size, "replace": replace, "weighted": p is not None}
    positions = call("_npi_choice", *arrays, *([] if p is None else [p]), ctx=ctx, **attrs)
    return into(out, call("take", arrays[0], positions) if arrays else positions, "choice")


def multinomial(n: int, pvals: Any, size: Any = None, ctx: _Place = None) -> Any:
    """How often each outcome comes in `n` trials. The last has the chance that the others leave."""
    require("pvals", pvals, NOT_NEGATIVE)
    if (chances := known(pvals)) is not None and not np.sum(np.ravel(chances)[:-1]) <= 1 + _ROUNDING:
        raise ValueError("pvals must not sum to more than 1")
    arrays = [pvals] if isinstance(pvals, NDArray | Symbol) else []
    numbers = None if arrays else chances
    return call("_npi_multinomial", *arrays, n=n, pvals=numbers, size=size, ctx=ctx)


def permutation(x: Any) -> Any:
    """A copy with its first axis in a random order, or the integers below a number in one."""
    x = _population(x)
    return choice(x, x, replace=False) if is_plain(x) else call("_shuffle", x)


def shuffle(x: Any) -> None:
    """Put the first axis of an array, or a list, in a random order in place."""
    if isinstance(x, Symbol):
        raise tracing.untraceable("np.random.shuffle, which writes in place,", "Use np.random.permutation")
    if isinstance(x, NDArray):
        into(x, call("_shuffle", x), "shuffle")
    else:
        rng.generator().shuffle(x)

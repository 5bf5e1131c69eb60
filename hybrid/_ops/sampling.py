"""Random samples. Each distribution comes with numbers for its parameters, with arrays, and in another's shape."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import any_shape, formulas, integers
from hybrid._ops.attributes import Range
from hybrid._ops.creation import FLOAT32, Extents
from hybrid._ops.registry import OpContext, operator
from hybrid._ops.shape_rules import all_alike, inputs_alike
from hybrid_ir import DType, Shape, Tensor

# (key, shape, *parameters that broadcast to the shape) -> samples
Sampler = Callable[..., Tensor]
NotNegative = Annotated[float, Range(0)]
INT32 = np.dtype("int32")
# Rejection samplers accept over 70% of their candidates, so all of these fail less than once in 10^8.
_CANDIDATES = 16
# Below this mean a Poisson sample comes from its cumulative probabilities, of which this many reach 1 - 10^-15.
_SMALL_MEAN, _TERMS = 10, 48
# Up to this many positions, comparing with each is as cheap as bisecting.
_FEW_POSITIONS = 64


def uniform(key: Tensor, shape: Shape, low: Tensor, high: Tensor) -> Tensor:
    return low + ir.uniform(key, shape, low.dtype) * (high - low)


def normal(key: Tensor, shape: Shape, mean: Tensor, deviation: Tensor) -> Tensor:
    return mean + ir.normal(key, shape, mean.dtype) * deviation


def exponential(key: Tensor, shape: Shape, rate: Tensor) -> Tensor:
    return -ir.log(1 - ir.uniform(key, shape, rate.dtype)) / rate


def _first_accepted(candidates: Tensor, accepted: Tensor) -> Tensor:
    return formulas.gather(candidates, formulas.first_true(accepted, 0), 0).squeeze(0)


def gamma(key: Tensor, shape: Shape, alpha: Tensor, scale: Tensor) -> Tensor:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the sample scaled down to match."""
    tries, dtype = (_CANDIDATES, *shape), alpha.dtype
    centre = ir.where(alpha < 1, alpha + 1, alpha) - 1 / 3
    noise = ir.normal(ir.derive_key(key, 1), tries, dtype)
    cube = (1 + noise / ir.sqrt(9 * centre)) ** 3
    bound = noise * noise / 2 + centre * (1 - cube + ir.log(cube))
    sample = _first_accepted(centre * cube, ir.log(ir.uniform(ir.derive_key(key, 2), tries, dtype)) < bound)
    shrunk = sample * (1 - ir.uniform(ir.derive_key(key, 3), shape, dtype)) ** (1 / alpha)
    return abs(ir.where(alpha < 1, shrunk, sample)) * scale


def _poisson(key: Tensor, shape: Shape, mean: Tensor) -> Tensor:
    wide = mean.astype("float64")
    level = ir.uniform(ir.derive_key(key, 1), shape, "float64")
    chance = ir.exp(-wide)
    total, small = chance, ir.like(0, wide)
    for count in range(1, _TERMS):
        small = small + (total <= level).astype("float64")
        chance = chance * wide / count
        total = total + chance
    large = _large_poisson(ir.derive_key(key, 2), shape, ir.maximum(wide, _SMALL_MEAN))
    return ir.where(wide < _SMALL_MEAN, small, large).astype(mean.dtype)


def _large_poisson(key: Tensor, shape: Shape, mean: Tensor) -> Tensor:
    """Hörmann's transformed rejection."""
    u, v = (ir.uniform(ir.derive_key(key, part), (_CANDIDATES, *shape), "float64") for part in (1, 2))
    b = 0.931 + 2.53 * ir.sqrt(mean)
    a, margin = 0.02483 * b - 0.059, 0.5 - abs(u - 0.5)
    count = ir.floor((2 * a / margin + b) * (u - 0.5) + mean + 0.43)
    height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
    chance = count * ir.log(mean) - mean - ir.elementwise("lgamma", ir.maximum(count, 0) + 1)
    return ir.maximum(_first_accepted(count, (count >= 0) & (ir.log(height) <= chance)), 0)


def _negative_binomial(key: Tensor, shape: Shape, failures: Tensor, chance: Tensor) -> Tensor:
    return _poisson(ir.derive_key(key, 1), shape, gamma(ir.derive_key(key, 2), shape, failures, (1 - chance) / chance))


def _generalized_negative_binomial(key: Tensor, shape: Shape, mean: Tensor, dispersion: Tensor) -> Tensor:
    rate = gamma(ir.derive_key(key, 2), shape, 1 / dispersion, mean * dispersion)
    return _poisson(ir.derive_key(key, 1), shape, ir.where(dispersion > 0, rate, mean))


def reparameterized(
    sampler: Sampler, context: OpContext, shape: Shape, dtype: DType, parameters: list[Tensor]
) -> Tensor:
    """Samples through which gradients flow to the parameters."""
    if dtype.kind != "f":
        raise ir.ShapeError(f"dtype must be a float type, not {dtype}; randint draws integers")
    wide = np.promote_types(dtype, FLOAT32)
    return sampler(context.next_key(), shape, *(x.astype(wide) for x in parameters)).astype(dtype)


def _draw(sampler: Sampler, context: OpContext, shape: Shape, dtype: DType, parameters: list[Tensor]) -> Tensor:
    return ir.stop_gradient(reparameterized(sampler, context, shape, dtype, parameters))


def declare(function: Any, inputs: list[str], keywords: Mapping[str, tuple[Any, Any]], summary: str) -> None:
    """Give `function` the signature from which the registry reads an operator. A keyword has a kind and a default."""
    parameter = inspect.Parameter
    keywords = {**keywords, "context": (OpContext, parameter.empty)}
    parameters = [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
    parameters += [parameter(name, parameter.KEYWORD_ONLY, default=default) for name, (_, default) in keywords.items()]
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {name: kind for name, (kind, _) in keywords.items()}
    function.__doc__ = summary


def _distribution(
    name: str, summary: str, sampler: Sampler, numbers: Mapping[str, tuple[Any, float]], arrays: list[str] | None = None
) -> None:
    arrays = arrays or list(numbers)

    def from_numbers(*, shape: Shape, dtype: DType | None, context: OpContext, **given: float) -> Tensor:
        return _draw(sampler, context, shape or (1,), dtype or FLOAT32, [ir.constant(given[key]) for key in numbers])

    def like(*, data: Tensor, context: OpContext, **given: float) -> Tensor:
        return from_numbers(shape=data.shape, dtype=data.dtype, context=context, **given)

    def from_arrays(*, shape: Shape, dtype: DType | None, context: OpContext, **given: Tensor) -> Tensor:
        first = given[arrays[0]]
        for key in arrays:
            formulas.require_shape(key, given[key], first.shape)
        parameters = [given[key].reshape(first.shape + (1,) * len(shape)) for key in arrays]
        return _draw(sampler, context, first.shape + shape, dtype or FLOAT32, parameters)

    result = {"shape": (Extents, ()), "dtype": (DType | None, None)}
    aliases = [f"random_{name}", *([name] if name in ("uniform", "normal") else [])]
    declare(from_numbers, [], {**numbers, **result}, f"{summary}.")
    operator(
        f"_random_{name}",
        aliases=aliases,
        numbers_vary=True,
        takes_extents=["shape", *numbers],
        for_any_shape=any_shape.drawn_like(f"_random_{name}_like"),
    )(from_numbers)
    declare(like, ["data"], numbers, f"{summary}, in the shape of `data`.")
    operator(f"_random_{name}_like", shape_only=["data"], numbers_vary=True, takes_extents=list(numbers))(like)
    declare(from_arrays, arrays, result, f"{summary}: `shape` of them for each element of the parameters.")
    operator(f"_sample_{name}", aliases=[f"sample_{name}"], input_shapes=inputs_alike, takes_extents=["shape"])(
        from_arrays
    )


_distribution("uniform", "Samples from [low, high)", uniform, {"low": (float, 0), "high": (float, 1)})
_distribution("normal", "Normal samples", normal, {"loc": (float, 0), "scale": (NotNegative, 1)}, ["mu", "sigma"])
_distribution("exponential", "Exponential samples at the rate `lam`", exponential, {"lam": (NotNegative, 1)})
_distribution("gamma", "Gamma samples of scale `beta`", gamma, {"alpha": (NotNegative, 1), "beta": (NotNegative, 1)})
_distribution("poisson", "Poisson samples of mean `lam`", _poisson, {"lam": (NotNegative, 1)})
_distribution(
    "negative_binomial",
    "Counts of failures before the `k`-th success",
    _negative_binomial,
    {"k": (NotNegative, 1), "p": (Annotated[float, Range(0, 1)], 1)},
)
_distribution(
    "generalized_negative_binomial",
    "Counts of mean `mu` and variance `mu + alpha * mu ** 2`",
    _generalized_negative_binomial,
    {"mu": (NotNegative, 1), "alpha": (NotNegative, 1)},
)


@operator("_random_randint", aliases=["random_randint"], numbers_vary=True, takes_extents=["low", "high", "shape"])
def randint(*, low: int, high: int, shape: Extents = (), dtype: DType | None = None, context: OpContext) -> Tensor:
    """Integers from [low, high), int32 by default."""
    return integers_between(low, high, shape or (1,), dtype or INT32, context)


def integers_between(low: int, high: int, shape: Shape, dtype: DType, context: OpContext) -> Tensor:
    is_range = low < high and ir.present(high - low) < 2**63
    if dtype.kind not in "iu" or not is_range or not integers.holds(dtype, low, high - 1):
        raise ir.ShapeError(f"[{low}, {high}) is no range of {dtype} integers")
    bits = ir.elementwise("shr", ir.random_bits(context.next_key(), shape), 1)
    return (ir.elementwise("rem", bits, high - low) + low).astype(dtype)


def positions_by_chance(key: Tensor, chances: Tensor, count: int) -> Tensor:
    """`count` positions for each row of a matrix, drawn in proportion to its elements."""
    rows, length = chances.shape
    if not length:
        raise ir.ShapeError("there is nothing to draw from")
    totals = ir.CumulativeSum()(chances)
    level = ir.uniform(key, (rows, count), chances.dtype) * totals[:, -1:]
    if ir.same(count, 1) or ir.hint(length) <= _FEW_POSITIONS:
        return formulas.first_true(level[:, :, None] < totals[:, None], 2).squeeze(2)
    passed = ir.full((rows, count), 0, "int64")
    for bit in reversed(range(32 if ir.varies(length) else length.bit_length())):
        further = ir.minimum(passed + 2**bit, length - 1)
        passed = ir.where(formulas.gather(totals, further - 1, 1) <= level, further, passed)
    return passed


@operator(
    "_sample_multinomial",
    aliases=["sample_multinomial"],
    outputs=lambda attrs: 1 + attrs["get_prob"],
    takes_extents=["shape"],
)
def multinomial(
    data: Tensor, *, shape: Extents = (), get_prob: bool = False, dtype: DType = INT32, context: OpContext
) -> list[Tensor]:
    """Positions drawn by the probabilities along the last axis, and with `get_prob` their logarithms."""
    chances = formulas.rows(formulas.widened(data), -1)
    drawn = positions_by_chance(context.next_key(), chances, math.prod(shape))
    dtype = integers.index_dtype(INT32, chances.shape[1] - 1, named=dtype)
    results = [drawn.astype(dtype), ir.log(formulas.gather(chances, drawn, 1)).astype(data.dtype)]
    return [result.reshape(data.shape[:-1] + shape or (1,)) for result in results[: 1 + get_prob]]


def permutation(key: Tensor, length: int) -> Tensor:
    return ir.ArgSort()(ir.random_bits(key, (length,)))


@operator("_shuffle", aliases=["shuffle"], input_shapes=all_alike)
def shuffle(data: Tensor, *, context: OpContext) -> Tensor:
    """The array with its first axis in a random order."""
    formulas.require_rank("data", data, 1)
    return ir.take(data, permutation(context.next_key(), data.shape[0]), 0)

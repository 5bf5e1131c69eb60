"""Functions of `nd` and `sym` that choose an operator by their arguments."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from hybrid._array.calls import Frontend
from hybrid._array.methods import BINARY, OperatorMethods
from hybrid._array.update_functions import update_functions
from hybrid._base.numbers import numeric_types

Functions = dict[str, Callable[..., Any]]


def general(frontend: Frontend) -> Functions:
    def split_v2(ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Cut `axis` into a number of equal parts, or before each position in a tuple."""
        return ary.split_v2(indices_or_sections, axis, squeeze_axis)

    def power(base: Any, exp: Any) -> Any:
        """`base` to the power `exp`, element by element. Either may be a number, and arrays broadcast."""
        return _binary("power")(base, exp)

    chosen: Functions = {"split_v2": split_v2, "power": power, "pow": power, "true_divide": _binary("divide")}
    chosen |= {"all_finite": _finiteness(frontend), "multi_all_finite": _finiteness(frontend)}
    return {name: _binary(name) for name in BINARY} | chosen


def _finiteness(frontend: Frontend) -> Callable[..., Any]:
    def all_finite(*data: Any, init_output: bool = True, **keywords: Any) -> Any:
        """1 if none of the `num_arrays` inputs holds NaN or infinity, else 0.

        Without `init_output`, a 0 that is in `out` stays, so that several calls can share it.
        """
        if init_output:
            return frontend.call("multi_all_finite", *data, **keywords)
        if (out := keywords.pop("out", None)) is None:
            raise TypeError("all_finite: init_output=False needs out, which holds the answer so far")
        return frontend.call("elemwise_mul", out, frontend.call("multi_all_finite", *data, **keywords), out=out)

    return all_finite


def _binary(name: str) -> Callable[..., Any]:
    binary = BINARY[name]

    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, OperatorMethods):
            return lhs._binary(binary, rhs, False)
        if isinstance(rhs, OperatorMethods):
            return rhs._binary(binary, lhs, True)
        if isinstance(lhs, numeric_types) and isinstance(rhs, numeric_types):
            return binary.numbers(lhs, rhs)
        raise TypeError(f"{name} takes arrays and numbers, not {type(lhs).__name__} and {type(rhs).__name__}")

    function.__doc__ = f"As `{binary.arrays}`, but either operand may be a number."
    return function


def contrib(frontend: Frontend) -> Functions:
    def isnan(data: Any) -> Any:
        """1 where an element is NaN, 0 elsewhere."""
        return data != data

    def isinf(data: Any) -> Any:
        """1 where an element is infinite, 0 elsewhere."""
        return (data == data) * isnan(data - data)

    def isfinite(data: Any) -> Any:
        """1 where an element is neither infinite nor NaN, 0 elsewhere."""
        return data - data == 0

    def rotary_embedding(data: Any, positions: Any = None, offset: Any = None, **keywords: Any) -> Any:
        """Turn pairs of features, on the last axis, by angles that grow with the position along `axis` (-2).

        Positions count from `offset`: a number, or an array of one number or of one for each sample. Or they are
        `positions`, of shape `(length,)` or `(batch, length)`. Pair `i` of `n` turns by `base ** (-i / n)` a position,
        with `base` 10,000. It is features `i` and `n + i`, or with `interleaved=True` `2 * i` and `2 * i + 1`.
        With `features=k`, only the first `k` turn.
        """
        if positions is not None and offset is not None:
            raise TypeError("rotary_embedding takes positions or an offset, not both")
        if positions is not None:
            return frontend.call("_rotary_embedding", data, positions, given="positions", **keywords)
        if offset is None:
            return frontend.call("_rotary_embedding", data, **keywords)
        if not isinstance(offset, OperatorMethods | Iterable):
            offset = frontend.call("_full", shape=(1,), value=offset, dtype="float64")
        return frontend.call("_rotary_embedding", data, offset, given="offset", **keywords)

    def rand_zipfian(true_classes: Any, num_sampled: int, range_max: int, ctx: Any = None) -> tuple[Any, Any, Any]:
        """Draw classes below `range_max`, class `k` with the chance `log((k + 2) / (k + 1)) / log(range_max + 1)`.

        Returns them, and how often each of `true_classes` and each of them is expected among so many draws.
        """
        span = math.log(range_max + 1)

        def expected_count(classes: Any) -> Any:
            return (1 / (classes.astype("float64") + 1)).log1p() * (num_sampled / span)

        place = {} if ctx is None else {"ctx": ctx}
        levels = frontend.call("_random_uniform", low=0, high=span, shape=(num_sampled,), dtype="float64", **place)
        sampled = (levels.exp() - 1).clip(0, range_max - 1).astype("int64")
        true_classes = true_classes if ctx is None else true_classes.as_in_context(ctx)
        return sampled, expected_count(true_classes), expected_count(sampled)

    own: Functions = {"isnan": isnan, "isinf": isinf, "isfinite": isfinite, "rotary_embedding": rotary_embedding}
    return own | {"rand_zipfian": rand_zipfian} | update_functions(frontend)


def random(frontend: Frontend) -> Functions:
    def draw(name: str, /, *inputs: Any, **keywords: Any) -> Any:
        return frontend.call(name, *inputs, **{key: value for key, value in keywords.items() if value is not None})

    def sample(name: str, parameters: dict[str, Any], shape: Any, dtype: Any, ctx: Any, out: Any, more: Any) -> Any:
        """Numbers give `shape` samples; arrays give `shape` samples for each of their elements."""
        keywords = {"shape": shape, "dtype": dtype, "ctx": ctx, "out": out, **more}
        are_arrays = [isinstance(value, OperatorMethods) for value in parameters.values()]
        if all(are_arrays):
            return draw(f"_sample_{name}", *parameters.values(), **keywords)
        if any(are_arrays):
            raise TypeError(f"{name}: {' and '.join(parameters)} must both be numbers or both be arrays")
        return draw(f"_random_{name}", **parameters, **keywords)

    def uniform(
        low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        """Samples spread evenly over [low, high)."""
        return sample("uniform", {"low": low, "high": high}, shape, dtype, ctx, out, more)

    def normal(
        loc: Any = 0,
        scale: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **more: Any,
    ) -> Any:
        """Normal samples with mean `loc` and standard deviation `scale`."""
        return sample("normal", {"loc": loc, "scale": scale}, shape, dtype, ctx, out, more)

    def randn(*shape: int, **keywords: Any) -> Any:
        """As `normal`, with the shape as separate numbers."""
        return normal(shape=shape or None, **keywords)

    def poisson(
        lam: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        """Poisson samples with mean `lam`."""
        return sample("poisson", {"lam": lam}, shape, dtype, ctx, out, more)

    def exponential(
        scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        """Exponential samples with mean `scale`."""
        return sample("exponential", {"lam": 1.0 / scale}, shape, dtype, ctx, out, more)

    def gamma(
        alpha: Any = 1,
        beta: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **more: Any,
    ) -> Any:
        """Gamma samples with shape parameter `alpha` and scale `beta`."""
        return sample("gamma", {"alpha": alpha, "beta": beta}, shape, dtype, ctx, out, more)

    def negative_binomial(
        k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        """The number of failures before the `k`-th success, where a trial succeeds with probability `p`."""
        return sample("negative_binomial", {"k": k, "p": p}, shape, dtype, ctx, out, more)

    def generalized_negative_binomial(
        mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        """Negative binomial samples with mean `mu` and variance `mu + alpha * mu ** 2`."""
        return sample("generalized_negative_binomial", {"mu": mu, "alpha": alpha}, shape, dtype, ctx, out, more)

    def randint(
        low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        """Integers spread evenly over [low, high), int32 by default."""
        return sample("randint", {"low": low, "high": high}, shape, dtype, ctx, out, more)

    def multinomial(
        data: Any, shape: Any = None, get_prob: bool = False, out: Any = None, dtype: Any = "int32", **more: Any
    ) -> Any:
        """Positions drawn by the probabilities along the last axis, and with `get_prob` their log-probabilities."""
        return draw("_sample_multinomial", data, shape=shape, get_prob=get_prob, out=out, dtype=dtype, **more)

    def shuffle(data: Any, **more: Any) -> Any:
        """`data` with its first axis in a random order."""
        return draw("_shuffle", data, **more)

    continuous = (uniform, normal, randn, exponential, gamma)
    discrete = (poisson, negative_binomial, generalized_negative_binomial, randint, multinomial, shuffle)
    return {function.__name__: function for function in (*continuous, *discrete)}

"""The distributions of `np.random` and `npx.random`. Each parameter is an attribute, or an input if that is None.

Those attributes have no default, so that files spell out the None, which MXNet needs. Its files also name a `ctx`.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, sampling
from hybrid._ops.attributes import Hint
from hybrid._ops.creation import FLOAT32, Extents
from hybrid._ops.numpy.defining import numpy_operator
from hybrid._ops.registry import AnyShapeRule, Attrs, OpContext, UnsayableError, Writer
from hybrid_ir import DType, Shape, Tensor

INPUTS = ("input1", "input2")


class Domain(NamedTuple):
    """Where a parameter may lie. `excludes` takes a number, one of NumPy's arrays or a tensor."""

    wording: str
    excludes: Callable[[Any], Any]


NOT_NEGATIVE = Domain("must not be negative", lambda x: x < 0)
POSITIVE = Domain("must be positive", lambda x: x <= 0)
CHANCE = Domain("must be from 0 to 1", lambda x: (x < 0) | (x > 1))
Parameters = Mapping[str, Domain | None]
# By the name of the operator.
PARAMETERS: dict[str, Parameters] = {}


def _shape(parameters: Sequence[Tensor], size: Shape | None, is_batch: bool = False) -> Shape:
    own = ir.broadcast_shapes(*(x.shape for x in parameters))
    if is_batch or not size:
        return (*(size or ()), *own)
    if len(own) > len(size) or not all(map(ir.broadcasts_to, reversed(own), reversed(size))):
        raise ir.ShapeError(f"the parameters do not broadcast to the size {size}")
    return size


def _computed_in(attrs: Attrs) -> DType:
    return np.dtype("float64") if attrs.get("dtype") == "float64" else FLOAT32


def _parameter_dtypes(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    return [_computed_in(attrs)] * len(dtypes)


def _shaped_by_parameter(name: str, first: Callable[[Attrs], str]) -> AnyShapeRule:
    """The first parameter becomes an array of the result's shape, in place of `size`."""

    def rule(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
        if ir.sizes_of(*(value for key, value in attrs.items() if key != "size")):
            raise UnsayableError
        number, dtype = attrs[first(attrs)], _computed_in(attrs)
        filled = w.full(w.result.shape, number or 0, dtype)
        arrays = [w.make("Cast", x, dtype=dtype) for x in inputs]
        arrays = [w.make("_npi_add", arrays[0], filled), *arrays[1:]] if number is None else [filled, *arrays]
        return w.make(name, *arrays, **{**attrs, first(attrs): None, "size": None})

    return rule


def _define(
    name: str,
    summary: str,
    sampler: sampling.Sampler,
    parameters: Parameters,
    *,
    has_gradient: bool = True,
    has_dtype: bool = False,
    batch_of: str = "",
) -> None:
    """With `batch_of`, which names the usual operator, `size` goes before the shape of the parameters."""

    def function(*, size: Shape | None, context: OpContext, dtype: DType = FLOAT32, **given: Any) -> Tensor:
        arrays = (given[key] for key in INPUTS if key in given)
        values = [next(arrays) if given[key] is None else ir.constant(given[key], "float64") for key in parameters]
        samples = sampling.reparameterized(sampler, context, _shape(values, size, bool(batch_of)), dtype, values)
        for (key, domain), value in zip(parameters.items(), values, strict=True):
            if domain and given[key] is None:
                samples = ir.where(domain.excludes(value), math.nan, samples)
            elif domain and domain.excludes(given[key]):
                raise ir.ShapeError(f"{key} {domain.wording}")
        return samples if has_gradient else ir.stop_gradient(samples)

    keywords: dict[str, Any] = dict.fromkeys(parameters, (float | None, inspect.Parameter.empty))
    keywords |= {"size": (Extents | None, None), "ctx": (Hint, "")}
    keywords |= {"dtype": (DType, FLOAT32)} if has_dtype else {}
    sampling.declare(function, list(INPUTS[: len(parameters)]), keywords, summary)
    PARAMETERS[name] = parameters
    numpy_operator(
        name,
        used_inputs=lambda attrs: INPUTS[: sum(attrs[key] is None for key in parameters)],
        operand_dtypes=_parameter_dtypes,
        numbers_vary=True,
        takes_extents=["size", *parameters],
        for_any_shape=_shaped_by_parameter(batch_of or name, lambda attrs: next(iter(parameters))),
        outputs_in_file=2 if has_gradient else None,  # MXNet keeps the noise for the gradient
    )(function)


def _of_exponential(transform: Callable[..., Tensor]) -> sampling.Sampler:
    """A sampler from a function of a standard exponential sample and of the parameters."""

    def sampler(key: Tensor, shape: Shape, *parameters: Tensor) -> Tensor:
        dtype = parameters[0].dtype
        # A zero has no logarithm. This is half of the next sample.
        least = float(np.finfo(dtype.name).epsneg) / 2
        return transform(ir.maximum(sampling.exponential(key, shape, ir.constant(1, dtype)), least), *parameters)

    return sampler


def _expm1(x: Tensor) -> Tensor:
    return ir.elementwise("expm1", x)


_RANGE: Parameters = {"low": None, "high": None}
_SPREAD: Parameters = {"loc": None, "scale": NOT_NEGATIVE}
_SCALE: Parameters = {"scale": NOT_NEGATIVE}
_EXPONENT: Parameters = {"a": POSITIVE}
_BATCH = "`size` of them for each element of the parameters."

_define("_npi_uniform", "Samples from [low, high).", sampling.uniform, _RANGE, has_gradient=False, has_dtype=True)
_define(
    "_npi_uniform_n",
    f"Samples from [low, high): {_BATCH}",
    sampling.uniform,
    _RANGE,
    has_gradient=False,
    has_dtype=True,
    batch_of="_npi_uniform",
)
_define("_npi_normal", "Normal samples.", sampling.normal, _SPREAD, has_dtype=True)
_define("_npi_normal_n", f"Normal samples: {_BATCH}", sampling.normal, _SPREAD, has_dtype=True, batch_of="_npi_normal")
_define(
    "_npi_gamma",
    "Gamma samples.",
    sampling.gamma,
    {"shape": NOT_NEGATIVE, **_SCALE},
    has_gradient=False,
    has_dtype=True,
)
_define("_npi_exponential", "Exponential samples.", _of_exponential(lambda e, scale: e * scale), _SCALE)
_define("_npi_rayleigh", "Rayleigh samples.", _of_exponential(lambda e, scale: ir.sqrt(2 * e) * scale), _SCALE)
_define("_npi_gumbel", "Gumbel samples.", _of_exponential(lambda e, loc, scale: loc - ir.log(e) * scale), _SPREAD)
_define(
    "_npi_logistic",
    "Logistic samples.",
    _of_exponential(lambda e, loc, scale: loc + ir.log(_expm1(e)) * scale),
    _SPREAD,
)
_define("_npi_weibull", "Weibull samples.", _of_exponential(lambda e, a: ir.exp(ir.log(e) / a)), _EXPONENT)
_define("_npi_pareto", "Lomax samples.", _of_exponential(lambda e, a: _expm1(e / a)), _EXPONENT)
_define(
    "_npi_powerd",
    "Samples of the density `a * x ** (a - 1)`.",
    _of_exponential(lambda e, a: ir.exp(-e / a)),
    _EXPONENT,
    has_gradient=False,
)


def _bernoulli_parameter(attrs: Attrs) -> str:
    return "logit" if attrs["is_logit"] else "prob"


@numpy_operator(
    "_npi_bernoulli",
    used_inputs=lambda attrs: INPUTS[: attrs[_bernoulli_parameter(attrs)] is None],
    operand_dtypes=_parameter_dtypes,
    numbers_vary=True,
    takes_extents=["size"],
    for_any_shape=_shaped_by_parameter("_npi_bernoulli", _bernoulli_parameter),
)
def bernoulli(
    input1: Tensor | None = None,
    *,
    prob: float | None,
    logit: float | None,
    size: Extents | None = None,
    ctx: Hint = "",
    dtype: DType = FLOAT32,
    is_logit: bool = False,
    context: OpContext,
) -> Tensor:
    """1 with the probability `prob`, or with the sigmoid of `logit`, and otherwise 0."""
    given = ir.constant(logit if is_logit else prob, "float64") if input1 is None else input1
    chance = formulas.sigmoid(given.astype("float64")) if is_logit else given.astype("float64")
    return (ir.uniform(context.next_key(), _shape([given], size), "float64") < chance).astype(dtype)

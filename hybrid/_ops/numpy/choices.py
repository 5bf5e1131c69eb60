"""The samplers of `np.random` that give integers."""

import math
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._ops import formulas, sampling
from hybrid._ops.attributes import Floats, Hint
from hybrid._ops.creation import Extent, Extents
from hybrid._ops.numpy.defining import numpy_operator
from hybrid._ops.numpy.promotion import INT64
from hybrid._ops.registry import Attrs, OpContext
from hybrid_ir import DType, Tensor


@numpy_operator("_npi_random_randint", numbers_vary=True, takes_extents=["low", "high", "shape"])
def randint(*, low: int, high: int, shape: Extents = (), dtype: DType = INT64, context: OpContext) -> Tensor:
    """Integers from [low, high)."""
    return sampling.integers_between(low, high, shape, dtype, context)


def _choice_inputs(attrs: Attrs) -> Sequence[str]:
    return ("input1", "input2")[: (attrs["a"] is None) + attrs["weighted"]]


def _without_replacement(key: Tensor, chances: Tensor, count: int) -> Tensor:
    """The first to finish, of waits that are exponential at these rates."""
    waits = sampling.exponential(key, chances.shape, abs(chances))
    return ir.ArgSort()(waits)[:count]


@numpy_operator("_npi_choice", used_inputs=_choice_inputs, numbers_vary=True, takes_extents=["a", "size"])
def choice(
    input1: Tensor | None = None,
    input2: Tensor | None = None,
    *,
    a: Extent | None,
    size: Extents | None,
    ctx: Hint = "",
    replace: bool = True,
    weighted: bool = False,
    context: OpContext,
) -> Tensor:
    """Positions below `a`, or else along the first input. If `weighted`, the last input has their chances."""
    inputs = [x for x in (input1, input2) if x is not None]
    if a is None:
        formulas.require_rank("a", inputs[0], 1)
        a = inputs[0].shape[0]
    shape = size or ()
    count = math.prod(shape)
    if weighted:
        formulas.require_shape("p", inputs[-1], (a,))
    if not replace and count > a:
        raise ir.ShapeError(f"cannot draw {count} of {a} without replacement")
    if a == 0:
        if count:
            raise ir.ShapeError("there is nothing to draw from")
        return ir.full(shape, 0, INT64)
    if not weighted:
        if replace:
            return sampling.integers_between(0, a, shape, INT64, context)
        return sampling.permutation(context.next_key(), a)[:count].reshape(shape)
    chances = inputs[-1].astype("float64")
    if replace:
        return sampling.positions_by_chance(context.next_key(), chances[None], count).astype(INT64).reshape(shape)
    return _without_replacement(context.next_key(), chances, count).reshape(shape)


@numpy_operator(
    "_npi_multinomial",
    used_inputs=lambda attrs: ["a"] if attrs["pvals"] is None else [],
    numbers_vary=True,
    takes_extents=["n", "size"],
)
def multinomial(
    a: Tensor | None = None, *, n: Extent, pvals: Floats | None = None, size: Extents | None = None, context: OpContext
) -> Tensor:
    """How often each outcome comes in `n` trials. The last has the chance that the others leave."""
    given = ir.constant(pvals, "float64") if a is None else a.astype("float64")
    formulas.require_rank("pvals", given, 1, 1)
    shape, outcomes = size or (), given.shape[0]
    is_last = ir.equal(ir.iota(outcomes), outcomes - 1)
    chances = ir.where(is_last, ir.maximum(1 - ir.where(is_last, 0, given).sum(), 0), given)
    runs = math.prod(shape)
    drawn = sampling.positions_by_chance(context.next_key(), chances[None], runs * n).astype(INT64).reshape((runs, n))
    return formulas.scatter((runs, outcomes), drawn, ir.full(drawn.shape, 1, INT64), 1).reshape((*shape, outcomes))

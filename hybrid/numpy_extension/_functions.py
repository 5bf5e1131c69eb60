"""The functions of `npx` whose arguments are not just those of an operator."""

import functools
from typing import Any

from hybrid._array import functions
from hybrid._base.context import Context
from hybrid._numpy.array import ndarray
from hybrid._numpy.calls import call, kind_for
from hybrid._numpy.symbol import NumpySymbol


def arange_like(
    data: Any,
    start: float = 0,
    step: float = 1,
    repeat: int = 1,
    ctx: Context | None = None,
    axis: int | None = None,
    out: Any = None,
    **labels: Any,
) -> Any:
    """Numbers from `start`, in the shape of `data` or as many as its `axis` is long."""
    return call(
        "_contrib_arange_like", data, start=start, step=step, repeat=repeat, axis=axis, out=out, ctx=ctx, **labels
    )


def constraint_check(x: Any, msg: str = "Constraint violated.") -> Any:
    """True if all of `x` is, and otherwise ValueError. A hybridized block checks only if it uses the result."""
    return call("_npx_constraint_check", x, msg=msg)


def gelu(data: Any, out: Any = None, **labels: Any) -> Any:
    """`x / 2 * (1 + erf(x / sqrt(2)))`."""
    return call("_npx_leaky_relu", data, act_type="gelu", out=out, **labels)


def nonzero(a: Any) -> Any:
    """The coordinates of the elements that are not zero, as one int64 array of shape (count, rank)."""
    return call("_npx_nonzero", a)


def reshape(a: Any, newshape: Any, reverse: bool = False, order: str = "C") -> Any:
    """Another shape, in which 0 is a length and negative numbers are codes, read from the right if `reverse`.

    -1 infers an axis, -2 keeps one, -3 drops one of length 1, -4 keeps the rest, -5 merges two, and -6 splits one into
    the next two numbers.
    """
    return call("_npx_reshape", a, newshape=newshape, reverse=reverse, order=order)


_ROTARY = {kind: functions.contrib(kind._frontend)["rotary_embedding"] for kind in (ndarray, NumpySymbol)}


@functools.wraps(_ROTARY[ndarray], assigned=["__doc__"])
def rotary_embedding(data: Any, *arguments: Any, **keywords: Any) -> Any:
    return _ROTARY[NumpySymbol if kind_for([data]) is NumpySymbol else ndarray](data, *arguments, **keywords)

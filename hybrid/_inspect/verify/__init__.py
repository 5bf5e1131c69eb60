"""`verify`: compiled code beside the interpreter, and the first layer at which they part."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from hybrid._array.ndarray import NDArray
from hybrid._inspect.passes import Pass, inspect_passes
from hybrid._inspect.verify.rounding import Tolerance
from hybrid._inspect.verify.search import Difference, first_difference
from hybrid._inspect.verify.trial import Trial, Variable
from hybrid._jit.inference import as_arguments

__all__ = ["Tolerance", "Trial", "Variable", "checked_tolerance", "difference_in_call", "first_difference", "verify"]


def verify(
    net: Callable[..., Any],
    /,
    *inputs: Any,
    training: bool = True,
    rtol: float | None = None,
    atol: float = 0.0,
    **keywords: Any,
) -> Literal[True]:
    """Run `net(*inputs, **keywords)` compiled and interpreted. Return True, or raise an AssertionError that names the
    first layer whose values or gradients differ.

    It checks inference and, if `training`, the recorded forward and backward passes. An element may be off by
    `atol + rtol * abs(interpreted)`, plus what rounding explains. By default `rtol` follows the dtype. If shapes
    depend on data, it checks each stage in turn.
    """
    tolerance = checked_tolerance(rtol, atol)
    if difference := difference_in_call(net, *as_arguments(net, inputs, keywords), training, tolerance):
        raise AssertionError(str(difference))
    return True


def difference_in_call(
    net: Callable[..., Any], arguments: Sequence[Any], arrays: Sequence[NDArray], training: bool, tolerance: Tolerance
) -> Difference | None:
    """The first, in inference and then in training."""
    for mode in (False, True) if training else (False,):
        found = inspect_passes(net, arguments, arrays, mode, functools.partial(_check, mode, tolerance))
        if difference := next(filter(None, found), None):
            return difference
    return None


def checked_tolerance(rtol: float | None, atol: float) -> Tolerance:
    for name, value in ("rtol", rtol or 0), ("atol", atol):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number from 0 up, not {value}")
    return Tolerance(rtol, atol)


def _check(training: bool, tolerance: Tolerance, program: Pass) -> Difference | None:
    given = zip(program.inference.input_names, program.inputs, strict=True)
    inputs = [Variable(name, x._data, x.grad is not None) for name, x in given]
    weights = [Variable(x.name, x._predicted()._data, x.grad_req != "null") for x in program.parameters]
    trials = Trial.each(program.inference.graph, program.heads, inputs, weights, training, program.values)
    return next(filter(None, (first_difference(trial, tolerance) for trial in trials)), None)

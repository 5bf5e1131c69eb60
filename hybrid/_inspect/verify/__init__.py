"""`verify`: compiled code beside the interpreter, and the first layer at which they part."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from hybrid._array.ndarray import NDArray
from hybrid._exec.versions import Choice
from hybrid._inspect.verify.rounding import Tolerance
from hybrid._inspect.verify.search import first_difference
from hybrid._inspect.verify.trial import Trial, Variable
from hybrid._jit.inference import as_arguments
from hybrid._jit.recording import Traced, inspect_call

__all__ = ["Tolerance", "Trial", "Variable", "checked_tolerance", "first_difference", "verify"]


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
    `atol + rtol * abs(interpreted)`, plus what rounding explains. By default `rtol` follows the dtype.
    """
    tolerance = checked_tolerance(rtol, atol)
    arguments, arrays = as_arguments(net, inputs, keywords)
    for mode in (False, True) if training else (False,):
        inspect_call(net, arguments, mode, functools.partial(_check, arrays, mode, tolerance))
    return True


def checked_tolerance(rtol: float | None, atol: float) -> Tolerance:
    for name, value in ("rtol", rtol or 0), ("atol", atol):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number from 0 up, not {value}")
    return Tolerance(rtol, atol)


def _check(arrays: Sequence[NDArray], training: bool, tolerance: Tolerance, choice: Choice[Traced]) -> None:
    traced = choice.version
    inputs = [Variable(name, x._data, x.grad is not None) for name, x in zip(traced.input_names, arrays, strict=True)]
    weights = [Variable(x.name, x.data()._data, x.grad_req != "null") for x in traced.parameters]
    for trial in Trial.each(traced.graph, traced.heads, inputs, weights, training, choice.values):
        if difference := first_difference(trial, tolerance):
            raise AssertionError(str(difference))

"""`verify`: compiled code beside the interpreter, and the first layer at which they part."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from hybrid._array.ndarray import NDArray
from hybrid._inspect.verify.rounding import Tolerance
from hybrid._inspect.verify.search import first_difference
from hybrid._inspect.verify.trial import Trial, Variable
from hybrid._jit.inference import as_arguments
from hybrid._jit.recording import trace_as_called

__all__ = ["Tolerance", "Trial", "Variable", "checked_tolerance", "first_difference", "verify"]


def verify(
    net: Callable[..., Any], *inputs: Any, training: bool = True, rtol: float | None = None, atol: float = 0.0
) -> Literal[True]:
    """Run `net(*inputs)` compiled and interpreted. Return True, or raise an AssertionError that names the first layer
    whose values or gradients differ.

    It checks inference and, if `training`, the recorded forward and backward passes. An element may be off by
    `atol + rtol * abs(interpreted)`, plus what rounding explains. By default `rtol` follows the dtype.
    """
    tolerance = checked_tolerance(rtol, atol)
    arguments, arrays = as_arguments(inputs)
    for mode in (False, True) if training else (False,):
        for trial in _trials(net, arguments, arrays, mode):
            if difference := first_difference(trial, tolerance):
                raise AssertionError(str(difference))
    return True


def checked_tolerance(rtol: float | None, atol: float) -> Tolerance:
    for name, value in ("rtol", rtol or 0), ("atol", atol):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number from 0 up, not {value}")
    return Tolerance(rtol, atol)


def _trials(
    net: Callable[..., Any], arguments: Sequence[Any], arrays: Sequence[NDArray], training: bool
) -> Iterator[Trial]:
    _, traced, sizes, _ = trace_as_called(net, arguments, training)
    inputs = [Variable(name, x._data, x.grad is not None) for name, x in zip(traced.input_names, arrays, strict=True)]
    weights = [Variable(x.name, x.data()._data, x.grad_req != "null") for x in traced.parameters]
    return Trial.each(traced.graph, traced.heads, inputs, weights, training, sizes)

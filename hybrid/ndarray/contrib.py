"""Operators that MXNet keeps under `contrib`: detection, resampling and control flow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid._array import structures, tape
from hybrid._array.namespace import populate
from hybrid._base import modes
from hybrid._numpy import control_flow as on_numpy
from hybrid._numpy.kinds import holds_numpy
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray

_call = NDArray._frontend.call


def _step_output(output: NDArray) -> NDArray:
    """As in a compiled loop, an output whose gradient is all zeros counts as unused, unless that is differentiated."""

    def unless_zero(seed: NDArray) -> NDArray | None:
        return seed if modes.current.recording or seed._data.any() else None

    return tape.record_linear("a loop's output", output, output.detach(), unless_zero)


def _stacked(steps: Sequence[Any], length: int) -> Any:
    """The outputs of all steps, joined along a new first axis that zeros fill up to `length`."""
    columns = zip(*(structures.leaves(step, NDArray, "a step's output") for step in steps), strict=True)
    padded = (
        [*map(_step_output, column), *[column[0].detach().zeros_like()] * (length - len(steps))] for column in columns
    )
    return structures.shaped_like(steps[0], (_call("stack", *column) for column in padded))


def foreach(body: Callable[[Any, Any], tuple[Any, Any]], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run `body(rows, states) -> (outputs, states)` along the first axis of `data`.

    Returns the stacked outputs and the last states. Each of these is an array or a nested list of arrays.
    """
    if holds_numpy([data, init_states]):
        return on_numpy.foreach(foreach, body, data, init_states)
    sequences = structures.leaves(data, NDArray, "data")
    structures.leaves(init_states, NDArray, "init_states")
    lengths = {len(sequence) for sequence in sequences}
    if len(lengths) != 1 or 0 in lengths:
        raise MXNetError(f"foreach needs data of one positive length, not {[x.shape for x in sequences]}")
    states, steps = init_states, []
    for position in range(len(sequences[0])):
        outputs, states = body(structures.shaped_like(data, (x[position] for x in sequences)), states)
        steps.append(outputs)
    return _stacked(steps, len(steps)), states


def while_loop(
    cond: Callable[..., Any], func: Callable[..., tuple[Any, Any]], loop_vars: Any, max_iterations: int | None = None
) -> tuple[Any, Any]:
    """Run `func(*loop_vars) -> (outputs, loop_vars)` while `cond(*loop_vars)` holds, at most `max_iterations` times.

    Returns the outputs, stacked and padded with zeros to `max_iterations` rows, and the last loop variables.
    """
    if holds_numpy(loop_vars):
        return on_numpy.while_loop(while_loop, cond, func, loop_vars, max_iterations)
    limit = structures.iteration_limit(max_iterations)
    structures.leaves(loop_vars, NDArray, "loop_vars")
    steps: list[Any] = []
    while len(steps) < limit and cond(*structures.arguments(loop_vars)):
        outputs, new_vars = func(*structures.arguments(loop_vars))
        loop_vars = structures.same_count(loop_vars, new_vars, NDArray, "loop_vars")
        steps.append([] if outputs is None else outputs)
    return _stacked(steps, limit) if steps else [], loop_vars


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """`then_func()` if the one element of `pred` is not zero, and else `else_func()`."""
    return then_func() if pred else else_func()


def boolean_mask(data: NDArray, index: NDArray, axis: int = 0) -> NDArray:
    """The positions along `axis` where `index` is not zero. Values decide the shape, so it is eager only."""
    if index.shape != (data.shape[axis],):
        raise MXNetError(f"boolean_mask: index {index.shape} does not match axis {axis} of {data.shape}")
    chosen: NDArray = _call("take", data, NDArray(np.flatnonzero(index.asnumpy()), data.context), axis=axis)
    return chosen


__all__, __getattr__, __dir__ = populate(
    globals(), NDArray._frontend, "contrib", own=["boolean_mask", "cond", "foreach", "while_loop"]
)

"""Sequences as one array or as a list of steps, and their first states."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from hybrid import ndarray, symbol
from hybrid._base import modes
from hybrid._jit import tracing
from hybrid._numpy import kinds


def frontend(value: Any) -> Any:
    first = value[0] if isinstance(value, list | tuple) else value
    return symbol if isinstance(first, symbol.Symbol) else ndarray


def is_whole(sequence: Any) -> bool:
    """Whether it is one array, and no list of steps."""
    return not isinstance(sequence, list | tuple)


def time_axis(layout: str) -> int:
    if layout.find("T") not in (0, 1) or layout.find("N") not in (0, 1):
        raise ValueError(f"layout must begin with TN or NT, not be {layout!r}")
    return layout.find("T")


def steps_of(inputs: Any, length: int | None, axis: int) -> list[Any]:
    if isinstance(inputs, list | tuple):
        found = len(inputs)
    else:
        found = length if length and frontend(inputs) is symbol else inputs.shape[axis]
    if length not in (None, found):
        raise ValueError(f"length is {length}, but the sequence has {found} steps")
    if isinstance(inputs, list | tuple):
        return list(inputs)
    parts = frontend(inputs).split(inputs, axis=axis, num_outputs=found, squeeze_axis=True)
    return [parts] if found == 1 else list(parts)


def if_current(kept: Any, inputs: Any) -> Any:
    """What a cell has `kept` from its last step, or None if that step belongs to another trace than `inputs`."""
    if kept is None or frontend(kept) is not frontend(inputs):
        return None
    trace = tracing.current.trace
    is_stale = trace and isinstance(kept, symbol.Symbol) and kept._entry.node not in reversed(trace.nodes)
    return None if is_stale else kept


def zero_states(block: Any, sample: Any, batch_axis: int) -> list[Any]:
    """The first states of `block` for the batch `sample`. In a graph, the batch size is left to shape inference."""
    if frontend(sample) is ndarray:
        states = block.begin_state(sample.shape[batch_axis], func=ndarray.zeros, ctx=sample.context, dtype=sample.dtype)
    else:
        states = block.begin_state(0, func=symbol.zeros, **({"dtype": sample.dtype} if tracing.current.trace else {}))
    # The mode decides the kind of new states.
    return list(kinds.as_numpy(states) if sample._is_numpy else kinds.as_classic(states) if _is_numpy() else states)


def make_state(func: Callable[..., Any], name: str, info: Mapping[str, Any] | None, more: Mapping[str, Any]) -> Any:
    arguments = {key: value for key, value in {**(info or {}), **more}.items() if key != "__layout__"}
    if func in (ndarray.zeros, symbol.zeros) or _takes_name(func):
        arguments["name"] = name
    if not _is_numpy():
        return func(**arguments)
    # A block without `hybrid_forward` has no `F.zeros` to pass.
    return kinds.as_numpy((symbol.zeros if func is ndarray.zeros and tracing.means_arrays() else func)(**arguments))


def _is_numpy() -> bool:
    return modes.current.np_array or modes.current.in_traced_forward


def _takes_name(func: Callable[..., Any]) -> bool:
    """The functions of `mx.np` do not."""
    parameters = inspect.signature(func).parameters
    return "name" in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())

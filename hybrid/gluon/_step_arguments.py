"""How a TrainStep hands a batch to its net and its loss, and finds the loss in what they return."""

from collections.abc import Callable, Mapping
from typing import Any

from hybrid._jit.arguments import Arguments, joined
from hybrid._jit.owners import formals_of


def step_arguments(
    net: Callable[..., Any], loss: Callable[..., Any] | None, data: Any, label: Any
) -> tuple[Arguments, Arguments]:
    """Those of the net, and those that follow its outputs in the call of the loss, or else follow the data."""
    (args, kwargs), (labels, named_labels) = _spread(net, data), _spread(net if loss is None else loss, label)
    if not kwargs and not named_labels:
        return args, labels
    if loss is not None:
        return formals_of(net).bind(args, kwargs), joined(labels, dict(sorted(named_labels.items())))
    if kwargs and labels:
        raise TypeError("TrainStep: with loss=None, the label must go by keyword if the data does; put it in the dict")
    return formals_of(net).bind((*args, *labels), dict(**kwargs, **named_labels)), ()


def _spread(function: Callable[..., Any], value: Any) -> tuple[Arguments, Mapping[str, Any]]:
    if isinstance(value, Mapping):
        return formals_of(function).spread(value)
    return tuple(value) if isinstance(value, tuple | list) else () if value is None else (value,), {}


def loss_first(result: Any) -> Any:
    """`result`, such that its first array is the one to minimise."""
    if not isinstance(result, dict) or len(result) < 2:
        return result
    if "loss" not in result:
        raise TypeError(f"TrainStep minimises the item 'loss' of a dict, but this one has {list(result)!r:.200}")
    return type(result)({"loss": result["loss"], **result})

"""`contrib`'s loops and branch on the arrays of `mx.np`.

A classic array has at least one axis, so each value passes through the classic operator with a first axis of 1.
"""

from collections.abc import Callable
from typing import Any

from hybrid._array.methods import OperatorMethods
from hybrid._jit import nesting
from hybrid._numpy.functions.shapes import expand_dims


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    return nesting.map_values(lambda x: function(x.as_np_ndarray()) if isinstance(x, OperatorMethods) else x, value)


def _packed(value: Any, axis: int = 0) -> Any:
    return _each(lambda x: expand_dims(x, axis).as_nd_ndarray(), value)


def _unpacked(value: Any, axis: int = 0) -> Any:
    return _each(lambda x: x.squeeze(axis), value)


def _on_packed(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _packed(function(*_unpacked(args)))


def foreach(
    classic: Callable[..., Any], body: Callable[..., Any], data: Any, states: Any, *more: Any
) -> tuple[Any, Any]:
    outputs, states = classic(_on_packed(body), _packed(data, 1), _packed(states), *more)
    return _unpacked(outputs, 1), _unpacked(states)


def while_loop(
    classic: Callable[..., Any], cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, *more: Any
) -> tuple[Any, Any]:
    outputs, loop_vars = classic(_on_packed(cond), _on_packed(func), _packed(loop_vars), *more)
    return _unpacked(outputs, 1), _unpacked(loop_vars)


def cond(
    classic: Callable[..., Any], pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], *more: Any
) -> Any:
    # MXNet runs a file's branch only on a float32 condition.
    flag = pred.astype("bool").astype("float32")
    return _unpacked(classic(_packed(flag), _on_packed(then_func), _on_packed(else_func), *more))

"""Running code that is written in the classic operators on the arrays of `mx.np`."""

import functools
from collections.abc import Callable
from typing import Any

from hybrid._array.methods import OperatorMethods
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._jit import nesting
from hybrid._numpy.values import Function, NumpyMethods

_MAY_HOLD = (NumpyMethods, list, tuple, dict)


def holds_numpy(value: Any) -> bool:
    return nesting.holds(NumpyMethods, value)


def as_classic(value: Any) -> Any:
    """With classic views of all the arrays or symbols in it."""
    return nesting.map_values(lambda x: x.as_nd_ndarray() if isinstance(x, OperatorMethods) else x, value)


def as_numpy(value: Any) -> Any:
    return nesting.map_values(lambda x: x.as_np_ndarray() if isinstance(x, OperatorMethods) else x, value)


def on_classic_views(function: Function) -> Function:
    """`function` takes the arrays of `mx.np` too, and then gives such arrays. Blocks that it calls get them back.

    Arguments by position decide, if they hold arrays: a block's weights come by keyword, and may be of either kind.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if type(value) is not NDArray and isinstance(value, _MAY_HOLD) and holds_numpy(value):
                break
        else:
            return function(*args, **kwargs)
        gives_numpy = holds_numpy(args) or not nesting.holds(OperatorMethods, args)
        with modes.Setting("in_classic_layer", gives_numpy or modes.current.in_classic_layer):
            result = function(*as_classic(args), **as_classic(kwargs))
        return as_numpy(result) if gives_numpy else result

    return wrapper  # type: ignore[return-value]


def outside_classic_layer(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a block from such a function, with the kind of array that the user gave."""
    with modes.Setting("in_classic_layer", False):
        return as_classic(function(*as_numpy(args), **as_numpy(kwargs)))


def with_given_kind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call code that may be the user's, and is no block, from a function that may be on classic views."""
    if modes.current.in_classic_layer:
        return outside_classic_layer(function, *args, **kwargs)
    return function(*args, **kwargs)

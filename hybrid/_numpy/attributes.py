"""The arguments of `mx.np` that operators take as numbers, such as axes, shapes and bounds."""

from typing import Any

import numpy as np

from hybrid._array import tape
from hybrid._array.methods import OperatorMethods
from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError

_FLOATS = frozenset([float, np.float16, np.float32, np.float64])
_PLAIN = frozenset([int, bool, str, type(None)])


def as_numbers(value: Any) -> Any:
    """With Python's numbers in place of any array in it."""
    if type(value) in _PLAIN:
        return value
    if type(value) in (tuple, list):
        return tuple(map(as_numbers, value))
    if isinstance(value, NDArray) and value._data.dtype.kind == "f" and tape.is_recorded(value):
        raise MXNetError("this argument is taken as a number, and gets no gradient; if none is needed, detach() it")
    if isinstance(value, OperatorMethods):
        value = value.asnumpy()
    return value.tolist() if isinstance(value, np.ndarray) else value


def as_number(value: Any) -> Any:
    """As `as_numbers`, where an array of one element stands for that."""
    numbers = as_numbers(value)
    return np.asarray(numbers).item() if isinstance(value, OperatorMethods | np.ndarray) else numbers


def plain_attributes(attrs: dict[str, Any]) -> dict[str, Any]:
    """`attrs` itself, with what an eager call can keep its program under."""
    for name, value in attrs.items():
        if type(value) not in _PLAIN:
            value = as_numbers(value)
            # As a number, it would be the same key as 0.0.
            attrs[name] = "-0.0" if type(value) in _FLOATS and value == 0 and np.signbit(value) else value
    return attrs

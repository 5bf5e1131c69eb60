"""Python's numbers and lists as arguments of `mx.np`, where making float32 arrays of them would lose something."""

from typing import Any

import numpy as np

from hybrid._jit import nesting
from hybrid._numpy.array import ndarray
from hybrid._numpy.calls import call, operands
from hybrid._numpy.values import NumpyMethods, is_number
from hybrid._ops.numpy import promotion


def is_scalar(value: object) -> bool:
    """Whether it is a number or a boolean. A function of those alone gives what NumPy's gives."""
    return isinstance(value, int | float | np.generic)


def unrounded(value: Any) -> Any:
    """A list of numbers as NumPy's array, of int64 or float64. Anything else is left as it is."""
    is_plain_list = isinstance(value, list | tuple | range) and not nesting.holds(NumpyMethods, value)
    return np.asarray(value) if is_plain_list else value


def number_beside(array: Any, number: Any) -> Any:
    """An array without axes, in the dtype that the number takes in arithmetic with `array`."""
    is_int = isinstance(number, int | np.integer)
    dtype = promotion.beside_number(array.dtype, is_int) if type(array) is ndarray else None
    # Without the operator, a new number needs no new trace.
    if dtype is not None and dtype.kind == "f" and abs(float(number)) <= float(np.finfo(dtype).max):
        return ndarray(np.array(number, dtype), array.context)
    return call("_np_number_beside", array, scalar=number, is_int=is_int)


def pair(x1: Any, x2: Any, *others: Any) -> list[Any]:
    """As `operands`, but a number among the first two takes its dtype from the other."""
    if is_number(x1) == is_number(x2):
        return operands(x1, x2, *others)
    if is_number(x1):
        x2, *rest = operands(x2, *others)
        return [number_beside(x2, x1), x2, *rest]
    x1, *rest = operands(x1, *others)
    return [x1, number_beside(x1, x2), *rest]

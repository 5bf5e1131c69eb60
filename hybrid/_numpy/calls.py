"""Calling an operator of `mx.np` or `mx.npx`: at once on arrays, or as a node if there are symbols."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

from hybrid._array.methods import OperatorMethods
from hybrid._array.ndarray import NDArray
from hybrid._base.context import Context
from hybrid._jit import nesting, tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.array import ndarray
from hybrid._numpy.attributes import plain_attributes
from hybrid._numpy.symbol import NumpySymbol
from hybrid._numpy.values import NumpyMethods, is_number
from hybrid._ops import OPERATORS


class _Caller(threading.local):
    is_symbolic = False  # whether the function was reached through `sym`


_caller = _Caller()


def kind_for(values: Iterable[Any] = ()) -> type[NumpyMethods]:
    """What a function of these values gives. With no array among them, it is a symbol while a block is traced."""
    has_array = False
    for value in values:
        if isinstance(value, NDArray):
            has_array = True
        elif nesting.holds(Symbol, value):
            return NumpySymbol
    return NumpySymbol if not has_array and (_caller.is_symbolic or tracing.means_arrays()) else ndarray


def operands(*values: Any) -> list[Any]:
    """All as arrays, or all as symbols. Lists, numbers and NumPy's arrays are converted, and None stays."""
    kind = kind_for(values)
    return [value if type(value) is kind or value is None else kind._operand(value, beside=values) for value in values]


def operand(value: Any) -> Any:
    return value if type(value) is ndarray else kind_for([value])._operand(value)


def call(name: str, /, *inputs: Any, out: Any = None, ctx: Context | None = None, **attrs: Any) -> Any:
    """The result of an operator, or a list of its results. Without `ctx`, they go beside the inputs."""
    if ctx is not None:  # a call without it can take the shortcut of light calls
        attrs["ctx"] = ctx
    kind, operator = kind_for(inputs), OPERATORS[name]
    given = [
        x
        if type(x) is kind or (x is None and operator.used_inputs)
        else kind._operand(x, f"an input of {name}", inputs)
        for x in inputs
    ]
    result = kind._frontend.bind(operator, given, plain_attributes(attrs))
    return result if out is None else into(out, result, name)


def combine(name: str, x1: Any, x2: Any, out: Any = None) -> Any:
    """A function of two elements, from `_ops/numpy/arithmetic.py`. Either operand may be a Python number."""
    if not isinstance(x1, OperatorMethods) and not is_number(x2):
        result = operand(x2)._combine(name, x1, reflected=True)
    else:
        result = operand(x1)._combine(name, x2)
    return result if out is None else into(out, result, name)


def into(out: Any, result: Any, name: str) -> Any:
    """`result`, or `out` after it has been written there, if that is not None."""
    if out is None:
        return result
    if isinstance(out, Symbol) or isinstance(result, Symbol):
        raise tracing.untraceable("out=", "Use the function's result")
    ndarray._frontend.require_own(out, f"{name}: out")
    return out._assign(result, name)


def symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` for `sym.np` or `sym.npx`, where even what takes no array gives a symbol."""

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        outer, _caller.is_symbolic = _caller.is_symbolic, True
        try:
            return function(*arguments, **keywords)
        finally:
            _caller.is_symbolic = outer

    return wrapper

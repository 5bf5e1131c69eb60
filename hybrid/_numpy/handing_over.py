"""Functions of `mx.np` that NumPy computes. They run only eagerly, and have no gradient."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid._array import tape
from hybrid._array.ndarray import NDArray
from hybrid._base.context import _resolve
from hybrid._base.errors import MXNetError
from hybrid._jit import nesting, tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.array import from_numpy, ndarray
from hybrid._numpy.calls import into, kind_for
from hybrid._numpy.symbol import constant
from hybrid._ops.creation import FLOAT32
from hybrid_ir import Array, DType


def leaves_of(value: Any) -> list[Any]:
    """All in `value` that is no list, tuple or dict."""
    found: list[Any] = []
    nesting.map_values(found.append, value)
    return found


def read_only(value: Any) -> Any:
    """With NumPy's views in place of the arrays in it. They cannot be written, since that would pass the tape by."""

    def view(leaf: Any) -> Any:
        if not isinstance(leaf, NDArray):
            return leaf
        data = leaf._data.view()
        data.flags.writeable = False
        return data

    return nesting.map_values(view, value)


def refuse_lost_gradient(name: str, inputs: Any) -> None:
    """For a float result that NumPy computes from `inputs`."""
    if any(isinstance(x, NDArray) and tape.is_recorded(x) for x in leaves_of(inputs)):
        raise MXNetError(f"{name} is computed by NumPy and has no gradient; if none is needed, give it x.detach()")


def _with_callbacks(name: str, value: Any) -> Any:
    """The functions in `value` take our arrays, and may give them."""

    def bridged(callback: Any) -> Any:
        def call_back(*arguments: Any, **keywords: Any) -> Any:
            given, named = nesting.map_values(
                lambda x: from_numpy(x) if isinstance(x, np.ndarray) else x, (arguments, keywords)
            )
            result = callback(*given, **named)
            floats = [x for x in leaves_of(result) if isinstance(x, NDArray) and x._data.dtype.kind == "f"]
            refuse_lost_gradient(name, floats)
            return read_only(result)

        return call_back if callable(callback) and not isinstance(callback, type) else callback

    return nesting.map_values(bridged, value)


def _float_dtype(given: list[Any]) -> DType | None:
    """That of float results, by the rule of promotion. None if the call names one itself."""
    names_dtype = (isinstance(x, np.dtype | type) or (isinstance(x, str) and x.startswith("float")) for x in given)
    if any(names_dtype):
        return None
    arrays = [x for x in given if isinstance(x, NDArray | np.ndarray)] or given
    floats = [x.dtype for x in arrays if isinstance(getattr(x, "dtype", None), np.dtype) and x.dtype.kind == "f"]
    return np.result_type(*floats or [FLOAT32])


def handed_over(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """A function of `mx.np` from one that takes and gives NumPy's arrays. By default it has the same name."""
    name = name or function.__name__

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None)
        if "overwrite_input" in keywords:
            keywords["overwrite_input"] = False  # it only permits that, and the views cannot be written
        given = leaves_of((arguments, keywords))
        if any(isinstance(x, Symbol) for x in given):
            raise tracing.untraceable(f"np.{name}, which NumPy computes,", "Use other functions of np")
        arrays = [x for x in given if isinstance(x, NDArray)]
        for array in arrays:
            ndarray._frontend.require_own(array, f"an input of {name}")
        float_dtype = _float_dtype(given) if keywords.get("dtype") is None else None

        def adopt(result: Any) -> Any:
            if not isinstance(result, np.ndarray | np.generic):
                return result
            values: Array = np.asarray(result)
            if values.dtype.kind not in "biuf":
                raise TypeError(f"{name}: the result is {values.dtype}, which no array of mx.np can hold")
            if values.dtype.kind == "f":
                refuse_lost_gradient(name, arrays)
                values = values if float_dtype is None else values.astype(float_dtype, copy=False)
            if kind_for(arrays) is not ndarray:
                return constant(values)
            return from_numpy(values, arrays[0].context if arrays else _resolve(None))

        by_position, by_name = _with_callbacks(name, read_only((arguments, keywords)))
        return into(out, nesting.map_values(adopt, function(*by_position, **by_name)), name)

    is_ours = getattr(function, "__module__", "").startswith("hybrid.")
    summary = inspect.getdoc(function) if is_ours else f"As `numpy.{name}`."
    wrapper.__doc__ = f"{summary} NumPy computes it: only eagerly, and without a gradient."
    wrapper.__name__ = wrapper.__qualname__ = name
    vars(wrapper).update(is_handed_over=True)
    if not isinstance(function, np.ufunc):
        vars(wrapper).update(__wrapped__=function)  # for its signature
    return wrapper

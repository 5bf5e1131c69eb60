"""NumPy's functions on our arrays: ours of the same name if that can take the call, and otherwise NumPy's own."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError
from hybrid._jit import nesting, tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.array import ndarray
from hybrid._numpy.handing_over import leaves_of, read_only, refuse_lost_gradient
from hybrid._numpy.symbol import NumpySymbol
from hybrid._numpy.values import NumpyMethods

Function = Callable[..., Any]
Keywords = dict[str, Any]

_FOLDS = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.add, "accumulate"): np.cumsum,
}
_WRITE_TO_FIRST = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)
# Ours of the same name gives other factors.
_MEAN_OTHERWISE = (np.linalg.svd,)
# How our functions say that they cannot take a call. If it is simply wrong, NumPy will say so too.
_REFUSALS = (TypeError, ValueError, NotImplementedError, MXNetError)
# For each of NumPy's modules, the names of its counterpart.
_scopes: dict[ModuleType, Mapping[str, Any]] = {}


def install(main: Mapping[str, Any], linalg: Mapping[str, Any]) -> None:
    """Give the arrays and the symbols NumPy's protocols, which lead to these functions."""
    _scopes.update({np: main, np.linalg: linalg})
    for kind in ndarray, NumpySymbol:
        for name, protocol in ("__array_ufunc__", _array_ufunc), ("__array_function__", _array_function):
            setattr(kind, name, protocol)


def _counterpart(function: Any) -> Function | None:
    name = function.__name__
    for module, scope in _scopes.items():
        if vars(module).get(name) is function and function not in _MEAN_OTHERWISE:
            return scope.get(name)
    return None


def _array_ufunc(self: NumpyMethods, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
    function = ufunc if method == "__call__" else _FOLDS.get((ufunc, method))
    ours = function and _counterpart(function)
    # Our functions would make float32 of a list.
    inputs = tuple(np.asarray(x) if isinstance(x, list) and not nesting.holds(NumpyMethods, x) else x for x in inputs)
    named = dict(keywords) if method == "__call__" else {"axis": 0, **keywords}
    if len(named.get("out", ())) == 1:
        named["out"] = named["out"][0]
    by_ours = ours and functools.partial(ours, *inputs, **named)
    return _dispatch(ufunc.__name__, by_ours, getattr(ufunc, method), inputs, keywords, method == "at")


def _array_function(
    self: NumpyMethods, function: Any, types: Collection[type], arguments: Sequence[Any], keywords: Keywords
) -> Any:
    if not all(issubclass(kind, NumpyMethods | np.ndarray) for kind in types):
        return NotImplemented

    def by_numpy(*given: Any, **named: Any) -> Any:
        # Calling the function itself would come back here, if one of our arrays hides in another kind of container.
        return np.empty(0).__array_function__(function, (np.ndarray,), given, named)

    ours = _counterpart(function)
    by_ours = ours and functools.partial(_with_numpys_order, ours, function, arguments, keywords)
    return _dispatch(function.__name__, by_ours, by_numpy, arguments, keywords, function in _WRITE_TO_FIRST)


@functools.cache
def _options(function: Function) -> dict[int, str]:
    """The names of the optional arguments that may go by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # it is written in C
        return {}
    return {
        at: p.name for at, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not p.empty
    }


def _with_numpys_order(ours: Function, function: Function, arguments: Sequence[Any], keywords: Keywords) -> Any:
    """Options go by name, since MXNet's order is not always NumPy's."""
    options = _options(function)
    named = {options[at]: value for at, value in enumerate(arguments) if at in options}
    required = arguments[: len(arguments) - len(named)]
    if any(x is None for x in leaves_of(required)):
        raise TypeError(f"{function.__name__}: None cannot be an array")
    return ours(*required, **named, **keywords)


def _is_foreign(value: Any) -> bool:
    """Whether it is an array that has more than its numbers, such as a mask or an index, which ours would drop."""
    is_plain = type(value) is np.ndarray or isinstance(value, NumpyMethods | np.generic | int | float | type)
    return not is_plain and hasattr(value, "__array__")


def _dispatch(
    name: str,
    by_ours: Callable[[], Any] | None,
    by_numpy: Function,
    arguments: Sequence[Any],
    keywords: Keywords,
    writes_to_first: bool,
) -> Any:
    given = leaves_of((arguments, keywords))
    has_symbols = any(isinstance(x, Symbol) for x in given)
    outs = leaves_of(keywords.get("out"))
    if by_ours and not any(map(_is_foreign, given)) and not any(isinstance(x, np.ndarray) for x in outs):
        try:
            return by_ours()
        except _REFUSALS:
            if has_symbols:
                raise
    if has_symbols:
        raise tracing.untraceable(f"this call of NumPy's {name}", "Use the functions of mx.np")
    return _computed_by_numpy(name, by_numpy, arguments, keywords, writes_to_first)


def _computed_by_numpy(
    name: str, function: Function, arguments: Sequence[Any], keywords: Keywords, writes_to_first: bool
) -> Any:
    """The results are NumPy's own, but for those of our arrays that it was asked to write to."""
    outs = leaves_of(keywords.get("out")) + list(arguments[:writes_to_first])
    targets = [x for x in outs if isinstance(x, NDArray)]
    copies = {id(x): x.asnumpy() for x in targets}
    given, named = read_only(nesting.map_values(lambda x: copies.get(id(x), x), (arguments, keywords)))
    result = function(*given, **named)
    # Writing to one of NumPy's arrays leaves the tape as plainly as `asnumpy` does.
    made = [x for x in leaves_of(result) if not any(x is out for out in outs)] + list(copies.values())
    if any(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc" for x in made):
        refuse_lost_gradient(f"numpy.{name}, called in this way,", (arguments, keywords))
    for target in targets:
        target[...] = copies[id(target)]
    originals = {id(copies[id(x)]): x for x in targets}
    arrays = [x for x in leaves_of((arguments, keywords)) if isinstance(x, NDArray)]

    def delivered(value: Any) -> Any:
        # A view would change with our array, and could not be written.
        is_view = isinstance(value, np.ndarray) and any(np.may_share_memory(value, x._data) for x in arrays)
        return value.copy() if is_view else originals.get(id(value), value)

    return nesting.map_values(delivered, result)

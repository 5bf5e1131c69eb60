"""Filling `npx` and `npx.image` with operators, each made a function when it is first used."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from hybrid._numpy.array import ndarray
from hybrid._numpy.calls import kind_for
from hybrid._numpy.symbol import NumpySymbol
from hybrid._ops import OPERATORS, Operator


def _function(operator: Operator, name: str, module: str) -> Callable[..., Any]:
    of_arrays, of_symbols = (kind._frontend.function(operator, name, module) for kind in (ndarray, NumpySymbol))

    @functools.wraps(of_arrays)
    def function(*arguments: Any, **keywords: Any) -> Any:
        is_eager = kind_for((*arguments, *keywords.values())) is ndarray
        return (of_arrays if is_eager else of_symbols)(*arguments, **keywords)

    return function


def populate(
    scope: dict[str, Any], operators: Mapping[str, str]
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """The new `__all__`, and the `__getattr__` and `__dir__`, of the module whose globals are `scope`.

    `operators` gives the registered name for each public one.
    """
    module, public = scope["__name__"], sorted({*scope["__all__"], *operators})

    def find(name: str) -> Any:
        if name not in operators:
            raise AttributeError(f"module {module!r} has no attribute {name!r}", name=name)
        return scope.setdefault(name, _function(OPERATORS[operators[name]], name, module))

    return public, find, lambda: sorted({*public, *(name for name in scope if name.startswith("__"))})

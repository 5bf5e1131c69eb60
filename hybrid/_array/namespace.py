"""Fills a module such as `nd.contrib` with its operators, each made when it is first used."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from hybrid._array import functions
from hybrid._array.calls import Frontend
from hybrid._ops import OPERATORS, Operator, sparse

_FUNCTIONS = {"": functions.general, "contrib": functions.contrib, "random": functions.random}


class EagerOnlyError(AttributeError):
    """`sym` lacks a function that `nd` has at `path`, such as `contrib.boolean_mask`."""

    path: str


def _operators(family: str) -> dict[str, Operator]:
    if family in ("", "op", "_internal"):
        return {name: found for name, found in OPERATORS.items() if name.startswith("_") == (family == "_internal")}
    prefix = f"_{family}_"
    shared = {name: OPERATORS[name] for name in sparse.SHARED} if family == "sparse" else {}
    return shared | {name.removeprefix(prefix): found for name, found in OPERATORS.items() if name.startswith(prefix)}


def populate(
    scope: dict[str, Any], frontend: Frontend, family: str, own: Sequence[str] = (), eager: Container[str] = ()
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """The `__all__`, `__getattr__` and `__dir__` of the module whose globals are `scope`.

    `own` lists the public names that the module defines itself. Whatever it defines hides an operator of that name.
    For a module of `sym`, `eager` holds the names of its counterpart in `nd`.
    """
    module, operators = scope["__name__"], _operators(family)
    chosen = _FUNCTIONS[family](frontend) if family in _FUNCTIONS else {}
    for name, function in chosen.items():
        function.__module__, function.__name__, function.__qualname__ = module, name, name
        scope.setdefault(name, function)
    public = sorted({*operators, *chosen, *own})

    def find(name: str) -> Any:
        if name in operators:
            return scope.setdefault(name, frontend.function(operators[name], name, module))
        message = f"module {module!r} has no attribute {name!r}"
        if name not in eager:
            raise AttributeError(message, name=name)
        error = EagerOnlyError(message, name=name)
        error.path = f"{family}.{name}" if family else name
        raise error

    return public, find, lambda: sorted({*public, *(name for name in scope if name.startswith("__"))})

"""Filling `sym.np` and `sym.npx` with the functions of `mx.np` and `mx.npx`, each when it is first used."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hybrid._numpy.calls import symbolic


def mirrored(
    eager: ModuleType, scope: dict[str, Any]
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """The `__all__`, `__getattr__` and `__dir__` of the module whose globals are `scope`."""

    def find(name: str) -> Any:
        if name not in eager.__all__:
            raise AttributeError(f"module {scope['__name__']!r} has no attribute {name!r}", name=name)
        found = getattr(eager, name)
        if isinstance(found, ModuleType):
            inner = vars(twin := ModuleType(f"{scope['__name__']}.{name}", found.__doc__))
            inner["__all__"], inner["__getattr__"], inner["__dir__"] = mirrored(found, inner)
            return scope.setdefault(name, twin)
        return scope.setdefault(name, symbolic(found) if inspect.isfunction(found) else found)

    return list(eager.__all__), find, lambda: sorted(eager.__all__)

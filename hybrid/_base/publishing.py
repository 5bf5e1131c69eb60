"""Giving what a private file defines the path by which users know it."""

from typing import Any


def publish(scope: dict[str, Any]) -> None:
    """Make the module whose globals are `scope` the home of each class and function in its `__all__` that has no
    public home yet. Reprs, tracebacks and pickles then name that module, and the private file is free to move.
    """
    for name in scope["__all__"]:
        home = getattr(scope.get(name), "__module__", "")
        if home.startswith("hybrid.") and "._" in home:
            scope[name].__module__ = scope["__name__"]

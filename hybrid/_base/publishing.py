"""Giving what a private file defines the path by which users know it."""

from typing import Any


def publish(scope: dict[str, Any], *unlisted: str) -> None:
    """Make the module whose globals are `scope` the home of the classes and functions in its `__all__` and `unlisted`.

    Reprs, tracebacks and pickles then name that module, and the private file is free to move. What has a public home
    already keeps it.
    """
    for name in (*scope["__all__"], *unlisted):
        home = getattr(scope.get(name), "__module__", "")
        if home.startswith("hybrid.") and "._" in home:
            scope[name].__module__ = scope["__name__"]

"""Putting MXNet's names on our classes and modules."""

import functools
from collections.abc import Callable
from typing import Any


class Default:
    """As a property, but a subclass may assign the name for a use of its own."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else self._read(owner)


def add(owner: Any, **names: Any) -> None:
    """Give a class or a module these names: functions, properties or values. None may replace a name of its own."""
    for name, value in names.items():
        if name in vars(owner):
            raise RuntimeError(f"{owner.__name__} has a {name} of its own")
        setattr(owner, name, value)


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """A decorator that puts `function(ours, ...)` in the place of our method or function `name`."""
    ours = getattr(owner, name)

    def decorate(function: Callable[..., Any]) -> None:
        @functools.wraps(ours)
        def method(*args: Any, **kwargs: Any) -> Any:
            return function(ours, *args, **kwargs)

        setattr(owner, name, method)

    return decorate

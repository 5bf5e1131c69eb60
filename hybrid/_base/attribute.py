"""Annotations for every symbol made in a `with` block."""

import threading
from collections.abc import Mapping
from typing import Self


class _HasCurrent(type):
    @property
    def current(cls) -> "AttrScope":
        """The one in force in this thread."""
        return _current()

    @current.setter
    def current(cls, scope: "AttrScope") -> None:
        _scopes.stack[-1] = scope


class AttrScope(metaclass=_HasCurrent):
    """`with AttrScope(lr_mult="0.1"):` annotates the symbols made inside. Inner scopes add to outer ones."""

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise ValueError(f"the annotation {key} must be a string, not {value!r}")
        self._attr = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's annotations, overridden by `attr`."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        _scopes.stack.append(AttrScope(**_current().get(self._attr)))
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [AttrScope()]


_scopes = _Scopes()


def _current() -> AttrScope:
    return _scopes.stack[-1]

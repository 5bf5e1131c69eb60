"""Automatic names for symbols and blocks."""

import threading
from collections import Counter
from typing import Self


class _HasCurrent(type):
    @property
    def current(cls) -> "NameManager":
        """The one in force in this thread."""
        return _current()

    @current.setter
    def current(cls, manager: "NameManager") -> None:
        _managers.stack[-1] = manager


class NameManager(metaclass=_HasCurrent):
    """Numbers unnamed things by kind: `relu0`, `relu1`. A `with` block makes it the current one of its thread."""

    def __init__(self) -> None:
        self._counter: Counter[str] = Counter()

    def get(self, name: str | None, hint: str) -> str:
        """`name` if there is one, else `hint` and the next number for it."""
        if name:
            return name
        self._counter[hint] += 1
        return f"{hint}{self._counter[hint] - 1}"

    def __enter__(self) -> Self:
        _managers.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _managers.stack.pop()


class Prefix(NameManager):
    """Puts `prefix` before every name, given or automatic."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class _Managers(threading.local):
    def __init__(self) -> None:
        self.stack = [NameManager()]


_managers = _Managers()


def _current() -> NameManager:
    return _managers.stack[-1]

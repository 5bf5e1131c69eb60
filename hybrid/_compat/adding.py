"""Putting MXNet's names on our classes and modules."""

from typing import Any


def add(owner: Any, **names: Any) -> None:
    """Give a class or a module these names: functions, properties or values. None may replace a name of its own."""
    for name, value in names.items():
        if name in vars(owner):
            raise RuntimeError(f"{owner.__name__} has a {name} of its own")
        setattr(owner, name, value)

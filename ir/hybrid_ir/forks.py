"""Keeps a child that is forked while another thread compiles from inheriting a lock that nobody will release.

The code generator is imported late, and a handler that it registered could miss a fork that had already begun.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

# Held while the code generator is imported, compiles or calls LLVM. It is taken first, and by no finalizer.
compiling = threading.RLock()
# Held while code is loaded or freed.
linking = threading.RLock()
for _lock in linking, compiling:
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class cached_property(Generic[Value]):
    """That of `functools` has one lock for all instances in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value

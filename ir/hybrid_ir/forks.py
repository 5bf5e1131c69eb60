"""Keeps a child that is forked while another thread compiles from inheriting a lock that nobody will release.

The code generator is imported late, and a handler that it registered could miss a fork that had already begun.
"""

from __future__ import annotations

import contextlib
import logging  # noqa: F401  (a compile may need its lock, so a fork must take that after ours)
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_locks: list[threading.RLock] = []


def new_lock() -> threading.RLock:
    """One that a fork waits for. It takes them in the order of their making, and so must everyone else."""
    _locks.append(threading.RLock())
    return _locks[-1]


def _hold_all() -> None:
    for lock in _locks:
        held = False
        while not held:
            with contextlib.suppress(KeyboardInterrupt):  # Python would drop it, and fork without the lock
                held = lock.acquire()


def _release_all() -> None:
    for lock in _locks:
        lock.release()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)

# Held while the code generator is imported, compiles or calls LLVM. No finalizer takes it.
compiling = new_lock()
# Held while code is loaded or freed.
linking = new_lock()


class cached_property(Generic[Value]):
    """That of `functools` has one lock for all instances in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value

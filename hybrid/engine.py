"""Hints for MXNet's engine. They change nothing here, where every call has finished by the time that it returns."""

import contextlib
import operator
import threading
from collections.abc import Iterator

__all__ = ["bulk", "set_bulk_size"]


class _Hints(threading.local):
    bulk_size = 0


_hints = _Hints()


def set_bulk_size(size: int) -> int:
    """Say how many operators may be queued as one, and return the previous number."""
    previous, _hints.bulk_size = _hints.bulk_size, operator.index(size)
    return previous


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    """A `with` block that has this bulk size."""
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)

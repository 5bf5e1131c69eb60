"""Pausing Python's garbage collector, while the package is imported and a graph is read, built or compiled."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: set[object] = set()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For work that makes many objects which live until its end. Looking for garbage among them is time lost."""
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


# The thread that would end a pause does not exist in a child.
os.register_at_fork(after_in_child=_resume)

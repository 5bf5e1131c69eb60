"""Telling compiled code that what it was built from has changed."""

import os
import threading
from typing import Any


class _Clock:
    """While `ticks` stands still, nothing that any trace depends on has changed, so a call need check nothing else."""

    def __init__(self) -> None:
        self.ticks = 0
        self.renew_lock()

    def renew_lock(self) -> None:
        # Held while tracing and while settling deferred parameters, which blocks may share.
        self.lock = threading.RLock()


clock = _Clock()
os.register_at_fork(after_in_child=clock.renew_lock)


class Revision:
    """Counts the changes to a block or a parameter. It does not refer to its owner, so watchers make no cycles."""

    __slots__ = ("number", "watched")

    def __init__(self) -> None:
        self.number, self.watched = 0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Revision, ()

    def advance(self) -> None:
        self.number += 1
        if self.watched:
            with clock.lock:
                clock.ticks += 1


class Snapshot:
    """Revisions as they were. Many programs can share one, since it is checked once for each tick of the clock."""

    def __init__(self, revisions: list[Revision]) -> None:
        for revision in revisions:
            revision.watched = True
        self._revisions = revisions
        self.renew()

    def renew(self) -> None:
        self._numbers = [revision.number for revision in self._revisions]
        self._checked_at = -1

    def is_current(self) -> bool:
        ticks = clock.ticks
        if ticks != self._checked_at and self._numbers != [revision.number for revision in self._revisions]:
            return False
        self._checked_at = ticks
        return True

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
    def __init__(self, revisions: list[Revision]) -> None:
        for revision in revisions:
            revision.watched = True
        self._numbers = [(revision, revision.number) for revision in revisions]

    def is_current(self) -> bool:
        return all(revision.number == number for revision, number in self._numbers)

"""The traces and the compiled programs of one block, TrainStep or executor."""

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from hybrid._array.ndarray import NDArray
from hybrid._graph.origin import user_stacklevel
from hybrid._jit.revision import Snapshot, clock
from hybrid._jit.signature import CallSignature

MAX_PROGRAMS = 512
WARN_AFTER = 24

FlatCall = Callable[[Sequence[NDArray]], list[NDArray]]
calls = itertools.count()


class Specialization:
    """What an owner has compiled for one signature. It is stale once one of `snapshots` is."""

    __slots__ = ("called", "signature", "snapshots")

    def __init__(self, signature: CallSignature, snapshots: Sequence[Snapshot] = ()) -> None:
        self.signature, self.snapshots = signature, snapshots
        self.called = next(calls)

    def is_current(self) -> bool:
        return all(snapshot.is_current() for snapshot in self.snapshots)


class _Reusable(Protocol):
    """A trace. The class itself is built on Symbol, whose executors use this cache."""

    def fits(self, signature: CallSignature) -> bool: ...

    def is_current(self) -> bool: ...


Built = TypeVar("Built", bound=Specialization)
Recorded = TypeVar("Recorded", bound=_Reusable)


class Cache(Generic[Built]):
    """The most recently used programs, by their signature and whatever else of the owner's they depend on.

    `programs` can be read without a check or a lock while `ticks` is that of the clock.
    """

    def __init__(self) -> None:
        self.ticks = -1
        self.programs: dict[Hashable, Built] = {}
        self._recordings: deque[Any] = deque(maxlen=MAX_PROGRAMS)
        self._dropped: CallSignature | None = None
        self._builds = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the owner compiles again, as native code cannot be copied."""
        return Cache, ()

    def get(self, key: Hashable) -> Built | None:
        if self.ticks != clock.ticks:
            self._refresh()
        if program := self.programs.get(key):
            program.called = next(calls)
        return program

    def obtain(self, key: Hashable, build: Callable[[], Built], owner: str) -> Built:
        """The program for `key`, built once even if several threads ask. A warning calls its owner `owner`."""
        with clock.lock:
            if program := self.get(key):
                return program
            program = build()
            while len(self.programs) >= MAX_PROGRAMS:
                del self.programs[min(self.programs, key=lambda key: self.programs[key].called)]
            self.programs[key] = program
            self._builds += 1
            if self._builds == WARN_AFTER:
                warnings.warn(
                    f"{owner} has been compiled {WARN_AFTER} times, once for each new input shape, dtype or plain "
                    "argument. Pad inputs to a few shapes and pass changing numbers as arrays, or run the code eagerly",
                    stacklevel=user_stacklevel(),
                )
            return program

    def recording(self, signature: CallSignature, record: Callable[[], Recorded]) -> Recorded:
        """A kept trace that fits, or else a new one. Hold the clock's lock until it has been lowered."""
        self._refresh()
        kept: Recorded | None = next((x for x in self._recordings if x.fits(signature)), None)
        if kept is None:
            kept = record()
            self._recordings.append(kept)
        return kept

    def latest(self) -> CallSignature | None:
        """The signature of the latest call, even if its program has gone stale."""
        with clock.lock:
            newest = max(self.programs.values(), key=lambda program: program.called, default=None)
            return newest.signature if newest else self._dropped

    def _refresh(self) -> None:
        """Drop whatever was built from something that has since changed. The programs of one owner go together."""
        with clock.lock:
            if self.ticks == clock.ticks:
                return
            if not all(program.is_current() for program in self.programs.values()):
                self._dropped, self.programs = self.latest(), {}
            self._recordings = deque((x for x in self._recordings if x.is_current()), MAX_PROGRAMS)
            self.ticks = clock.ticks

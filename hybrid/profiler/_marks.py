"""Spans, counters and markers that a program adds to the profile."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Self

from hybrid._base import timeline
from hybrid._base.errors import MXNetError
from hybrid._base.sampling import one_of

_SCOPES = ("global", "process", "thread", "task", "marker")


class _Named:
    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of a {type(self).__name__} must be a string, not {type(name).__name__}")
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    """A heading, under which tasks, frames, counters and markers are listed."""

    def new_task(self, name: str) -> "Task":
        """A Task in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> "Frame":
        """A Frame in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> "Counter":
        """A Counter in this domain."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> "Marker":
        """A Marker in this domain."""
        return Marker(self, name)


class _Timed(_Named):
    def __init__(self, name: str, category: str) -> None:
        super().__init__(name)
        self._category = category
        self._start: int | None = None

    def start(self) -> None:
        """Begin a span."""
        self._start = timeline.now()

    def stop(self) -> None:
        """End the span, which is recorded if the profiler is running."""
        if self._start is None:
            raise MXNetError(f"the {type(self).__name__} {self.name!r} was stopped without being started")
        timeline.add_span(self.name, self._category, self._start)
        self._start = None


class Task(_Timed):
    """A piece of work, from `start` to `stop`. Tasks may nest and overlap."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name, domain.name)


class Frame(_Timed):
    """One round of something that repeats, such as a batch, from `start` to `stop`."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name, f"{domain.name},frame")


class Event(_Timed):
    """A span outside any domain, from `start` to `stop`."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "event")


class Counter(_Named):
    """A whole number whose changes are recorded."""

    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(name)
        self._category, self._value, self._lock = domain.name, 0, threading.RLock()
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        """Replace the number."""
        with self._lock:
            self._value = int(value)
            timeline.add(timeline.Count(self.name, self._category, timeline.now(), self._value))

    def increment(self, delta: int = 1) -> None:
        """Add to the number."""
        with self._lock:
            self.set_value(self._value + int(delta))

    def decrement(self, delta: int = 1) -> None:
        """Subtract from the number."""
        self.increment(-int(delta))

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        self.decrement(delta)
        return self


class Marker(_Named):
    """A moment."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain = domain

    def mark(self, scope: str = "process") -> None:
        """Record this moment. A viewer draws it across everything ("global"), the "process", or else its thread."""
        one_of(_SCOPES, "scope", scope)
        category = f"{self.domain.name},instant_marker"
        timeline.add(timeline.Instant(self.name, category, threading.get_native_id(), timeline.now(), scope))


_scopes = threading.local()


@contextlib.contextmanager
def scope(name: str = "<unk>:", append_mode: bool = True) -> Iterator[None]:
    """Record the block as a span. With `append_mode`, its name follows those of the scopes around it."""
    outer = getattr(_scopes, "name", "")
    _scopes.name = own = f"{outer if append_mode else ''}{name.removesuffix(':')}:"
    start = timeline.now()
    try:
        yield
    finally:
        _scopes.name = outer
        timeline.add_span(own, "scope", start)

"""What `mx.profiler` records. Hot paths read `running`, and do nothing more while it is false."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")
# The name of each step of a plan. Finding them takes a part of the compiler, so that waits until a report is made.
StepNames = Callable[[], Sequence[str]]

MEMORY = "Device Storage"
now = time.perf_counter_ns


class Span(NamedTuple):
    name: str
    category: str
    thread: int
    start: int  # like all times here, in nanoseconds
    duration: int


class Steps(NamedTuple):
    """One run of a plan, whose steps follow each other without a gap."""

    names: StepNames
    thread: int
    end: int
    durations: Sequence[int]


class Count(NamedTuple):
    name: str
    category: str
    time: int
    value: int


class Instant(NamedTuple):
    name: str
    category: str
    thread: int
    time: int
    scope: str


Record = Span | Steps | Count | Instant

running = False
with_operators, with_graphs, with_memory = True, True, False
records: list[Record] = []
after_call: Callable[[], None] | None = None
peak_memory = 0


def add(record: Record) -> None:
    if running:
        records.append(record)


def add_span(name: str, category: str, start: int) -> None:
    """One that ends now."""
    add(Span(name, category, threading.get_native_id(), start, now() - start))


def add_steps(names: StepNames, durations: Sequence[int]) -> None:
    """Of a plan that has just ended."""
    add(Steps(names, threading.get_native_id(), now(), durations))


def timed(name: str, is_operator: bool, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, which runs an eager operator or else a graph."""
    start = now()
    try:
        return function(*arguments)
    finally:
        if with_operators if is_operator else with_graphs:
            add_span(name, "operator", start)
        if with_memory:
            _note_memory()
        if after_call:
            after_call()


def _note_memory() -> None:
    import resource

    global peak_memory
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if peak > peak_memory:
        peak_memory = peak
        add(Count("Memory: cpu/0", MEMORY, now(), peak))


def _leave_to_parent() -> None:
    global running
    running = False
    records.clear()


os.register_at_fork(after_in_child=_leave_to_parent)

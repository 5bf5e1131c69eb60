"""Records operators, hybridized calls and their kernels, for a Chrome trace and for tables of times."""

import atexit
import dataclasses
import os
import threading
import warnings
from typing import Any

from hybrid._base import timeline
from hybrid._base.publishing import publish
from hybrid._base.sampling import one_of
from hybrid._formats.files import PathLike, atomic_write
from hybrid.profiler import _reports
from hybrid.profiler._marks import Counter, Domain, Event, Frame, Marker, Task, scope

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Task",
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "scope",
    "set_config",
    "set_state",
    "start",
    "stop",
]

# Each dump rewrites the whole file, so the pause between two grows with the time that one takes.
_PAUSE_PER_DUMP_TIME = 10


@dataclasses.dataclass
class _Config:
    filename: PathLike = "profile.json"
    profile_all: bool = False
    profile_symbolic: bool = True
    profile_imperative: bool = True
    profile_memory: bool = False
    profile_api: bool = False
    continuous_dump: bool = False
    dump_period: float = 1
    aggregate_stats: bool = False


class _Session:
    def __init__(self) -> None:
        self.config, self.statistics, self.lock = _Config(), _reports.Statistics(), threading.RLock()
        self.is_started = self.is_finished = False
        self.counted = self.dumped = 0  # how many of the records are in the statistics, and in the file
        self.next_dump = 0.0

    def count(self) -> None:
        fresh = timeline.records[self.counted :]
        if self.config.aggregate_stats:
            self.statistics.add(fresh)
        self.counted += len(fresh)

    def write(self) -> None:
        with self.lock:
            start, records = timeline.now(), timeline.records[:]
            with atomic_write(self.config.filename) as file:
                _reports.write_trace(file, records)
            self.dumped, end = len(records), timeline.now()
            self.next_dump = end + max(self.config.dump_period * 1e9, _PAUSE_PER_DUMP_TIME * (end - start))

    def write_if_due(self) -> None:
        if timeline.running and timeline.now() >= self.next_dump:
            self.write()

    def write_if_behind(self) -> None:
        if len(timeline.records) > self.dumped:
            self.write()


_session = _Session()
atexit.register(_session.write_if_behind)


def _require_worker(profile_process: str) -> None:
    if profile_process != "worker":
        raise ValueError(f"profile_process must be 'worker', as there are no servers, not {profile_process!r}")


def set_config(**kwargs: Any) -> None:
    """Choose what is recorded, and where it goes. What is left out returns to its default.

    `filename` ("profile.json") is where `dump` writes the trace. `profile_imperative` (True) records eager operators,
    `profile_symbolic` (True) graphs and their kernels, `profile_memory` the peak of the process's memory, and
    `profile_all` all three. `profile_api` adds nothing, since no C API lies between. `aggregate_stats` keeps the
    statistics for `dumps`. `continuous_dump` also writes the trace as it runs, at most every `dump_period` seconds.
    """
    _require_worker(kwargs.pop("profile_process", "worker"))
    known = [field.name for field in dataclasses.fields(_Config)]
    if unknown := [name for name in kwargs if name not in known]:
        raise TypeError(f"set_config has no argument {unknown[0]!r}; it takes {', '.join(known)}")
    config = _Config(**kwargs)
    if not config.dump_period > 0:
        raise ValueError(f"dump_period must be positive, not {config.dump_period!r}")
    config.filename = os.path.abspath(config.filename)
    _session.config = config
    timeline.with_operators = config.profile_all or config.profile_imperative
    timeline.with_graphs = config.profile_all or config.profile_symbolic
    timeline.with_memory = config.profile_all or config.profile_memory
    timeline.after_call = _session.write_if_due if config.continuous_dump else None


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Begin to record, with "run", or end it, with "stop". Runs add to one trace until `dump` finishes it."""
    one_of(("run", "stop"), "state", state)
    _require_worker(profile_process)
    with _session.lock:
        if state == "run" and _session.is_finished:
            _session.count()
            timeline.records.clear()
            _session.is_finished, _session.counted, _session.dumped, timeline.peak_memory = False, 0, 0, 0
        _session.next_dump = timeline.now() + _session.config.dump_period * 1e9
        timeline.running = _session.is_started = state == "run"
        if state == "stop" and _session.config.continuous_dump:
            _session.write_if_behind()


def start() -> None:
    """`set_state("run")`."""
    set_state("run")


def stop() -> None:
    """`set_state("stop")`."""
    set_state("stop")


def pause(profile_process: str = "worker") -> None:
    """Record nothing until `resume`."""
    _require_worker(profile_process)
    timeline.running = False


def resume(profile_process: str = "worker") -> None:
    """Record again after `pause`, unless the profiler is stopped."""
    _require_worker(profile_process)
    timeline.running = _session.is_started


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the trace, for chrome://tracing or Perfetto. `finished` stops the profiler, and ends this trace.

    What has not been written when the process exits is written then.
    """
    _require_worker(profile_process)
    with _session.lock:
        _session.write()
        if finished:
            timeline.running, _session.is_started, _session.is_finished = False, False, True


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The count and the times of each name, as a "table" or as "json". It is empty without `aggregate_stats`.

    `sort_by` is "total", "avg", "min", "max" or "count". With `reset`, the statistics begin anew afterwards.
    """
    one_of(("table", "json"), "format", format)
    one_of(_reports.ORDERS, "sort_by", sort_by)
    if not _session.config.aggregate_stats:
        return ""
    with _session.lock:
        _session.count()
        statistics = _session.statistics
        if reset:
            _session.statistics = _reports.Statistics()
        return (statistics.as_json if format == "json" else statistics.as_tables)(sort_by, ascending)


def _deprecated(old: str, new: str) -> None:
    warnings.warn(f"profiler.{old} is deprecated; use profiler.{new}", stacklevel=3)


def profiler_set_config(mode: str = "symbolic", filename: PathLike = "profile.json") -> None:
    """The old form of `set_config`. `mode` is "symbolic" or "all"."""
    _deprecated("profiler_set_config", "set_config")
    one_of(("symbolic", "all"), "mode", mode)
    set_config(filename=filename, profile_imperative=False, profile_all=mode == "all")


def profiler_set_state(state: str = "stop") -> None:
    """The old name of `set_state`."""
    _deprecated("profiler_set_state", "set_state")
    set_state(state)


def dump_profile() -> None:
    """The old name of `dump`."""
    _deprecated("dump_profile", "dump")
    dump()


publish(globals())

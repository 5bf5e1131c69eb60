"""The records as a Chrome trace, and as statistics."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from hybrid._base.errors import printable
from hybrid._base.timeline import MEMORY, Count, Instant, Record, Span, Steps
from hybrid._inspect.tables import table

ORDERS = ("total", "avg", "min", "max", "count")
_TIME_COLUMNS = ("Name", "Total Count", "Time (ms)", "Min Time (ms)", "Max Time (ms)", "Avg Time (ms)")
_MEMORY_COLUMNS = ("Name", "Total Count", "Min Use (kB)", "Max Use (kB)", "Avg Use (kB)")


def _unpacked(records: Iterable[Record]) -> Iterator[Span | Count | Instant]:
    for record in records:
        if not isinstance(record, Steps):
            yield record
            continue
        names, start = record.names(), record.end - sum(record.durations)
        if len(names) != len(record.durations):  # a setting of the compiler has changed since
            names = [f"step {number}" for number in range(len(record.durations))]
        for name, duration in zip(names, record.durations, strict=True):
            yield Span(name, "kernel", record.thread, start, duration)
            start += duration


def _event(record: Span | Count | Instant) -> dict[str, Any]:
    """In the trace event format, whose times are microseconds."""
    if isinstance(record, Span):
        return {"ph": "X", "tid": record.thread, "ts": record.start / 1e3, "dur": record.duration / 1e3}
    if isinstance(record, Count):
        return {"ph": "C", "tid": 0, "ts": record.time / 1e3, "args": {record.name: record.value}}
    reach = record.scope[0] if record.scope in ("global", "process") else "t"
    return {"ph": "i", "tid": record.thread, "ts": record.time / 1e3, "s": reach}


def write_trace(file: BinaryIO, records: Iterable[Record]) -> None:
    process = os.getpid()
    heading = {"name": "process_name", "ph": "M", "pid": process, "args": {"name": "cpu/0"}}
    file.write(f'{{"displayTimeUnit": "ms", "traceEvents": [\n{json.dumps(heading)}'.encode())
    for record in _unpacked(records):
        event = {"name": record.name, "cat": record.category, "pid": process, **_event(record)}
        file.write(f",\n{json.dumps(event)}".encode())
    file.write(b"\n]}\n")


@dataclass
class _Summary:
    count: int = 0
    total: float = 0
    min: float = math.inf
    max: float = -math.inf

    @property
    def avg(self) -> float:
        return self.total / self.count

    def add(self, value: float) -> None:
        self.count, self.total = self.count + 1, self.total + value
        self.min, self.max = min(self.min, value), max(self.max, value)

    def figures(self, with_total: bool) -> dict[str, float]:
        total = {"Total": self.total} if with_total else {}
        return {"Count": self.count, **total, "Min": self.min, "Max": self.max, "Avg": self.avg}


class Statistics:
    """By category and name. Spans are in milliseconds, and counters in thousands, as memory is in kilobytes."""

    def __init__(self) -> None:
        self._summaries: dict[str, dict[str, _Summary]] = {}

    def add(self, records: Iterable[Record]) -> None:
        for record in _unpacked(records):
            if not isinstance(record, Instant):
                summary = self._summaries.setdefault(record.category, {}).setdefault(record.name, _Summary())
                summary.add(record.duration / 1e6 if isinstance(record, Span) else record.value / 1e3)

    def _figures(self, order: str, ascending: bool) -> dict[str, dict[str, dict[str, float]]]:
        found = {}
        for category, summaries in sorted(self._summaries.items()):
            ranked = sorted(summaries.items(), key=lambda item: getattr(item[1], order), reverse=not ascending)
            found[category] = {name: summary.figures(category != MEMORY) for name, summary in ranked}
        return found

    def as_json(self, order: str, ascending: bool) -> str:
        times = self._figures(order, ascending)
        memory = {MEMORY: times.pop(MEMORY)} if MEMORY in times else {}
        return json.dumps({"Time": times, "Memory": memory, "Unit": {"Time": "ms", "Memory": "kB"}}, indent=4)

    def as_tables(self, order: str, ascending: bool) -> str:
        parts = ["Profile Statistics:"]
        for category, named in self._figures(order, ascending).items():
            columns = _MEMORY_COLUMNS if category == MEMORY else _TIME_COLUMNS
            rows = []
            for name, figures in named.items():
                count, *others = figures.values()
                rows.append([name, str(count), *(f"{figure:.4f}" for figure in others)])
            parts.append(f"{printable(category)}\n{'=' * 17}\n{table(columns, rows, '<' + '>' * (len(columns) - 1))}")
        return "\n\n".join(parts) + "\n"

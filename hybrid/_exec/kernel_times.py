"""Twins of compiled executors that tell `mx.profiler` how long each kernel took."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._base import timeline
from hybrid_ir import forks


def _under_lock(find: Callable[[], Any]) -> Callable[[], Any]:
    @functools.cache
    def found() -> Any:
        with forks.compiling:
            return find()

    return found


def _observer(names: timeline.StepNames) -> Callable[[Sequence[int]], None]:
    return functools.partial(timeline.add_steps, names)


def timed_plain(executor: Any) -> Any:
    return executor.timed(_observer(_under_lock(executor.step_names)))


def timed_joint(executor: Any, joint: Callable[[], ir.Joint]) -> Any:
    """`joint` builds what it was compiled from, which is too large to keep for this."""
    names = _under_lock(lambda: executor.step_names(joint()))
    return executor.timed(_observer(lambda: names()[0]), _observer(lambda: names()[1]))

"""The process's random state: a seed, and the number of draws made since it was set."""

import operator
import os
import threading

import numpy as np

from hybrid_ir import Array

_state = (0, 0)
_lock = threading.Lock()


def _replace_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_replace_lock)


class Stream:
    """A state that stands in for the process's, on this thread, inside each `with` block."""

    def __init__(self, seed: int, draws: int = 0) -> None:
        self.state = (seed, draws)

    def __enter__(self) -> None:
        _local.streams.append(self)

    def __exit__(self, *exception: object) -> None:
        _local.streams.pop()


class _Local(threading.local):
    def __init__(self) -> None:
        self.streams: list[Stream] = []


_local = _Local()


def _store(state: tuple[int, int]) -> None:
    global _state
    if _local.streams:
        _local.streams[-1].state = state
    else:
        _state = state


def get_state() -> tuple[int, int]:
    return _local.streams[-1].state if _local.streams else _state


def set_state(state: tuple[int, int]) -> None:
    seed, counter = map(operator.index, state)
    if not 0 <= counter < 2**62:
        raise ValueError(f"{counter} is not a count of random draws")
    with _lock:
        _store(((seed + 2**63) % 2**64 - 2**63, counter))


def reserve(draws: int) -> Array:
    """The key of a graph that makes this many draws."""
    with _lock:
        seed, counter = get_state()
        _store((seed, counter + draws))
    return np.array((seed, counter), np.int64)


def generator() -> "np.random.Generator":
    """A NumPy generator with a stream of its own. It takes one draw."""
    return np.random.default_rng(reserve(1).view(np.uint32))

"""The custom operators of an executor. As in MXNet they last from call to call, so they can count or anneal."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from hybrid_ir import Array


class Residents:
    def __init__(self, states: Mapping[str, Any]) -> None:
        self._states = states  # the executor's auxiliary arrays
        self._instances: dict[tuple[Hashable, int], Any] = {}
        self._calls: Counter[Hashable] = Counter()
        self._written: dict[str, Array] = {}

    def instance(self, node: Hashable, make: Callable[[], Any]) -> Any:
        """A node that runs several times in a pass, as in a loop, has one for each time."""
        self._calls[node] += 1
        if (key := (node, self._calls[node])) not in self._instances:
            self._instances[key] = make()
        return self._instances[key]

    def write(self, name: str, value: Array) -> bool:
        """Give a state this value once the pass has made its own updates. False if there is no such state."""
        if name in self._states:
            self._written[name] = value
        return name in self._states

    @contextlib.contextmanager
    def one_pass(self) -> Iterator[None]:
        self._calls.clear()
        self._written.clear()
        with visiting(self):
            yield
        for name, value in self._written.items():
            self._states[name][...] = value


class _Current(threading.local):
    residents: Residents | None = None


current = _Current()


@contextlib.contextmanager
def visiting(residents: Residents | None) -> Iterator[None]:
    outer, current.residents = current.residents, residents
    try:
        yield
    finally:
        current.residents = outer

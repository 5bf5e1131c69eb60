"""Statistics of the values inside an executor, for finding where training goes wrong."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.errors import printable
from hybrid._base.publishing import publish
from hybrid.executor import Executor

__all__ = ["Monitor"]

_Statistic = NDArray | Sequence[NDArray]


def _root_mean_square(array: NDArray) -> NDArray:
    values = array.as_nd_ndarray()
    floats = values if np.dtype(values.dtype) in (np.float32, np.float64) else values.astype("float32")
    result: NDArray = floats.norm() / math.sqrt(max(array.size, 1))
    return result


class Monitor:
    """Applies `stat_func` to the arrays whose names match `pattern`, in one batch of every `interval`.

    It sees each operator's outputs and gradients, with `monitor_all` its inputs too, and then the arguments and the
    auxiliary states. `stat_func` gives an array or a list of them, by default the root mean square.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], _Statistic] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval must be at least 1, not {interval}")
        self.interval, self.sort, self.monitor_all = interval, sort, monitor_all
        self.stat_func = stat_func or _root_mean_square
        self.re_prog = re.compile(pattern)
        self.step, self.activated = 0, False
        self.exes: list[Executor] = []
        self.queue: list[tuple[int, str, _Statistic]] = []

    def install(self, exe: Executor) -> None:
        """Watch one more executor."""
        if exe not in self.exes:
            self.exes.append(exe)
        self._activate(self.activated)

    def tic(self) -> None:
        """Call before each batch."""
        if self.step % self.interval == 0:
            self.queue = []
            self._activate(True)
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Call after each batch. It gives the batch's number, a name and the statistic as text, for each array."""
        if not self.activated:
            return []
        for exe in self.exes:
            for name, array in (*exe.arg_dict.items(), *exe.aux_dict.items()):
                self.stat_helper(name, array)
        self._activate(False)
        found, self.queue = self.queue, []
        if self.sort:
            found.sort(key=lambda row: row[1])
        return [(step, name, _as_text(name, statistic)) for step, name, statistic in found]

    def toc_print(self) -> None:
        """As `toc`, and log each row."""
        for step, name, text in self.toc():
            logging.info("Batch: %7d %-30s %s", step, printable(name), text)

    def stat_helper(self, name: str, array: NDArray) -> None:
        """The callback that executors get."""
        if self.activated and self.re_prog.match(name):
            self.queue.append((self.step, name, self.stat_func(array)))

    def _activate(self, activated: bool) -> None:
        """The batches in between run the program that keeps no inner values."""
        self.activated = activated
        for exe in self.exes:
            exe.set_monitor_callback(self.stat_helper if activated else None, self.monitor_all)


def _as_text(name: str, statistic: _Statistic) -> str:
    arrays: Sequence[Any] = statistic if isinstance(statistic, list | tuple) else [statistic]
    if not all(isinstance(array, NDArray) for array in arrays):
        raise TypeError(f"stat_func must give an NDArray or a list of them, but gave {statistic!r:.100} for {name!r}")
    return "".join(f"{array.asnumpy()[0] if array.shape == (1,) else array.asnumpy()!s}\t" for array in arrays)


publish(globals())

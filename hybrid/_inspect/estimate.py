"""How long a pass would take on more threads, from its times on one. docs/performance.md explains the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_runtime import SharedWork

from hybrid._inspect.tables import table

# A caller writes and reads one cache line for each worker, and a core waits for about this many lines at once.
_LINES_IN_FLIGHT = 8
IGNORED = ("memory bandwidth", "shared caches", "data that moves between cores", "clock speed", "sleeping workers")


class KernelEstimate(NamedTuple):
    name: str
    layers: tuple[str, ...]
    tasks: int  # for a loop, this and `threads` are those of its longest work
    threads: int  # that it would use
    one_thread_seconds: float  # measured
    seconds: float  # estimated


@dataclass(frozen=True, repr=False)
class Estimate:
    """One forward pass on `threads` threads, as a model gives it. It prints as a table."""

    threads: int
    barrier_seconds: float  # measured on two threads
    kernels: tuple[KernelEstimate, ...]

    @property
    def one_thread_seconds(self) -> float:
        return sum(kernel.one_thread_seconds for kernel in self.kernels)

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def speedup(self) -> float:
        """Over one thread."""
        return self.one_thread_seconds / self.seconds if self.seconds else 1.0

    def __repr__(self) -> str:
        total = self.seconds

        def times(alone: float, shared: float) -> tuple[str, ...]:
            return f"{alone * 1e3:.4f}", f"{shared * 1e3:.4f}", f"{shared / (total or 1):.1%}"

        header = ("kernel", "tasks", "threads", "ms on 1", f"estimated ms on {self.threads}", "share", "layers")
        rows = [
            (x.name, str(x.tasks), str(x.threads), *times(x.one_thread_seconds, x.seconds), ", ".join(x.layers))
            for x in self.kernels
        ]
        rows.append(("total", "", "", *times(self.one_thread_seconds, total), ""))
        return (
            f"{table(header, rows, '<>>>>><')}\n"
            f"estimated speed-up on {self.threads} thread{'s' * (self.threads != 1)}: {self.speedup:.2f}x over one, "
            f"with {self.barrier_seconds * 1e6:.2f} us measured for a barrier of two\n"
            f"the estimate ignores {', '.join(IGNORED[:-1])} and {IGNORED[-1]}"
        )


def estimate_kernel(
    name: str, layers: tuple[str, ...], seconds: float, shared: Sequence[SharedWork], threads: int, barrier: float
) -> KernelEstimate:
    """What is not `shared` of a step's `seconds` on one thread stays as it is."""
    saved = sum(work.seconds - _seconds_on(threads, work, barrier) for work in shared)
    longest = max(shared, key=lambda work: work.seconds, default=None)
    tasks, used = (longest.tasks, min(longest.threads, threads)) if longest else (1, 1)
    return KernelEstimate(name, layers, tasks, used, seconds, seconds - saved)


def _seconds_on(threads: int, work: SharedWork, barrier: float) -> float:
    used = min(work.threads, threads)
    if used == 1:
        return work.seconds
    longest_share = math.ceil(work.tasks / used) / work.tasks
    return work.seconds * longest_share + work.count * barrier * (1 + (used - 2) / _LINES_IN_FLIGHT)

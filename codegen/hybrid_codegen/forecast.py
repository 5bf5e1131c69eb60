"""Guesses a plan's kernels while its graph is still being lowered, so that other cores can translate them meanwhile.

No plan reads a guess. Kernels are named by their content, so a wrong one only wastes time.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from hybrid_codegen.assemble import count_users
from hybrid_codegen.kernel.expr import Buffer
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.strips import Fuser
from hybrid_codegen.kernel.sweep import Sweep
from hybrid_codegen.lower.steps import Work

# Each look costs a walk through the graph, so it waits for this many new steps, and for this share of a long plan.
_NEW_STEPS, _NEW_SHARE = 4, 1 / 16


class Forecast:
    """`steps` grows as the graph is lowered. `still_needed` gives the buffers that later steps may use."""

    def __init__(self, steps: Sequence[Work], still_needed: Callable[[], Iterable[Buffer]], fuser: Fuser) -> None:
        self._steps = steps
        self._still_needed = still_needed
        self._fuser = fuser
        self._seen = 0
        self._users: Counter[Buffer] = Counter()
        self._open: list[Nest] = []  # in no kernel yet

    def new_kernels(self) -> list[Kernel]:
        if len(self._steps) - self._seen < max(_NEW_STEPS, self._seen * _NEW_SHARE):
            return []
        new, self._seen = self._steps[self._seen :], len(self._steps)
        self._users.update(count_users(new))
        self._open += [step for step in new if isinstance(step, Nest)]
        users = self._users.copy()
        users.update(self._still_needed())
        kernels = list(self._fuser.kernels(self._open, users, more_to_come=True))
        del self._open[: sum(len(kernel.nests) for kernel in kernels)]
        return [*kernels, *(Kernel.sweeping(step) for step in new if isinstance(step, Sweep))]

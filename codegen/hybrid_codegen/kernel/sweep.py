"""A kernel whose tasks take blocks of data through several nests, in loops and branches of their own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_codegen.kernel.expr import ZERO, Axis, Buffer, Index
from hybrid_codegen.kernel.nest import Nest
from hybrid_ir import ceil_divide
from hybrid_ir.forks import cached_property


class Each(NamedTuple):
    """Runs `body` at every `step`-th position of `axis`, from `first` on."""

    axis: Axis
    body: Sequence["Stage"]
    first: Index = ZERO
    step: int = 1


class When(NamedTuple):
    """Runs `body` unless `count`, one integer in the scratch, is zero."""

    count: Buffer  # type: ignore[assignment]
    body: Sequence["Stage"]


Stage = Nest | Each | When


@dataclass(eq=False)
class Sweep:
    """There is a task for each point of `axes`. The nests may index by those, and by the axes of loops around them."""

    axes: Sequence[Axis]
    stages: Sequence[Stage]
    scratch: Sequence[Buffer]
    kind: str
    labels: tuple[str, ...]
    may_raise = False

    @property
    def tasks(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @cached_property
    def runs(self) -> dict[Nest, int]:
        """How often each nest runs, in all tasks together, if no branch skips it."""
        return dict(_runs(self.stages, self.tasks))

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for nest in self.runs for buffer in nest.reads if buffer not in self.scratch]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for nest in self.runs for buffer in nest.writes if buffer not in self.scratch]


def _runs(stages: Sequence[Stage], count: int) -> Iterator[tuple[Nest, int]]:
    for stage in stages:
        if isinstance(stage, Nest):
            yield stage, count
        else:
            trips = ceil_divide(stage.axis.extent, stage.step) if isinstance(stage, Each) else 1
            yield from _runs(stage.body, count * trips)

"""What lowering produces besides nests, before buffers have addresses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_codegen.kernel.expr import Buffer
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.sweep import Sweep
from hybrid_codegen.kernel.view import View
from hybrid_codegen.plan import Routine
from hybrid_ir import Callback, CheckIndex


@dataclass(eq=False)
class HostCall:
    routine: Routine
    parameters: tuple[int, ...]
    inputs: Sequence[View]
    outputs: Sequence[View]
    labels: tuple[str, ...]
    callback: Callback | None = None

    @property
    def may_raise(self) -> bool:
        return self.callback is not None

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [view.buffer for view in self.outputs]


@dataclass(eq=False)
class IndexCheck:
    primitive: CheckIndex
    indices: View  # C-contiguous
    labels: tuple[str, ...]
    may_raise = True

    @property
    def reads(self) -> list[Buffer]:
        return [self.indices.buffer]

    @property
    def writes(self) -> list[Buffer]:
        return []


class Slider(NamedTuple):
    """`buffer` stands for the part of `whole` that one iteration uses. Distances are in elements."""

    buffer: Buffer
    whole: Buffer
    start: int
    stride: int


@dataclass(eq=False)
class Repeat:
    iterations: int
    sliders: Sequence[Slider]
    steps: Sequence["Work"]
    labels: tuple[str, ...]
    bound: Buffer | None  # see `plan.Bound`
    reverse: bool
    # A loop can take long, so Ctrl-C must be able to end it.
    may_raise = True

    def _outside(self, buffers: Iterator[Buffer]) -> list[Buffer]:
        wholes = {slider.buffer: slider.whole for slider in self.sliders}
        return [wholes.get(buffer.memory, buffer) for buffer in buffers]

    @property
    def reads(self) -> list[Buffer]:
        inner = self._outside(buffer for step in self.steps for buffer in step.reads)
        return [*inner, self.bound] if self.bound else inner

    @property
    def writes(self) -> list[Buffer]:
        return self._outside(buffer for step in self.steps for buffer in step.writes)


Work = Nest | Sweep | HostCall | IndexCheck | Repeat

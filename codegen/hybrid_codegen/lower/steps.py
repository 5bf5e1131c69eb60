"""What lowering produces besides nests, before buffers have addresses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_codegen.kernel.expr import Buffer
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.view import View
from hybrid_codegen.plan import Routine
from hybrid_ir import Callback


@dataclass(eq=False)
class HostCall:
    routine: Routine
    parameters: tuple[int, ...]
    inputs: Sequence[View]
    outputs: Sequence[View]
    labels: tuple[str, ...]
    callback: Callback | None = None

    @property
    def calls_back(self) -> bool:
        return self.callback is not None

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [view.buffer for view in self.outputs]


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

    @property
    def calls_back(self) -> bool:
        return any(not isinstance(step, Nest) and step.calls_back for step in self.steps)

    def _outside(self, buffers: Iterator[Buffer]) -> list[Buffer]:
        wholes = {slider.buffer: slider.whole for slider in self.sliders}
        return [wholes.get(buffer, buffer) for buffer in buffers]

    @property
    def reads(self) -> list[Buffer]:
        return self._outside(buffer for step in self.steps for buffer in step.reads)

    @property
    def writes(self) -> list[Buffer]:
        return self._outside(buffer for step in self.steps for buffer in step.writes)


Work = Nest | HostCall | Repeat

"""Lowering the graphs of If, Loop and Scan: once, as native control flow, or else once for each step.

Which of the two is possible may differ between a program for fixed sizes and one for sizes that vary, and the stages of
one call may be of both kinds. So each use of a graph is a named part of its node, with questions of its own.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._onnx.operators import BoundBody
from hybrid._ops import OpContext, loops
from hybrid._ops.values import DependsOnData
from hybrid_ir import Tensor

MAX_COPIES = 1024  # of the graphs in one node, with those nested in them
# Each such step ends a stage, and each stage repeats the steps before it.
MAX_STAGED_STEPS = 32
EVERY_STEP = "every step"


class NotNativeError(Exception):
    """Why a graph cannot be native control flow."""


class Bodies:
    """Lowers the graphs of one node."""

    def __init__(self, context: OpContext) -> None:
        self.context, self.values = context, context.values
        if not self.values.path:
            self.values.copies = 0

    def lower(self, body: BoundBody, inputs: Sequence[Tensor], part: Hashable, context: OpContext) -> list[Tensor]:
        self.values.copies += 1
        if self.values.copies > MAX_COPIES:
            raise MXNetError(f"unrolling needs more than {MAX_COPIES:,} copies of subgraphs, the limit")
        context.values = self.values  # what is known outside a loop is known inside
        return body(inputs, context, part)

    def natively(self, build: Callable[[], list[Tensor]], asks_before: bool = False) -> list[Tensor]:
        """What `build` gives, or NotNativeError. With `asks_before`, a stage may find what all steps have in common."""
        draws, start = self.context.draws, ir.placeholder((), "bool").node.serial
        try:
            return build()
        except DependsOnData as need:
            self.context.draws = draws
            made = ir.ancestors([question.tensor for question in need.questions], since=start)
            if asks_before and all(x.primitive.pure and not isinstance(x.primitive, ir.Input) for x in made):
                raise
            raise NotNativeError("a shape in its body depends on the step") from None
        except (MXNetError, ir.ShapeError) as error:
            self.context.draws = draws
            raise NotNativeError(str(error)) from None

    def loop(
        self, step: loops.Body, initial: Sequence[Tensor], items: Sequence[Tensor], length: int, bounded: bool = False
    ) -> list[Tensor]:
        """The last state, and then the stacked outputs."""

        def build() -> list[Tensor]:
            stacked, final = loops.loop(
                step, initial, items, length, self.context, bounded=bounded, skips_unused_steps=False, updates=False
            )
            return [*final, *stacked]

        return self.natively(build, asks_before=True)

    def unrolled(self, count: int | None, reason: NotNativeError) -> Iterator[int]:
        """The numbers of the steps, within the limits. Without a `count`, the caller must end the loop."""
        start = f"it must be unrolled ({reason}), and has more than"
        staged = 0
        for number in range(MAX_COPIES if count is None else count if count <= MAX_COPIES else 0):
            recalled = self.values.recalled
            yield number
            staged += self.values.recalled > recalled
            if staged > MAX_STAGED_STEPS:
                raise ir.ShapeError(f"{start} {MAX_STAGED_STEPS} steps that each wait for data, the limit")
        if count is None or count > MAX_COPIES:
            raise ir.ShapeError(f"{start} {MAX_COPIES:,} steps, the limit")


def require_graphs(**graphs: object) -> None:
    for name, graph in graphs.items():
        if not isinstance(graph, BoundBody):
            raise ir.ShapeError(f"{name} must be a graph")


def stacked(rows: Sequence[Sequence[Tensor]], first_row: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The outputs of unrolled steps. If there were none, `first_row` gives the types that they would have had."""
    if not rows:
        return [ir.full((0, *x.shape), 0, x.dtype) for x in first_row()]
    return [ir.stack(list(column)) for column in zip(*rows, strict=True)]

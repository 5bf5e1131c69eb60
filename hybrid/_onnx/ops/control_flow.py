"""If and Loop."""

import contextlib
from collections.abc import Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._onnx.bodies import EVERY_STEP, Bodies, NotNativeError, require_graphs, stacked
from hybrid._onnx.operators import BoundBody, onnx_operator, scalar
from hybrid._ops import OpContext, loops
from hybrid_ir import Tensor

_ENDLESS = 2**62
# A gradient keeps room for every step that is allowed. A larger limit is an exporter's way to say that there is none.
_MAX_RESERVED_STEPS = 1 << 16
# Larger branches are whole models, as in a decoder with and without its past. Building the one that is not taken would
# double the compile time, and leave guards on sizes that it was never meant for.
_MAX_SWITCHED_WEIGHTS = 16


@onnx_operator("If")
def if_else(condition: Tensor, *, then_branch: Any, else_branch: Any, context: OpContext) -> list[Tensor]:
    require_graphs(then_branch=then_branch, else_branch=else_branch)
    if then_branch.outputs != else_branch.outputs:
        raise ir.ShapeError(f"one branch has {then_branch.outputs} outputs, and the other {else_branch.outputs}")
    bodies, chosen = Bodies(context), loops.truth(condition)

    def branch(taken: bool, part: str) -> loops.Branch:
        return lambda inside: bodies.lower(then_branch if taken else else_branch, [], (part, taken), inside)

    if context.values.peek(chosen, guards=True) is None and not _switches_models(condition, then_branch, context):
        with contextlib.suppress(NotNativeError):
            both = branch(True, "native"), branch(False, "native")
            return bodies.natively(lambda: loops.either(chosen, *both, context, updates=False))
    ((taken,),) = context.values.numbers(condition)
    return branch(bool(taken), "taken")(context)


def _switches_models(condition: Tensor, branch: BoundBody, context: OpContext) -> bool:
    condition = condition.under(ir.Reshape)
    weights = {x for x in branch.captured if isinstance(x.node.primitive, ir.Input) and x.ndim > 1}
    is_flag = isinstance(condition.node.primitive, ir.Input) and not context.values.path
    return is_flag and len(weights) > _MAX_SWITCHED_WEIGHTS


@onnx_operator("Loop")
def loop(
    trips: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Tensor,
    body: Any,
    outputs: int,
    context: OpContext,
) -> list[Tensor]:
    require_graphs(body=body)
    if trips is None and condition is None:
        raise ir.ShapeError("with neither a trip count nor a condition, it would never end")
    if body.outputs <= len(initial) or None in initial:
        raise ir.ShapeError(
            f"it must have {len(initial)} initial values, and its body a condition and a result for each"
        )
    steps = _Loop(trips, condition, initial, body, outputs, context)
    try:
        return steps.native()
    except NotNativeError as reason:
        return steps.unroll(reason)


class _Loop(Bodies):
    def __init__(
        self,
        trips: Tensor | None,
        condition: Tensor | None,
        initial: Sequence[Tensor],
        body: BoundBody,
        outputs: int,
        context: OpContext,
    ) -> None:
        super().__init__(context)
        self.initial, self.body, self.outputs = list(initial), body, outputs
        self.limit = ir.constant(_ENDLESS, "int64")
        if trips is not None:
            self.limit = ir.maximum(scalar(trips, "the trip count").astype("int64"), 0)
        self.has_condition, self.true = condition is not None, ir.constant(True)
        self.starts = self.true if condition is None else loops.truth(condition)
        self.running = self.true.reshape(() if condition is None else condition.shape)

    def step(
        self, number: Tensor, state: Sequence[Tensor], part: Any, context: OpContext
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Whether to go on, the new state, and the outputs."""
        goes_on, *results = self.lower(self.body, [number, self.running, *state], part, context)
        goes_on = loops.truth(goes_on) if self.has_condition else self.true
        return goes_on, results[: len(state)], results[len(state) : self.outputs]

    def holds(self, condition: Tensor) -> bool:
        return self.values.peek(condition, guards=True) == [True]

    def native(self) -> list[Tensor]:
        (known,) = self.values.peek(self.limit, guards=True) or [None]
        is_reserved = known is not None and (ir.varies(known) or known <= _MAX_RESERVED_STEPS)
        runs_all = self.holds(self.starts)

        def until_false(inside: OpContext, state: list[Tensor], _: list[Tensor]) -> loops.Step:
            nonlocal runs_all
            bound, number, *carried = state
            goes_on, carried, _ = self.step(number, carried, EVERY_STEP, inside)
            runs_all = runs_all and self.holds(goes_on)
            return [bound + (goes_on & (number + 1 < self.limit)).astype("int64"), number + 1, *carried], []

        def counted(inside: OpContext, state: list[Tensor], items: list[Tensor]) -> loops.Step:
            _, carried, outputs = self.step(state[0], state[1:], EVERY_STEP, inside)
            return [state[0] + 1, *carried], outputs

        zero, first = ir.constant(0, "int64"), (self.starts & (self.limit > 0)).astype("int64")
        length = known if known is not None and is_reserved else _ENDLESS
        draws = self.context.draws
        _, count, *final = self.loop(until_false, [first, zero, *self.initial], [], length, bounded=True)
        needs_gradient = self.context.training or self.values.recorded
        needs_count = self.outputs > len(final) or (needs_gradient and not is_reserved)
        if not needs_count and not (runs_all and is_reserved):
            return final
        if runs_all:
            count, self.context.draws = self.limit, draws
        with self.values.within("count"):
            ((length,),) = self.values.sizes(ir.stop_gradient(count))
        return self.loop(counted, [zero, *self.initial], [], length)[1:]

    def unroll(self, reason: NotNativeError) -> list[Tensor]:
        with self.values.within("limit"):
            ((limit,),) = self.values.numbers(self.limit)
        goes_on, state, rows = self.starts, self.initial, []
        for number in self.unrolled(None if self.has_condition else limit, reason):
            with self.values.within(("condition", number)):
                if number == limit or not self.values.numbers(goes_on)[0][0]:
                    break
            goes_on, state, outputs = self.step(ir.constant(number, "int64"), state, number, self.context)
            rows.append(outputs)
        if self.outputs <= len(state):
            return state
        return state + stacked(rows, lambda: self.step(ir.constant(0, "int64"), state, 0, self.context)[2])

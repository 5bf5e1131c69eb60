"""Loops and branches over functions of tensors, with their random numbers and their updates of state."""

from collections.abc import Callable, Mapping, Sequence

import hybrid_ir as ir
from hybrid._ops.registry import OpContext
from hybrid_ir import Tensor

Branch = Callable[[OpContext], list[Tensor]]
Step = tuple[list[Tensor], list[Tensor]]  # the new state, and the outputs
# From the context for the body, the state, and this step's items.
Body = Callable[[OpContext, list[Tensor], list[Tensor]], Step]


class _Inside(OpContext):
    """The context of a body. Each step draws its own numbers, and updates stay here until the caller passes them on."""

    def __init__(self, outer: OpContext, step: Tensor, updates: Mapping[Tensor, Tensor]) -> None:
        super().__init__(outer.training)
        self.outer, self.step, self.updates = outer, step, dict(updates)

    def next_key(self) -> Tensor:
        return ir.derive_key(self.outer.next_key(), self.step)

    def current(self, state: Tensor) -> Tensor:
        return self.updates[state] if state in self.updates else self.outer.current(state)


class _Rehearsal(OpContext):
    """A trace that only finds out what a body updates. Loops within it are not built, or each level would double it."""


def loop(
    body: Body,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int,
    context: OpContext,
    *,
    bounded: bool = False,
    skips_unused_steps: bool = True,
    updates: bool = True,
) -> tuple[list[Tensor], list[Tensor]]:
    """The stacked outputs and the last state. What the body updates, such as running statistics, is state too.

    A body that is known to make no `updates` is traced only once.
    """
    updated, count = [], len(initial)
    if updates:
        rehearsal = context if isinstance(context, _Rehearsal) else _Rehearsal(context.training)
        _, outputs = body(rehearsal, list(initial), [ir.placeholder(x.shape[1:], x.dtype) for x in sequences])
        if rehearsal is context:
            return [ir.placeholder((length, *x.shape), x.dtype) for x in outputs], list(initial)
        updated = list(rehearsal.updates)

    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        *values, number = state
        inside = _Inside(context, number, dict(zip(updated, values[count:], strict=True)))
        new_state, outputs = body(inside, values[:count], items)
        return [*new_state, *map(inside.current, updated), number + 1], outputs

    start = [*initial, *map(context.current, updated), ir.constant(0, "int64")]
    final, stacked = ir.scan(step, start, sequences, length, bounded=bounded, skips_unused_steps=skips_unused_steps)
    for target, value in zip(updated, final[count:-1], strict=True):
        context.update(target, value)
    return stacked, final[:count]


def branch(taken: Tensor, function: Branch, context: OpContext, updates: bool = True) -> list[Tensor]:
    """The results of `function`, which runs only if `taken` holds, or else zeros."""

    def body(inside: OpContext, state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return state, function(inside)

    steps = taken.astype("int64")
    stacked, _ = loop(body, [steps], [], 1, context, bounded=True, skips_unused_steps=False, updates=updates)
    return [result.squeeze(0) for result in stacked]


def truth(condition: Tensor) -> Tensor:
    if condition.size != 1:
        raise ir.ShapeError(f"the condition must be one element, not of the shape {condition.shape}")
    return ir.not_equal(condition.reshape(()), 0)


def either(chosen: Tensor, then: Branch, otherwise: Branch, context: OpContext, updates: bool = True) -> list[Tensor]:
    """The results of `then` if `chosen` holds, and else those of `otherwise`. Only one of them runs."""
    pairs = list(zip(branch(chosen, then, context, updates), branch(~chosen, otherwise, context, updates), strict=True))
    for first, second in pairs:
        if first.type != second.type:
            raise ir.ShapeError(f"one branch gives {first.type}, and the other {second.type}")
    return [ir.where(chosen, first, second) for first, second in pairs]

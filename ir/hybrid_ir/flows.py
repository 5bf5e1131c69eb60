"""Gradients that may turn out to be absent, because an output goes unused, a branch is not taken or a loop ends.

Zeros cannot stand for an absent gradient, since zero times an infinity is NaN. So a gradient travels with the condition
under which it exists, and is masked only where it meets one that exists under another.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hybrid_ir.extents import hint
from hybrid_ir.primitives.elementwise import where
from hybrid_ir.primitives.sources import constant
from hybrid_ir.primitives.views import Pad, concat
from hybrid_ir.tensor import Tensor
from hybrid_ir.types import sum_dtype


class Condition(NamedTuple):
    """That any of some bool scalars holds. Conditions with the same `flags` are the same."""

    flags: frozenset[Tensor]
    holds: Tensor

    @staticmethod
    def of(flag: Tensor) -> "Condition":
        return Condition(frozenset([flag]), flag)


def either(conditions: Iterable[Condition | None]) -> Condition | None:
    """None, here and wherever a condition is expected, is the one that always holds."""
    union = None
    for condition in conditions:
        if condition is None:
            return None
        if union is None or union.flags < condition.flags:
            union = condition
        elif not condition.flags <= union.flags:
            union = Condition(union.flags | condition.flags, union.holds | condition.holds)
    return union


def truth(condition: Condition | None) -> Tensor:
    return condition.holds if condition else constant(True)


class Flow(NamedTuple):
    """A gradient that exists `when` a condition holds. Otherwise `value` is anything, or zero if `zero_if_absent`."""

    value: Tensor
    when: Condition | None = None
    zero_if_absent: bool = False

    def masked(self) -> Tensor:
        """The gradient, or zeros if it is absent."""
        return self.value if self.zero_if_absent else mask(self.value, self.when)

    def is_valid(self, wider: Condition | None) -> bool:
        """Whether `value` is right throughout a condition that includes its own."""
        return self.zero_if_absent or self.when is None or (wider is not None and wider.flags == self.when.flags)

    def under(self, wider: Condition | None) -> Tensor:
        return self.value if self.is_valid(wider) else self.masked()


Flows = Sequence[Flow | None]


def mask(value: Tensor, when: Condition | None) -> Tensor:
    if when is None:
        return value
    if _pads_with_zeros(value):  # the padding stays outermost, where `_join_slices` looks for it
        return value.node.primitive(mask(value.node.operands[0], when))
    return where(when.holds, value, 0)


def add_flows(flows: Sequence[Flow]) -> Flow:
    if len(flows) == 1:
        return flows[0]
    when, dtype = either(flow.when for flow in flows), flows[0].value.dtype
    parts = _join_slices([flow.under(when) for flow in flows])
    if len(parts) > 2:
        parts = [part.astype(sum_dtype(dtype)) for part in parts]
    total = functools.reduce(operator.add, parts).astype(dtype)
    return Flow(total, when, all(flow.zero_if_absent or not flow.is_valid(when) for flow in flows))


def _pads_with_zeros(value: Tensor) -> bool:
    return isinstance(value.node.primitive, Pad) and value.node.primitive.fill == 0


def _join_slices(parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """The gradients of slices that tile an axis, as those of a split do, are joined, not padded and added."""
    pads = [(part, pad) for part in parts if isinstance(pad := part.node.primitive, Pad) and pad.fill == 0]
    axes = {axis for _, pad in pads for axis, width in enumerate(pad.widths) if width != (0, 0)}
    if len(pads) > 1 and len(axes) == 1:
        (axis,) = axes
        pads.sort(key=lambda entry: tuple(map(hint, entry[1].widths[axis])))
        pieces = [part.node.operands[0] for part, _ in pads]
        edges = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
        if edges == [*(pad.widths[axis][0] for _, pad in pads), parts[0].shape[axis]]:
            joined = {part for part, _ in pads}
            return [concat(pieces, axis), *(part for part in parts if part not in joined)]
    return parts

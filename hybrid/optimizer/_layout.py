"""The graph of one update of many parameters, which `Trainer` compiles alone and `TrainStep` after a backward pass."""

import functools
import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._array.program import Program
from hybrid._array.rows import row_counts
from hybrid._ops.registry import OpContext
from hybrid._ops.update_rules import Rule, Scalars
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer import _clipping
from hybrid_ir import DType, Rows, Tensor, TensorType

Gradient = Tensor | Rows


class Laziness(Enum):
    """What an optimizer does with a row-sparse gradient."""

    NONE = auto()  # it updates every row
    ROWS = auto()  # it reads and writes the used rows alone
    MASKED = auto()  # it changes the used rows alone, but its rule has to see them all


class Slot(NamedTuple):
    """One parameter's part of an update. Its states end with the weight's float32 copy if it has a `master`."""

    weight: TensorType
    states: tuple[TensorType, ...]
    master: bool
    sparse: bool
    group: int


class Layout(NamedTuple):
    """All that an update's code depends on. A group of parameters reads one array of named scalars."""

    rule: Rule
    slots: tuple[Slot, ...]
    groups: tuple[tuple[tuple[str, ...], DType], ...]
    clips: bool  # the joint norm of the gradients
    laziness: Laziness

    def is_lazy(self, slot: Slot) -> bool:
        return slot.sparse and self.laziness is not Laziness.NONE

    def trace(self, context: OpContext, weights: Sequence[Tensor], grads: Sequence[Gradient]) -> list[Tensor]:
        """Add the updates to `context`, and return the inputs that stand for `FusedUpdate.arrays`.

        Only a slot that `is_lazy` may have `Rows`, which must be `summed`.
        """
        tables = [ir.placeholder((len(names),), dtype) for names, dtype in self.groups]
        scalars = [
            Scalars({name: table[at] for at, name in enumerate(names)}, context)
            for table, (names, _) in zip(tables, self.groups, strict=True)
        ]
        inputs, factor, proceeds = list(tables), None, None
        if self.clips:
            settings, reported = ir.placeholder((2,), "float64"), ir.placeholder((1,), "float64")
            inputs += [settings, reported]
            values = [grad.values if isinstance(grad, Rows) else grad for grad in grads]
            norm = abs(settings[0]) * _clipping.traced_norm(values)
            factor, proceeds = _clipping.traced_shrinking(norm, settings[1]), norm < math.inf
            ir.label_nodes([factor, proceeds], [*values, settings], "global norm")
            context.updates[reported] = norm.reshape((1,))
        for slot, weight, grad in zip(self.slots, weights, grads, strict=True):
            states, dtype = [ir.placeholder(*state) for state in slot.states], tables[slot.group].dtype
            inputs += states
            source = states.pop() if slot.master else context.current(weight)
            grad, rows, used = self._restricted(slot, grad)
            before = [(x if rows is None else ir.take(x, rows, 0)).astype(dtype) for x in (source, *states)]
            slope = grad.astype(dtype) if factor is None else grad.astype(dtype) * factor.astype(dtype)
            results = self.rule(scalars[slot.group], before[0], slope, *before[1:])
            for condition in used, proceeds:
                if condition is not None:
                    results = [ir.where(condition, new, old) for new, old in zip(results, before, strict=True)]
            changes = list(zip([weight, *states], results, strict=True))
            for target, value in [*changes, (source, results[0])] if slot.master else changes:
                value = value.astype(target.dtype)
                value = value if rows is None else Rows(rows, value).written_to(context.current(target))
                given = [source, *states, grad, *tables, *([] if rows is None else [rows])]
                ir.label_nodes([value], given, f"{self.rule.__name__} update")
                context.updates[target] = value
        return inputs

    def _restricted(self, slot: Slot, grad: Gradient) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """What the rule gets as the gradient, the rows that it is for if not all, and a mask of those that change."""
        if not isinstance(grad, Rows):
            if not self.is_lazy(slot):
                return grad, None, None
            return grad, None, ir.not_equal(grad, 0).astype("int32").max(range(1, grad.ndim), keepdims=True) > 0
        if self.laziness is Laziness.ROWS:
            return grad.values, grad.numbers, None
        length, *others = slot.weight.shape
        marks = Rows(grad.numbers, ir.full((grad.numbers.size, *[1] * len(others)), 1, "int32"))
        return grad.dense(length), None, marks.dense(length) > 0


@functools.lru_cache(maxsize=256)
def compile_update(layout: Layout) -> Program[NDArray]:
    """It takes dense gradients, weights, `FusedUpdate.arrays`, and then the used rows of each slot that is lazy."""
    context = OpContext(training=True)
    weights, dense = ([ir.placeholder(*slot.weight) for slot in layout.slots] for _ in range(2))
    lazy = [at for at, slot in enumerate(layout.slots) if layout.is_lazy(slot)]
    rows = {at: ir.placeholder((count,), "int64") for at, count in zip(lazy, row_counts(len(lazy)), strict=True)}
    grads = [Rows(rows[at], ir.take(grad, rows[at], 0)) if at in rows else grad for at, grad in enumerate(dense)]
    others = layout.trace(context, weights, grads)
    graph = context.graph([*dense, *weights, *others, *rows.values()], [])
    graph_at = functools.partial(ir.specialize, graph) if rows else None
    return Program(NDArray, graph, context.draws, name="the optimizer", graph_at=graph_at)

"""The base of the built-in optimizers, and the one compiled update that any number of their parameters share."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

import hybrid_ir as ir
from hybrid._array.program import Program
from hybrid._ops.update_rules import Rule, Values, limit
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid.optimizer._base import Index, Optimizer
from hybrid.optimizer._layout import Layout, Laziness, Slot, compile_update
from hybrid_ir import DType, TensorType

_multipliers_of = operator.attrgetter("lr_mult", "wd_mult")


def type_of(array: NDArray) -> TensorType:
    return TensorType(array.shape, array._table().dtype)


def working_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, "float32")


def zeros_like(array: NDArray) -> NDArray:
    return NDArray(np.zeros(array.shape, array.dtype))


class BuiltIn(Optimizer):
    """An optimizer that is a rule over IR primitives and the scalars that feed it."""

    _rule: ClassVar[Rule]
    # How many state arrays the rule needs.
    _states: int = 0

    def _laziness(self) -> Laziness:
        return Laziness.NONE

    def _takes_rows(self, weight: NDArray) -> bool:
        """Whether `_laziness` holds for this weight."""
        return True

    def _values(self, index: Index, count: int) -> Values:
        """The rule's own scalars for the `count`th update of a parameter."""
        return {}

    def _kinds(self, indices: Sequence[Index]) -> list[Hashable]:
        """Parameters of equal kind and update count have the same scalars."""
        if not self.param_dict:
            # All that `_multiplier` could read, without a call for each parameter at each step.
            keys: list[Any] = [indices, list(map(self.idx2name.get, indices))]
            columns = [map(table.get, key) for table in (self.lr_mult, self.wd_mult) for key in keys]
            return list(zip(*columns, strict=True))
        try:
            return list(map(_multipliers_of, map(self.param_dict.__getitem__, indices)))
        except KeyError:
            return [(self._multiplier(index, "lr_mult"), self._multiplier(index, "wd_mult")) for index in indices]

    def _scalars(self, index: Index) -> dict[str, float]:
        values = {
            "lr": self._get_lr(index),
            "wd": self._get_wd(index),
            "rescale": self.rescale_grad,
            "clip": limit(self.clip_gradient),
            **self._values(index, self._index_update_count[index]),
        }
        return {name: value for name, value in values.items() if value is not None}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        arrays = tuple(zeros_like(weight) for _ in range(self._states))
        return arrays[0] if len(arrays) == 1 else arrays or None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Change `weight` and `state` in place. The arguments may also be lists, with an entry for each parameter."""
        if not isinstance(index, list | tuple):
            index, weight, grad, state = [index], [weight], [grad], [state]
        for name, target, source in zip(index, weight, grad, strict=True):
            if source.shape != target.shape:
                raise MXNetError(f"parameter {name} has the shape {target.shape}, but its gradient {source.shape}")
        self._update_count(index)
        grad = [array.astype(w.dtype, copy=False) for array, w in zip(grad, weight, strict=True)]
        for array in grad:
            array._table()  # of which the update reads the stored rows alone
        update = FusedUpdate(self, index, weight, state, [array._rows is not None for array in grad], masters=False)
        update.run(update.refresh(), grad)


_HOOKS = ("update", "update_multi_precision", "_update_count", "_get_lr", "_get_lrs", "_get_wd", "_get_wds")
_hooks_of = operator.attrgetter(*_HOOKS)
_OWN_HOOKS = _hooks_of(BuiltIn)


def is_fusable(optimizer: Optimizer) -> bool:
    """Whether no code of the user's expects to be called for each parameter."""
    return _hooks_of(type(optimizer)) == _OWN_HOOKS and vars(optimizer).keys().isdisjoint(_HOOKS)


def _leaves(state: Any) -> list[NDArray]:
    if isinstance(state, tuple | list):
        return [leaf for part in state for leaf in _leaves(part)]
    return [] if state is None else [state]


def could_be_state(optimizer: Optimizer, state: Any, shape: ir.Shape | None) -> bool:
    """Whether a value from a file can serve a weight of `shape`, if that is known. A user's optimizer takes any."""
    return not is_fusable(optimizer) or all(
        isinstance(leaf, NDArray) and (shape is None or leaf.shape == shape or (shape and leaf.shape == (shape[0], 1)))
        for leaf in _leaves(state)
    )


class FusedUpdate:
    """The update of fixed weights and states. Its Python work grows with the groups that have scalars of their own."""

    def __init__(
        self,
        optimizer: BuiltIn,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        states: Sequence[Any],
        sparse: Sequence[bool],
        masters: bool = True,
    ) -> None:
        self.optimizer, self.indices, self.weights, self.states = optimizer, indices, weights, states
        self._slots: list[Slot] = []
        self._state_arrays: list[NDArray] = []
        for index, weight, state, is_sparse in zip(indices, weights, states, sparse, strict=True):
            master = masters and optimizer._has_master(weight)
            arrays = _leaves(state[::-1] if master and not optimizer._master_position else state)
            if len(arrays) < optimizer._states + master or any(x.shape[:1] != weight.shape[:1] for x in arrays):
                raise MXNetError(f"the state of parameter {index} does not fit {type(optimizer).__name__}")
            is_sparse = is_sparse and optimizer._takes_rows(weight)
            self._slots.append(Slot(type_of(weight), tuple(map(type_of, arrays)), master, is_sparse, 0))
            self._state_arrays += arrays
        self._fewest_states = min(len(slot.states) - slot.master for slot in self._slots)
        self._has_sparse = any(slot.sparse for slot in self._slots)
        self._grouping: object = None
        self._clip_settings, self._norm = wrap(np.zeros(2)), wrap(np.zeros(1))
        self._program: tuple[Layout, Program[NDArray]] | None = None

    def advance(self, max_norm: float | None = None) -> Layout:
        """Count one update of each parameter, and `refresh`."""
        optimizer = self.optimizer
        table, first = optimizer._index_update_count, optimizer.begin_num_update
        counts = [table.get(index, first) + 1 for index in self.indices]
        table.update(zip(self.indices, counts, strict=True))
        self._num_update_before, optimizer.num_update = optimizer.num_update, max(optimizer.num_update, *counts)
        return self.refresh(counts, max_norm)

    def retreat(self) -> None:
        """Take back the last `advance`, whose update did not happen."""
        for index in self.indices:
            self.optimizer._index_update_count[index] -= 1
        self.optimizer.num_update = self._num_update_before

    def settle(self) -> float:
        """After a run that clips: the norm that it found. Unless that is finite, it did nothing and is not counted."""
        norm = float(self._norm._data[0])
        if not math.isfinite(norm):
            self.retreat()
        return norm

    def refresh(self, counts: Sequence[int] | None = None, max_norm: float | None = None) -> Layout:
        """Write the current scalars into `arrays`. The layout stays the same object until it changes."""
        optimizer = self.optimizer
        if optimizer._states > self._fewest_states:
            raise MXNetError(f"{type(optimizer).__name__} now needs state that it began without; make a new Trainer")
        counts = counts or [optimizer._index_update_count[index] for index in self.indices]
        in_step = counts.count(counts[0]) == len(counts)
        grouping = optimizer._kinds(self.indices), in_step or [count - counts[0] for count in counts]
        if grouping != self._grouping:
            self._regroup(grouping[0], counts)
            self._grouping = grouping
        scalars = [optimizer._scalars(index) for index, _ in self._leaders]
        names, clips = list(map(tuple, scalars)), max_norm is not None
        laziness = optimizer._laziness() if self._has_sparse else Laziness.NONE
        if names != self._names or clips != self._layout.clips or laziness is not self._layout.laziness:
            self._lay_out(names, clips, laziness)
        if clips:
            self._clip_settings._data[:] = optimizer.rescale_grad, max_norm
        for table, values in zip(self.arrays, scalars, strict=False):
            table._data[:] = list(values.values())
        return self._layout

    def run(self, layout: Layout, grads: Sequence[NDArray]) -> None:
        if self._program is None or self._program[0] is not layout:
            self._program = layout, compile_update(layout)
        rows = []
        if layout.laziness is not Laziness.NONE:
            rows = [
                wrap(x._rows.numbers) for x, slot in zip(grads, layout.slots, strict=True) if slot.sparse and x._rows
            ]
        self._program[1]([*grads, *self.weights, *self.arrays, *rows], list(map(len, rows)))

    def _regroup(self, kinds: Sequence[Hashable], counts: Sequence[int]) -> None:
        groups: dict[Hashable, int] = {}
        self._leaders: list[tuple[Index, DType]] = []
        for at, (index, kind, count) in enumerate(zip(self.indices, kinds, counts, strict=True)):
            dtype = working_dtype(self._slots[at].weight.dtype)
            group = groups.setdefault((kind, count, dtype), len(groups))
            if group == len(self._leaders):
                self._leaders.append((index, dtype))
            self._slots[at] = self._slots[at]._replace(group=group)
        self._names: list[tuple[str, ...]] = []

    def _lay_out(self, names: list[tuple[str, ...]], clips: bool, laziness: Laziness) -> None:
        groups = tuple((each, dtype) for each, (_, dtype) in zip(names, self._leaders, strict=True))
        self._layout: Layout = Layout(type(self.optimizer)._rule, tuple(self._slots), groups, clips, laziness)
        tables = [wrap(np.zeros(len(each), dtype)) for each, dtype in groups]
        self.arrays = [*tables, *([self._clip_settings, self._norm] if clips else []), *self._state_arrays]
        self._names = names

"""An optimizer together with the state of each parameter."""

import math
from collections.abc import Sequence
from operator import is_
from typing import Any, cast

import numpy as np

from hybrid._array import tape, trees
from hybrid._base import modes
from hybrid._formats.files import PathLike
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._base import Index, Optimizer, like_gradient
from hybrid.optimizer._builtin import BuiltIn, FusedUpdate, is_fusable
from hybrid.optimizer._clipping import global_norm, shrinking
from hybrid.optimizer._snapshot import plan_restore, snapshot

# Past this many different sets of parameters, a new set is updated one parameter at a time, which compiles nothing.
_MAX_SETS = 8


class Updater:
    """`updater(index, grad, weight)` updates a weight, or each of a list, and makes its state on first use."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._updates: dict[tuple[Index, ...], FusedUpdate] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_updates": {}}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        with modes.Scope(False, None):
            for each, gradient, array in zip(index, grad, weight, strict=True):
                state = self._state(each, array)
                self.optimizer.update_multi_precision(each, self._classic(array), self._classic(gradient), state)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states, and with `dump_optimizer` the optimizer's settings and progress, in the checkpoint format."""
        return trees.dumps(self._snapshot(dump_optimizer))

    def set_states(self, states: bytes) -> None:
        """Restore what `get_states` returned."""
        self._restore(trees.loads(states, "the states"), "the states")

    def _save(self, path: PathLike, dump_optimizer: bool = False) -> None:
        trees.write(path, self._snapshot(dump_optimizer))

    def _load(self, path: PathLike) -> None:
        self._restore(trees.read(path), path)

    def _snapshot(self, dump_optimizer: bool) -> dict[str, Any]:
        return {"updater": {"states": self.states, "optimizer": snapshot(self.optimizer) if dump_optimizer else None}}

    def _restore(self, tree: dict[str, Any], source: PathLike) -> None:
        match tree:
            case {"updater": {"states": dict(loaded), "optimizer": settings}}:
                try:
                    if settings is not None:
                        plan_restore(self.optimizer, settings)()
                except ValueError as error:
                    raise trees.refusal(source, error) from None
                self.states = loaded
            case _:
                raise trees.refusal(source, "they are not from get_states or save_optimizer_states")

    def _state(self, index: Index, weight: NDArray) -> Any:
        if index not in self.states:
            with modes.Scope(False, None):
                self.states[index] = self.optimizer.create_state_multi_precision(index, self._classic(weight))
        return self.states[index]

    def _classic(self, array: NDArray) -> NDArray:
        """A user's optimizer is written for classic arrays, which have at least one axis."""
        if array.ndim or is_fusable(self.optimizer):
            return cast(NDArray, array.as_nd_ndarray())
        return NDArray(array._data.reshape(1), array._context, array._storage)

    def _fused(self, indices: tuple[Index, ...], weights: Sequence[NDArray]) -> FusedUpdate:
        """The one update of these weights, for an optimizer that `is_fusable`."""
        update = self._updates.get(indices)
        if (
            update is None
            or update.optimizer is not self.optimizer
            or not all(map(is_, weights, update.weights))
            or not all(map(is_, map(self.states.get, indices), update.states))
        ):
            states = list(map(self._state, indices, weights))
            optimizer, sparse = cast(BuiltIn, self.optimizer), list(map(tape.wants_rows, weights))
            update = self._updates[indices] = FusedUpdate(optimizer, indices, weights, states, sparse)
        return update

    def _update_all(
        self, indices: tuple[Index, ...], grads: Sequence[NDArray], weights: Sequence[NDArray], max_norm: float | None
    ) -> float | None:
        """With `max_norm`, return the norm of the rescaled gradients, and change nothing unless that is finite."""
        if is_fusable(self.optimizer) and (indices in self._updates or len(self._updates) < _MAX_SETS):
            update = self._fused(indices, weights)
            update.run(update.advance(max_norm), grads)
            return None if max_norm is None else update.settle()
        if max_norm is None:
            self._update_each(indices, grads, weights)
            return None
        norm: float = abs(self.optimizer.rescale_grad) * global_norm(grads)
        if math.isfinite(norm):
            if (factor := shrinking(norm, max_norm)) < 1:
                # The product is in float64, as float16 may not hold the factor.
                grads = [like_gradient(x, np.asarray(x._data * np.float64(factor), x.dtype)) for x in grads]
            self._update_each(indices, grads, weights)
        return norm

    def _update_each(self, indices: tuple[Index, ...], grads: Sequence[NDArray], weights: Sequence[NDArray]) -> None:
        if not is_fusable(self.optimizer):
            self(indices, grads, weights)
            return
        # All are counted first, so that each sees the learning rate that the one update would use.
        self.optimizer._update_count(indices)
        for index, grad, weight in zip(indices, grads, weights, strict=True):
            state, sparse = self._state(index, weight), grad._rows is not None
            update = FusedUpdate(cast(BuiltIn, self.optimizer), [index], [weight], [state], [sparse])
            update.run(update.refresh(), [grad])


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)

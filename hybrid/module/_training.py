"""A module's optimizer: which parameter has which index and state, and how gradients reach it."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid import autograd
from hybrid._array import tape, trees
from hybrid._formats.files import PathLike
from hybrid.executor import Executor
from hybrid.kvstore import KVStore, _as_store
from hybrid.kvstore._sums import add_into, copy_into
from hybrid.kvstore.kvstore import _copy_of
from hybrid.module._group import ExecutorGroup
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer import Optimizer, Updater, create
from hybrid.optimizer._base import Index
from hybrid.optimizer._builtin import could_be_state, is_fusable
from hybrid.optimizer._step import CompiledStep, Goal


def _numbered(names: Sequence[str], copies: int, known: dict[Index, str]) -> dict[str, list[Index]]:
    """An index for each copy of each parameter. `known` gains those that it lacks."""
    indices: dict[str, list[Index]] = {name: [] for name in names}
    for index, name in known.items():
        if name in indices:
            indices[name].append(index)
    unused = (index for index in itertools.count() if index not in known)
    for name, own in indices.items():
        while len(own) < copies:
            own.append(next(unused))
            known[own[-1]] = name
    return indices


class Training:
    """Modules that share parameters share this too."""

    def __init__(
        self,
        group: ExecutorGroup,
        names: Sequence[str],
        kvstore: Any,
        optimizer: Optimizer | str,
        settings: Mapping[str, Any],
        compression: Mapping[str, Any] | None,
    ) -> None:
        store, first = _as_store(kvstore), group.executors[0]
        if compression and isinstance(store, KVStore) and (store._ranks or len(group.executors) > 1):
            store.set_gradient_compression(compression)
        # Without a store, each context goes its own way, as in MXNet.
        copies = len(group.executors) if store is None else 1
        rescale = 1 / (group.shares.size * (store.num_workers if store else 1))
        if isinstance(optimizer, str):
            known: dict[Index, str] = {}
            _numbered(names, copies, known)
            optimizer = create(
                optimizer, sym=first._symbol, param_idx2name=known, **{"rescale_grad": rescale, **settings}
            )
        elif not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be an Optimizer or its name, not a {type(optimizer).__name__}")
        elif optimizer.rescale_grad != rescale:
            warnings.warn(
                f"the optimizer's rescale_grad is {optimizer.rescale_grad}, and not 1 / batch size = {rescale}; "
                "a module sets it only for an optimizer that is given by name",
                stacklevel=3,
            )
        self.store, self.updater = store, Updater(optimizer)
        self.skipped_gradients = False  # whether the last step stored none
        self._indices = _numbered(names, copies, optimizer.idx2name)
        self._shapes = {index: first.arg_dict[name].shape for name in names for index in self._indices[name]}
        for name in names if store else ():
            self._enter(name, [executor.arg_dict[name] for executor in group.executors])
        if isinstance(store, KVStore):
            store._set_updater(self.updater)

    def _enter(self, name: str, copies: list[NDArray]) -> None:
        """All ranks start from rank 0's value. Our own store then holds the very array that is trained."""
        store = self.store
        if isinstance(store, KVStore):
            if store._ranks:
                store._ranks.broadcast(name, copies[0])
                copy_into(copies[1:], copies[0])
            store._values[name] = copies[0]
        elif store:
            store.broadcast(self._indices[name][0], copies[0], out=copies)

    def update(self, group: ExecutorGroup) -> None:
        executors = group.executors
        if not (names := self._trained(executors[0])):
            return
        if self.store is None:
            for at, executor in enumerate(executors):
                self._apply(executor, names, [executor.grad_dict[name] for name in names], at)
            return
        self._apply(executors[0], names, self._summed(executors, names), 0)
        for name in names if len(executors) > 1 else ():
            copy_into([executor.arg_dict[name] for executor in executors[1:]], executors[0].arg_dict[name])

    def _trained(self, executor: Executor) -> list[str]:
        return [name for name in self._indices if name in executor._requests]

    def _summed(self, executors: Sequence[Executor], names: Sequence[str]) -> list[Any]:
        store, totals = self.store, []
        if self._is_alone(executors):
            return [executors[0].grad_dict[name] for name in names]
        assert store
        for name in names:
            grads: list[Any] = [executor.grad_dict[name] for executor in executors]
            # A gradient that accumulates must not come to hold those of the others.
            totals.append(_copy_of(grads[0]) if executors[0]._requests[name] == "add" else grads[0])
            if isinstance(store, KVStore):
                add_into(totals[-1], grads[1:])
            else:
                store.pushpull(self._indices[name][0], grads, out=totals[-1])
        if store._ranks:
            store._ranks.sum_gradients(totals)
        return totals

    def _is_alone(self, executors: Sequence[Executor]) -> bool:
        """Whether there is no other gradient to add."""
        store = self.store
        return len(executors) == 1 and (store is None or (isinstance(store, KVStore) and store.num_workers == 1))

    def _apply(self, executor: Executor, names: Sequence[str], grads: Sequence[Any], copy: int) -> None:
        indices = tuple(self._indices[name][copy] for name in names)
        self.updater._update_all(indices, grads, [executor._views[name] for name in names], None)

    def step(self, group: ExecutorGroup, batch: Any) -> None:
        """Train on a batch: in one compiled plan, unless the gradients are needed in between."""
        first = group.executors[0]
        names = self._trained(first)
        fuses = names and self._is_alone(group.executors) and is_fusable(self.updater.optimizer)
        if not fuses or first._watcher or "add" in first._requests.values():
            group.forward(batch, training=True)
            group.backward(None)
            self.skipped_gradients = False
            self.update(group)
            return
        group.write_ones()
        first._take(group.inputs(batch)[0])
        self.skipped_gradients = True
        call, weights = first._call(training=True), [first._views[name] for name in names]
        if (step := call.program.steps.get(key := tuple(names))) is None:
            forward, order = call.program.forward, [*first._input_names, *first._weight_names]
            places = [order.index(name) - len(order) for name in names]
            goal = Goal(len(forward.graph.outputs), places, [False] * len(names), list(map(tape.wants_rows, weights)))
            step = call.program.steps[key] = CompiledStep(forward, goal, "Module.fit")
        update = self.updater._fused(tuple(self._indices[name][0] for name in names), weights)
        with first._one_pass(), autograd.pause(train_mode=True):
            first._give(step.run(first._arrays, call.sizes, update))

    def save_states(self, path: PathLike) -> None:
        self.updater._save(path)

    def load_states(self, path: PathLike) -> None:
        """As in MXNet, the file has the states alone, and the optimizer goes on counting from where it is."""
        loaded = Updater(self.updater.optimizer)
        loaded._load(path)
        for index, state in loaded.states.items():
            if index not in self._shapes or not could_be_state(loaded.optimizer, state, self._shapes[index]):
                raise trees.refusal(path, f"its state {index!r:.100} fits no parameter of this module")
        self.updater.states = loaded.states

"""Applying an optimizer to a set of parameters."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

from hybrid._array import trees
from hybrid._formats.files import PathLike
from hybrid._jit import histories
from hybrid._jit.revision import Revision, clock
from hybrid.gluon import _data_parallel
from hybrid.gluon._saved_states import check_states, matched
from hybrid.gluon.parameter import Parameter, ParameterDict
from hybrid.kvstore import KVStore, KVStoreBase, _as_store
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer import Optimizer, Updater, create
from hybrid.optimizer._base import Index
from hybrid.optimizer._clipping import checked_limit
from hybrid.optimizer._loss_scaler import LossScaler
from hybrid.optimizer._snapshot import plan_restore, snapshot

__all__ = ["Trainer"]


def _stale_gradient(parameter: Parameter) -> UserWarning:
    stale = [weight.context for weight in parameter._data or () if not weight._fresh_grad]
    where = f" on {stale[0]}" if stale and len(parameter._copies()) > 1 else ""
    return UserWarning(
        f"Gradient of Parameter `{parameter._label}`{where} has not been updated by backward since the last step. "
        "If the model is meant to leave it out, pass ignore_stale_grad=True"
    )


class Trainer:
    """Updates `params`, a ParameterDict or a list, with an `Optimizer` or its name and `optimizer_params`.

    `kvstore` is a store of `mx.kv`, or its name. It sums each gradient over the parameter's contexts; with None, each
    copy learns alone. The names `"mpi"` and `"dist_sync"` also average gradients over the ranks of an MPI job, where a
    store of that type sums them. With `update_on_kvstore=False`, a step leaves the sum in each context's gradient.

    `clip_global_norm` limits the joint 2-norm of all gradients, after they are divided by the batch size. A step whose
    norm is not finite is then skipped, with a warning. The attribute of that name may be changed between steps.
    """

    # Defaults, which older pickles lack.
    _max_norm: float | None = None
    _grad_norm: float | None = None
    _amp_loss_scaler: LossScaler | None = None
    _users_store: KVStoreBase | None = None
    _sums_contexts = True
    _averages_ranks = True
    _updates_once = True  # and copies the weights to the other contexts, rather than update each
    _is_aligned = True  # whether the first step, which gives all contexts the same weights, is over
    _compresses = False
    _looked_for_copies = (-1, False)  # the clock's ticks, and what was found then

    def __init__(
        self,
        params: ParameterDict | Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: Optimizer | str,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | KVStoreBase | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
        *,
        clip_global_norm: float | None = None,
    ) -> None:
        self.clip_global_norm = clip_global_norm
        if isinstance(params, ParameterDict | Mapping):
            given, ordered = list(params.values()), [params[name] for name in sorted(params.keys())]
        elif isinstance(params, list | tuple):
            given = ordered = list(params)
        else:
            raise ValueError(f"params must be a list or a dict of Parameters, not a {type(params).__name__}")
        if others := [value for value in given if not isinstance(value, Parameter)]:
            raise ValueError(f"params must hold only Parameters, but has a {type(others[0]).__name__}")
        store = _as_store(kvstore)
        self._ranks = None if store is None else store._ranks
        self._users_store = None if type(store) is KVStore else store
        self._sums_contexts, self._averages_ranks = store is not None, isinstance(kvstore, str)
        self._params = list(dict.fromkeys(ordered))
        is_dense = all(parameter._grad_stype == "default" for parameter in self._params)
        self._updates_once = self._sums_contexts and self._is_alone and is_dense and update_on_kvstore in (None, True)
        self._is_aligned = store is None
        self._compresses = bool(compression_params)
        self._check_contexts()
        self._indices = {parameter: index for index, parameter in enumerate(self._params)}
        # Indices follow the names, as in MXNet. Files follow the given order, which automatic prefixes do not upset.
        self._given = list(dict.fromkeys(given))
        self._take_optimizer(optimizer, optimizer_params)
        self._scale = self._optimizer.rescale_grad
        self._has_stepped = False
        self._histories = histories.start_run()  # of its TrainSteps
        if self._ranks:
            for parameter in self._given:
                parameter._on_initialized = functools.partial(_data_parallel.share, self._ranks)
                if parameter._data:
                    _data_parallel.share(self._ranks, parameter)

    def _take_optimizer(self, optimizer: Optimizer | str, optimizer_params: Mapping[str, Any] | None) -> None:
        if not isinstance(optimizer, Optimizer):
            optimizer = create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise ValueError("optimizer_params must be None when optimizer is an Optimizer and not a name")
        optimizer.param_dict = dict(enumerate(self._params))
        self._optimizer = optimizer
        self._updaters = [Updater(optimizer)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_looked_for_copies"}

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    @property
    def clip_global_norm(self) -> float | None:
        return self._max_norm

    @clip_global_norm.setter
    def clip_global_norm(self, max_norm: float | None) -> None:
        self._max_norm = checked_limit(max_norm)

    @property
    def grad_norm(self) -> float | None:
        """The norm that `clip_global_norm` found in the last step, before it clipped. None without a limit."""
        return self._grad_norm

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update the parameters by their gradients over `batch_size`, which under MPI is this rank's.

        A parameter that no `backward` has reached since the last step is an error, or with `ignore_stale_grad` skipped.
        """
        if self._updates_once and self._has_copies():
            self._update_copies(batch_size, ignore_stale_grad)
        else:
            self.allreduce_grads()
            self.update(batch_size, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """The first half of `step`: combine the gradients of contexts and ranks, so that they can be clipped."""
        if self._has_copies():
            self._updates_once = False
        elif self._is_alone:
            return
        trained = self._prepare()
        if self._users_store is not None:
            _data_parallel.sum_in_store(self._users_store, trained)
        elif self._sums_contexts:
            factor = 1 / self._ranks.size if self._ranks and self._averages_ranks else 1
            _data_parallel.sum_gradients(list(trained.values()), self._ranks, factor)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`."""
        if self._has_copies():
            self._updates_once = False
            self._update_copies(batch_size, ignore_stale_grad)
        else:
            self._update(batch_size, ignore_stale_grad, self._max_norm)

    @property
    def _is_alone(self) -> bool:
        """Whether gradients stay in this process, and so need not be seen before the update."""
        return self._ranks is None and self._users_store is None

    def _has_copies(self) -> bool:
        """Whether any parameter is on several contexts."""
        ticks, found = self._looked_for_copies
        if ticks != clock.ticks:
            ticks, found = clock.ticks, any(len(parameter._data or ()) > 1 for parameter in self._params)
            self._looked_for_copies = ticks, found
        return found

    def _check_contexts(self) -> None:
        _data_parallel.require_same_contexts(self._params)
        if self._compresses and (self._ranks or any(len(x._data or ()) > 1 for x in self._params)):
            raise ValueError("gradients are never compressed, so compression_params must be None")

    def _prepare(self) -> dict[int, Parameter]:
        """The parameters that have gradients, by index. The first step gives all their copies the same weights."""
        trained = {index: self._params[index] for index in self._trained()[0]}
        if self._has_copies():
            self._check_contexts()
        if self._ranks and not self._has_stepped:
            # Weights that one rank alone set since they were shared would otherwise differ for ever.
            self._has_stepped = True
            for parameter in trained.values():
                _data_parallel.share(self._ranks, parameter)
        if not self._is_aligned:
            self._is_aligned = True
            for index, parameter in enumerate(self._params):
                if self._users_store is not None and parameter._data:
                    self._users_store.broadcast(index, parameter._data[0], parameter.list_data())
                _data_parallel.align(parameter)
        return trained

    def _update_copies(self, batch_size: float, ignore_stale_grad: bool) -> None:
        trained = self._prepare()
        fresh = {index: _data_parallel.freshness(parameter) for index, parameter in trained.items()}
        for index, flags in fresh.items():
            if not (all(flags) or ignore_stale_grad):
                raise _stale_gradient(trained[index])
        if self._sums_contexts:
            fresh = {index: [any(flags)] * len(flags) for index, flags in fresh.items()}
        self._rescale_over_ranks(batch_size)
        reached = {index: parameter for index, parameter in trained.items() if any(fresh[index])}
        if not reached:
            norm = None if self._max_norm is None else 0.0
        elif self._updates_once:
            norm = _data_parallel.update_once(self._updaters, reached, self._max_norm)
        else:
            norm = _data_parallel.update_each(self._updaters, reached, fresh, self._max_norm)
        for parameter in reached.values():
            for weight in parameter._copies():
                weight._fresh_grad = False
        self._report(norm)

    def _update(self, batch_size: float, ignore_stale_grad: bool, max_norm: float | None) -> None:
        indices, weights, grads = self._trained()
        fresh = [weight._fresh_grad for weight in weights]
        if not all(fresh):
            if not ignore_stale_grad:
                raise _stale_gradient(self._params[indices[fresh.index(False)]])
            indices = tuple(compress(indices, fresh))
            weights, grads = list(compress(weights, fresh)), list(compress(grads, fresh))
        self._rescale_over_ranks(batch_size)
        norm = None if max_norm is None else 0.0
        if indices:
            norm = self._updaters[0]._update_all(indices, grads, weights, max_norm)
        for weight in weights:
            weight._fresh_grad = False
        self._report(norm)

    def _report(self, norm: float | None) -> None:
        self._grad_norm = norm
        if scaler := self._amp_loss_scaler:
            self._scale = scaler.rescale_grad
            scaler.note_step(norm or 0.0)
        if norm is not None and not math.isfinite(norm):
            warnings.warn(f"the norm of the gradients is {norm}, so clip_global_norm skips this step", stacklevel=3)

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's state, settings and schedule, and which versions of programs the run has used.

        `hybrid.checkpoint` saves the weights with them.
        """
        versions = histories.snapshot({"trainer": self._places()}, self._histories)
        trees.write(fname, {"trainer": self._snapshot(), "versions": versions})

    def load_states(self, fname: PathLike) -> None:
        """Restore what `save_states` or an `Updater` wrote, into a trainer with the same kind of optimizer."""
        tree = trees.read(fname)
        if "updater" in tree:
            self._load_updater(tree, fname)
            return
        restore = self._plan_restore(tree.get("trainer"), fname)
        restore_versions = histories.plan_restore(tree, {"trainer": self._places()}, self._histories, fname)
        restore()
        restore_versions()

    def _load_updater(self, tree: dict[str, Any], path: PathLike) -> None:
        """Its states go by this trainer's own indices."""
        match tree:
            case {"updater": {"states": dict(states)}}:
                if strangers := [index for index in states if index not in range(len(self._params))]:
                    raise trees.refusal(path, f"the trainer has no parameter {strangers[0]!r}")
                try:
                    check_states(self._optimizer, states, dict(enumerate(self._params)))
                except ValueError as error:
                    raise trees.refusal(path, error) from None
        self._updaters[0]._restore(tree, path)
        self._take_states(self._updaters[0].states)

    def _take_states(self, states: dict[Index, Any]) -> None:
        del self._updaters[1:]  # the other contexts start again from the first one's
        self._updaters[0].states = states
        if states and self._users_store is None:
            self._is_aligned = True

    def _places(self) -> dict[Revision, str]:
        return {parameter._revision: str(position) for position, parameter in enumerate(self._given)}

    def _rescale(self, batch_size: float) -> None:
        self._optimizer.rescale_grad = self._scale / float(batch_size)

    def _rescale_over_ranks(self, batch_size: float) -> None:
        # With the mean size, ranks whose batches differ in size still take the step of the joined batch.
        self._rescale(self._ranks.mean(batch_size) if self._ranks else batch_size)

    def _trained(self) -> tuple[tuple[int, ...], list[NDArray], list[NDArray]]:
        """The indices of the parameters that have gradients, and their weights and gradients on every context."""
        params = self._params
        indices = tuple([index for index, parameter in enumerate(params) if parameter._grad_req != "null"])
        # The methods raise the right error for a parameter that has no array.
        weights = [weight for index in indices for weight in params[index]._data or params[index].list_data()]
        grads = [grad for index in indices for grad in params[index]._grad or params[index].list_grad()]
        return indices, weights, grads

    def _snapshot(self) -> dict[str, Any]:
        return {
            "optimizer": snapshot(self._optimizer),
            "parameters": [(self._indices[x], x.name, x.shape if x._has_shape else None) for x in self._given],
            "states": self._updaters[0].states,
        }

    def _plan_restore(self, saved: Any, path: PathLike) -> Callable[[], None]:
        """Check a `_snapshot`, and return the function that restores it."""
        try:
            match saved:
                case {"optimizer": settings, "parameters": list(parameters), "states": dict(states)}:
                    restore = plan_restore(self._optimizer, settings)
                    owners = matched(parameters, self._given)
                    check_states(self._optimizer, states, owners)
                case _:
                    raise ValueError("it holds no trainer")
        except ValueError as error:
            raise trees.refusal(path, error) from None

        def renumbered(table: Mapping[Index, Any]) -> dict[Index, Any]:
            return {self._indices[owners[index]]: value for index, value in table.items() if index in owners}

        def commit() -> None:
            restore()
            self._optimizer._index_update_count = renumbered(self._optimizer._index_update_count)
            self._take_states(renumbered(states))

        return commit

"""A symbol with its parameters."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid import initializer as initializers
from hybrid._base.context import Context, _resolve
from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._jit import model_files
from hybrid._jit.bound_arrays import Named, requests_by_name
from hybrid.base import MXNetError
from hybrid.io import DataDesc
from hybrid.module._base import DEFAULT_INITIALIZER, DEFAULT_SETTINGS, BaseModule, Params, refuse_keywords
from hybrid.module._binding import Binder, in_order, require_labels, reshaped, weights_like_labels
from hybrid.module._group import ExecutorGroup, bound_to, mean_over_contexts
from hybrid.module._training import Training
from hybrid.symbol.symbol import Symbol
from hybrid_ir import Shape

# These hold the input and output arrays of recent shapes. The programs of all shapes are in the cache that they share.
_KEPT_GROUPS = 4


class Module(BaseModule):
    """A symbol with its parameters: `fit` it, or `bind` it to input shapes, give it parameters, and run it.

    Each of several contexts takes a share of the batch, in proportion to `work_load_list`. `group2ctxs` places parts
    of the graph on contexts, which all mean the same cores and memory.
    """

    data_names: Sequence[str] = ()
    label_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    # Defaults, which older pickles lack.
    _contexts: Sequence[Context] = (Context("cpu"),)
    _loads: Sequence[float] = (1,)
    _fixed: Sequence[str] = ()
    _weights_like_labels: Sequence[str] = ()
    _requests: Mapping[str, str] = {}
    _labels: Sequence[DataDesc] = ()  # as last bound
    _compression: Any = None
    _training: Training | None = None
    _states_file: PathLike | None = None  # what the optimizer starts from
    _monitor: Any = None
    _stores_gradients = False  # even in `fit`, whose compiled step has no need to

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        self._contexts = list(map(_resolve, context if isinstance(context, list | tuple) else [context]))
        self._loads = [1] * len(self._contexts) if work_load_list is None else list(work_load_list)
        if not self._contexts or len(self._loads) != len(self._contexts) or min(self._loads) <= 0:
            raise ValueError(f"work_load_list needs a positive number for each of the contexts {self._contexts}")
        for placement in group2ctxs if isinstance(group2ctxs, list | tuple) else [group2ctxs or {}]:
            for places in placement.values():
                list(map(_resolve, places if isinstance(places, list | tuple) else [places]))
        if not hasattr(symbol, "list_arguments"):
            raise TypeError(
                f"symbol must be a Symbol, not a {type(symbol).__name__}; "
                "sym.load reads one from a file, and a block gives one for sym.var('data')"
            )
        arguments = symbol.list_arguments()
        self._symbol, self.output_names = symbol, symbol.list_outputs()
        self.data_names, self._state_names = _names(data_names), _names(state_names)
        self.label_names = [name for name in _names(label_names) if name in arguments]
        self._fixed, self._compression = _names(fixed_param_names), compression_params
        for name in self.data_names + self._state_names:
            if name not in arguments:
                raise ValueError(f"the graph has no input {name!r}; its arguments are {_listed(arguments)}")
        if unknown := set(self._fixed) - {*arguments, *symbol.list_auxiliary_states()}:
            self.logger.warning("fixed_param_names has %s, which the graph lacks", _listed(sorted(unknown)))
        inputs = {*self.data_names, *self.label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self._weights_like_labels = weights_like_labels(symbol)
        self._groups: dict[tuple[Shape, ...], ExecutorGroup] = {}  # the latest is last
        self._loaded: tuple[Named, Named] = ({}, {})

    @staticmethod
    def load(prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        """A module from a checkpoint. `kwargs` are those of the constructor. `init_optimizer` reads the states."""
        symbol, args, states = model_files.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._start_from(args, states)
        if load_optimizer_states:
            module._states_file = model_files.states_path(prefix, epoch)
        return module

    def _start_from(self, args: Named, states: Named) -> None:
        self._loaded, self.params_initialized = (args, states), True

    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Write `PREFIX-symbol.json`, `PREFIX-NNNN.params` and, if asked, `PREFIX-NNNN.states`."""
        if save_optimizer_states:
            self._require(optimizer=True)
        model_files.save_checkpoint(prefix, epoch, self.symbol, *self.get_params(), remove_amp_cast)
        if save_optimizer_states:
            self.save_optimizer_states(path := model_files.states_path(prefix, epoch))
            logging.info('Saved optimizer state to "%s"', path)

    @property
    def _group(self) -> ExecutorGroup:
        self._require()
        return next(reversed(self._groups.values()))

    @property
    def data_shapes(self) -> list[DataDesc]:
        return list(self._group.data)

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return list(self._group.labels) or bound_to(self._group.executors[0], self.label_names) or None

    @property
    def output_shapes(self) -> list[tuple[str, Shape]]:
        return self._group.output_shapes()

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Allocate for inputs given as `(name, shape)` or `io.DataDesc`, in the order that batches have them.

        It uses the very parameters of `shared_module` and, if it has no others, is as ready as that and has its
        optimizer. `grad_req` may be a list or a dict.
        """
        if self.binded and not force_rebind:
            return
        self.binded = bool(self._groups)  # scripts clear it in order to bind again, with the same parameters
        if inputs_need_grad and not for_training:
            raise ValueError("inputs_need_grad needs for_training=True")
        source = shared_module or (self if self.binded else None)
        if source and len(source._contexts) != len(self._contexts):
            raise MXNetError(f"shared_module is on {source._contexts}, but this module on {self._contexts}")
        requests = self._requested(grad_req, inputs_need_grad) if for_training else {}
        group = self._bind(data_shapes, label_shapes, requests, source)
        if source is None and self.params_initialized:
            self._fill(group, *self._loaded, allow_missing=False)
        self._groups, self._loaded, self._requests = {group.key: group}, ({}, {}), requests
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        if shared_module and not self._parameters_not_in(shared_module):
            self.params_initialized |= shared_module.params_initialized
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)

    def _parameters_not_in(self, other: Module) -> str:
        own, theirs = ({*x._parameter_names, *x.symbol.list_auxiliary_states()} for x in (self, other))
        return _listed(sorted(own - theirs))

    def _requested(self, grad_req: Any, inputs_need_grad: bool) -> dict[str, str]:
        wanted = [name for name in self._parameter_names if name not in self._fixed]
        wanted += self.data_names if inputs_need_grad else []
        if isinstance(grad_req, str):
            return dict.fromkeys(wanted, grad_req)
        given = grad_req if isinstance(grad_req, Mapping) else requests_by_name(grad_req, self.symbol.list_arguments())
        return {**dict.fromkeys(wanted, "write"), **given}

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None) -> None:
        """Change the input shapes, and keep the parameters. `forward` does this by itself."""
        group = self._bind(data_shapes, label_shapes, self._requests, self)
        # Its inputs may come in another order, or have other dtypes.
        alike = [x for x in self._groups.values() if x.key != group.key and _kinds(x.data) == _kinds(group.data)]
        self._groups = {x.key: x for x in [*alike, group][-_KEPT_GROUPS:]}

    def _bind(
        self, data: Sequence[Any], labels: Sequence[Any] | None, requests: Mapping[str, str], source: Module | None
    ) -> ExecutorGroup:
        names = self.data_names, self.label_names, self._state_names, self._parameter_names
        binder = Binder(self.symbol, *names, self._contexts, self._loads)
        group = binder.bind(data, labels, requests, source._group if source else None, self._loaded[0])
        self._labels = group.labels or self._labels
        if self._monitor is not None:
            for executor in group.executors:
                self._monitor.install(executor)
        return group

    @property
    def _parameter_names(self) -> list[str]:
        """A label that `label_names` left out is no parameter, since no checkpoint holds it."""
        return [x for x in self._param_names if not x.endswith("_label") or x in self._weights_like_labels]

    def get_params(self) -> tuple[Named, Named]:
        """Copies of the arguments and of the auxiliary states. Those of several contexts are averaged."""
        if not self.binded and self.params_initialized:
            return mean_over_contexts([self._loaded[0]]), mean_over_contexts([self._loaded[1]])
        self._require(parameters=True)
        executors, names = self._group.executors, self._parameter_names
        args = mean_over_contexts([{name: executor.arg_dict[name] for name in names} for executor in executors])
        return args, mean_over_contexts([executor.aux_dict for executor in executors])

    def set_params(
        self,
        arg_params: Params,
        aux_params: Params,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy in all of the arrays or, on an error, none.

        A name that the graph lacks could be a misspelling only with `allow_missing`, and needs `allow_extra` then.
        """
        if force_init or not self.params_initialized:
            args, states = arg_params or {}, aux_params or {}
            if allow_missing and not allow_extra and (extra := self._extra(args, states)):
                raise ValueError(f"the graph has no array named {_listed(extra)}; allow_extra=True leaves those out")
            self._fill(self._group, args, states, allow_missing)
            self.params_initialized = True

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params = None,
        aux_params: Params = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """As `set_params`, with `initializer` for what is not given. Unless `allow_extra`, unused names are logged."""
        if self.params_initialized and not force_init:
            return
        executor, annotations, filled = self._group.executors[0], self.symbol.attr_dict(), []
        own = {name: executor.arg_dict[name] for name in self._parameter_names}, executor.aux_dict
        for arrays, given in zip(own, (arg_params, aux_params), strict=True):
            draws = given is None or (allow_missing and initializer is not None)
            drawn = {name: x.zeros_like() for name, x in arrays.items() if draws and name not in (given or {})}
            for name, array in drawn.items():
                (initializer or DEFAULT_INITIALIZER)(initializers.InitDesc(name, annotations.get(name)), array)
            filled.append({**drawn, **(given or {})})
        self._fill(self._group, filled[0], filled[1], allow_missing)
        self.params_initialized = True
        if allow_missing and not allow_extra and (extra := self._extra(*filled)):
            self.logger.warning("the graph has no use for %s", _listed(extra))

    def _extra(self, args: Mapping[str, Any], states: Mapping[str, Any]) -> list[str]:
        executor = self._group.executors[0]
        return [*(x for x in args if x not in executor.arg_dict), *(x for x in states if x not in executor.aux_dict)]

    def _fill(
        self, group: ExecutorGroup, args: Mapping[str, Any], states: Mapping[str, Any], allow_missing: bool
    ) -> None:
        states = {**args, **states}  # older checkpoints have a custom operator's states among the arguments
        missing = (self._parameter_names - args.keys()) | (group.executors[0].aux_dict.keys() - states.keys())
        if missing and not allow_missing:
            raise MXNetError(f"there is no array for {_listed(sorted(missing))}")
        own = {name: args[name] for name in (*self._param_names, *self._state_names) if name in args}
        for executor in group.executors:
            executor.copy_params_from(own, states, allow_extra_params=True)

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
        **unknown: Any,
    ) -> None:
        """Choose what `update` applies. An optimizer given by name divides gradients by the batch size as bound.

        `kvstore` sums the gradients of the contexts and, as "dist_sync", those of the ranks of an MPI job.
        """
        refuse_keywords("init_optimizer", unknown)
        self._require(parameters=True)
        if self.optimizer_initialized and not force_init:
            return
        if not isinstance(optimizer, str) and optimizer_params is not DEFAULT_SETTINGS and optimizer_params:
            self.logger.warning("optimizer_params has no effect on an optimizer that is given as an object")
        left_out = [name for name in self._param_names if name not in self._parameter_names]
        require_labels(self._labels, self.label_names, left_out)
        settings = dict(optimizer_params or {})
        training = Training(self._group, self._param_names, kvstore, optimizer, settings, self._compression)
        if self._states_file:
            training.load_states(self._states_file)
        self._training, self._states_file, self.optimizer_initialized = training, None, True

    def borrow_optimizer(self, shared_module: Module) -> None:
        """Use the optimizer of another module, with its states, for the parameters of the same names."""
        if lacking := self._parameters_not_in(shared_module):
            raise MXNetError(f"the borrowed optimizer would never update {lacking}; call init_optimizer")
        self._training, self.optimizer_initialized = shared_module._trained, True

    @property
    def _trained(self) -> Training:
        self._require(optimizer=True)
        assert self._training
        return self._training

    def save_optimizer_states(self, fname: PathLike) -> None:
        self._trained.save_states(fname)

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._trained.load_states(fname)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run on a batch of any size, or on a list with a batch for each context."""
        self._group_for(data_batch).forward(data_batch, self.for_training if is_train is None else is_train)

    def _group_for(self, batch: Any) -> ExecutorGroup:
        self._require(parameters=True)
        group, parts = self._group, batch if isinstance(batch, list) else [batch]
        if group.fits(batch):
            return group
        if not all(hasattr(part, "data") and not hasattr(part, "dtype") for part in parts):
            raise TypeError(f"the batch must be an io.DataBatch([array, ...]), not a {type(parts[0]).__name__}")
        if isinstance(batch, list) and len(batch) != len(self._contexts):
            raise ValueError(
                f"a list of batches needs one for each of {len(self._contexts)} contexts, not {len(batch)}"
            )
        if len(parts[0].data) != len(group.data):
            raise ValueError(f"the batch has {len(parts[0].data)} arrays, but data_names are {self.data_names}")
        # Labels that were never bound are taken in the order of their names.
        known = self._labels or bound_to(group.executors[0], self.label_names)
        data = reshaped(in_order(group.data, getattr(batch, "provide_data", None)), [part.data for part in parts])
        known = in_order(known, getattr(batch, "provide_label", None))
        labels = reshaped(known, [getattr(part, "label", None) or () for part in parts])
        kept = self._groups.get(key := tuple(description.shape for description in data))
        if kept and data == kept.data and labels == kept.labels[: len(labels)]:
            self._groups[key] = self._groups.pop(key)
        else:
            self.reshape(data, labels)
        return self._group

    def backward(self, out_grads: Any = None, **unknown: Any) -> None:
        refuse_keywords("backward", unknown)
        self._require(parameters=True)
        if not self.for_training:
            raise MXNetError("the module has no gradients; bind it with for_training=True")
        self._group.backward(out_grads)
        if self._training:
            self._training.skipped_gradients = False

    def update(self, **unknown: Any) -> None:
        refuse_keywords("update", unknown)
        if self._trained.skipped_gradients:
            raise MXNetError(
                "fit's compiled step has stored no gradients to update by; call forward and backward first"
            )
        self._trained.update(self._group)

    def _train_on(self, data_batch: Any) -> None:
        if not self.for_training:
            raise MXNetError("the module is bound for inference; give fit force_rebind=True")
        if self._trains_as(Module) and not (self._stores_gradients or self.inputs_need_grad):
            self._trained.step(self._group_for(data_batch), data_batch)
        else:
            super()._train_on(data_batch)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._group.outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if not self.inputs_need_grad:
            raise MXNetError("the module keeps no gradients of its data; bind it with inputs_need_grad=True")
        return self._group.input_grads(self.data_names, merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The arrays of `state_names`."""
        return self._group.states(self._state_names, merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Copy `states` into the arrays of `state_names`, or fill them with `value`. Each may be a list by context."""
        if (states is None) == (value is None):
            raise ValueError("set_states takes either states or a value")
        group, targets = self._group, self._group.states(self._state_names, merges=False)
        for copies, state in zip(targets, [value] * len(targets) if states is None else states, strict=True):
            for at, target in enumerate(copies):
                is_whole = states is not None and not isinstance(state, list)
                target[:] = state[at] if isinstance(state, list) else group.shares.cut(state, 0 if is_whole else -1, at)

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool = False) -> None:
        self._group.update_metric(eval_metric, labels, pre_sliced, self.label_names)

    def install_monitor(self, mon: Any) -> None:
        self._require()
        if mon is not self._monitor:
            self._monitor = mon
            for group in self._groups.values():
                for executor in group.executors:
                    mon.install(executor)


def _names(names: Sequence[str] | None) -> list[str]:
    """`("label")`, without its comma, is one name too."""
    return [names] if isinstance(names, str) else list(names or ())


def _listed(names: Sequence[str]) -> str:
    return printable(", ".join(names))


def _kinds(inputs: Sequence[DataDesc]) -> list[tuple[Any, ...]]:
    return [(description.name, description.dtype, description.layout) for description in inputs]

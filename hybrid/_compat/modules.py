"""MXNet's private names for a Module, through which scripts reach its arrays, its optimizer and its contexts."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from hybrid._compat.adding import Default, add
from hybrid.io import DataDesc
from hybrid.model import FeedForward
from hybrid.module import BucketingModule, Module
from hybrid.ndarray import NDArray


class _Executors:
    """Arrays come as a list for each name, with one array for each context."""

    def __init__(self, module: Module) -> None:
        group, symbol = module._group, module.symbol
        self._module, self.symbol, self.contexts = module, symbol, list(module._contexts)
        self.batch_size, self.slices = group.shares
        self.data_names, self.label_names, self.param_names = module.data_names, module.label_names, module._param_names
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.data_shapes, self.label_shapes = module.data_shapes, module.label_shapes
        self.forward, self.backward, self.get_outputs = module.forward, module.backward, module.get_outputs
        self.get_input_grads, self.update_metric = module.get_input_grads, module.update_metric
        self.get_states, self.set_states, self.reshape = module.get_states, module.set_states, module.reshape
        self.install_monitor, self.get_output_shapes = module.install_monitor, group.output_shapes
        self.output_names, self.num_outputs = module.output_names, len(module.output_names)
        self.state_names, self.fixed_param_names, self.workload = module._state_names, module._fixed, module._loads
        self.for_training, self.inputs_need_grad = module.for_training, module.inputs_need_grad
        self.grad_req = {name: module._requests.get(name, "null") for name in self.arg_names}

    def _arrays(self, table: str, names: list[str]) -> list[list[NDArray]]:
        return [[getattr(executor, table)[name] for executor in self._module._group.executors] for name in names]

    def _want_gradients(self) -> None:
        module = self._module
        if module._training and module._training.skipped_gradients and not module._stores_gradients:
            warnings.warn("fit's compiled step has stored no gradients so far; from now on they are kept", stacklevel=3)
        module._stores_gradients = True

    @property
    def execs(self) -> list[Any]:
        self._want_gradients()
        return self._module._group.executors

    @property
    def param_arrays(self) -> list[list[NDArray]]:
        return self._arrays("arg_dict", self.param_names)

    @property
    def aux_arrays(self) -> list[list[NDArray]]:
        return self._arrays("aux_dict", self.aux_names)

    def _with_slices(self, inputs: list[DataDesc]) -> list[list[tuple[slice, NDArray]]]:
        names = [x.name for x in inputs if x.name in self.arg_names]
        return [list(zip(self.slices, copies, strict=True)) for copies in self._arrays("arg_dict", names)]

    @property
    def data_arrays(self) -> list[list[tuple[slice, NDArray]]]:
        return self._with_slices(self.data_shapes)

    @property
    def label_arrays(self) -> list[list[tuple[slice, NDArray]]] | None:
        return self._with_slices(self.label_shapes) if self.label_shapes else None

    @property
    def state_arrays(self) -> list[list[NDArray]]:
        return self._arrays("arg_dict", self.state_names)

    @property
    def input_grad_arrays(self) -> list[list[NDArray]] | None:
        return self.get_input_grads(merge_multi_context=False) if self.inputs_need_grad else None

    @property
    def grad_arrays(self) -> list[list[NDArray]] | None:
        self._want_gradients()
        return self._arrays("grad_dict", self.param_names) if self._module.for_training else None

    def get_params(self, arg_params: dict[str, NDArray], aux_params: dict[str, NDArray]) -> None:
        for targets, arrays in zip((arg_params, aux_params), self._module.get_params(), strict=True):
            for name, array in arrays.items():
                targets[name][:] = array

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        self._module.set_params(arg_params, aux_params, allow_missing=True, allow_extra=allow_extra)


class _WrittenThrough(dict[str, NDArray]):
    """A bound module's arrays. Each reading of `_arg_params` makes a new dict, so a new entry goes to the module."""

    def __init__(self, arrays: dict[str, NDArray], write: Callable[[dict[str, NDArray]], None]) -> None:
        super().__init__(arrays)
        self._write = write

    def __setitem__(self, name: str, array: NDArray) -> None:
        self.update({name: array})

    def update(self, *args: Any, **kwargs: Any) -> None:
        self._write(arrays := dict(*args, **kwargs))
        super().update(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _parameters(position: int) -> property:
    """The arguments or the auxiliary states. Scripts assign them to a module that is not bound yet."""

    def read(module: Module) -> Any:
        if not module.binded:
            return module._loaded[position]
        if len(executors := module._group.executors) > 1:
            both = module.get_params()
        else:
            both = {name: executors[0].arg_dict[name] for name in module._parameter_names}, executors[0].aux_dict
        return _WrittenThrough(both[position], lambda arrays: write(module, arrays))

    def write(module: Module, arrays: dict[str, NDArray] | None) -> None:
        args, states = (arrays or {} if at == position else old for at, old in enumerate(module._loaded))
        if module.binded:
            module._fill(module._group, args, states, allow_missing=True)
        else:
            module._loaded = args, states

    return property(read, write)


def _sync_params_from_devices(module: Module) -> None:
    """`_arg_params` is read from the executors each time, so it is never behind."""


def _reset_bind(module: Module) -> None:
    module.binded = False


def _init_predictor(model: FeedForward, input_shapes: Any, type_dict: Any = None) -> None:
    """Bind `_pred_exec`, an executor with the model's parameters."""
    data = [DataDesc(name, shape, (type_dict or {}).get(name, "float32")) for name, shape in input_shapes]
    module: Any = model._predicting(SimpleNamespace(provide_data=data, provide_label=None))
    module.reshape(data)
    vars(model)["_pred_exec"] = module._group.executors[0]


def install() -> None:
    derived: dict[str, Callable[[Module], Any]] = {
        "_exec_group": lambda module: _Executors(module) if module.binded else None,
        "_context": lambda module: list(module._contexts),
        "_work_load_list": lambda module: module._loads,
        "_compression_params": lambda module: module._compression,
        "_data_names": lambda module: module.data_names,
        "_label_names": lambda module: module.label_names,
        "_output_names": lambda module: module.output_names,
        "_aux_names": lambda module: module.symbol.list_auxiliary_states(),
        "_fixed_param_names": lambda module: module._fixed,
        "_data_shapes": lambda module: module.data_shapes if module.binded else None,
        "_label_shapes": lambda module: module.label_shapes if module.binded else None,
        "_updater": lambda module: module._training and module._training.updater,
        "_optimizer": lambda module: module._training and module._training.updater.optimizer,
        "_kvstore": lambda module: module._training and module._training.store,
    }
    add(Module, **{name: Default(read) for name, read in derived.items()})
    add(Module, _arg_params=_parameters(0), _aux_params=_parameters(1))
    add(Module, _params_dirty=False, _sync_params_from_devices=_sync_params_from_devices)
    # The updates are the module's own, so its states are in `_updater`, and never in a store.
    add(Module, _update_on_kvstore=False, _reset_bind=_reset_bind)
    states_file = property(
        lambda module: module._states_file, lambda module, path: setattr(module, "_states_file", path)
    )
    add(Module, _preload_opt_states=states_file)
    add(BucketingModule, _context=Default(lambda module: module._default._context), _params_dirty=False)
    add(BucketingModule, _fixed_param_names=Default(lambda module: module._default._fixed))
    add(FeedForward, _init_predictor=_init_predictor, _pred_exec=None)

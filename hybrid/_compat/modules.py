"""MXNet's private names for a Module, through which scripts reach its arrays, its optimizer and its contexts."""

import warnings
from collections.abc import Callable
from typing import Any

from hybrid._compat.adding import add
from hybrid.module import Module
from hybrid.ndarray import NDArray


class _Default:
    """As a property, but a subclass may assign the name for a use of its own."""

    def __init__(self, read: Callable[[Module], Any]) -> None:
        self._read = read

    def __get__(self, module: Module | None, kind: type | None = None) -> Any:
        return self if module is None else self._read(module)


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


def _parameters(position: int) -> property:
    """The arguments or the auxiliary states. Scripts assign them to a module that is not bound yet."""

    def read(module: Module) -> Any:
        if not module.binded:
            return module._loaded[position]
        if len(executors := module._group.executors) > 1:
            return module.get_params()[position]
        arguments = {name: executors[0].arg_dict[name] for name in module._parameter_names}
        return (arguments, executors[0].aux_dict)[position]

    def write(module: Module, arrays: dict[str, NDArray] | None) -> None:
        args, states = (arrays or {} if at == position else old for at, old in enumerate(module._loaded))
        if module.binded:
            module._fill(module._group, args, states, allow_missing=True)
        else:
            module._loaded = args, states

    return property(read, write)


def _sync_params_from_devices(module: Module) -> None:
    """`_arg_params` is read from the executors each time, so it is never behind."""


def install() -> None:
    derived: dict[str, Callable[[Module], Any]] = {
        "_exec_group": lambda module: _Executors(module) if module.binded else None,
        "_context": lambda module: list(module._contexts),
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
    add(Module, **{name: _Default(read) for name, read in derived.items()})
    add(Module, _arg_params=_parameters(0), _aux_params=_parameters(1))
    add(Module, _params_dirty=False, _sync_params_from_devices=_sync_params_from_devices)

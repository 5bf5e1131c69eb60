"""The private functions that MXNet's Module is made of. Detection repositories build modules of their own from them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid import model, module
from hybrid._compat.adding import add
from hybrid.io import DataDesc
from hybrid.kvstore import _as_store
from hybrid.module._base import notify
from hybrid.module._group import described
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol

# For each parameter, its array on each context. A gradient that is not wanted is None.
_Copies = Sequence[Sequence[Any]]


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Any) -> tuple[Any, bool]:
    """The store, unless there is nothing to sum, and whether it is to run the optimizer."""
    if isinstance(kvstore, str) and num_device == 1 and "dist" not in kvstore:
        return None, False
    store = _as_store(kvstore)
    return store, store is not None and store.is_capable("optimizer")


def _initialize_kvstore(
    kvstore: Any,
    param_arrays: _Copies,
    arg_params: Mapping[str, NDArray],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    for name, copies in zip(param_names, param_arrays, strict=True):
        kvstore.broadcast(name, arg_params[name], out=list(copies))


def _update_params_on_kvstore(
    param_arrays: _Copies, grad_arrays: _Copies, kvstore: Any, param_names: Sequence[str]
) -> None:
    for name, weights, grads in zip(param_names, param_arrays, grad_arrays, strict=True):
        if grads[0] is not None:
            kvstore.pushpull(name, list(grads), out=list(weights))


def _update_params(
    param_arrays: _Copies,
    grad_arrays: _Copies,
    updater: Any,
    num_device: int,
    kvstore: Any = None,
    param_names: Any = None,
) -> None:
    """The store only sums the gradients. Each copy of a parameter has an index, and so a state, of its own."""
    trained = [at for at, grads in enumerate(grad_arrays) if grads[0] is not None]
    for at in trained if kvstore else ():
        kvstore.pushpull(param_names[at], list(grad_arrays[at]))
    for device in range(num_device):
        for at in trained:
            updater(at * num_device + device, grad_arrays[at][device], param_arrays[at][device])


def _complain(message: str, raises: bool) -> None:
    if raises:
        raise ValueError(message)
    warnings.warn(message, stacklevel=3)


def _check_input_names(symbol: Symbol, names: Sequence[str], typename: str, throw: bool) -> None:
    arguments = symbol.list_arguments()
    if unknown := [name for name in names if name not in arguments]:
        _complain(f"{typename}_names has {unknown}, which the graph lacks", throw)


def _parse_data_desc(
    data_names: Sequence[str], label_names: Sequence[str], data_shapes: Any, label_shapes: Any
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    for kind, names, shapes in ("data", data_names, data_shapes), ("label", label_names, label_shapes):
        if sorted(given := [item[0] for item in shapes or ()]) != sorted(names):
            _complain(f"the shapes are for {given}, but {kind}_names are {names}", kind == "data")
    return described(data_shapes), None if label_shapes is None else described(label_shapes)


def install() -> None:
    add(model, _create_kvstore=_create_kvstore, _initialize_kvstore=_initialize_kvstore, _multiple_callbacks=notify)
    add(model, _update_params=_update_params, _update_params_on_kvstore=_update_params_on_kvstore)
    add(module, _check_input_names=_check_input_names, _parse_data_desc=_parse_data_desc)

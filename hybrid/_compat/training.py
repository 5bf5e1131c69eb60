"""MXNet's private names for parameters, trainers and optimizers."""

import weakref
from typing import Any

from hybrid._compat.adding import add
from hybrid._ops import mixed_precision
from hybrid.context import Context
from hybrid.contrib import amp
from hybrid.gluon import Parameter, Trainer, parameter
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol


def _variable(self: Parameter) -> Symbol | None:
    return None if self._variable is None else self.var()


def _set_variable(self: Parameter, symbol: Symbol | None) -> None:
    """A variable stands for one parameter. Given another's, this one makes its own, which has the same name."""
    node = None if symbol is None else symbol._entry.node
    self._variable = None
    if node is not None and node.op is None and (node.owner is None or node.owner() is self):
        self._variable, node.owner = node, weakref.ref(self)
    self._revision.advance()


def _contexts(self: Parameter) -> list[Context] | None:
    return None if self._data is None else [array.context for array in self._data]


def _context_positions(self: Parameter) -> list[list[int | None]] | None:
    """For GPUs and then for CPUs, the position in `_data` of each device's array."""
    if (contexts := _contexts(self)) is None:
        return None
    tables: list[list[int | None]] = [[], []]
    for position, context in enumerate(contexts):
        table = tables[context.device_type != "gpu"]
        table += [None] * (context.device_id + 1 - len(table))
        table[context.device_id] = position
    return tables


def _follows_data(self: Parameter, value: Any) -> None:
    """Code that moves a parameter sets this together with `_data`, whose arrays know their contexts."""


def _check_and_get(self: Parameter, arr_list: list[NDArray] | None, ctx: Any) -> Any:
    """Of `_data` or `_grad`, the array on `ctx`, or all of them if that is the class `list`."""
    arrays = arr_list or self._copies()  # which says why there are none
    return arrays if ctx is list else self._on(ctx, arrays)


def _init_kvstore(self: Trainer) -> None:
    """A trainer joins its store when it is made, so nothing is ever left for this."""


def _amp_state(name: str) -> bool:
    if name != "_amp_initialized":
        raise AttributeError(f"module {amp.__name__!r} has no attribute {name!r}")
    return mixed_precision.selection is not None


def install() -> None:
    add(parameter, tensor_types=(Symbol, NDArray))
    add(
        Parameter,
        _var=property(_variable, _set_variable),
        _ctx_list=property(_contexts, _follows_data),
        _ctx_map=property(_context_positions, _follows_data),
        _check_and_get=_check_and_get,
        _trainer=None,  # MXNet fetches rows through it. Ours are always at hand
    )
    # The updates are the trainer's own, so its states are in `_updaters`, and never in a store.
    add(Trainer, _kv_initialized=True, _update_on_kvstore=False, _params_to_init=())
    add(Trainer, _init_kvstore=_init_kvstore, _init_params=_init_kvstore, _init_optimizer=Trainer._take_optimizer)
    add(amp, __getattr__=_amp_state)

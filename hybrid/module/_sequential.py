"""Modules in a chain."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any

from hybrid._base.errors import printable
from hybrid._jit.bound_arrays import Named
from hybrid.base import MXNetError
from hybrid.module._base import DEFAULT_INITIALIZER, DEFAULT_SETTINGS, BaseModule, Params


class SequentialModule(BaseModule):
    """Gives each module the outputs of the one before, and passes gradients back. One graph is faster."""

    META_TAKE_LABELS = "take_labels"
    META_AUTO_WIRING = "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[BaseModule] = []
        self._labelled: list[BaseModule] = []
        self._rewired: list[BaseModule] = []

    def add(self, module: BaseModule, *, take_labels: bool = False, auto_wiring: bool = False) -> SequentialModule:
        """Append a module. With `auto_wiring` it takes the outputs before it by position, and not by name."""
        self._modules.append(module)
        if take_labels:
            self._labelled.append(module)
        if auto_wiring:
            self._rewired.append(module)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    data_names = property(lambda self: self._modules[0].data_names if self._modules else [])
    output_names = property(lambda self: self._modules[-1].output_names if self._modules else [])
    data_shapes = property(lambda self: self._modules[0].data_shapes)
    label_shapes = property(lambda self: self._labelled[0].label_shapes if self._labelled else None)
    output_shapes = property(lambda self: self._modules[-1].output_shapes)

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        if self.binded and not force_rebind:
            return
        if shared_module is not None:
            raise ValueError("a SequentialModule takes no shared_module")
        if not self._modules:
            raise MXNetError("the SequentialModule is empty; add modules before bind")
        for position, module in enumerate(self._modules):
            if module in self._rewired:
                if len(module.data_names) != len(data_shapes):
                    raise MXNetError(f"module {position} takes {module.data_names}, but gets {len(data_shapes)} arrays")
                data_shapes = [(name, item[1]) for name, item in zip(module.data_names, data_shapes, strict=True)]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if module in self._labelled else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and position > 0),
                force_rebind=force_rebind,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> tuple[Named, Named]:
        self._require(parameters=True)
        return self._joined_params()

    def _joined_params(self) -> tuple[Named, Named]:
        joined: tuple[Named, Named] = ({}, {})
        for position, module in enumerate(self._modules):
            for arrays, own in zip(joined, module.get_params(), strict=True):
                if repeated := sorted(arrays.keys() & own.keys()):
                    raise MXNetError(f"module {position} has {printable(repeated[0])}, and so has one before it")
                arrays.update(own)
        return joined

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params = None,
        aux_params: Params = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        self._require()
        before = self.get_params() if self.params_initialized else None
        try:
            for module in self._modules:  # each of which has no use for the arrays of the others
                module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra=True)
        except Exception:
            if before:
                self.set_params(*before)
            raise
        args, states = self._joined_params()
        extra = sorted({*(arg_params or ()), *(aux_params or ())} - {*args, *states})
        if extra and allow_missing and not allow_extra:
            self.logger.warning("no module has a use for %s", printable(", ".join(extra)))
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        self._require(parameters=True)
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require(parameters=True)
        batch = copy.copy(data_batch)
        for module in self._modules:
            module.forward(batch, is_train=is_train)
            batch.data, batch.provide_data = module.get_outputs(), module.output_shapes

    def backward(self, out_grads: Any = None) -> None:
        self._require(parameters=True)
        for module in reversed(self._modules):
            module.backward(out_grads=out_grads)
            if module is not self._modules[0]:
                out_grads = module.get_input_grads()

    def update(self) -> None:
        self._require(optimizer=True)
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool = False) -> None:
        for module in self._labelled:
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)

"""A module with a graph for each length of sequence, or for whatever else a key stands for."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from hybrid import name as names
from hybrid import ndarray, symbol
from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._jit import model_files
from hybrid._jit.bound_arrays import Named
from hybrid.base import MXNetError
from hybrid.module._base import DEFAULT_INITIALIZER, DEFAULT_SETTINGS, BaseModule, Params
from hybrid.module._module import Module

Generator = Callable[[Any], tuple[symbol.Symbol, Sequence[str], Sequence[str] | None]]


class BucketingModule(BaseModule):
    """Runs each batch on the graph of its `bucket_key`. All share the parameters of `default_bucket_key`'s graph.

    `sym_gen(key)` gives a symbol, its data names and its label names. The other arguments are `Module`'s.
    """

    def __init__(
        self,
        sym_gen: Generator,
        default_bucket_key: Hashable = None,
        logger: Any = logging,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ValueError("BucketingModule needs a default_bucket_key, whose graph has all the parameters")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._options = context, work_load_list, fixed_param_names, state_names, group2ctxs, compression_params
        self._graphs: dict[Hashable, symbol.Symbol] = {}  # which were loaded, and take the place of `sym_gen`'s
        self._grad_req: Any = "write"
        self._buckets = {default_bucket_key: self._generate(default_bucket_key)}
        self._curr_bucket_key = default_bucket_key

    def _generate(self, key: Hashable) -> Module:
        with names.NameManager():  # so that automatic names are the same in every bucket
            graph, data_names, label_names = self._sym_gen(key)
        return Module(self._graphs.get(key, graph), data_names, label_names, self.logger, *self._options)

    @property
    def _default(self) -> Module:
        return self._buckets[self._default_bucket_key]

    @property
    def _curr_module(self) -> Module:
        return self._buckets[self._curr_bucket_key]

    symbol = property(lambda self: self._curr_module.symbol)
    data_names = property(lambda self: self._curr_module.data_names)
    output_names = property(lambda self: self._curr_module.output_names)
    data_shapes = property(lambda self: self._curr_module.data_shapes)
    label_shapes = property(lambda self: self._curr_module.label_shapes)
    output_shapes = property(lambda self: self._curr_module.output_shapes)

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BucketingModule | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Bind the default bucket. The others are bound as their batches come."""
        if self.binded and not force_rebind:
            return
        shared = shared_module._default if isinstance(shared_module, BucketingModule) else shared_module
        self._default.bind(data_shapes, label_shapes, for_training, inputs_need_grad, True, shared, grad_req)
        self._buckets, self._curr_bucket_key = {self._default_bucket_key: self._default}, self._default_bucket_key
        self._grad_req = grad_req
        self._follow_default()

    def _follow_default(self) -> None:
        default = self._default
        for flag in "binded", "for_training", "inputs_need_grad", "params_initialized", "optimizer_initialized":
            setattr(self, flag, getattr(default, flag))
        for module in self._buckets.values():
            module.params_initialized = default.params_initialized
            if default.optimizer_initialized:
                module.borrow_optimizer(default)

    def switch_bucket(
        self, bucket_key: Hashable, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None
    ) -> None:
        """Make a bucket the current one, and bind it if it is new."""
        self._require()
        if bucket_key not in self._buckets:
            if bucket_key is None or data_shapes is None:
                raise ValueError("a batch for a BucketingModule needs a bucket_key and provide_data")
            module, default = self._generate(bucket_key), self._default
            if lacking := module._parameters_not_in(default):
                raise MXNetError(f"bucket {bucket_key!r} has parameters that the default bucket lacks: {lacking}")
            module._monitor, module._stores_gradients = default._monitor, default._stores_gradients
            module.bind(
                data_shapes, label_shapes, self.for_training, self.inputs_need_grad, False, default, self._grad_req
            )
            self._buckets[bucket_key] = module
        self._curr_bucket_key = bucket_key

    def _switch_to(self, data_batch: Any) -> Module:
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        return self._curr_module

    def prepare(self, data_batch: Any, sparse_row_id_fn: Callable[..., Any] | None = None) -> None:
        """Bind the batch's bucket, and stay with the current one."""
        current = self._curr_bucket_key
        self._switch_to(data_batch)
        self._curr_bucket_key = current

    def get_params(self) -> tuple[Named, Named]:
        return self._default.get_params()

    def set_params(
        self,
        arg_params: Params,
        aux_params: Params,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self._default.set_params(arg_params, aux_params, allow_missing, force_init, allow_extra)
        self._follow_default()

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params = None,
        aux_params: Params = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self._default.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
        self._follow_default()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        self._default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self._follow_default()

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._switch_to(data_batch).forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._curr_module.backward(out_grads)

    def update(self) -> None:
        self._curr_module.update()

    def _train_on(self, data_batch: Any) -> None:
        if self._trains_as(BucketingModule):
            self._switch_to(data_batch)._train_on(data_batch)
        else:
            super()._train_on(data_batch)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_states(merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        self._curr_module.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool = False) -> None:
        self._curr_module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._buckets.values():
            module.install_monitor(mon)

    def save_checkpoint(self, prefix: PathLike, epoch: int, remove_amp_cast: bool = False) -> None:
        """Write the parameters, `PREFIX-KEY-symbol.json` for each bucket so far, and their keys in `PREFIX.buckets`."""
        stem, params = os.fspath(prefix), self.get_params()
        graphs = {**self._graphs, **{key: module.symbol for key, module in self._buckets.items()}}
        if others := [key for key in graphs if not hasattr(key, "__index__")]:
            raise MXNetError(f"a checkpoint holds integer bucket keys, not {others[0]!r}; use save_params")
        for key, graph in graphs.items():
            graph.save(f"{stem}-{key}-symbol.json", remove_amp_cast)
        model_files.save_checkpoint(prefix, epoch, None, *params)
        ndarray.save(f"{stem}.buckets", ndarray.array(list(graphs), dtype="int32"))

    @staticmethod
    def load(
        prefix: PathLike, epoch: int, sym_gen: Any = None, default_bucket_key: Hashable = None, **kwargs: Any
    ) -> BucketingModule:
        """A module from `save_checkpoint`'s files. `sym_gen` gives the names of inputs, and the graphs of new keys."""
        stem = os.fspath(prefix)
        match ndarray.load(f"{stem}.buckets"):
            case [keys] if keys.ndim == 1:
                graphs = {key: symbol.load(f"{stem}-{key}-symbol.json") for key in map(int, keys.asnumpy())}
            case _:
                raise MXNetError(f"{printable(stem)}.buckets is no list of bucket keys")
        params = model_files.load_params(prefix, epoch)
        return BucketingModule.load_dict(graphs, sym_gen, default_bucket_key, *params, **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Any] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Hashable = None,
        arg_params: Params = None,
        aux_params: Params = None,
        **kwargs: Any,
    ) -> BucketingModule:
        """As `load`, from graphs by key and from arrays."""
        if sym_dict is None or sym_gen is None or arg_params is None:
            raise ValueError("a BucketingModule is loaded from its graphs, its arguments, and a sym_gen")
        module = BucketingModule(sym_gen, default_bucket_key, **kwargs)
        module._graphs = dict(sym_dict)
        module._buckets[default_bucket_key] = module._generate(default_bucket_key)
        module._default._start_from(dict(arg_params), dict(aux_params or {}))
        module._follow_default()
        return module

"""Inference with MXNet's Module interface. Also known as `mod`. To train such a model, use `gluon.SymbolBlock`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from hybrid import initializer as initializers
from hybrid import metric, model, ndarray
from hybrid._base.context import _resolve
from hybrid._formats.files import PathLike
from hybrid._jit.executor import Named, allocate
from hybrid.base import MXNetError
from hybrid.executor import Executor
from hybrid.io import DataBatch, DataDesc
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol
from hybrid_ir import Shape

__all__ = ["Module"]

_KEPT_EXECUTORS = 4


class Module:
    """A symbol with its parameters: `bind` it to input shapes, give it parameters, then `forward` or `predict`.

    `logger`, `work_load_list`, `fixed_param_names`, `group2ctxs` and `compression_params` have no bearing on inference.
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        for one in context if isinstance(context, list | tuple) else [context]:
            _resolve(one)
        arguments = symbol.list_arguments()
        self.symbol, self.output_names = symbol, symbol.list_outputs()
        self.data_names, self._state_names = list(data_names or ()), list(state_names or ())
        self.label_names = [name for name in label_names or () if name in arguments]
        for name in self.data_names + self._state_names:
            if name not in arguments:
                raise ValueError(f"the graph has no input {name!r}; its arguments are {', '.join(arguments)}")
        inputs = {*self.data_names, *self.label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self.binded = self.for_training = self.params_initialized = False
        self._executors: dict[tuple[Shape, ...], Executor] = {}  # the latest is last
        self._loaded: tuple[Named, Named] = ({}, {})

    @staticmethod
    def load(prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        """A module from a checkpoint. `kwargs` are those of the constructor."""
        if load_optimizer_states:
            _refuse_training()
        symbol, args, states = model.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._loaded, module.params_initialized = (args, states), True
        return module

    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        if save_optimizer_states:
            _refuse_training()
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params(), remove_amp_cast)

    def save_params(self, fname: PathLike) -> None:
        ndarray.save(fname, model._tagged(*self.get_params()))

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*model._read(fname))

    @property
    def _executor(self) -> Executor:
        if not self.binded:
            raise MXNetError("the module is not bound; call bind(data_shapes=[('data', shape)], for_training=False)")
        return next(reversed(self._executors.values()))

    @property
    def data_shapes(self) -> list[Any]:
        return self._described(self.data_names)

    @property
    def label_shapes(self) -> list[Any] | None:
        return self._described(self.label_names) or None

    @property
    def output_shapes(self) -> list[tuple[str, Shape]]:
        return [(name, output.shape) for name, output in self._executor.output_dict.items()]

    def _described(self, names: Sequence[str]) -> list[Any]:
        arrays = self._executor.arg_dict
        return [DataDesc(name, arrays[name].shape, arrays[name].dtype) for name in names]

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
        """Allocate for inputs given as `(name, shape)` or `io.DataDesc`. `for_training` is `forward`'s default mode."""
        if inputs_need_grad:
            _refuse_training()
        if self.binded and not force_rebind:
            return
        source = shared_module or (self if self.binded else None)
        loaded = self._loaded if source is None and self.params_initialized else None
        bound = self._bind(data_shapes, label_shapes, source)
        if loaded:
            self._fill(bound, *loaded, allow_missing=False, allow_extra=True)
        self._executors, self._loaded = {self._key(bound): bound}, ({}, {})
        self.binded, self.for_training = True, for_training
        self.params_initialized |= bool(shared_module and shared_module.params_initialized)

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None) -> None:
        """Change the input shapes, and keep the parameters. `forward` does this by itself."""
        bound = self._bind(data_shapes, label_shapes, self)
        self._executors.pop(self._key(bound), None)
        self._executors = dict([*self._executors.items(), (self._key(bound), bound)][-_KEPT_EXECUTORS:])

    def _key(self, bound: Executor) -> tuple[Shape, ...]:
        return tuple(bound.arg_dict[name].shape for name in self.data_names)

    def _bind(self, data: Sequence[Any], labels: Sequence[Any] | None, source: Module | None) -> Executor:
        if sorted(item[0] for item in data) != sorted(self.data_names):
            raise ValueError(f"the shapes are for {[item[0] for item in data]}, but data_names are {self.data_names}")
        inputs = [*data, *(item for item in labels or () if item[0] in self.label_names)]
        known = source._executor.arg_dict if source else self._loaded[0]
        dtypes = {name: known[name].dtype for name in self.symbol.list_arguments() if name in known}
        dtypes |= {item[0]: item.dtype for item in inputs if hasattr(item, "dtype")}
        args, _, states = allocate(self.symbol, None, {x[0]: x[1] for x in inputs}, dtypes, "null")
        if source:
            args |= {name: known[name] for name in self._parameters_of(args) if name in known}
            states |= source._executor.aux_dict
        return Executor(self.symbol, args, None, "null", states)

    def _parameters_of(self, args: Named) -> Named:
        """A label that `label_names` left out is no parameter, since no checkpoint holds it."""
        return {name: args[name] for name in self._param_names if not name.endswith("_label")}

    def get_params(self) -> tuple[Named, Named]:
        """Copies of the arguments and of the auxiliary states."""
        self._require_parameters()
        own = (self._parameters_of(self._executor.arg_dict), self._executor.aux_dict) if self.binded else self._loaded
        args, states = ({name: array.copy() for name, array in arrays.items()} for arrays in own)
        return args, states

    def set_params(
        self,
        arg_params: Mapping[str, NDArray] | None,
        aux_params: Mapping[str, NDArray] | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy in all of the arrays or, on an error, none."""
        if force_init or not self.params_initialized:
            self._fill(self._executor, arg_params or {}, aux_params or {}, allow_missing, allow_extra)
            self.params_initialized = True

    def init_params(
        self,
        initializer: Any = None,
        arg_params: Mapping[str, NDArray] | None = None,
        aux_params: Mapping[str, NDArray] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """As `set_params`, with `initializer` (`Uniform(0.01)` by default) for what is not given."""
        if self.params_initialized and not force_init:
            return
        annotations, filled = self.symbol.attr_dict(), []
        own = self._parameters_of(self._executor.arg_dict), self._executor.aux_dict
        for arrays, given in zip(own, (arg_params, aux_params), strict=True):
            drawn = {name: x.zeros_like() for name, x in arrays.items() if given is None or allow_missing}
            for name in [name for name in drawn if name not in (given or {})]:
                description = initializers.InitDesc(name, annotations.get(name))
                (initializer or initializers.Uniform(0.01))(description, drawn[name])
            filled.append({**drawn, **(given or {})})
        self.set_params(filled[0], filled[1], allow_extra=allow_extra)

    def _fill(
        self,
        bound: Executor,
        args: Mapping[str, NDArray],
        states: Mapping[str, NDArray],
        allow_missing: bool,
        allow_extra: bool,
    ) -> None:
        missing = (self._parameters_of(bound.arg_dict).keys() - args.keys()) | (bound.aux_dict.keys() - states.keys())
        if missing and not allow_missing:
            raise MXNetError(f"there is no array for {', '.join(sorted(missing))}")
        bound.copy_params_from(args, states, allow_extra)

    def _require_parameters(self) -> None:
        if not self.params_initialized:
            raise MXNetError("the module has no parameters yet; call set_params or init_params")

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run on `data_batch.data`, a list of arrays in the order of `data_names`, and on its labels if it has any."""
        self._require_parameters()
        if len(data_batch.data) != len(self.data_names):
            raise ValueError(f"the batch has {len(data_batch.data)} arrays, but data_names are {self.data_names}")
        data = dict(zip(self.data_names, data_batch.data, strict=True))
        labels = dict(zip(self.label_names, getattr(data_batch, "label", None) or (), strict=False))
        key = tuple(array.shape for array in data.values())
        if key in self._executors:
            self._executors[key] = self._executors.pop(key)
        else:
            self.reshape(*([(name, x.shape) for name, x in arrays.items()] for arrays in (data, labels)))
        self._executor.forward(self.for_training if is_train is None else is_train, **data, **labels)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last `forward`. The next one overwrites them."""
        return [output if merge_multi_context else [output] for output in self._executor.outputs]

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The arrays of `state_names`."""
        states = [self._executor.arg_dict[name] for name in self._state_names]
        return [state if merge_multi_context else [state] for state in states]

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Copy `states` into the arrays of `state_names`, or fill them with `value`."""
        targets = self.get_states()
        for target, state in zip(targets, [value] * len(targets) if states is None else states, strict=True):
            target[:] = state[0] if isinstance(state, list) else state

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool = False) -> None:
        labels = labels[0] if pre_sliced else labels
        names = self.label_names if len(self.label_names) == len(labels) else map(str, range(len(labels)))
        eval_metric.update_dict(dict(zip(names, labels, strict=True)), self._executor.output_dict)

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch of an iterator: its outputs less the padding, its number, and the batch."""
        if reset:
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.forward(batch, is_train=False)
            yield [output[: len(output) - (batch.pad or 0)].copy() for output in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        """The outputs for an iterator, joined unless `merge_batches` is False, or the first output for one array."""
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([ndarray.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches or not batches:
            return batches
        merged = [ndarray.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
    ) -> Any:
        """The names and values of a metric over an iterator. As in MXNet, the last batch's padding counts."""
        eval_metric = metric.create(eval_metric)
        eval_metric.reset()
        count = 0
        for _, number, batch in self.iter_predict(eval_data, num_batch, reset):
            self.update_metric(eval_metric, batch.label)
            _notify(batch_end_callback, model.BatchEndParam(epoch, number, eval_metric, locals()))
            count = number + 1
        _notify(score_end_callback, model.BatchEndParam(epoch, count, eval_metric, locals()))
        return eval_metric.get_name_value()

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises: a Module only infers."""
        _refuse_training()

    backward = update = forward_backward = init_optimizer = fit


def _notify(callbacks: Any, event: model.BatchEndParam) -> None:
    for callback in callbacks if isinstance(callbacks, list | tuple) else filter(None, [callbacks]):
        callback(event)


def _refuse_training() -> NoReturn:
    raise MXNetError("a Module only runs inference here; train with gluon.SymbolBlock and gluon.Trainer")

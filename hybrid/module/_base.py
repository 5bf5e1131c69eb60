"""What every module does by way of its own `forward`, `backward` and `update`: fit, score and predict."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hybrid import initializer as initializers
from hybrid import metric, ndarray
from hybrid._formats.files import PathLike
from hybrid._jit import model_files
from hybrid._jit.bound_arrays import Named
from hybrid.base import MXNetError
from hybrid.io import DataBatch
from hybrid.ndarray.ndarray import NDArray

Params = Mapping[str, NDArray] | None
DEFAULT_INITIALIZER = initializers.Uniform(0.01)
DEFAULT_SETTINGS = (("learning_rate", 0.01),)


class BatchEndParam(NamedTuple):
    """What `fit` and `score` give callbacks. `locals` has the module as "self", the batch, and their arguments."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def notify(callbacks: Any, *arguments: Any) -> None:
    for callback in callbacks if isinstance(callbacks, list | tuple) else filter(None, [callbacks]):
        callback(*arguments)


def refuse_keywords(method: str, unknown: Mapping[str, Any]) -> None:
    """The training methods were released as taking any keyword and raising MXNetError, so an unknown one still does."""
    if unknown:
        raise MXNetError(f"{method} has no argument {next(iter(unknown))!r}")


def _require_iterator(data: Any, argument: str, attribute: str) -> None:
    if not hasattr(data, attribute):
        raise TypeError(
            f"{argument} must be a DataIter, but a {type(data).__name__} has no {attribute}; "
            "give arrays to io.NDArrayIter, and a DataLoader to contrib.io.DataLoaderIter"
        )


class BaseModule:
    """A computation with parameters. It is bound to input shapes, then given parameters, and then an optimizer.

    A subclass defines the methods that raise NotImplementedError here, and the properties `data_names`,
    `output_names`, `data_shapes`, `label_shapes` and `output_shapes`.
    """

    # The module itself, and not the root logger: only its functions set up a handler when there is none.
    logger: Any = logging
    binded = for_training = inputs_need_grad = params_initialized = optimizer_initialized = False
    _symbol: Any = None

    def __init__(self, logger: Any = logging) -> None:
        if logger is not None and logger is not logging:
            self.logger = logger

    @property
    def symbol(self) -> Any:
        return self._symbol

    @symbol.setter
    def symbol(self, symbol: Any) -> None:
        self._symbol = symbol

    def _undefined(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define this part of a module's interface")

    data_names: Any = property(_undefined)
    output_names: Any = property(_undefined)
    data_shapes: Any = property(_undefined)
    label_shapes: Any = property(_undefined)
    output_shapes: Any = property(_undefined)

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
        """Allocate for inputs given as `(name, shape)` or `io.DataDesc`, in the order that batches have them."""
        self._undefined()

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params = None,
        aux_params: Params = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Copy in the arrays that are given, and fill the others by `initializer`."""
        self._undefined()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        """Choose what `update` applies. An optimizer given by name divides gradients by the batch size as bound."""
        self._undefined()

    def get_params(self) -> tuple[Named, Named]:
        """Copies of the arguments and of the auxiliary states."""
        return self._undefined()  # type: ignore[no-any-return]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs, in the mode that it was bound for unless `is_train` says otherwise."""
        self._undefined()

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients for the last `forward`. `out_grads` weigh the outputs, and are ones by default."""
        self._undefined()

    def update(self) -> None:
        """Apply the optimizer to the gradients."""
        self._undefined()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last `forward`, which the next overwrites. Unmerged, each is a list by context."""
        return self._undefined()  # type: ignore[no-any-return]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, if it was bound with `inputs_need_grad`."""
        return self._undefined()  # type: ignore[no-any-return]

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool = False) -> None:
        """Count the last outputs. With `pre_sliced`, `labels` has a list for each context."""
        self._undefined()

    def install_monitor(self, mon: Any) -> None:
        """Let a `Monitor` see the values inside."""
        self._undefined()

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The inputs that are neither data nor parameters, and that the caller carries from batch to batch."""
        return []

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Copy `states` into the arrays of `get_states`, or fill them with `value`."""
        if states or value:
            raise MXNetError(f"a {type(self).__name__} has no states")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Callable[..., Any] | None = None) -> None:
        """Get ready for a batch. Parameters hold all their rows, so `sparse_row_id_fn` has none to fetch."""

    def set_params(
        self,
        arg_params: Params,
        aux_params: Params,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy in the arrays. With `allow_missing`, the other parameters stay as they are."""
        self.init_params(
            initializer=None,
            arg_params=arg_params or {},
            aux_params=aux_params or {},
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: PathLike) -> None:
        ndarray.save(fname, model_files.tagged(*self.get_params()))

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*model_files.read_arrays(fname))

    def forward_backward(self, data_batch: Any, **unknown: Any) -> None:
        refuse_keywords("forward_backward", unknown)
        self.forward(data_batch, is_train=True)
        self.backward()

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_SETTINGS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params = None,
        aux_params: Params = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Callable[..., Any] | None = None,
        **unknown: Any,
    ) -> None:
        """Bind and initialize where that is still to do, and train from `begin_epoch` until before `num_epoch`."""
        refuse_keywords("fit", unknown)
        if num_epoch is None:
            raise ValueError("fit needs num_epoch, the number of the epoch before which it stops")
        _require_iterator(train_data, "train_data", "provide_data")
        eval_metric = metric.create(eval_metric)
        # By keyword, as subclasses leave out or reorder arguments.
        shapes = {"data_shapes": train_data.provide_data, "label_shapes": train_data.provide_label}
        self.bind(**shapes, for_training=True, force_rebind=force_rebind)
        if monitor is not None:
            self.install_monitor(monitor)
        given: dict[str, Any] = {"arg_params": arg_params, "aux_params": aux_params}
        self.init_params(initializer=initializer, **given, allow_missing=allow_missing, force_init=force_init)
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        for epoch in range(begin_epoch, num_epoch):
            started = time.time()
            eval_metric.reset()
            each_batch = batch_end_callback, monitor, sparse_row_id_fn
            for name, value in self._fit_on(iter(train_data), eval_metric, epoch, locals(), *each_batch):
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - started)
            self._end_epoch(epoch, epoch_end_callback)
            if eval_data is not None:
                callbacks = {"batch_end_callback": eval_batch_end_callback, "score_end_callback": eval_end_callback}
                for name, value in self.score(eval_data, validation_metric or eval_metric, **callbacks, epoch=epoch):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    def _fit_on(
        self,
        batches: Iterator[Any],
        eval_metric: Any,
        epoch: int,
        fit_locals: Mapping[str, Any],
        callbacks: Any,
        monitor: Any,
        sparse_row_id_fn: Callable[..., Any] | None = None,
    ) -> Any:
        """The metric's names and values, as they were before the last callback could reset them."""
        if (data_batch := next(batches, None)) is None:
            raise MXNetError(f"the training data has no batch for epoch {epoch}; call its reset() before fit")
        for nbatch in itertools.count():
            if monitor is not None:
                monitor.tic()
            self._train_on(data_batch)
            self._count(eval_metric, data_batch)
            # Only now, since an iterator may write the next batch over this one.
            if (next_data_batch := next(batches, None)) is None:
                scores = eval_metric.get_global_name_value()
            else:
                self.prepare(next_data_batch, sparse_row_id_fn=sparse_row_id_fn)
            if monitor is not None:
                monitor.toc_print()
            if callbacks:
                notify(callbacks, BatchEndParam(epoch, nbatch, eval_metric, {**fit_locals, **locals()}))
            if next_data_batch is None:
                return scores
            data_batch = next_data_batch

    def _train_on(self, data_batch: Any) -> None:
        self.forward_backward(data_batch)
        self.update()

    def _trains_as(self, kind: type) -> bool:
        """Whether no code of the user's expects to be called in each step."""
        hooks = ("forward_backward", "forward", "backward", "update")
        return all(getattr(type(self), name) is getattr(kind, name) and name not in vars(self) for name in hooks)

    def _end_epoch(self, epoch: int, callbacks: Any) -> None:
        args, states = self.get_params()
        self.set_params(args, states)  # contexts go on from the mean of their running statistics
        notify(callbacks, epoch, self.symbol, args, states)

    def _count(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _run_on(self, eval_data: Any, num_batch: int | None, reset: bool, row_ids: Any) -> Iterator[tuple[int, Any]]:
        self._require(parameters=True)
        if reset:
            _require_iterator(eval_data, "eval_data", "reset")
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.prepare(batch, sparse_row_id_fn=row_ids)
            self.forward(batch, is_train=False)
            yield number, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Callable[..., Any] | None = None,
    ) -> Any:
        """The names and values of a metric over an iterator. As in MXNet, the last batch's padding counts."""
        eval_metric = metric.create(eval_metric)
        eval_metric.reset()
        count = 0
        for nbatch, eval_batch in self._run_on(eval_data, num_batch, reset, sparse_row_id_fn):
            self._count(eval_metric, eval_batch)
            notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            count = nbatch + 1
        notify(score_end_callback, BatchEndParam(epoch, count, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Callable[..., Any] | None = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch of an iterator: its outputs less the padding, its number, and the batch."""
        for number, batch in self._run_on(eval_data, num_batch, reset, sparse_row_id_fn):
            yield [output[: len(output) - (batch.pad or 0)].copy() for output in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Callable[..., Any] | None = None,
    ) -> Any:
        """The outputs for an iterator, joined unless `merge_batches` is False, or the first output for one array."""
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([ndarray.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if not merge_batches or not batches:
            return batches
        merged = [ndarray.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def _require(self, parameters: bool = False, optimizer: bool = False) -> None:
        if not self.binded:
            raise MXNetError("the module is not bound; call bind(data_shapes=[('data', shape)]) first")
        if (parameters or optimizer) and not self.params_initialized:
            raise MXNetError("the module has no parameters yet; call set_params or init_params")
        if optimizer and not self.optimizer_initialized:
            raise MXNetError("the module has no optimizer yet; call init_optimizer")

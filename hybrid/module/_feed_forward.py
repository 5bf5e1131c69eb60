"""MXNet's oldest interface for training, on a module."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hybrid import metric
from hybrid._base.context import _resolve
from hybrid._formats.files import PathLike
from hybrid._jit import model_files
from hybrid.base import MXNetError
from hybrid.callback import LogValidationMetricsCallback
from hybrid.io import NDArrayIter
from hybrid.module._base import DEFAULT_INITIALIZER, BaseModule, Params, notify
from hybrid.module._bucketing import BucketingModule
from hybrid.module._module import Module
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol

_LOG_VALIDATION = LogValidationMetricsCallback()


def _names(descriptions: Sequence[Any] | None) -> list[str]:
    return [description[0] for description in descriptions or ()]


def _counting_from_one(callbacks: Any) -> Any:
    return callbacks and (lambda event: notify(callbacks, event._replace(nbatch=event.nbatch + 1)))


def _passes(data: Any, epoch: list[int], logger: Any) -> Iterator[Any]:
    """The batches of one pass after another. `epoch` holds the present epoch's number."""
    while True:
        is_empty = True
        for batch in data:
            is_empty = False
            yield batch
        logger.info("Epoch[%d] Resetting Data Iterator", epoch[0])
        data.reset()
        if is_empty:
            return


class FeedForward:
    """A symbol, or a function from a bucket key to one, that is trained on arrays or an iterator.

    An epoch is one pass over the data, or `epoch_size` batches. Arrays are cut into batches of `numpy_batch_size`.
    `kwargs` go to the optimizer. `arg_params` and `aux_params` are where training starts, and hold what it gives.
    """

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Params = None,
        aux_params: Params = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.sym_gen: Any = None if isinstance(symbol, Symbol) else symbol
        self.symbol: Any = None if self.sym_gen else symbol
        self.ctx, self.num_epoch, self.epoch_size, self.begin_epoch = ctx, num_epoch, epoch_size, begin_epoch
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.numpy_batch_size, self.allow_extra_params = numpy_batch_size, allow_extra_params
        self.arg_params, self.aux_params = arg_params, aux_params
        self._predictor: tuple[Any, BaseModule] | None = None  # with the symbol and the inputs that it is for

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_predictor": None}

    def _batches(self, data: Any, labels: Any, shuffles: bool) -> Any:
        if not isinstance(data, np.ndarray | NDArray):
            if not hasattr(data, "provide_data"):
                raise TypeError(f"X must be an array or a DataIter, not a {type(data).__name__}")
            return data
        if labels is None:
            if shuffles:
                raise ValueError("y must be given when X is an array")
            labels = np.zeros(len(data))
        if len(labels) != len(data) or np.prod(labels.shape) != len(data):
            raise ValueError(
                f"y must have one number for each of X's {len(data)} samples, but has shape {labels.shape}"
            )
        size, last = min(len(data), self.numpy_batch_size), "roll_over" if shuffles else "pad"
        return NDArrayIter(data, labels.reshape((-1,)), size, shuffles, last)

    def _bound(self, data: Any, for_training: bool, **options: Any) -> BaseModule:
        names, module = (_names(data.provide_data), _names(data.provide_label)), BaseModule()
        if self.sym_gen:
            module = BucketingModule(lambda key: (self.sym_gen(key), *names), data.default_bucket_key, **options)
        else:
            module = Module(self.symbol, *names, **options)
        module.bind(data.provide_data, data.provide_label, for_training)
        return module

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        monitor: Any = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Train from `begin_epoch` until before `num_epoch`. `eval_data` is an iterator, or a pair of arrays."""
        if self.num_epoch is None:
            raise ValueError("fit needs the model's num_epoch, the number of the epoch before which it stops")
        data, logger, eval_metric = self._batches(X, y, shuffles=True), logger or logging, metric.create(eval_metric)
        if isinstance(eval_data, tuple | list):
            samples, labels = map(np.asarray, eval_data)
            eval_data = self._batches(samples, labels, shuffles=False)
        module = self._bound(data, True, logger=logger, context=self.ctx, work_load_list=work_load_list)
        self.symbol = module.symbol
        if monitor is not None:
            module.install_monitor(monitor)
        module.init_params(self.initializer, self.arg_params, self.aux_params, True, False, self.allow_extra_params)
        module.init_optimizer(kvstore, self.optimizer, self.kwargs)
        logger.info("Start training with %s", self.ctx if isinstance(self.ctx, list) else [self.ctx or _resolve(None)])
        data.reset()
        present = [self.begin_epoch]
        stream = _passes(data, present, logger)
        for epoch in range(self.begin_epoch, self.num_epoch):
            started, present[0] = time.time(), epoch
            eval_metric.reset()
            batches = itertools.islice(stream, self.epoch_size) if self.epoch_size else iter(data)
            module._fit_on(batches, eval_metric, epoch, locals(), _counting_from_one(batch_end_callback), monitor)
            if not self.epoch_size:
                logger.info("Epoch[%d] Resetting Data Iterator", epoch)
                data.reset()
            logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - started)
            self.arg_params, self.aux_params = module.get_params()
            notify(epoch_end_callback, epoch, self.symbol, self.arg_params, self.aux_params)
            if eval_data is not None:
                module.score(eval_data, eval_metric, None, eval_batch_end_callback, eval_end_callback, epoch=epoch)

    def _predicting(self, data: Any) -> BaseModule:
        if self.arg_params is None:
            raise MXNetError("the model has no parameters yet; call fit, or give it arg_params")
        key = self.sym_gen or self.symbol, _names(data.provide_data), _names(data.provide_label)
        if self._predictor is None or self._predictor[0][0] is not key[0] or self._predictor[0][1:] != key[1:]:
            context = self.ctx[0] if isinstance(self.ctx, list | tuple) else self.ctx
            self._predictor = key, self._bound(data, False, context=context)
        self._predictor[1].set_params(self.arg_params, self.aux_params)
        return self._predictor[1]

    def predict(self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True) -> Any:
        """The outputs as NumPy arrays, or one alone. With `return_data`, a tuple of those, the data and the labels."""
        data, rows = self._batches(X, None, shuffles=False), []
        for outputs, _, batch in self._predicting(data).iter_predict(data, num_batch, reset):
            inputs = (batch.data, batch.label or ()) if return_data else ()
            unpadded = [[x[: len(x) - (batch.pad or 0)].asnumpy() for x in arrays] for arrays in inputs]
            rows.append([[output.asnumpy() for output in outputs], *unpadded])
        if not rows:
            raise MXNetError("X has no batch to predict")
        joined = [list(map(np.concatenate, zip(*column, strict=True))) for column in zip(*rows, strict=True)]
        results = tuple(arrays[0] if len(arrays) == 1 else arrays for arrays in joined)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """The value of a metric over an iterator, or a list of the values of several."""
        if isinstance(X, np.ndarray | NDArray):
            raise TypeError("X must be a DataIter, since a score needs labels")
        eval_metric = metric.create(eval_metric)
        self._predicting(X).score(X, eval_metric, num_batch, batch_end_callback, reset=reset)
        return eval_metric.get()[1]

    def save(self, prefix: PathLike, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Write a checkpoint, by default as that of the last epoch."""
        epoch = self.num_epoch if epoch is None else epoch
        if epoch is None or self.arg_params is None:
            raise MXNetError("a checkpoint needs the number of an epoch, and parameters")
        model_files.save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params or {}, remove_amp_cast)

    @staticmethod
    def load(prefix: PathLike, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        """A model from a checkpoint, which goes on from `epoch`. `kwargs` are those of the constructor."""
        symbol, args, states = model_files.load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=args, aux_params=states, begin_epoch=epoch, **kwargs)

    @staticmethod
    def create(
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
        **kwargs: Any,
    ) -> FeedForward:
        """Make a model, and `fit` it."""
        model = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        training = eval_data, eval_metric, epoch_end_callback, batch_end_callback, kvstore, logger, work_load_list
        model.fit(X, y, *training, None, eval_end_callback, eval_batch_end_callback)
        return model

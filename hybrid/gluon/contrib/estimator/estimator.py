"""A training loop that calls handlers."""

import copy
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

from hybrid import metric
from hybrid._base.sampling import at_least
from hybrid.context import Context, cpu, gpu, num_gpus
from hybrid.gluon.block import Block
from hybrid.gluon.contrib.estimator import event_handler as events
from hybrid.gluon.contrib.estimator.batch_processor import BatchProcessor
from hybrid.gluon.contrib.estimator.utils import _check_handlers, _check_metrics, _listed
from hybrid.gluon.data import DataLoader
from hybrid.gluon.loss import Loss, SoftmaxCrossEntropyLoss
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.trainer import Trainer

__all__ = ["Estimator"]

_EVENTS = {
    "train_begin": events.TrainBegin,
    "epoch_begin": events.EpochBegin,
    "batch_begin": events.BatchBegin,
    "batch_end": events.BatchEnd,
    "epoch_end": events.EpochEnd,
    "train_end": events.TrainEnd,
}


class Estimator:
    """Trains `net` on `loss`, and evaluates `val_net` on `val_loss`, which by default are the same two.

    The default metrics are the loss and, for softmax cross-entropy, the accuracy. Their names get "training " and
    "validation " in front. What `net` has not initialized is filled by `initializer`, on each of `context`.
    """

    max_epoch: int | None = None
    max_batch: int | None = None
    batch_axis = 0

    def __init__(
        self,
        net: Block,
        loss: Loss,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Init = None,
        trainer: Trainer | None = None,
        context: Context | list[Context] | None = None,
        val_net: Block | None = None,
        val_loss: Loss | None = None,
        batch_processor: Any = None,
    ) -> None:
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss = _required("loss", loss, Loss)
        self.val_loss = loss if val_loss is None else _required("val_loss", val_loss, Loss)
        self.batch_processor = BatchProcessor() if batch_processor is None else batch_processor
        if not all(callable(getattr(self.batch_processor, name, None)) for name in ("fit_batch", "evaluate_batch")):
            raise ValueError("batch_processor must have the methods fit_batch and evaluate_batch")
        self.context = _listed("context", context, Context) or [gpu(0) if num_gpus() else cpu()]
        self._train_metrics = _check_metrics(train_metrics, "train_metrics") or _default_metrics(loss)
        self._val_metrics = _check_metrics(val_metrics, "val_metrics")
        if trainer is not None:
            _required("trainer", trainer, Trainer)
        self._initialize(initializer)
        self.trainer = _default_trainer(net) if trainer is None else trainer
        self._name_metrics()
        # Not one of `logging`'s shared loggers: each estimator has handlers and a level of its own.
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))

    def _initialize(self, initializer: Init) -> None:
        waiting = [x for x in self.net.collect_params().values() if not (x._data or x._deferred_init)]
        if initializer is not None and not waiting:
            warnings.warn("initializer is not used, as the net is initialized; see force_reinit", stacklevel=3)
        for parameter in waiting:
            parameter.initialize(ctx=self.context, default_init=initializer)

    def _name_metrics(self) -> None:
        # A metric that served both would lose its training score to each validation.
        given = [copy.deepcopy(x) if any(x is y for y in self._train_metrics) else x for x in self._val_metrics]
        self._val_metrics = given or copy.deepcopy(self._train_metrics)
        for word, metrics in ("training ", self._train_metrics), ("validation ", self._val_metrics):
            for each in metrics:
                each.name = word + each.name.removeprefix("training ").removeprefix("validation ")

    @property
    def train_metrics(self) -> list[metric.EvalMetric]:
        return self._train_metrics

    @property
    def val_metrics(self) -> list[metric.EvalMetric]:
        return self._val_metrics

    def fit(
        self,
        train_data: DataLoader,
        val_data: DataLoader | None = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Train for a number of either `epochs` or `batches`.

        Handlers for updates, metrics, validation and logging are added, unless `event_handlers` has one of that class.
        """
        _required("train_data", train_data, DataLoader)
        if bool(epochs) == bool(batches):
            raise ValueError(f"fit takes either epochs or batches, but got epochs={epochs} and batches={batches}")
        at_least(1, "epochs" if epochs else "batches", epochs or batches or 0)
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        defaults: list[Any] = [events.GradientUpdateHandler(), events.MetricHandler(self.train_metrics)]
        if val_data is not None:
            defaults.append(events.ValidationHandler(val_data, self.evaluate))
        defaults.append(events.LoggingHandler(metrics=self.train_metrics))
        handlers = self._completed([*_check_handlers(event_handlers), events.StoppingHandler()], defaults)
        self._announce(handlers, "train_begin")
        is_over = False
        while not is_over:
            self._announce(handlers, "epoch_begin")
            is_empty = True
            for batch in train_data:
                is_empty = False
                if self._run_batch(handlers, self.batch_processor.fit_batch, batch, batch_axis):
                    break
            if is_empty and batches:
                raise ValueError(f"train_data gives no batches, so {batches} are never reached")
            is_over = self._announce(handlers, "epoch_end")
        self._announce(handlers, "train_end")

    def evaluate(self, val_data: DataLoader, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """Compute `val_metrics` over `val_data`. Handlers for metrics and logging are added, as in `fit`."""
        _required("val_data", val_data, DataLoader)
        defaults = [events.MetricHandler(self.val_metrics), events.LoggingHandler(metrics=self.val_metrics)]
        handlers = self._completed(_check_handlers(event_handlers), defaults)
        for each in self.val_metrics:
            each.reset()
        training_axis, self.batch_axis = self.batch_axis, batch_axis
        try:
            self._announce(handlers, "epoch_begin")
            for batch in val_data:
                self._run_batch(handlers, self.batch_processor.evaluate_batch, batch, batch_axis)
            self._announce(handlers, "epoch_end")
        finally:
            self.batch_axis = training_axis

    def _completed(self, given: list[Any], defaults: list[Any]) -> list[Any]:
        """The handlers in their order, with those defaults whose class has none yet."""
        handlers = given + [x for x in defaults if not any(isinstance(other, type(x)) for other in given)]
        updated = [x for handler in handlers if isinstance(handler, events.MetricHandler) for x in handler.metrics]
        known = {id(x) for x in (*self.train_metrics, *self.val_metrics, *updated)}
        for handler in handlers:
            if isinstance(handler, events.LoggingHandler) and not known.issuperset(map(id, handler.metrics)):
                raise ValueError(
                    f"{type(handler).__name__} has a metric that nothing updates; "
                    "take its metrics from the estimator's train_metrics and val_metrics"
                )
        return sorted(handlers, key=lambda handler: getattr(handler, "priority", 0))

    def _announce(self, handlers: list[Any], event: str, **details: Any) -> bool:
        """Every handler hears of the event. Returns whether any asks to stop."""
        answers = [
            getattr(handler, event)(self, **details) for handler in handlers if isinstance(handler, _EVENTS[event])
        ]
        return any(answers)

    def _run_batch(self, handlers: list[Any], process: Callable[..., Any], batch: Any, batch_axis: int) -> bool:
        self._announce(handlers, "batch_begin", batch=batch)
        _, label, pred, loss = process(self, batch, batch_axis)
        return self._announce(handlers, "batch_end", batch=batch, pred=pred, label=label, loss=loss)


def _required(argument: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{argument} must be a {kind.__name__} of Gluon's, not {type(value).__name__}")
    return value


def _default_metrics(loss: Loss) -> list[metric.EvalMetric]:
    suggested: list[metric.EvalMetric] = [metric.Accuracy()] if isinstance(loss, SoftmaxCrossEntropyLoss) else []
    return [*suggested, metric.Loss(loss.name.rstrip("0123456789"))]


def _default_trainer(net: Block) -> Trainer:
    warnings.warn("no trainer is given, so the optimizer is SGD with a learning rate of 0.001", stacklevel=3)
    return Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})

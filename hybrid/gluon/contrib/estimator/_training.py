"""The handlers that make up plain training: updates, metrics, validation and its end."""

from collections.abc import Callable
from typing import Any

from hybrid.gluon.contrib.estimator._events import BatchEnd, EpochBegin, EpochEnd, TrainBegin
from hybrid.gluon.contrib.estimator.utils import _check_metrics, _is_due
from hybrid.metric import Loss


class Counting(TrainBegin, BatchEnd, EpochEnd):
    """Counts the batches and the epochs that have ended in this run."""

    current_batch = current_epoch = 0

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch = self.current_epoch = 0


class StoppingHandler(Counting):
    """Ends the training after `max_epoch` epochs or `max_batch` batches. By default these are the estimator's."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch, self.max_batch, self.stop_training = max_epoch, max_batch, False

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().train_begin(estimator)
        self.stop_training = False

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        self.current_batch += 1
        return self._stops_at(self.current_batch, self.max_batch or estimator.max_batch)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        self.current_epoch += 1
        return self._stops_at(self.current_epoch, self.max_epoch or estimator.max_epoch)

    def _stops_at(self, count: int, limit: int | None) -> bool:
        self.stop_training = self.stop_training or bool(limit and count >= limit)
        return self.stop_training


class GradientUpdateHandler(BatchEnd):
    """Takes the trainer's step after each batch, for as many samples as the loss has rows."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        losses = kwargs["loss"] if isinstance(kwargs["loss"], list | tuple) else [kwargs["loss"]]
        estimator.trainer.step(sum(loss.shape[0] if loss.ndim else 1 for loss in losses))


class MetricHandler(EpochBegin, BatchEnd):
    """Resets `metrics` before each epoch, and updates them after each batch. A `metric.Loss` is given the loss."""

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = _check_metrics(metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for metric in self.metrics:
            metric.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for metric in self.metrics:
            metric.update(kwargs["label"], kwargs["loss" if isinstance(metric, Loss) else "pred"])


class ValidationHandler(Counting):
    """Calls `eval_fn`, such as `estimator.evaluate`, every `epoch_period` epochs and every `batch_period` batches."""

    def __init__(
        self,
        val_data: Any,
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        self.val_data, self.eval_fn, self.event_handlers = val_data, eval_fn, event_handlers
        self.epoch_period, self.batch_period, self.priority = epoch_period, batch_period, priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch += 1
        if _is_due(self.current_batch, self.batch_period):
            self._validate(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch += 1
        if _is_due(self.current_epoch, self.epoch_period):
            self._validate(estimator)

    def _validate(self, estimator: Any) -> None:
        self.eval_fn(val_data=self.val_data, batch_axis=estimator.batch_axis, event_handlers=self.event_handlers)

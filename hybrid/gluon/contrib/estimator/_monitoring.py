"""Watching a metric for its best value, and stopping when it gets no better."""

import math
import warnings
from typing import Any

import numpy as np

from hybrid._base.errors import printable
from hybrid._base.sampling import one_of
from hybrid.gluon.contrib.estimator._events import EpochEnd, TrainBegin, TrainEnd
from hybrid.metric import EvalMetric


class Monitoring:
    """The part of a handler that keeps the `best` value of the metric `monitor`."""

    def _watch(self, monitor: Any, mode: str) -> None:
        if not isinstance(monitor, EvalMetric):
            raise ValueError(f"monitor must be one of the estimator's train_metrics or val_metrics, not {monitor!r}")
        one_of(("auto", "min", "max"), "mode", mode)
        if mode == "auto":
            # MXNet's documents promise a guess from the name, but it always takes the maximum, and so must we.
            warnings.warn(
                f"with mode='auto', a higher {printable(monitor.name)} counts as better; give mode='min' or 'max'",
                stacklevel=3,
            )
        self.monitor, self.monitor_op = monitor, np.less if mode == "min" else np.greater
        self._forget_best()

    def _forget_best(self) -> None:
        self.best = math.inf if self.monitor_op is np.less else -math.inf

    def _reading(self) -> float | None:
        """The metric's value, or None and a warning if it has none."""
        name, value = self.monitor.get()
        if math.isnan(value):
            warnings.warn(
                f"{type(self).__name__} cannot judge {printable(name)}, which is NaN; "
                "is it one of the estimator's train_metrics or val_metrics, and updated by now?",
                RuntimeWarning,
                stacklevel=2,
            )
            return None
        return float(value)

    def _beats_best(self, value: float, margin: float = 0) -> bool:
        return bool(self.monitor_op(value + (margin if self.monitor_op is np.less else -margin), self.best))


class EarlyStoppingHandler(Monitoring, TrainBegin, EpochEnd, TrainEnd):
    """Ends the training after `patience` epochs in which `monitor` did not beat its best by more than `min_delta`.

    `baseline` is the first value to beat.
    """

    def __init__(
        self,
        monitor: EvalMetric,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self._watch(monitor, mode)
        self.min_delta, self.patience, self.baseline = min_delta, patience, baseline
        self._restart()

    def _restart(self) -> None:
        self.wait = self.stopped_epoch = self.current_epoch = 0
        self.stop_training = False
        self._forget_best()
        if self.baseline is not None:
            self.best = self.baseline

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._restart()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        if (value := self._reading()) is not None:
            if self._beats_best(value, self.min_delta):
                self.best, self.wait = value, 0
            else:
                self.wait += 1
                if self.wait >= self.patience:
                    self.stopped_epoch, self.stop_training = self.current_epoch, True
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.stop_training:
            text = "[Epoch %d] EarlyStoppingHandler: early stopping due to %s not improving"
            estimator.logger.info(text, self.stopped_epoch, printable(self.monitor.name))

"""Callbacks for `Module.fit`, which log progress and save checkpoints. Their lines are MXNet's, which scripts parse."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from hybrid._formats.files import PathLike
from hybrid._jit.model_files import save_checkpoint

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def _is_due(epoch: int, period: int) -> bool:
    return (epoch + 1) % int(max(1, period)) == 0


def _scores(event: Any) -> list[tuple[str, float]]:
    return [] if event.eval_metric is None else list(event.eval_metric.get_name_value())


def do_checkpoint(prefix: PathLike, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves the graph and its arrays after every `period` epochs."""

    def save(iter_no: int, sym: Any, arg: Any, aux: Any) -> None:
        if _is_due(iter_no, period):
            save_checkpoint(prefix, iter_no + 1, sym, arg, aux)

    return save


def module_checkpoint(
    mod: Any, prefix: PathLike, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """As `do_checkpoint`, through the module's own `save_checkpoint`."""
    options = {"save_optimizer_states": True} if save_optimizer_states else {}

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if _is_due(iter_no, period):
            mod.save_checkpoint(prefix, iter_no + 1, **options)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[Any], None]:
    """A `batch_end_callback` that logs the metric every `period` batches, and with `auto_reset` starts it afresh."""

    def log(param: Any) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in _scores(param):
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
            if auto_reset:
                param.eval_metric.reset_local()

    return log


class Speedometer:
    """A `batch_end_callback` that logs the samples a second and the metric every `frequent` batches.

    With `auto_reset`, each line's metric covers the batches since the last.
    """

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0  # under the names that subclasses use

    def __call__(self, param: Any) -> None:
        starts_epoch = not self.init or param.nbatch < self.last_count
        self.init, self.last_count = True, param.nbatch
        if starts_epoch:
            self.tic = time.time()
        elif param.nbatch % self.frequent == 0:
            self._log(param, time.time() - self.tic)
            self.tic = time.time()

    def _log(self, param: Any, seconds: float) -> None:
        speed = f"Speed: {self.frequent * self.batch_size / seconds if seconds else math.inf:.2f} samples/sec"
        if param.eval_metric is None:
            logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, param.nbatch, speed)
            return
        scores = "".join(f"\t{name}={value:f}" for name, value in _scores(param))
        first = param.nbatch - self.frequent if self.auto_reset else 0
        logging.info("Epoch[%d] Batch [%d-%d]\t%s%s", param.epoch, first, param.nbatch, speed, scores)
        if self.auto_reset:
            param.eval_metric.reset_local()


class ProgressBar:
    """A `batch_end_callback` that logs a bar of `length` characters, for an epoch of `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: Any) -> None:
        done = "=" * round(self.bar_len * param.nbatch / self.total)
        logging.info("[%s] %d%%\r", done.ljust(self.bar_len, "-"), math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    """An `eval_end_callback` that logs the metric."""

    def __call__(self, param: Any) -> None:
        for name, value in _scores(param):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)

"""The handler that saves a run, and goes on from what it saved."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid.gluon import _loading
from hybrid.gluon.block import HybridBlock
from hybrid.gluon.contrib.estimator._monitoring import Monitoring
from hybrid.gluon.contrib.estimator._training import Counting
from hybrid.gluon.contrib.estimator.utils import _is_due
from hybrid.metric import EvalMetric

_SUFFIXES = ".params", ".states"


class CheckpointHandler(Monitoring, Counting):
    """Saves the parameters and the trainer every `epoch_period` epochs and every `batch_period` batches.

    The files are `PREFIX-epochEbatchB.params` and `.states`, of which a run keeps its last `max_checkpoints`. With
    `save_best`, the pair with the best `monitor` is `PREFIX-best` too. A hybridized net's graph is
    `PREFIX-symbol.json`. With `resume_from_checkpoint`, `fit` loads the latest pair, and does only what remains.
    """

    def __init__(
        self,
        model_dir: PathLike,
        model_prefix: str = "model",
        monitor: EvalMetric | None = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        self.monitor = monitor  # type: ignore[assignment]
        if save_best:
            self._watch(monitor, mode)
        self.model_dir, self.model_prefix, self.verbose, self.save_best = model_dir, model_prefix, verbose, save_best
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.max_checkpoints, self.resume_from_checkpoint = max_checkpoints, resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        self._earlier_epochs = self._earlier_batches = 0
        os.makedirs(model_dir, exist_ok=True)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().train_begin(estimator)
        self._earlier_epochs = self._earlier_batches = 0
        if self.save_best:
            self._forget_best()
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.current_batch == 0:
            self._save_graph(estimator)
        self.current_batch += 1
        if _is_due(self.current_batch, self.batch_period):
            # In MXNet's names, B is the index of the batch here, but the count of batches at the end of an epoch.
            self._save(estimator, self.current_batch - 1)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if _is_due(self.current_epoch + 1, self.epoch_period):
            self._save(estimator, self.current_batch)
        self.current_epoch += 1

    def _path(self, name: str) -> Path:
        return Path(self.model_dir, name)

    def _tell(self, estimator: Any, text: str) -> None:
        if self.verbose > 0:
            estimator.logger.info("[Epoch %d] CheckpointHandler: %s", self.current_epoch, printable(text))

    def _save_graph(self, estimator: Any) -> None:
        net, path = estimator.net, self._path(f"{self.model_prefix}-symbol.json")
        if not (isinstance(net, HybridBlock) and net._cache.latest()):
            text = "CheckpointHandler: %s is not saved, as the net is no hybridized HybridBlock"
            estimator.logger.info(text, printable(str(path)))
            return
        with tempfile.TemporaryDirectory(dir=self.model_dir) as scratch:
            os.replace(net.export(os.path.join(scratch, "net"))[0], path)

    def _write(self, estimator: Any, stem: str) -> None:
        estimator.net.save_parameters(os.fspath(self._path(f"{stem}.params")))
        estimator.trainer.save_states(os.fspath(self._path(f"{stem}.states")))

    def _save(self, estimator: Any, batch: int) -> None:
        stem = (
            f"{self.model_prefix}-epoch{self._earlier_epochs + self.current_epoch}batch{self._earlier_batches + batch}"
        )
        self._write(estimator, stem)
        self._tell(estimator, f"trained total {self.current_batch} batches, saving model at {self._place(stem)}")
        self.saved_checkpoints = [*(other for other in self.saved_checkpoints if other != stem), stem]
        while len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for suffix in _SUFFIXES:
                self._path(oldest + suffix).unlink(missing_ok=True)
        if self.save_best and (value := self._reading()) is not None:
            self._save_if_best(estimator, value)

    def _save_if_best(self, estimator: Any, value: float) -> None:
        name, stem = self.monitor.name, f"{self.model_prefix}-best"
        if not self._beats_best(value):
            self._tell(estimator, f"{name} did not improve from {self.best:.5f}, skipping updating best model")
            return
        self._write(estimator, stem)
        change = f"improved from {self.best:.5f} to {value:.5f}"
        self._tell(estimator, f"{name} {change}, updating best model at {self._place(stem)}")
        self.best = value

    def _place(self, stem: str) -> str:
        return f"{os.fspath(self.model_dir)} with prefix: {stem}"

    def _latest(self) -> tuple[int, int, str] | None:
        """The epoch, the batch and the stem of the last whole pair. A run may have died between its two files."""
        pattern = re.compile(rf"({re.escape(self.model_prefix)}-epoch(\d+)batch(\d+))\.params")
        found = filter(None, map(pattern.fullmatch, os.listdir(self.model_dir)))
        whole = [(int(x[2]), int(x[3]), x[1]) for x in found if self._path(f"{x[1]}.states").exists()]
        return max(whole, default=None)

    def _resume(self, estimator: Any) -> None:
        unit, wanted = ("epochs", estimator.max_epoch) if estimator.max_epoch else ("batches", estimator.max_batch)
        if (latest := self._latest()) is None:
            estimator.logger.info(
                "CheckpointHandler: No checkpoint found, training from scratch for %d %s", wanted, unit
            )
            return
        epoch, batch, stem = latest
        params, states = (self._path(stem + suffix) for suffix in _SUFFIXES)
        load_parameters = _loading.plan_load(
            estimator.net._collect_params_with_prefix(), _loading.read_named(params), params
        )
        estimator.trainer.load_states(states)
        load_parameters()
        # The name does not say whether B is an index or a count, but the optimizer has counted too.
        is_index = self.batch_period and estimator.trainer.optimizer.num_update != batch
        self._earlier_epochs, self._earlier_batches = epoch + 1, batch + bool(is_index)
        remaining = wanted - (self._earlier_epochs if unit == "epochs" else self._earlier_batches)
        if remaining <= 0:
            raise ValueError(
                f"{printable(str(params))} has had all {wanted} {unit}; ask for more, or do not resume_from_checkpoint"
            )
        setattr(estimator, "max_epoch" if unit == "epochs" else "max_batch", remaining)
        text = "CheckpointHandler: Checkpoint resumed from epoch %d batch %d, continue to train for %d %s "
        estimator.logger.info(text, epoch, batch, remaining, unit)

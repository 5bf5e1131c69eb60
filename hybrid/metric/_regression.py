"""Metrics of real-valued predictions, and the mean of a loss."""

import math
from typing import Any

import numpy as np

from hybrid.metric._base import EvalMetric, Names, alias, check_label_shapes, listed, pairs, register
from hybrid.metric._classification import checked_average
from hybrid_ir import Array


class _Error(EvalMetric):
    """Each batch counts once, whatever its size."""

    def _measure(self, errors: Array) -> float:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        for pair in pairs(labels, preds):
            label, pred = (array[:, None] if array.ndim == 1 else array for array in pair)
            self._add(self._measure(np.subtract(label, pred, dtype="float64")), 1)


@register
class MAE(_Error):
    """The mean absolute error, averaged over batches."""

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _measure(self, errors: Array) -> float:
        return float(abs(errors).mean())


@register
class MSE(_Error):
    """The mean squared error, averaged over batches."""

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _measure(self, errors: Array) -> float:
        return float(np.square(errors).mean())


@register
class RMSE(MSE):
    """The root of each batch's mean squared error, averaged over batches."""

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, errors: Array) -> float:
        return math.sqrt(super()._measure(errors))


class _Covariance:
    """Of two variables, merged batch by batch about their means, so that a large mean costs no digits."""

    def __init__(self) -> None:
        self._count, self._mean, self._products = 0, np.zeros(2), np.zeros((2, 2))

    def add(self, samples: Array) -> float:
        """Take in two rows of values, and return the correlation so far."""
        count, mean = samples.shape[1], samples.mean(1)
        centered, shift, share = samples - mean[:, None], mean - self._mean, count / (self._count + count)
        self._products += centered @ centered.T + np.outer(shift, shift) * self._count * share
        self._mean += shift * share
        self._count += count
        spread = self._products[0, 0] * self._products[1, 1]
        return float(self._products[0, 1] / math.sqrt(spread)) if spread > 0 else math.nan


@register
@alias("pearsonr")
class PearsonCorrelation(EvalMetric):
    """The correlation of labels and predictions: averaged over batches ("macro") or pooled ("micro")."""

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = checked_average(average)
        super().__init__(name, output_names, label_names, average=average, has_global_stats=True)

    def reset(self) -> None:
        super().reset()
        self._local, self._global = _Covariance(), _Covariance()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = _Covariance()

    def update(self, labels: Any, preds: Any) -> None:
        for pair in pairs(labels, preds):
            samples = np.array(check_label_shapes(*pair, shape=True), "float64").reshape(2, -1)
            self._add(_Covariance().add(samples), 1)
            if self.average == "micro":
                self.sum_metric = self._local.add(samples) * self.num_inst
                self.global_sum_metric = self._global.add(samples) * self.global_num_inst


@register
class Loss(EvalMetric):
    """The mean of all elements of the predictions, which are losses. Labels are not used."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for pred in listed(preds):
            self._add(float(np.asarray(pred).sum(dtype="float64")), pred.size)


@register
class Torch(Loss):
    """`Loss` under another name."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss` under another name."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

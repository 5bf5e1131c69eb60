"""Metrics of predicted classes and their probabilities."""

import math
from typing import Any

import numpy as np

from hybrid.metric._base import EvalMetric, Names, alias, check_label_shapes, pairs, register
from hybrid_ir import Array


def _classes(label: Array, pred: Array, axis: int = 1) -> tuple[Array, Array]:
    """Flat true and predicted classes. A prediction of the label's shape is a class already."""
    guess = pred if pred.shape == label.shape else pred.argmax(axis)
    return check_label_shapes(label.astype("int64").ravel(), guess.astype("int64").ravel())


def _rows(label: Array, pred: Array, axis: int = -1) -> tuple[Array, Array]:
    """Flat labels, and a row of scores for each."""
    scores = np.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])
    return check_label_shapes(label.astype("int64").ravel(), scores)


def _likelihoods(label: Array, scores: Array) -> Array:
    if label.size and not 0 <= label.min() <= label.max() < scores.shape[1]:
        raise ValueError(f"labels run from {label.min()} to {label.max()}, but there are {scores.shape[1]} classes")
    return scores[np.arange(len(label)), label].astype("float64")


@register
@alias("acc")
class Accuracy(EvalMetric):
    """The share of right answers. Predictions are classes, or scores for each class along `axis`."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis, has_global_stats=True)
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            truth, guess = _classes(label, pred, self.axis)
            self._add(int(np.count_nonzero(truth == guess)), len(truth))


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of labels that are among the `top_k` classes with the highest scores."""

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k, has_global_stats=True)
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "name": self.name.removesuffix(f"_{self.top_k}")}

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            truth, scores = _rows(label, pred)
            kept = min(self.top_k, scores.shape[1])
            best = np.argpartition(scores, -kept)[:, -kept:]
            self._add(int(np.count_nonzero(best == truth[:, None])), len(truth))


class _Confusion(EvalMetric):
    """Keeps tables of counts, by true class and then by predicted class."""

    def reset(self) -> None:
        super().reset()
        self._local = self._global = np.zeros((2, 2))

    def reset_local(self) -> None:
        super().reset_local()
        self._local = np.zeros_like(self._local)

    def _score(self, table: Array) -> float:
        raise NotImplementedError

    def _pool(self, table: Array, weight: float) -> None:
        """Score all samples so far as one batch."""
        self._local, self._global = self._local + table, self._global + table
        self._add(0, weight)
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst


def checked_average(average: str) -> str:
    if average not in ("macro", "micro"):
        raise ValueError(f"average must be 'macro' or 'micro', not {average!r}")
    return average


class _Binary(_Confusion):
    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        super().__init__(name, output_names, label_names, average=average, has_global_stats=True)
        self.average = checked_average(average)

    def update(self, labels: Any, preds: Any) -> None:
        table = np.zeros((2, 2))
        for label, pred in pairs(labels, preds):
            truth, guess = _classes(label, pred)
            if len(np.unique(truth)) > 2:
                raise ValueError(f"{type(self).__name__} is for two classes, but the labels have more")
            table += np.bincount(2 * (truth == 1) + (guess == 1), minlength=4).reshape(2, 2)
        if self.average == "macro":
            self._add(self._score(table), 1)
        else:
            self._pool(table, int(table.sum()))


def _correlation(table: Array, undefined: float) -> float:
    total, actual, predicted = table.sum(), table.sum(1), table.sum(0)
    spread = (total**2 - actual @ actual) * (total**2 - predicted @ predicted)
    return float((total * table.trace() - actual @ predicted) / math.sqrt(spread)) if spread > 0 else undefined


@register
class F1(_Binary):
    """The harmonic mean of class 1's precision and recall: averaged over updates ("macro") or pooled ("micro")."""

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, table: Array) -> float:
        return float(2 * table[1, 1] / (table[1].sum() + table[:, 1].sum())) if table[1, 1] else 0.0


@register
class MCC(_Binary):
    """Matthews' correlation for two classes: averaged over updates ("macro") or pooled ("micro")."""

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, table: Array) -> float:
        return _correlation(table, 0.0)


@register
class PCC(_Confusion):
    """Matthews' correlation for any number of classes, over all samples so far."""

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def _score(self, table: Array) -> float:
        return _correlation(table, math.nan)

    def update(self, labels: Any, preds: Any) -> None:
        empty = np.zeros((2, 0), "int64")
        cells = np.concatenate([empty, *(np.stack(_classes(*pair)) for pair in pairs(labels, preds))], axis=1)
        if cells.min(initial=0) < 0:
            raise ValueError(f"classes start at 0, but there is {cells.min()}")
        growth = (0, max(0, cells.max(initial=0) + 1 - len(self._local)))
        self._local, self._global = np.pad(self._local, growth), np.pad(self._global, growth)
        table = np.zeros_like(self._local)
        np.add.at(table, tuple(cells), 1)
        self._pool(table, 1)


@register
@alias("ce")
class CrossEntropy(EvalMetric):
    """The mean of `-log(p + eps)`, where p is the probability that was predicted for the label."""

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps, has_global_stats=True)
        self.eps = eps

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            self._add(-float(np.log(_likelihoods(*_rows(label, pred)) + self.eps).sum()), label.size)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another name."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(EvalMetric):
    """The exponential of the cross-entropy, over labels other than `ignore_label`. Classes lie along `axis`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis, has_global_stats=True)
        self.ignore_label = ignore_label
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            truth, scores = _rows(label, pred, self.axis)
            counted = truth != self.ignore_label
            likelihoods = _likelihoods(np.where(counted, truth, 0), scores)[counted]
            self._add(-float(np.log(np.maximum(likelihoods, 1e-10)).sum()), len(likelihoods))

    def _value(self, total: Any, count: Any) -> Any:
        return math.exp(super()._value(total, count))

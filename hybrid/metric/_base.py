"""The base class of metrics, their registry, and the metrics that are made of others or of a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from hybrid import registry
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

Names = Sequence[str] | None

# A Python float would take on the dtype of the first NumPy number added to it, which may be float16.
_NO_TOTAL = numpy.float64(0)


def listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, NDArray | numpy.ndarray) else arrays


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Return both if their lengths, or with `shape` their shapes, agree. `wrap` puts a lone array in a list."""
    expected, found = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if expected != found:
        raise ValueError(f"labels and predictions differ in {'shape' if shape else 'length'}: {expected} and {found}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def pairs(labels: Any, preds: Any) -> Iterator[tuple[Array, Array]]:
    for label, pred in zip(*check_label_shapes(listed(labels), listed(preds)), strict=True):
        yield numpy.asarray(label), numpy.asarray(pred)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, numpy.generic) else value


def _name_values(names: Any, values: Any) -> list[tuple[str, Any]]:
    return list(zip(*(x if isinstance(x, list) else [x] for x in (names, values)), strict=False))


class EvalMetric:
    """A running mean. A subclass's `update` adds to `sum_metric` and `num_inst`.

    The global figures are those since `reset`; the others start again at `reset_local` too. `output_names` and
    `label_names` choose the arrays that `update_dict` passes on.
    """

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name = str(name)
        self.output_names = output_names
        self.label_names = label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """What `create` needs to make this metric again."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: an array of labels and one of predictions, or a list of each."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds)")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update`, from arrays by name."""
        label_names = label if self.label_names is None else self.label_names
        output_names = pred if self.output_names is None else self.output_names
        self.update([label[name] for name in label_names], [pred[name] for name in output_names])

    def reset(self) -> None:
        self.num_inst: Any = 0
        self.sum_metric: Any = _NO_TOTAL
        self.global_num_inst: Any = 0
        self.global_sum_metric: Any = _NO_TOTAL

    def reset_local(self) -> None:
        self.num_inst, self.sum_metric = 0, _NO_TOTAL

    def get(self) -> tuple[Any, Any]:
        """The name and the value, which is NaN before the first update."""
        return self.name, self._value(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        if not self._has_global_stats:
            return self.get()
        return self.name, self._value(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        return _name_values(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        return _name_values(*self.get_global()) if self._has_global_stats else self.get_name_value()

    def _value(self, total: Any, count: Any) -> Any:
        return _plain(total) / count if count else math.nan

    def _add(self, total: Any, count: Any) -> None:
        count = _plain(count)
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_create_named = registry.get_create_func(EvalMetric, "metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name, its config (also as JSON), a function of label and prediction, or a list of those."""
    if isinstance(metric, EvalMetric):
        if args or kwargs:
            raise ValueError(f"{metric.name} is a metric already, so it takes no arguments")
        return metric
    if callable(metric):
        return CustomMetric(metric, *args, **kwargs)
    if isinstance(metric, list):
        return CompositeEvalMetric([create(child, *args, **kwargs) for child in metric])
    return _create_named(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics as one. `get` returns a list of names and a list of values."""

    def __init__(
        self,
        metrics: Sequence[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = [create(metric) for metric in metrics or ()]

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        if not -len(self.metrics) <= index < len(self.metrics):
            raise ValueError(f"index {index} is out of range for {len(self.metrics)} metrics")
        return self.metrics[index]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [metric.get_config() for metric in self.metrics]}

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        def chosen(arrays: Mapping[str, Any], names: Names) -> dict[str, Any]:
            return {name: array for name, array in arrays.items() if names is None or name in names}

        for metric in self.metrics:
            metric.update_dict(chosen(labels, self.label_names), chosen(preds, self.output_names))

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[Any, Any]:
        return _columns([pair for metric in self.metrics for pair in metric.get_name_value()])

    def get_global(self) -> tuple[Any, Any]:
        return _columns([pair for metric in self.metrics for pair in metric.get_global_name_value()])


def _columns(rows: list[tuple[str, Any]]) -> tuple[list[str], list[Any]]:
    return [name for name, _ in rows], [value for _, value in rows]


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)` on NumPy arrays. It returns a value, or a sum and a count.

    With `allow_extra_outputs`, predictions beyond the last label are left out.
    """

    def __init__(
        self,
        feval: Callable[[Array, Array], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            own = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({own})" if "<" in own else own
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._feval = feval
        self._allow_extra_outputs = allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        labels, preds = listed(labels), listed(preds)
        for label, pred in pairs(labels, preds[: len(labels)] if self._allow_extra_outputs else preds):
            result = self._feval(label.copy(), pred.copy())
            self._add(*(result if isinstance(result, tuple) else (result, 1)))

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no config")


def np(numpy_feval: Callable[[Array, Array], Any], name: str | None = None, allow_extra_outputs: bool = False) -> Any:
    """A `CustomMetric` of this function."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)

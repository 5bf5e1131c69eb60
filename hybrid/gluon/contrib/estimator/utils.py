"""Checks of the arguments that the estimator and its handlers share."""

from typing import Any

from hybrid.gluon.contrib.estimator._events import EventHandler
from hybrid.metric import CompositeEvalMetric, EvalMetric

__all__: list[str] = []


def _listed(argument: str, value: Any, kind: type) -> list[Any]:
    """A new list, from None, one `kind` or several."""
    values = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, kind) for each in values):
        raise ValueError(f"{argument} must be one {kind.__name__} or a list of them, not {value!r}")
    return values


def _check_metrics(metrics: Any, argument: str = "metrics") -> list[EvalMetric]:
    """The single metrics, with composite ones taken apart."""
    found: list[EvalMetric] = []
    for metric in _listed(argument, metrics, EvalMetric):
        found += _check_metrics(metric.metrics, argument) if isinstance(metric, CompositeEvalMetric) else [metric]
    return found


def _check_handlers(handlers: Any) -> list[EventHandler]:
    return _listed("event_handlers", handlers, EventHandler)


def _is_due(count: int, period: int | None) -> bool:
    return bool(period and count % period == 0)

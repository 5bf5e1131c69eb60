"""What an Estimator calls at the beginning and the end of a run, of an epoch and of a batch."""

from hybrid._base.publishing import publish
from hybrid.gluon.contrib.estimator._checkpoints import CheckpointHandler
from hybrid.gluon.contrib.estimator._events import BatchBegin, BatchEnd, EpochBegin, EpochEnd, TrainBegin, TrainEnd
from hybrid.gluon.contrib.estimator._events import EventHandler as EventHandler
from hybrid.gluon.contrib.estimator._logging import LoggingHandler
from hybrid.gluon.contrib.estimator._monitoring import EarlyStoppingHandler
from hybrid.gluon.contrib.estimator._training import (
    GradientUpdateHandler,
    MetricHandler,
    StoppingHandler,
    ValidationHandler,
)

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "CheckpointHandler",
    "EarlyStoppingHandler",
    "EpochBegin",
    "EpochEnd",
    "GradientUpdateHandler",
    "LoggingHandler",
    "MetricHandler",
    "StoppingHandler",
    "TrainBegin",
    "TrainEnd",
    "ValidationHandler",
]
publish(globals(), "EventHandler")

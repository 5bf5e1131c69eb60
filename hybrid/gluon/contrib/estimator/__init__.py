"""A ready-made training loop for Gluon, which handlers extend."""

from hybrid.gluon.contrib.estimator import batch_processor, estimator, event_handler, utils
from hybrid.gluon.contrib.estimator.batch_processor import BatchProcessor
from hybrid.gluon.contrib.estimator.estimator import Estimator
from hybrid.gluon.contrib.estimator.event_handler import *  # noqa: F403

__all__ = ["BatchProcessor", "Estimator", "batch_processor", "estimator", "event_handler", "utils"]
__all__ += event_handler.__all__

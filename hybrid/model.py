"""Checkpoints of symbols, and `FeedForward`, the interface that came before Module."""

from hybrid._base.publishing import publish
from hybrid._jit.model_files import load_checkpoint, load_params, save_checkpoint
from hybrid.module._base import BatchEndParam
from hybrid.module._feed_forward import FeedForward

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]
publish(globals())

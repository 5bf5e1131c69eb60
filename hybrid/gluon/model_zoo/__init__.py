"""MXNet's ready-made networks."""

from hybrid.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]

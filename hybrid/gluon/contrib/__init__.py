"""Layers and samplers that MXNet kept outside Gluon's core."""

from hybrid.gluon.contrib import data, nn

__all__ = ["data", "nn"]

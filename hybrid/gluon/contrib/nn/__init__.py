"""Layers that MXNet kept outside `gluon.nn`."""

from hybrid.gluon.contrib.nn import basic_layers
from hybrid.gluon.contrib.nn.basic_layers import *  # noqa: F403

__all__ = ["basic_layers"]
__all__ += basic_layers.__all__

"""Layers and samplers that MXNet kept outside Gluon's core."""

from hybrid.gluon.contrib import cnn, data, nn, rnn

__all__ = ["cnn", "data", "nn", "rnn"]

"""Layers, cells, samplers and the training loop that MXNet kept outside Gluon's core."""

from hybrid.gluon.contrib import cnn, data, estimator, nn, rnn

__all__ = ["cnn", "data", "estimator", "nn", "rnn"]

"""Recurrent cells on symbols, and sentences in buckets, for training with a Module."""

from hybrid.rnn import io, rnn, rnn_cell
from hybrid.rnn.io import *  # noqa: F403
from hybrid.rnn.rnn import *  # noqa: F403
from hybrid.rnn.rnn_cell import *  # noqa: F403

__all__ = ["io", "rnn", "rnn_cell"]
__all__ += io.__all__
__all__ += rnn.__all__
__all__ += rnn_cell.__all__

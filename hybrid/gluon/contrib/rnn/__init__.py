"""Cells that MXNet kept outside `gluon.rnn`."""

from hybrid.gluon.contrib.rnn import conv_rnn_cell, rnn_cell
from hybrid.gluon.contrib.rnn.conv_rnn_cell import *  # noqa: F403
from hybrid.gluon.contrib.rnn.rnn_cell import LSTMPCell, VariationalDropoutCell

__all__ = ["LSTMPCell", "VariationalDropoutCell", "conv_rnn_cell", "rnn_cell"]
__all__ += conv_rnn_cell.__all__

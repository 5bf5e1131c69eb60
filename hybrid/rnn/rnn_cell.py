"""Recurrent cells on symbols: `output, states = cell(input, states)` adds one step to a graph, and `unroll` many."""

from hybrid._base.publishing import publish
from hybrid.rnn._base import BaseRNNCell, RNNParams
from hybrid.rnn._composite import (
    BidirectionalCell,
    DropoutCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)
from hybrid.rnn._fused import FusedRNNCell
from hybrid.rnn._gated import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell, GRUCell, LSTMCell, RNNCell

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
publish(globals())

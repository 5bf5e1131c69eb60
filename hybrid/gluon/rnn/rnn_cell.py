"""Recurrent cells: `output, states = cell(input, states)` takes one step, and `unroll` takes many."""

from hybrid._base.publishing import publish
from hybrid.gluon.rnn._cell import HybridRecurrentCell, RecurrentCell
from hybrid.gluon.rnn._composite import (
    BidirectionalCell,
    DropoutCell,
    HybridSequentialRNNCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)
from hybrid.gluon.rnn._gated import GRUCell, LSTMCell, RNNCell

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
publish(globals())

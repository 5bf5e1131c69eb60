"""Cells whose layers are convolutions, for sequences of signals, images and volumes."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from hybrid.gluon.nn._arguments import Extents, Init, per_axis
from hybrid.gluon.nn.conv_layers import _checked_layout
from hybrid.gluon.parameter import ParameterDict
from hybrid.gluon.rnn._cell import HybridRecurrentCell, StateInfo
from hybrid.gluon.rnn._steps import ConvGeometry, Step, by_act_type

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _ConvCell(HybridRecurrentCell):
    _rank: ClassVar[int]
    _gates = _states = 1
    _advance = staticmethod(Step.rnn)

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Extents,
        h2h_kernel: Extents,
        i2h_pad: Extents = 0,
        i2h_dilate: Extents = 1,
        h2h_dilate: Extents = 1,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        """`input_shape` is that of one step of one sample. Channels come first, unless `conv_layout` says otherwise."""
        super().__init__(prefix=prefix, params=params)
        self._input_shape, self._hidden_channels, self._activation = tuple(input_shape), hidden_channels, activation
        self._conv_layout = _checked_layout(conv_layout, self._rank)
        windows = {"i2h_kernel": i2h_kernel, "i2h_stride": 1, "i2h_pad": i2h_pad, "i2h_dilate": i2h_dilate}
        windows |= {"h2h_kernel": h2h_kernel, "h2h_dilate": h2h_dilate}
        self._windows = {name: per_axis(name, value, self._rank) for name, value in windows.items()}
        geometry, width = self._geometry(), self._gates * hidden_channels
        self._state_shape = geometry.state_shape(0, hidden_channels, input_shape)[1:]
        self._in_channels = input_shape[geometry.channel_axis - 1]
        i2h_shape = geometry.with_channels(width, self._in_channels, geometry.i2h_kernel)
        h2h_shape = geometry.with_channels(width, hidden_channels, geometry.h2h_kernel)
        parameter = functools.partial(self.params.get, allow_deferred_init=True)
        self.i2h_weight = parameter("i2h_weight", shape=i2h_shape, init=i2h_weight_initializer)
        self.h2h_weight = parameter("h2h_weight", shape=h2h_shape, init=h2h_weight_initializer)
        self.i2h_bias = parameter("i2h_bias", shape=(width,), init=i2h_bias_initializer)
        self.h2h_bias = parameter("h2h_bias", shape=(width,), init=h2h_bias_initializer)

    def _geometry(self) -> ConvGeometry:
        return ConvGeometry(self._conv_layout, **self._windows)

    def __repr__(self) -> str:
        mapping = f"{self._in_channels or None} -> {self._gates * self._hidden_channels}"
        return f"{type(self).__name__}({mapping}, {self._activation}, {self._conv_layout})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._states)]

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        geometry, squash = self._geometry(), functools.partial(self._get_activation, F, activation=self._activation)
        step = Step(F, f"t{self._counter}_", squash, by_act_type(F, "sigmoid"), geometry.channel_axis)
        i2h, h2h = (inputs, i2h_weight, i2h_bias), (states[0], h2h_weight, h2h_bias)
        new = self._advance(step, *geometry.products(step, self._gates * self._hidden_channels, i2h, h2h), states)
        return new[0], new


class _ConvRNNCell(_ConvCell):
    def _alias(self) -> str:
        return "conv_rnn"


class _ConvLSTMCell(_ConvCell):
    _gates, _states = 4, 2
    _advance = staticmethod(Step.lstm)

    def _alias(self) -> str:
        return "conv_lstm"


class _ConvGRUCell(_ConvCell):
    _gates = 3
    _advance = staticmethod(Step.gru)

    def _alias(self) -> str:
        return "conv_gru"


class Conv1DRNNCell(_ConvRNNCell):
    """`RNNCell` with convolutions over (batch, channel, width)."""

    _rank = 1


class Conv2DRNNCell(_ConvRNNCell):
    """`RNNCell` with convolutions over (batch, channel, height, width)."""

    _rank = 2


class Conv3DRNNCell(_ConvRNNCell):
    """`RNNCell` with convolutions over (batch, channel, depth, height, width)."""

    _rank = 3


class Conv1DLSTMCell(_ConvLSTMCell):
    """`LSTMCell` with convolutions over (batch, channel, width)."""

    _rank = 1


class Conv2DLSTMCell(_ConvLSTMCell):
    """`LSTMCell` with convolutions over (batch, channel, height, width)."""

    _rank = 2


class Conv3DLSTMCell(_ConvLSTMCell):
    """`LSTMCell` with convolutions over (batch, channel, depth, height, width)."""

    _rank = 3


class Conv1DGRUCell(_ConvGRUCell):
    """`GRUCell` with convolutions over (batch, channel, width)."""

    _rank = 1


class Conv2DGRUCell(_ConvGRUCell):
    """`GRUCell` with convolutions over (batch, channel, height, width)."""

    _rank = 2


class Conv3DGRUCell(_ConvGRUCell):
    """`GRUCell` with convolutions over (batch, channel, depth, height, width)."""

    _rank = 3

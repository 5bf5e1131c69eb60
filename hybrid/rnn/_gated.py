"""The symbolic cells that have weights: Elman's, the LSTM and the GRU, with dense layers or convolutions."""

import functools
from collections.abc import Sequence
from typing import Any

from hybrid import symbol
from hybrid.gluon.nn._arguments import Extents, Init, per_axis
from hybrid.gluon.nn.conv_layers import _checked_layout
from hybrid.gluon.rnn._cell import StateInfo
from hybrid.gluon.rnn._steps import ConvGeometry, Step, by_act_type, dense_products
from hybrid.initializer import LSTMBias
from hybrid.rnn._base import BaseRNNCell, RNNParams
from hybrid.symbol.symbol import Symbol

GATE_NAMES = {"rnn": ("",), "lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}
_LEAKY_RELU = functools.partial(symbol.LeakyReLU, act_type="leaky", slope=0.2)


class _GatedCell(BaseRNNCell):
    """The attributes have MXNet's names, since programs subclass these cells and read them."""

    _kind = "rnn"

    def __init__(self, num_hidden: int, activation: Any, prefix: str, params: RNNParams | None, **inits: Init) -> None:
        super().__init__(prefix=prefix, params=params)
        self._num_hidden, self._activation = num_hidden, activation
        names = "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"
        self._iW, self._hW, self._iB, self._hB = (self.params.get(name, init=inits.get(name)) for name in names)

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATE_NAMES[self._kind]

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    @property
    def state_info(self) -> StateInfo:
        return [self._one_state_info() for _ in range(2 if self._kind == "lstm" else 1)]

    def _one_state_info(self) -> dict[str, Any]:
        return {"shape": (0, self._num_hidden), "__layout__": "NC"}

    def _step(self, stem: str) -> Step:
        squash = functools.partial(self._get_activation, activation=self._activation)
        return Step(
            symbol, stem, squash, by_act_type(symbol, "sigmoid"), self._one_state_info()["__layout__"].index("C")
        )

    def _products(self, step: Step, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, Symbol]:
        i2h, h2h = (inputs, self._iW, self._iB), (states[0], self._hW, self._hB)
        return dense_products(step, self._num_gates * self._num_hidden, i2h, h2h, "_" if self._kind == "gru" else "")

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        self._counter += 1
        step = self._step(f"{self._prefix}t{self._counter}_")
        fed, recurrent = self._products(step, inputs, states)
        if self._kind == "gru":
            new = step.gru(fed, recurrent, states, infix="_")
        else:
            new = (step.lstm if self._kind == "lstm" else step.rnn)(fed, recurrent, states)
        return new[0], new


class RNNCell(_GatedCell):
    """`h = activation(x @ i2h.T + h @ h2h.T + biases)`. `activation` is a name, or a function of a symbol."""

    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, activation, prefix, params)


class LSTMCell(_GatedCell):
    """A long short-term memory cell. Its states are the output and the cell. `forget_bias` is a first value."""

    _kind = "lstm"

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: RNNParams | None = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(num_hidden, "tanh", prefix, params, i2h_bias=LSTMBias(forget_bias))


class GRUCell(_GatedCell):
    """A gated recurrent unit, in the form of the fused operator."""

    _kind = "gru"

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(num_hidden, "tanh", prefix, params)


class BaseConvRNNCell(_GatedCell):
    """The base of cells whose layers are convolutions. `input_shape` is that of one step, with the batch axis."""

    _default_prefix = ""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Extents = 3,
        h2h_dilate: Extents = 1,
        i2h_kernel: Extents = 3,
        i2h_stride: Extents = 1,
        i2h_pad: Extents = 1,
        i2h_dilate: Extents = 1,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        activation: Any = _LEAKY_RELU,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        if (rank := len(input_shape) - 2) not in (1, 2, 3):
            raise ValueError(f"input_shape must have a batch axis, channels and 1 to 3 more, not be {input_shape}")
        windows = {"i2h_kernel": i2h_kernel, "i2h_stride": i2h_stride, "i2h_pad": i2h_pad, "i2h_dilate": i2h_dilate}
        windows |= {"h2h_kernel": h2h_kernel, "h2h_dilate": h2h_dilate}
        self._input_shape, self._conv_layout = input_shape, _checked_layout(conv_layout, rank)
        self._windows = {name: per_axis(name, value, rank) for name, value in windows.items()}
        self._state_shape = self._geometry().state_shape(0, num_hidden, input_shape[1:])
        inits = {"i2h_weight": i2h_weight_initializer, "h2h_weight": h2h_weight_initializer}
        inits |= {"i2h_bias": i2h_bias_initializer, "h2h_bias": h2h_bias_initializer}
        super().__init__(num_hidden, activation, self._default_prefix if prefix is None else prefix, params, **inits)

    def _geometry(self) -> ConvGeometry:
        return ConvGeometry(self._conv_layout, **self._windows)

    def _one_state_info(self) -> dict[str, Any]:
        return {"shape": self._state_shape, "__layout__": self._conv_layout}

    def _products(self, step: Step, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, Symbol]:
        return self._conv_forward(inputs, states, step.stem)

    def _conv_forward(self, inputs: Symbol, states: Sequence[Symbol], name: str) -> tuple[Symbol, Symbol]:
        """What the input and the last output contribute to the gates. A subclass's own step may start with this."""
        i2h, h2h = (inputs, self._iW, self._iB), (states[0], self._hW, self._hB)
        return self._geometry().products(self._step(name), self._num_gates * self._num_hidden, i2h, h2h)


class ConvRNNCell(BaseConvRNNCell):
    """`RNNCell` with convolutions."""

    _default_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell):
    """`LSTMCell` with convolutions."""

    _kind, _default_prefix = "lstm", "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell):
    """`GRUCell` with convolutions."""

    _kind, _default_prefix = "gru", "ConvGRU_"

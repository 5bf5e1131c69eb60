"""The cells with dense layers: Elman's, the LSTM and the GRU."""

import functools
from typing import Any

from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.parameter import ParameterDict
from hybrid.gluon.rnn._cell import HybridRecurrentCell, StateInfo
from hybrid.gluon.rnn._steps import Step, dense_products


class _GatedCell(HybridRecurrentCell):
    """A cell with one dense layer from the input and one from its last output, each `_gates` times its size."""

    _gates = _states = 1
    _advance = staticmethod(Step.rnn)

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._input_size = hidden_size, input_size
        self._activation, self._recurrent_activation = activation, recurrent_activation
        width, parameter = self._gates * hidden_size, functools.partial(self.params.get, allow_deferred_init=True)
        self.i2h_weight = parameter("i2h_weight", shape=(width, input_size), init=i2h_weight_initializer)
        self.h2h_weight = parameter("h2h_weight", shape=(width, hidden_size), init=h2h_weight_initializer)
        self.i2h_bias = parameter("i2h_bias", shape=(width,), init=i2h_bias_initializer)
        self.h2h_bias = parameter("h2h_bias", shape=(width,), init=h2h_bias_initializer)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._states)]

    def _sizes(self) -> str:
        width, inputs = self.i2h_weight.shape or (0, 0)
        return f"{inputs or None} -> {width}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sizes()})"

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        squash = functools.partial(self._get_activation, F, activation=self._activation)
        gate = functools.partial(self._get_activation, F, activation=self._recurrent_activation)
        step, width = Step(F, f"t{self._counter}_", squash, gate, names_all=True), self._gates * self._hidden_size
        products = dense_products(step, width, (inputs, i2h_weight, i2h_bias), (states[0], h2h_weight, h2h_bias))
        new = self._advance(step, *products, states)
        return new[0], new


class RNNCell(_GatedCell):
    """`h = activation(x @ i2h.T + h @ h2h.T + biases)`."""

    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        if "recurrent_activation" in kwargs:
            raise TypeError("RNNCell has no gates, so it takes no recurrent_activation")
        super().__init__(hidden_size, *args, **kwargs | {"activation": activation})

    def _alias(self) -> str:
        return "rnn"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sizes()}, {self._activation})"


class LSTMCell(_GatedCell):
    """A long short-term memory cell. Its states are the output and the cell."""

    _gates, _states = 4, 2
    _advance = staticmethod(Step.lstm)

    def _alias(self) -> str:
        return "lstm"


class GRUCell(_GatedCell):
    """A gated recurrent unit, in the form of the `GRU` layer."""

    _gates = 3
    _advance = staticmethod(Step.gru)

    def _alias(self) -> str:
        return "gru"

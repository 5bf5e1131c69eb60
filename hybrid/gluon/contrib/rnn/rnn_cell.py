"""The LSTM with a projection, dropout with one mask for all steps, and unrolling as a loop."""

import functools
from typing import Any

from hybrid._numpy.kinds import on_classic_views
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.parameter import ParameterDict
from hybrid.gluon.rnn import _sequences
from hybrid.gluon.rnn._cell import HybridRecurrentCell, RecurrentCell, StateInfo
from hybrid.gluon.rnn._composite import BidirectionalCell, ModifierCell
from hybrid.gluon.rnn._steps import Step, by_act_type, dense_products, dropout_mask
from hybrid.gluon.rnn._unrolling import Unrolled, Unrolling

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]


class LSTMPCell(HybridRecurrentCell):
    """An LSTM cell whose output is projected to `projection_size` units. Its states are that output and the cell."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        h2r_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._projection_size, self._input_size = hidden_size, projection_size, input_size
        width, parameter = 4 * hidden_size, functools.partial(self.params.get, allow_deferred_init=True)
        self.i2h_weight = parameter("i2h_weight", shape=(width, input_size), init=i2h_weight_initializer)
        self.h2h_weight = parameter("h2h_weight", shape=(width, projection_size), init=h2h_weight_initializer)
        self.h2r_weight = parameter("h2r_weight", shape=(projection_size, hidden_size), init=h2r_weight_initializer)
        self.i2h_bias = parameter("i2h_bias", shape=(width,), init=i2h_bias_initializer)
        self.h2h_bias = parameter("h2h_bias", shape=(width,), init=h2h_bias_initializer)

    def _alias(self) -> str:
        return "lstmp"

    def __repr__(self) -> str:
        width, inputs = self.i2h_weight.shape or (0, 0)
        return f"{type(self).__name__}({inputs or None} -> {width} -> {self._projection_size})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        sizes = self._projection_size, self._hidden_size
        return [{"shape": (batch_size, size), "__layout__": "NC"} for size in sizes]

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Any:
        step = Step(F, f"t{self._counter}_", by_act_type(F, "tanh"), by_act_type(F, "sigmoid"))
        i2h, h2h = (inputs, i2h_weight, i2h_bias), (states[0], h2h_weight, h2h_bias)
        hidden, cell = step.lstm(*dense_products(step, 4 * self._hidden_size, i2h, h2h), states, output_role="hidden")
        size = self._projection_size
        output = F.FullyConnected(hidden, h2r_weight, num_hidden=size, no_bias=True, name=step.name("out"))
        return output, [output, cell]


class VariationalDropoutCell(ModifierCell):
    """Dropout on the inputs, the first state and the outputs of `base_cell`, with the same masks at every step.

    `unroll` draws new masks. When you take single steps, call `reset` between sequences.
    """

    def __init__(
        self, base_cell: RecurrentCell, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise ValueError("drop_states needs single steps: wrap each cell of the BidirectionalCell instead")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def reset(self) -> None:
        super().reset()
        self.drop_inputs_mask: Any = None
        self.drop_states_mask: Any = None
        self.drop_outputs_mask: Any = None

    @on_classic_views
    def __call__(self, inputs: Any, states: Any) -> Any:
        # The masks are applied around the step, since a compiled one would draw them anew in each call.
        with self.name_scope():
            if self.drop_states:
                self.drop_states_mask = _mask(self.drop_states_mask, states[0], self.drop_states)
                states = [states[0] * self.drop_states_mask, *states[1:]]
            if self.drop_inputs:
                self.drop_inputs_mask = _mask(self.drop_inputs_mask, inputs, self.drop_inputs)
                inputs = inputs * self.drop_inputs_mask
            output, states = super().__call__(inputs, states)
            if self.drop_outputs:
                self.drop_outputs_mask = _mask(self.drop_outputs_mask, output, self.drop_outputs)
                output = output * self.drop_outputs_mask
        return output, states

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self.base_cell(inputs, states)

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        if self.drop_states:
            return run.stepwise(self, inputs, states, merge)
        # The base cell may be one that cannot take single steps.
        outputs, states = run.of(self.base_cell, _dropped(run.whole(inputs), self.drop_inputs, run.axis), states, True)
        return run.in_form(_dropped(outputs, self.drop_outputs, run.axis), merge), states


def _mask(kept: Any, like: Any, rate: float) -> Any:
    kept = _sequences.if_current(kept, like)
    return dropout_mask(_sequences.frontend(like), like, rate) if kept is None else kept


def _dropped(sequence: Any, rate: float, time_axis: int) -> Any:
    return _sequences.frontend(sequence).Dropout(sequence, p=rate, axes=(time_axis,)) if rate else sequence


@on_classic_views
def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> tuple[Any, Any]:
    """As `cell.unroll`, but as one loop, so that a graph serves any number of steps. The outputs are one array.

    Each dropout has one mask for all steps.
    """
    run, F = Unrolling(None, layout, valid_length), _sequences.frontend(inputs)
    inputs = _dropped(run.whole(inputs), drop_inputs, run.axis)
    inputs = F.swapaxes(inputs, 0, 1) if run.axis else inputs
    if valid_length is None:
        outputs, states = F.contrib.foreach(cell, inputs, begin_state)
    else:

        def step_until_end(step: Any, carried: list[Any]) -> tuple[Any, list[Any]]:
            *states, steps_left = carried
            output, advanced = cell(step, states)
            states = [F.where(steps_left >= 1, *pair) for pair in zip(advanced, states, strict=True)]
            return output, [*states, steps_left - 1]

        # Padding that is not finite would reach the weights' gradients.
        inputs = F.SequenceMask(inputs, valid_length, use_sequence_length=True)
        carried = [*begin_state, valid_length.astype("float32")]
        outputs, (*states, _) = F.contrib.foreach(step_until_end, inputs, carried)
    outputs = F.swapaxes(outputs, 0, 1) if run.axis else outputs
    return run.masked(_dropped(outputs, drop_outputs, run.axis), True), states

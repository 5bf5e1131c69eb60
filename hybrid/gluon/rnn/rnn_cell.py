"""Recurrent cells: `output, states = cell(input, states)` takes one step, and `unroll` takes many."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from hybrid import ndarray
from hybrid._numpy.kinds import on_classic_views, with_given_kind
from hybrid.gluon._block import indent
from hybrid.gluon.block import Block, HybridBlock
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.parameter import ParameterDict
from hybrid.gluon.rnn import _sequences

StateInfo = list[dict[str, Any]]


class RecurrentCell(Block):
    """The base of cells. A subclass defines `state_info` and its step."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Start a new sequence."""
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The shape and the layout of each state."""
        raise NotImplementedError(f"{type(self).__name__} has no state_info")

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each made by `func(shape=..., **kwargs)`."""
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            states.append(_sequences.make_state(func, f"{self.prefix}begin_state_{self._init_counter}", info, kwargs))
        return states

    @on_classic_views
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """Run over `inputs`, an array in `layout` or a list of steps. Returns the outputs and the last states.

        The outputs are one array if `merge_outputs`, and else a list. With `valid_length`, they are zero past the end
        of each sequence, and the states are those at its end.
        """
        self.reset()
        axis = _sequences.time_axis(layout)
        steps = _sequences.steps_of(inputs, length, axis)
        states = _sequences.zero_states(self, steps[0], 0) if begin_state is None else begin_state
        outputs, states = self._run(steps, states, valid_length)
        return _sequences.in_form(outputs, len(steps), axis, merge_outputs, valid_length), states

    def _run(self, steps: list[Any], states: list[Any], valid_length: Any) -> tuple[list[Any], list[Any]]:
        if valid_length is not None:
            return self._run_padded(steps, states, valid_length)
        outputs = []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return outputs, states

    def _run_padded(self, steps: list[Any], states: list[Any], valid_length: Any) -> tuple[list[Any], list[Any]]:
        """Steps past the end get a gradient of zero, which stays zero only if they compute finite values.

        So an ended sequence keeps its states, and is fed its first step again: zeros need not suit every cell.
        """
        F, outputs = _sequences.frontend(steps), []
        first = F.squeeze(F.SequenceMask(F.expand_dims(steps[0], 0), valid_length, use_sequence_length=True), axis=0)
        lengths = valid_length.astype("float32")  # a narrow integer could not count the steps
        for time, step in enumerate(steps):
            running = lengths >= time + 1
            # The first states may be None, or of other shapes. Later ones are copied, since a cell may write to them.
            given = [state.copy() for state in states] if time else states
            output, advanced = self(F.where(running, step, first), given)
            states = [F.where(running, *pair) for pair in zip(advanced, states, strict=True)] if time else advanced
            outputs.append(output)
        return outputs, [F.where(lengths >= 1, state, F.zeros_like(state)) for state in states]

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if not isinstance(activation, str):
            return with_given_kind(activation, inputs)
        # A subclass's own `hybrid_forward` may call this with either kind.
        return F.Activation(inputs.as_nd_ndarray(), act_type=activation, **kwargs)._as_kind_of(inputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._counter += 1
        return super().__call__(*args, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell whose step is `hybrid_forward(F, inputs, states, ...)`."""


class _GatedCell(HybridRecurrentCell):
    """A cell with one dense layer from the input and one from its last output, each `_gates` times its size."""

    _gates = _states = 1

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
        dense, stem = functools.partial(F.FullyConnected, num_hidden=self._gates * self._hidden_size), self._counter
        fed = dense(inputs, i2h_weight, i2h_bias, name=f"t{stem}_i2h")
        new = self._advance(F, fed, dense(states[0], h2h_weight, h2h_bias, name=f"t{stem}_h2h"), states)
        return new[0], new

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: Any) -> list[Any]:
        raise NotImplementedError

    def _gate(self, F: Any, value: Any) -> Any:
        return self._get_activation(F, value, self._recurrent_activation)

    def _squash(self, F: Any, value: Any) -> Any:
        return self._get_activation(F, value, self._activation)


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

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: Any) -> list[Any]:
        return [self._squash(F, fed + recurrent)]


class LSTMCell(_GatedCell):
    """A long short-term memory cell. Its states are the output and the cell."""

    _gates, _states = 4, 2

    def _alias(self) -> str:
        return "lstm"

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: Any) -> list[Any]:
        admit, keep, candidate, emit = F.split(fed + recurrent, num_outputs=4)
        cell = self._gate(F, keep) * states[1] + self._gate(F, admit) * self._squash(F, candidate)
        return [self._gate(F, emit) * self._squash(F, cell), cell]


class GRUCell(_GatedCell):
    """A gated recurrent unit, in the form of the `GRU` layer."""

    _gates = 3

    def _alias(self) -> str:
        return "gru"

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: Any) -> list[Any]:
        (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (F.split(x, num_outputs=3) for x in (fed, recurrent))
        reset, keep = self._gate(F, x_reset + h_reset), self._gate(F, x_keep + h_keep)
        return [(1 - keep) * self._squash(F, x_new + reset * h_new) + keep * states[0]]


class _Group(RecurrentCell):
    """Cells whose states stand in one list."""

    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        return [state for cell in self._cells() for state in cell.begin_state(batch_size, func=func, **kwargs)]

    def _shares(self, states: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
        if len(states) != len(self.state_info()):
            raise ValueError(f"{self.name} has {len(self.state_info())} states, but got {len(states)}")
        supply = iter(states)
        return ((cell, [next(supply) for _ in cell.state_info()]) for cell in self._cells())


def _unroll_steps(cell: Any, steps: list[Any], states: list[Any], valid_length: Any) -> tuple[list[Any], list[Any]]:
    options = {"merge_outputs": False, "valid_length": valid_length}
    outputs, states = with_given_kind(cell.unroll, len(steps), steps, states, "TNC", **options)
    return outputs, list(states)


class _Stacked(_Group):
    def add(self, cell: RecurrentCell) -> None:
        """Append a cell."""
        self.register_child(cell)

    def __getitem__(self, position: int) -> Any:
        return self._cells()[position]

    def __len__(self) -> int:
        return len(self._children)

    def __repr__(self) -> str:
        lines = "\n".join(f"({key}): {indent(repr(cell), 2)}" for key, cell in self._children.items())
        return f"{type(self).__name__}(\n{lines}\n)"

    def _chain(self, run: Callable[..., Any], value: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        new_states: list[Any] = []
        for cell, share in self._shares(states):
            value, new = run(cell, value, share)
            new_states += new
        return value, new_states

    def _step(self, inputs: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        return self._chain(lambda cell, value, share: cell(value, share), inputs, states)

    def _run(self, steps: list[Any], states: list[Any], valid_length: Any) -> tuple[list[Any], list[Any]]:
        return self._chain(functools.partial(_unroll_steps, valid_length=valid_length), steps, states)


class SequentialRNNCell(_Stacked):
    """Cells on top of one another."""

    def forward(self, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class HybridSequentialRNNCell(_Stacked, HybridRecurrentCell):
    """Cells on top of one another, as one graph once hybridized."""

    _takes_either_kind = True

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(_Group, HybridRecurrentCell):
    """Unrolls one cell forwards and one backwards, and joins their outputs. It cannot take a single step."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="", params=None)
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell cannot take a single step; call unroll")

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._cells())

    def _run(self, steps: list[Any], states: list[Any], valid_length: Any) -> tuple[list[Any], list[Any]]:
        F = _sequences.frontend(steps)

        def backwards(values: list[Any]) -> list[Any]:
            if valid_length is None:
                return values[::-1]
            turned = F.SequenceReverse(F.stack(*values), valid_length, use_sequence_length=True)
            return _sequences.steps_of(turned, len(values), 0)

        (left, left_states), (right, right_states) = self._shares(states)
        ahead, left_states = _unroll_steps(left, steps, left_states, valid_length)
        behind, right_states = _unroll_steps(right, backwards(steps), right_states, valid_length)
        pairs = enumerate(zip(ahead, backwards(behind), strict=True))
        outputs = [F.concat(*pair, dim=1, name=f"{self._output_prefix}t{step}") for step, pair in pairs]
        return outputs, left_states + right_states


class DropoutCell(HybridRecurrentCell):
    """Dropout on the input. It has no state."""

    def __init__(
        self, rate: float, axes: tuple[int, ...] = (), prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def _alias(self) -> str:
        return "dropout"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return F.Dropout(inputs, p=self._rate, axes=self._axes) if self._rate else inputs, states

    @on_classic_views
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """On one array, `axes` count its time axis too, so that steps can share a mask."""
        if merge_outputs is False or (merge_outputs is None and isinstance(inputs, list | tuple)):
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        axis = _sequences.time_axis(layout)
        outputs, _ = self.hybrid_forward(_sequences.frontend(inputs), _sequences.joined(inputs, axis), [])
        return _sequences.in_form(outputs, length, axis, True, valid_length), []


class ModifierCell(HybridRecurrentCell):
    """The base of cells that wrap `base_cell`, and share its parameters and states."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias(), params=None)
        self.base_cell = base_cell

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return self.base_cell.state_info(batch_size)

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        return self.base_cell.begin_state(batch_size, func=func, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states

    def _run(self, steps: list[Any], states: list[Any], valid_length: Any) -> tuple[list[Any], list[Any]]:
        outputs, states = _unroll_steps(self.base_cell, steps, states, valid_length)
        return [output + step for output, step in zip(outputs, steps, strict=True)], states


class ZoneoutCell(ModifierCell):
    """In training, each unit of the output and of the states keeps its last value with the given probability."""

    def __init__(self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise ValueError("zoneout needs single steps: put a ZoneoutCell around each cell of a BidirectionalCell")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out={self.zoneout_outputs}, p_state={self.zoneout_states}, {self.base_cell})"

    def reset(self) -> None:
        super().reset()
        self._prev_output: Any = None

    def __call__(self, inputs: Any, states: Any) -> Any:
        # The last output is an argument, since a compiled step would otherwise freeze it.
        self._prev_output, states = super().__call__(inputs, states, self._prev_output)
        return self._prev_output, states

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, last_output: Any) -> Any:
        def mixed(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, new_states = self.base_cell(inputs, states)
        output = mixed(self.zoneout_outputs, output, F.zeros_like(output) if last_output is None else last_output)
        return output, [mixed(self.zoneout_states, new, old) for new, old in zip(new_states, states, strict=True)]

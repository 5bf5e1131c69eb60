"""Cells that are made of other cells, and dropout between them."""

from collections.abc import Callable
from typing import Any

from hybrid import ndarray, symbol
from hybrid._base import names
from hybrid.gluon._block import indent
from hybrid.gluon.parameter import ParameterDict
from hybrid.gluon.rnn import _sequences, _steps
from hybrid.gluon.rnn._cell import HybridRecurrentCell, RecurrentCell, StateInfo
from hybrid.gluon.rnn._unrolling import Share, Unrolled, Unrolling, shares, step_through


class _Group(RecurrentCell):
    """Cells whose states stand in one list."""

    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        return [state for cell in self._cells() for state in cell.begin_state(batch_size, func=func, **kwargs)]

    def _shares(self, states: list[Any]) -> list[Share]:
        return shares(self.name, self._cells(), [len(cell.state_info()) for cell in self._cells()], states)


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

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.stacked(self._shares(states), inputs, merge)


class SequentialRNNCell(_Stacked):
    """Cells on top of one another."""

    def forward(self, inputs: Any, states: Any) -> Any:
        return step_through(self._shares(states), inputs)


class HybridSequentialRNNCell(_Stacked, HybridRecurrentCell):
    """Cells on top of one another, as one graph once hybridized."""

    _takes_either_kind = True

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return step_through(self._shares(states), inputs)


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

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        outputs, (left, right) = run.bidirectional(self._shares(states), inputs, merge, self._output_prefix)
        return outputs, left + right


class DropoutCell(HybridRecurrentCell):
    """Dropout on the input. It has no state.

    When it is unrolled on one array, `axes` count the time axis too, so that steps can share a mask.
    """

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
        if not self._rate:
            return inputs, states
        name = f"t{self._counter}_fwd" if F is symbol else None
        return F.Dropout(inputs, p=self._rate, axes=self._axes, name=name), states

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        F = _sequences.frontend(inputs)
        return run.stateless(self, lambda whole: self.hybrid_forward(F, whole, [])[0], inputs, merge)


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
        return _steps.add(output, inputs, f"t{self._counter}_fwd" if F is symbol else None), states

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.residual(self.base_cell, inputs, states, merge, _add_as_elemwise)


def _add_as_elemwise(output: Any, inputs: Any) -> Any:
    """The sum under the automatic name that it has in MXNet."""
    if not isinstance(output, symbol.Symbol):
        return output + inputs
    name = names._current().get(None, "elemwise_add")
    with names.NameManager():  # the name has its prefix already
        return _steps.add(output, inputs, name)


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
        self._prev_output, states = super().__call__(inputs, states, _sequences.if_current(self._prev_output, inputs))
        return self._prev_output, states

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, last_output: Any) -> Any:
        output, new_states = self.base_cell(inputs, states)
        output = _steps.zoneout(F, self.zoneout_outputs, output, last_output)
        return output, [_steps.zoneout(F, self.zoneout_states, *pair) for pair in zip(new_states, states, strict=True)]

"""Symbolic cells that are made of other cells, and dropout between them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybrid import symbol
from hybrid._array import structures
from hybrid.gluon.rnn import _steps
from hybrid.gluon.rnn._cell import StateInfo
from hybrid.gluon.rnn._unrolling import Share, Unrolled, Unrolling, shares, step_through
from hybrid.ndarray.ndarray import NDArray
from hybrid.rnn._base import Arrays, BaseRNNCell, RNNParams
from hybrid.symbol.symbol import Symbol


class _Group(BaseRNNCell):
    """Cells whose states stand in one list. Its `params` gather theirs."""

    def _adopt(self, cell: BaseRNNCell) -> None:
        if not isinstance(cell, BaseRNNCell):
            raise TypeError(f"{type(self).__name__} holds cells of mx.rnn, and {type(cell).__name__} is none")
        self._cells = [*self._cells, cell]
        self._params._params.update(cell.params._params)

    @property
    def state_info(self) -> StateInfo:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Symbol]:
        return [state for cell in self._cells for state in cell.begin_state(func=func, **kwargs)]

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)

    def _shares(self, states: Sequence[Any]) -> list[Share]:
        # The last states of a BidirectionalCell are nested, and may begin the next sequence.
        flat = structures.leaves(list(states), Symbol, "states")
        return shares(type(self).__name__, self._cells, [len(cell.state_info) for cell in self._cells], flat)


class SequentialRNNCell(_Group):
    """Cells on top of one another."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(prefix="", params=params)

    def add(self, cell: BaseRNNCell) -> None:
        """Append a cell."""
        self._adopt(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        self._counter += 1
        return step_through(self._shares(states), inputs)

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.stacked(self._shares(states), inputs, merge)


class BidirectionalCell(_Group):
    """Unrolls one cell forwards and one backwards, and joins their outputs. Its last states are a list for each."""

    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(prefix="", params=params)
        self._output_prefix = output_prefix
        self._adopt(l_cell)
        self._adopt(r_cell)

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.bidirectional(self._shares(states), inputs, merge, self._output_prefix)


class DropoutCell(BaseRNNCell):
    """Dropout on the input. It has no state."""

    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.dropout = dropout

    @property
    def state_info(self) -> StateInfo:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        return symbol.Dropout(inputs, p=self.dropout) if self.dropout else inputs, list(states)

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.stateless(self, lambda whole: self(whole, [])[0], inputs, merge)


class ModifierCell(_Group):
    """The base of cells that wrap `base_cell`, and share its parameters and states."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__()
        self._adopt(base_cell)
        self.base_cell = base_cell

    @property
    def params(self) -> RNNParams:
        return self.base_cell.params

    def begin_state(
        self, func: Callable[..., Any] = symbol.zeros, init_sym: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Symbol]:
        """`init_sym` is another name for `func`."""
        return super().begin_state(init_sym or func, **kwargs)


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        output, new_states = self.base_cell(inputs, states)
        return _plus_residual(output, inputs), new_states

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.residual(self.base_cell, inputs, states, merge, _plus_residual)


def _plus_residual(output: Symbol, inputs: Symbol) -> Any:
    return symbol.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ZoneoutCell(ModifierCell):
    """In training, each unit of the output and of the states keeps its last value with the given probability."""

    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell)
        if type(base_cell).__call__ is BaseRNNCell.__call__:
            raise ValueError(
                f"zoneout needs single steps, which a {type(base_cell).__name__} cannot take: "
                "unfuse a fused cell, and wrap each cell of a bidirectional one"
            )
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Any = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        output, new_states = self.base_cell(inputs, states)
        self.prev_output = _steps.zoneout(symbol, self.zoneout_outputs, output, self.prev_output)
        pairs = zip(new_states, states, strict=True)
        return self.prev_output, [_steps.zoneout(symbol, self.zoneout_states, *pair) for pair in pairs]

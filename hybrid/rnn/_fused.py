"""The symbolic cell over the fused `RNN` operator."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from hybrid import ndarray, symbol
from hybrid._base.sampling import one_of
from hybrid._ops.recurrent import GATES, Stack
from hybrid.gluon.rnn._cell import StateInfo
from hybrid.gluon.rnn._unrolling import Unrolled, Unrolling
from hybrid.initializer import FusedRNN
from hybrid.ndarray.ndarray import NDArray
from hybrid.rnn._base import Arrays, BaseRNNCell, Packing, RNNParams
from hybrid.rnn._composite import BidirectionalCell, DropoutCell, SequentialRNNCell
from hybrid.rnn._gated import GATE_NAMES, GRUCell, LSTMCell, RNNCell


class FusedRNNCell(BaseRNNCell):
    """Layers that run over a whole sequence as one operator, with all their weights in one vector.

    `mode` is "lstm", "gru", "rnn_relu" or "rnn_tanh". `unroll` gives the last states only with `get_next_state`.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        one_of(tuple(GATES), "mode", mode)
        super().__init__(prefix=f"{mode}_" if prefix is None else prefix, params=params)
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._bidirectional, self._directions = bool(bidirectional), "lr" if bidirectional else "l"
        self._dropout, self._get_next_state, self._forget_bias = dropout, get_next_state, forget_bias
        init = FusedRNN(None, num_hidden, num_layers, mode, self._bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=init)

    @property
    def state_info(self) -> StateInfo:
        shape = (self._num_layers * len(self._directions), 0, self._num_hidden)
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(2 if self._mode == "lstm" else 1)]

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATE_NAMES[self._mode.partition("_")[0]]

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        if len(states) != len(self.state_info):
            raise ValueError(f"a fused {self._mode} has {len(self.state_info)} states, but got {len(states)}")

        def swapped(sequence: Any) -> Any:
            return symbol.swapaxes(sequence, dim1=0, dim2=1) if run.axis else sequence

        outputs, *last = symbol.RNN(
            swapped(run.whole(inputs)),
            self._parameter,
            *states,
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
            __layout__="LNC" if self._get_next_state else None,
        )
        return run.in_form(swapped(outputs), merge), last

    def unfuse(self) -> SequentialRNNCell:
        """The same layers as cells that can take single steps. Convert the weights by unpacking and packing them."""
        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, prefix=f"{self._prefix}_dropout{layer - 1}_"))
            cell = self._unfused(f"l{layer}_")
            if self._bidirectional:
                cell = BidirectionalCell(cell, self._unfused(f"r{layer}_"), output_prefix=f"{self._prefix}bi_l{layer}_")
            stack.add(cell)
        return stack

    def _unfused(self, unit: str) -> BaseRNNCell:
        prefix, params = self._prefix + unit, RNNParams(self._params._prefix + unit)
        if self._mode == "lstm":
            return LSTMCell(self._num_hidden, prefix, params, self._forget_bias)
        if self._mode == "gru":
            return GRUCell(self._num_hidden, prefix, params)
        return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), prefix, params)

    def _part_shapes(self, input_size: int) -> dict[str, tuple[int, ...]]:
        """Each gate's weights and biases, in the order of the vector."""
        stack = Stack(self._mode, self._num_hidden, self._num_layers, len(self._directions), None)
        shapes = {}
        for (unit, role), (_, *columns) in stack.parameter_shapes(input_size).items():
            layer, side = divmod(unit, stack.directions)
            stem = f"{self._params._prefix}{self._directions[side]}{layer}_{role.removesuffix('_bias')}"
            for gate in self._gate_names:
                shapes[f"{stem}{gate}_{'weight' if columns else 'bias'}"] = (self._num_hidden, *columns)
        return shapes

    def _packing(self) -> Packing:
        return {f"{self._params._prefix}parameters": list(self._part_shapes(0))}

    def _cut(self, name: str, packed: NDArray) -> list[NDArray]:
        without_inputs, with_one = (sum(map(math.prod, self._part_shapes(size).values())) for size in (0, 1))
        input_size, rest = divmod(packed.size - without_inputs, with_one - without_inputs)
        if packed.ndim != 1 or rest or input_size < 1:
            raise ValueError(f"{name} has the shape {packed.shape}, which fits this cell for no size of input")
        shapes = self._part_shapes(input_size).values()
        spans = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        return [packed[start:stop].reshape(shape).copy() for (start, stop), shape in zip(spans, shapes, strict=True)]

    def _join(self, parts: Arrays) -> Any:
        first = next(iter(parts.values()))
        for name, shape in self._part_shapes(first.shape[-1]).items():
            if parts[name].shape != shape:
                raise ValueError(f"{name} has the shape {parts[name].shape}, where this cell needs {shape}")
        return ndarray.concatenate([part.reshape((-1,)) for part in parts.values()])

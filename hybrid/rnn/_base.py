"""The base of symbolic cells, and the variables that are their parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybrid import ndarray, symbol
from hybrid.gluon.rnn._cell import StateInfo
from hybrid.gluon.rnn._sequences import is_whole
from hybrid.gluon.rnn._unrolling import Unrolled, Unrolling
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol

Arrays = dict[str, NDArray]
# For each array of a graph, the names of its parts in a checkpoint.
Packing = dict[str, list[str]]


class SymbolicUnrolling(Unrolling):
    """With the nodes that `mx.rnn` has in MXNet."""

    turns_whole = True

    def _join(self, steps: list[Any]) -> Any:
        return symbol.concat(*(symbol.expand_dims(step, axis=self.axis) for step in steps), dim=self.axis)

    def of(self, cell: Any, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        options = {"begin_state": states, "layout": self.layout, "merge_outputs": merge}
        outputs, states = cell.unroll(self.length, inputs=inputs, **options)
        return outputs, list(states)


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable `prefix + name`. The first call makes it, with `kwargs` for `sym.var`."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = symbol.var(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """The base of cells on symbols. A subclass defines `state_info` and `__call__(inputs, states)`.

    For `unpack_weights` it also lists in `_gate_names` the gates that its `i2h` and `h2h` layers hold.
    """

    _cells: Sequence["BaseRNNCell"] = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params = prefix, RNNParams(prefix) if params is None else params
        self.reset()

    def reset(self) -> None:
        """Number the steps from 0 again, for another graph."""
        self._init_counter = self._counter = -1
        for cell in self._cells:
            cell.reset()

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        """Take one step. Returns the output and the next states."""
        raise NotImplementedError(f"{type(self).__name__} cannot take a single step; call unroll")

    @property
    def params(self) -> RNNParams:
        return self._params

    @property
    def state_info(self) -> StateInfo:
        """The shape and the layout of each state. The batch size is 0, which means unknown."""
        raise NotImplementedError(f"{type(self).__name__} has no state_info")

    @property
    def state_shape(self) -> list[tuple[int, ...]]:
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Symbol]:
        """The first states, each made by `func(name=..., shape=..., **kwargs)`. With `sym.var` they are inputs."""
        states = []
        for info in self.state_info:
            self._init_counter += 1
            states.append(func(name=f"{self._prefix}begin_state_{self._init_counter}", **(info or {}) | kwargs))
        return states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list[Any]]:
        """Run over `inputs`, a symbol in `layout` or a list of steps. Returns the outputs and the last states.

        The outputs are one symbol if `merge_outputs`, a list if it is False, and whichever costs less if it is None.
        """
        if not all(isinstance(step, Symbol) for step in ([inputs] if is_whole(inputs) else inputs)):
            raise TypeError("mx.rnn's cells unroll a Symbol or a list of them; for arrays, use gluon.rnn")
        self.reset()
        states = self.begin_state() if begin_state is None else begin_state
        return self._unroll(SymbolicUnrolling(length, layout), inputs, states, merge_outputs)

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.stepwise(self, inputs, states, merge)

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return symbol.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """`args` with this cell's weights and biases cut into one array for each gate."""
        args = dict(args)
        for name, parts in self._packing().items():
            if _remains(args, [name], parts):
                args.update(zip(parts, self._cut(name, args.pop(name)), strict=True))
        return args

    def pack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Undo `unpack_weights`. Fused and unfused cells of one prefix take each other's unpacked weights."""
        args = dict(args)
        for name, parts in self._packing().items():
            if _remains(args, parts, [name]):
                args[name] = self._join({part: args.pop(part) for part in parts})
        return args

    def _packing(self) -> Packing:
        stem = self._params._prefix
        return {
            f"{stem}{layer}_{kind}": [f"{stem}{layer}{gate}_{kind}" for gate in self._gate_names]
            for layer in ("i2h", "h2h")
            for kind in ("weight", "bias")
            if self._gate_names
        }

    def _cut(self, name: str, packed: NDArray) -> list[NDArray]:
        rows, rest = divmod(packed.shape[0], len(self._gate_names))
        if rest:
            raise ValueError(f"{name} has the shape {packed.shape}, which does not hold {len(self._gate_names)} gates")
        return [packed[start : start + rows].copy() for start in range(0, packed.shape[0], rows)]

    def _join(self, parts: Arrays) -> Any:
        return ndarray.concatenate(list(parts.values()))


def _remains(args: Arrays, sources: Sequence[str], results: Sequence[str]) -> bool:
    """Whether `sources` have yet to become `results`. Another cell that shares the weights may have seen to that."""
    missing = [name for name in sources if name not in args]
    if missing and not all(name in args for name in results):
        raise KeyError(f"there is no array {missing[0]}; is the cell's prefix the one that it was saved with?")
    return not missing

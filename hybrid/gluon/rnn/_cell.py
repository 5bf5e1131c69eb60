"""The base classes of Gluon's cells."""

from collections.abc import Callable
from typing import Any

from hybrid import ndarray
from hybrid._numpy.kinds import on_classic_views, with_given_kind
from hybrid.gluon.block import Block, HybridBlock
from hybrid.gluon.nn.activations import LeakyReLU
from hybrid.gluon.parameter import ParameterDict
from hybrid.gluon.rnn import _sequences
from hybrid.gluon.rnn._unrolling import Unrolled, Unrolling

StateInfo = list[dict[str, Any]]
# Activations that are operators too, after which MXNet names their nodes.
_OPERATORS = ("relu", "sigmoid", "softsign", "tanh")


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
        is_whole = _sequences.is_whole(inputs)
        run = Unrolling(len(inputs) if length is None and not is_whole else length, layout, valid_length)
        if begin_state is None:
            sample, batch_axis = (inputs, 1 - run.axis) if is_whole else (inputs[0], 0)
            begin_state = _sequences.zero_states(self, sample, batch_axis)
        return self._unroll(run, inputs, begin_state, merge_outputs)

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        return run.stepwise(self, inputs, states, merge)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        # A subclass's own `hybrid_forward` may call this with either kind.
        if type(activation) is LeakyReLU:
            result = F.LeakyReLU(inputs.as_nd_ndarray(), act_type="leaky", slope=activation._alpha, **kwargs)
        elif not isinstance(activation, str):
            return with_given_kind(activation, inputs)
        elif activation in _OPERATORS:
            result = getattr(F, activation)(inputs.as_nd_ndarray(), **kwargs)
        else:
            result = F.Activation(inputs.as_nd_ndarray(), act_type=activation, **kwargs)
        return result._as_kind_of(inputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._counter += 1
        return super().__call__(*args, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell whose step is `hybrid_forward(F, inputs, states, ...)`."""

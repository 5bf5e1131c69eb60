"""A network's forward pass for given input types: what gets deployed, explained and profiled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid._array.creation import array
from hybrid._array.ndarray import NDArray
from hybrid._exec.versions import Axis, Choice
from hybrid._jit import nesting
from hybrid._jit.recording import Traced, trace
from hybrid_ir import Array, Graph, Sizes, Tensor


class Inference(NamedTuple):
    """The graph's inputs are the random key if it `draws`, then the named inputs, then the weights."""

    graph: Graph
    draws: int
    weights: Sequence[Array]
    input_names: Sequence[str]
    output_names: Sequence[str]
    sizes: Sizes | None = None
    size_sources: Sequence[Axis] = ()  # for each size, the position among the named inputs and the axis that gives it

    @classmethod
    def of(cls, choice: Choice[Traced]) -> "Inference":
        traced = choice.version
        weights = [parameter.data()._data for parameter in traced.parameters]
        names = traced.input_names, traced.output_names
        return cls(traced.graph, traced.draws, weights, *names, traced.sizes, choice.recipe.sources)

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self.graph.inputs[bool(self.draws) :][: len(self.input_names)]


def trace_block(net: Callable[..., Any], inputs: Sequence[Any], dynamic: Any = None) -> tuple[Inference, list[Array]]:
    """`net(*inputs)` outside training, and the arrays among `inputs`, which may be nested and may be NumPy's.

    The axes that `dynamic` names vary, as far as the guards of `sizes` let them.
    """
    arguments, arrays = as_arguments(inputs)
    return Inference.of(trace(net, arguments, False, dynamic)), [given._data for given in arrays]


def as_arguments(inputs: Sequence[Any]) -> tuple[list[Any], list[NDArray]]:
    """`inputs` with NDArrays in place of NumPy's, and all the arrays among them."""
    arguments = nesting.map_values(_as_ndarray, list(inputs))
    arrays: list[NDArray] = []
    if not nesting.holds(NDArray, arguments):
        raise TypeError(f"the example inputs must hold an NDArray or a NumPy array, not only {inputs!r:.100}")
    nesting.flatten(arguments, arrays)
    return arguments, arrays


def _as_ndarray(value: Any) -> Any:
    return array(value, dtype=value.dtype) if isinstance(value, np.ndarray) else value

"""A network's forward pass for given input types: what gets deployed, explained and profiled."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid._array.creation import array
from hybrid._array.ndarray import NDArray, in_mode
from hybrid._array.sparse.arrays import BaseSparseNDArray
from hybrid._exec.versions import Axis, Choice
from hybrid._jit import naming, nesting
from hybrid._jit.arguments import Arguments
from hybrid._jit.owners import formals_of, input_names
from hybrid._jit.recording import Traced, trace
from hybrid_ir import Array, Graph, Sizes, Tensor


class Answer(NamedTuple):
    """What a stage finds out for a node. A name is that of a size, and a number is what later stages were built for."""

    node: str
    elements: Sequence[str | float]
    of_signs: bool = False  # then each element says whether one of the answer before is negative

    @property
    def sizes(self) -> list[str]:
        return [element for element in self.elements if isinstance(element, str)]


class Link(NamedTuple):
    """One stage of a chain. What it `reads` comes after the named inputs, and its first outputs are its `answers`."""

    graph: Graph
    draws: int
    sizes: Sizes | None  # the named inputs', and then all that earlier stages found
    reads: Sequence[tuple[int, int]]  # an earlier stage, and one of its outputs
    answers: Sequence[Answer]


class Inference(NamedTuple):
    """The graph's inputs are the random key if it `draws`, then the named inputs, then the weights.

    If there are `stages`, those take the weights and give the outputs, and the graph has only the named inputs.
    """

    graph: Graph
    draws: int
    weights: Sequence[Array]
    input_names: Sequence[str]
    output_names: Sequence[str]
    sizes: Sizes | None = None
    size_sources: Sequence[Axis] = ()  # for each size, the position among the named inputs and the axis that gives it
    has_output_keys: bool = False  # whether the outputs are named by the keys of a dict
    weight_names: Sequence[str] = ()
    stages: Sequence[Link] = ()

    @classmethod
    def of(cls, choice: Choice[Traced]) -> "Inference":
        traced = choice.version
        weights = [parameter._predicted()._data for parameter in traced.parameters]
        names = traced.input_names, traced.output_names
        sizes = traced.sizes, choice.recipe.sources
        weight_names = [parameter.name for parameter in traced.parameters]
        return cls(traced.graph, traced.draws, weights, *names, *sizes, naming.has_keys(traced.pattern), weight_names)

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self.graph.inputs[bool(self.draws) :][: len(self.input_names)]

    @property
    def state_positions(self) -> list[int]:
        """Those of the named inputs that the graph updates."""
        return [at for at in range(len(self.input_names)) if at + bool(self.draws) in self.graph.updates]


def trace_block(net: Callable[..., Any], inputs: Any, dynamic: Any = None) -> tuple[Inference, list[Array]]:
    """`net` on `inputs` outside training, and the arrays among those, which may be nested and may be NumPy's.

    `inputs` are a sequence of arguments or a dict. The axes that `dynamic` names vary, as far as the guards of `sizes`
    let them.
    """
    args, kwargs = formals_of(net).spread(inputs)
    arguments, arrays = as_arguments(net, args, kwargs)
    inference = Inference.of(trace(net, arguments, False, dynamic))
    names = input_names(net, nesting.flatten(arguments, []), by_keyword=bool(kwargs))
    return inference._replace(input_names=names), [given._data for given in arrays]


def as_arguments(
    net: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], keeps_sparse: bool = False
) -> tuple[Arguments, list[NDArray]]:
    """The bound arguments of a call, with NDArrays in place of NumPy's, and all the arrays among them."""
    arguments = formals_of(net).bind(*nesting.map_values(_as_ndarray, (args, dict(kwargs))))
    if not keeps_sparse:
        arguments = nesting.map_values(_as_dense, arguments)
    arrays: list[NDArray] = []
    if not nesting.holds(NDArray, arguments):
        raise TypeError(f"the example inputs must hold an NDArray or a NumPy array, not only {arguments!r:.100}")
    nesting.flatten(arguments, arrays)
    return arguments, arrays


def _as_dense(value: Any) -> Any:
    return value._densified("an example input") if isinstance(value, BaseSparseNDArray) else value


def _as_ndarray(value: Any) -> Any:
    return in_mode(array(value, dtype=value.dtype)) if isinstance(value, np.ndarray) else value

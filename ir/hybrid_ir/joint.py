"""A graph and its backward pass as one graph, which serves whichever outputs turn out to be used."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from hybrid_ir.find_attention import fuse_attention
from hybrid_ir.flows import Condition, Flow
from hybrid_ir.graph import Graph
from hybrid_ir.primitives.sources import placeholder, zeros_like
from hybrid_ir.primitives.views import stack
from hybrid_ir.rows import Rows, pull_back_rows
from hybrid_ir.specialize import replace_extents
from hybrid_ir.tensor import Tensor
from hybrid_ir.types import Array, TensorType

T = TypeVar("T")
_ALWAYS, _NEVER = -1, -2


class Presence(NamedTuple):
    """Translates between lists that hold None for an absent gradient, and the arrays and flags of a joint graph."""

    seed_types: tuple[TensorType, ...]
    # For each wanted gradient, which of the flags in the last output says whether it exists, or _ALWAYS or _NEVER.
    flags: tuple[int, ...]

    @property
    def gives_flags(self) -> bool:
        return max(self.flags, default=_NEVER) >= 0

    def seeds(self, given: Sequence[Array | None], sizes: Sequence[int] = ()) -> list[Array]:
        """The inputs that follow the original ones. At least one output must have a gradient."""
        if len(given) == 1 and given[0] is not None:
            return [given[0]]
        types = replace_extents(self.seed_types, lambda extent: extent.at(sizes)) if sizes else self.seed_types
        arrays = [np.zeros(*kind) if seed is None else seed for seed, kind in zip(given, types, strict=True)]
        return [*arrays, np.array([seed is not None for seed in given])]

    def targets(self, into: Sequence[Array | None] | None) -> Sequence[Array | None] | None:
        return [*into, None] if into is not None and self.gives_flags else into

    def gradients(self, results: Sequence[T], last: Array) -> list[T | None]:
        """From the outputs that follow the original ones, of which `last` is the last."""
        if self.flags.count(_ALWAYS) == len(results):
            return list(results)
        return [
            result if flag == _ALWAYS or (flag != _NEVER and last[flag]) else None
            for result, flag in zip(results, self.flags, strict=False)
        ]


class Joint(NamedTuple):
    """The inputs of `graph` are the `inputs` original ones, a gradient for each output and, if there are several, a
    flag for each that says whether it is used. Its outputs are the `outputs` original ones, the wanted gradients and,
    if needed, flags that say which of those exist. One that does not may hold anything.
    """

    graph: Graph
    inputs: int
    outputs: int
    presence: Presence

    def inputs_read(self) -> list[int]:
        """The positions of the original inputs whose values the gradients depend on."""
        grads = self.graph.outputs[self.outputs :]
        read = {*grads, *(operand for node in Graph(self.graph.inputs, grads).nodes for operand in node.operands)}
        return [at for at, tensor in enumerate(self.graph.inputs[: self.inputs]) if tensor in read]


def differentiate(graph: Graph, wanted: Sequence[int], final: bool = True, by_rows: Sequence[int] = ()) -> Joint:
    """Add the gradients of the inputs at the positions `wanted`. Unless `final`, they can be differentiated again.

    Those at `by_rows`, which must be among `lookups_of(graph)`, get the values of their `Rows`. The numbers of those
    rows follow the last gradient, in the order of `wanted`.
    """
    inputs = [graph.inputs[position] for position in wanted]
    graph = fuse_attention(graph, inputs) if final else graph
    given = [placeholder(*output.type) for output in graph.outputs]
    seeds, every_flag = [Flow(seed) for seed in given], frozenset[Tensor]()
    if len(seeds) > 1:
        used = placeholder((len(seeds),), "bool")
        flags = [used[position] for position in range(len(seeds))]
        seeds = [Flow(seed, Condition.of(flag), zero_if_absent=True) for seed, flag in zip(given, flags, strict=True)]
        given, every_flag = [*given, used], frozenset(flags)
    pulled = pull_back_rows(graph, seeds, inputs, [graph.inputs[position] for position in by_rows], final)
    flows = [Flow(flow.values) if isinstance(flow, Rows) else flow for flow in pulled]
    flows += [Flow(flow.numbers) for flow in pulled if isinstance(flow, Rows)]
    numbers: dict[frozenset[Tensor], int] = {}
    reported: list[Tensor] = []

    def flag_of(flow: Flow | None) -> int:
        if flow is None:
            return _NEVER
        if flow.when is None or flow.when.flags == every_flag:
            return _ALWAYS
        if flow.when.flags not in numbers:
            numbers[flow.when.flags] = len(reported)
            reported.append(flow.when.holds)
        return numbers[flow.when.flags]

    presence = Presence(tuple(output.type for output in graph.outputs), tuple(map(flag_of, flows)))
    grads = [flow.value if flow else zeros_like(inputs[at]) for at, flow in enumerate(flows)]
    outputs = [*graph.outputs, *grads, *([stack(reported)] if reported else [])]
    joint = Graph([*graph.inputs, *given], outputs, graph.updates)
    return Joint(joint, len(graph.inputs), len(graph.outputs), presence)

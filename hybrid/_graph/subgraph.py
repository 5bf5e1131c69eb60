"""A body as its operator sees it: a function of tensors."""

from collections.abc import Sequence
from typing import Any

from hybrid._graph.infer import solved
from hybrid._graph.lower import lower
from hybrid._graph.nodes import Body, Flat, NodeEntry, flatten, unflatten
from hybrid._ops import OpContext
from hybrid_ir import Shape, Tensor, present, replace_extents


class Subgraph(Body):
    """The body of a loop or a branch. Its operator calls it on one tensor for each of its `variables`."""

    def __call__(self, inputs: Sequence[Tensor], context: OpContext) -> list[Tensor]:
        self.varying_types = {node: x.type for node, x in zip(self.variables, inputs, strict=True)}
        self.types = {node: replace_extents(found, present) for node, found in self.varying_types.items()}
        return lower(self.heads, dict(zip(self.variables, inputs, strict=True)), context)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_subgraph, (flatten(self.heads),)

    def infer_shapes(self, shapes: Sequence[Shape | None]) -> list[Shape | None]:
        """The shapes of the variables, as far as they follow from those given. An extent of 0 is unknown."""
        given = {node: shape for node, shape in zip(self.variables, shapes, strict=True) if shape}
        solver = solved(self.heads, given, {})
        return [solver.shapes.get(NodeEntry(node)) for node in self.variables]


def _restore_subgraph(flat: Flat) -> Subgraph:
    return Subgraph(unflatten(flat))

"""A body as its operator sees it: a function of tensors."""

from collections.abc import Sequence
from typing import Any

from hybrid._graph.infer import infer
from hybrid._graph.lower import lower
from hybrid._graph.nodes import Body, Entry, Flat, flatten, unflatten
from hybrid._ops import Context
from hybrid_ir import Shape, Tensor


class Subgraph(Body):
    """The body of a loop or a branch. Its operator calls it on one tensor for each of its `variables`."""

    def __call__(self, inputs: Sequence[Tensor], context: Context) -> list[Tensor]:
        self.types = {node: tensor.type for node, tensor in zip(self.variables, inputs, strict=True)}
        return lower(self.heads, dict(zip(self.variables, inputs, strict=True)), context)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_subgraph, (flatten(self.heads),)

    def infer_shapes(self, shapes: Sequence[Shape | None]) -> list[Shape | None]:
        """The shapes of the variables, as far as they follow from those given. An extent of 0 is unknown."""
        solver = infer(self.heads, {node: shape for node, shape in zip(self.variables, shapes, strict=True) if shape})
        return [solver.shapes.get(Entry(node)) for node in self.variables]


def _restore_subgraph(flat: Flat) -> Subgraph:
    return Subgraph(unflatten(flat))

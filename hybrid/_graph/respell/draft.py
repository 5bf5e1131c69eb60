"""The foreign part of a graph as primitives, with the sizes of its inputs named."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._exec.versions import Recipe
from hybrid._graph.lower import Lowering
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.respell.gradients import with_stops_kept
from hybrid._ops import OPERATORS, OpContext, mixed_precision
from hybrid_ir import DType, Tensor, polynomials

_MOVES = (ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice, ir.Concat, ir.Pad)
_DOUBLINGS = 12


def is_foreign(node: SymbolNode) -> bool:
    return node.op is not None and OPERATORS.get(node.op.name) is not node.op


class Draft:
    """`wanted` are the foreign values that MXNet's operators or the user read. `recipe` has the shapes of `dtypes`.

    Those are the variables and, each as a vector of that length, the nodes of MXNet's that take a size from data.
    """

    def __init__(self, wanted: Sequence[NodeEntry], dtypes: Mapping[SymbolNode, DType], recipe: Recipe) -> None:
        self._wanted, self._dtypes, self.recipe = wanted, dtypes, recipe
        self.sizes, shapes = recipe.open()
        self.values = recipe.values(recipe.shapes) or ()
        # The placeholder that stands for each value of a variable or of one of MXNet's operators.
        self.given: dict[NodeEntry, Tensor] = {}
        graph = self.sizes.settle(lambda: self._lower(ir.replace_extents(shapes, self.sizes.refreshed)))
        self.graph = ir.simplify(with_stops_kept(graph))

    @mixed_precision.suspended()
    def _lower(self, shapes: Sequence[ir.Shape]) -> ir.Graph:
        context = OpContext(False)
        tensors = dict(zip(self._dtypes, map(ir.placeholder, shapes, self._dtypes.values()), strict=True))
        inputs = {node: tensor for node, tensor in tensors.items() if node.op is None}
        lowering, self.given = Lowering(self._wanted, inputs, context), {}
        for node in lowering.nodes:
            draws = context.draws
            context.values.assumed = tensors[node].shape[0] if node.op and node in tensors else None
            lowering.add(node)
            if not is_foreign(node):
                lowering.values[node] = [ir.placeholder(*value.type) for value in lowering.values[node]]
                self.given.update(zip(node.outputs, lowering.values[node], strict=True))
            elif context.draws > draws:
                raise MXNetError(f"MXNet has no operators for the random numbers that node {node.name} draws")
        return ir.Graph(list(self.given.values()), list(map(lowering.read, self._wanted)))

    def pinned(self) -> list[str]:
        return [name for name in self.sizes.names if not ir.varies(self.sizes[name])]

    def takes_another(self, name: str) -> bool:
        """Whether the original graph runs with another value of this size, as far as a few tries show."""
        value = self.values[self.sizes.names.index(name)]
        return any(self._at(self._changed([name], other)) for other in (value + 1, 2 * value, 1) if other != value)

    def misleading_sizes(self) -> list[str]:
        """Those of a guard beyond which the original graph runs too, but does other work, as after a branch."""
        ties: dict[str, list[str]] = {}
        for name in self.sizes.names:
            ties.setdefault(repr(self.sizes[name]), []).append(name)
        tried = set()
        for guard in self.sizes.guards:
            names = [name for name in self.sizes.names if name in polynomials.sizes_in(guard.polynomial)]
            for name in (name for name in reversed(names) if ir.varies(self.sizes[name])):
                values = next(self._breaking(guard, ties[repr(self.sizes[name])]), None)
                if values and values not in tried and (other := self._at(values)) and not self._does_as(other, values):
                    return [name]
                tried.add(values)
        return []

    def _breaking(self, guard: ir.Guard, names: Sequence[str]) -> Iterator[tuple[int, ...]]:
        """Values at which the guard fails: near the example's, then near the guard's own numbers, then far away."""
        value, edge = self.values[self.sizes.names.index(names[0])], abs(guard.polynomial.get((), 0))
        further = itertools.chain(*((value << shift, value >> shift) for shift in range(1, _DOUBLINGS)))
        for other in (value + 1, value - 1, edge - 1, edge, edge + 1, *further):
            values = self._changed(names, other)
            if other > 0 and not guard.holds(dict(zip(self.sizes.names, values, strict=True))):
                yield values

    def _changed(self, names: Collection[str], value: int) -> tuple[int, ...]:
        return tuple(value if name in names else old for name, old in zip(self.sizes.names, self.values, strict=True))

    def _at(self, values: Sequence[int]) -> Draft | None:
        try:
            return Draft(self._wanted, self._dtypes, Recipe(self.recipe.shapes_at(values)))
        except MXNetError:
            return None

    def _does_as(self, other: Draft, values: Sequence[int]) -> bool:
        try:
            return _outline(ir.specialize(self.graph, values)) == _outline(other.graph)
        except (ValueError, ArithmeticError):
            return False


def _outline(graph: ir.Graph) -> list[Any]:
    """Which inputs give which outputs through what arithmetic. How elements move, and what folds, follows the sizes."""
    numbers = {tensor: number for number, tensor in enumerate(graph.inputs)}
    outline: list[Any] = []
    for node in graph.nodes:
        if not (sources := [numbers[x] for x in node.operands if x in numbers]):
            continue
        is_trivial = isinstance(node.primitive, ir.Reduce) or node.primitive == ir.Elementwise("div")
        if isinstance(node.primitive, _MOVES) or is_trivial:
            numbers.update(dict.fromkeys(node.results, max(sources)))
        else:
            outline.append((type(node.primitive), getattr(node.primitive, "op", ""), sources))
            numbers.update(dict.fromkeys(node.results, len(graph.inputs) + len(outline)))
    return [*outline, *((numbers.get(x), x.type) for x in graph.outputs)]

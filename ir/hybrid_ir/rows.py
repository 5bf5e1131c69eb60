"""The gradient of a table as the rows that were looked up, whose cost does not follow the table's size."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from hybrid_ir.autodiff import pull_back
from hybrid_ir.extents import at_least
from hybrid_ir.flows import Flow, Flows
from hybrid_ir.graph import Graph
from hybrid_ir.primitives.custom import WithGradient
from hybrid_ir.primitives.elementwise import equal, not_equal
from hybrid_ir.primitives.indexing import Gather, Scatter, ScatterAdd, take
from hybrid_ir.primitives.reductions import CumulativeSum
from hybrid_ir.primitives.sorting import ArgSort
from hybrid_ir.primitives.sources import full, iota, zeros_like
from hybrid_ir.primitives.views import concat
from hybrid_ir.tensor import Gradients, Tensor


class Rows(NamedTuple):
    """Zeros, with `values[i]` added to row `numbers[i]`. The numbers are int64, in range, and may repeat."""

    numbers: Tensor
    values: Tensor

    def added_to(self, table: Tensor) -> Tensor:
        return ScatterAdd(0)(table, self._index(), self.values)

    def written_to(self, table: Tensor) -> Tensor:
        return Scatter(0)(table, self._index(), self.values)

    def dense(self, length: int) -> Tensor:
        return self.added_to(full((length, *self.values.shape[1:]), 0, self.values.dtype))

    def summed(self, length: int) -> "Rows":
        """The same gradient of a table of `length` rows, in which each row's last entry holds all and the others zeros.

        No shape can count the distinct rows, so the entries that are left over go first, where a write is overwritten.
        """
        numbers, count = self.numbers, self.numbers.size
        # Narrower keys sort faster.
        order = ArgSort()(numbers.astype("float32") if at_least(2**24, length) else numbers)
        ranked, rank = take(numbers, order, 0), iota((count,))
        is_new = not_equal(ranked, take(ranked, rank - 1, 0)) | equal(rank, 0)
        ranked_places = count - CumulativeSum()(is_new.astype("int64"))
        places = Rows(order, ranked_places).written_to(numbers)
        return Rows(Rows(places, numbers).written_to(numbers), Rows(places, self.values).dense(count))

    def _index(self) -> Tensor:
        return self.numbers.reshape((self.numbers.size, *[1] * (self.values.ndim - 1)))


def _spread(grad: Tensor, result: Tensor, table: Tensor, numbers: Tensor) -> Gradients:
    return Rows(numbers, grad).added_to(zeros_like(table)), None


_LOOKUP = WithGradient(_spread)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`take(table, index, 0)` of a matrix, marked so that `lookups_of` finds it."""
    numbers = index.reshape((index.size,))
    found = _LOOKUP(Gather(0)(table, numbers.reshape((index.size, 1))), table, numbers)
    return found.reshape((*index.shape, table.shape[1]))


def lookups_of(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """The rows that were found in each input that nothing but `look_up` reads."""
    marks = [node for node in graph.nodes if node.primitive is _LOOKUP]
    if not marks:
        return {}
    own = {*marks, *(mark.operands[0].node for mark in marks)}
    read = {*graph.results, *(operand for node in graph.nodes if node not in own for operand in node.operands)}
    lookups: dict[Tensor, list[Tensor]] = {}
    for mark in marks:
        if (table := mark.operands[1]) in graph.inputs and table not in read:
            lookups.setdefault(table, []).append(mark.results[0])
    return lookups


def row_gradients(
    graph: Graph, seeds: Sequence[Tensor], inputs: Sequence[Tensor], tables: Collection[Tensor]
) -> list[Tensor | Rows | None]:
    """As `gradients` of the first outputs of `graph`, but with `Rows` for those `tables` that are only looked up."""
    flows = pull_back_rows(graph, list(map(Flow, seeds)), inputs, tables, final=True)
    return [flow.masked() if isinstance(flow, Flow) else flow for flow in flows]


def pull_back_rows(
    graph: Graph, seeds: Flows, inputs: Sequence[Tensor], tables: Collection[Tensor], final: bool
) -> list[Flow | Rows | None]:
    """As `row_gradients`, with the conditions that `pull_back` gives."""
    lookups = {table: found for table, found in lookups_of(graph).items() if table in tables} if tables else {}
    sources = [source for tensor in inputs for source in lookups.get(tensor, [tensor])]
    flows = dict(zip(sources, pull_back(graph.outputs[: len(seeds)], seeds, sources, final), strict=True))
    return [_joined(tensor, lookups[tensor], flows) if tensor in lookups else flows[tensor] for tensor in inputs]


def _joined(table: Tensor, lookups: Sequence[Tensor], flows: Mapping[Tensor, Flow | None]) -> Rows:
    parts = [Rows(found.node.operands[2], flow.masked()) for found in lookups if (flow := flows[found])]
    if not parts:
        return Rows(full((0,), 0, "int64"), full((0, table.shape[1]), 0, table.dtype))
    numbers, values = (concat(pieces, 0) for pieces in zip(*parts, strict=True))
    return Rows(numbers.clip(0, table.shape[0] - 1), values)

"""The distinct elements or slices of an array. How many there are is a size that depends on the data."""

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.masks import true_positions
from hybrid._ops.registry import OpContext
from hybrid_ir import Tensor


def _order_of_rows(matrix: Tensor) -> Tensor:
    """As in a dictionary: by stable sorts, from the last column to the first."""
    count, width = matrix.shape
    if ir.same(width, 1):
        return ir.ArgSort()(matrix[:, 0])

    def refine(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (order,), (column,) = state, items
        return [ir.take(order, ir.ArgSort()(ir.take(column, order, 0)), 0)], []

    return ir.scan(refine, [ir.iota(count)], [matrix.mT], width, reverse=True)[0][0]


def unsorted(values: Tensor, order: Tensor) -> Tensor:
    """The vector that gives `values` when it is taken in that `order`."""
    return ir.Scatter(0)(ir.zeros_like(values), order, values)


def unique(data: Tensor, axis: int | None, is_sorted: bool, context: OpContext) -> list[Tensor]:
    """The values, where each is first found, which of them each element is, and how often each occurs.

    All NaNs count as one value, which sorts last.
    """
    data, axis = (data.reshape((data.size,)), 0) if axis is None else (data, axis)
    matrix = formulas.rows(data.moveaxis(axis, 0))
    order, place = _order_of_rows(matrix), ir.iota(matrix.shape[0])
    row, previous = ir.take(matrix, order, 0), ir.take(matrix, ir.take(order, ir.maximum(place - 1, 0), 0), 0)
    differs = ir.not_equal(row, previous) & (ir.equal(row, row) | ir.equal(previous, previous))
    is_new = differs.max(1) | ir.equal(place, 0)
    starts = true_positions(is_new, context)
    first, ranks = ir.take(order, starts, 0), unsorted(ir.CumulativeSum()(is_new.astype("int64")) - 1, order)
    if not is_sorted:
        by_appearance = ir.ArgSort()(first)
        first = ir.take(first, by_appearance, 0)
        ranks = ir.take(unsorted(ir.iota(first.size), by_appearance), ranks, 0)
    counts = formulas.scatter(first.shape, ranks, ir.full(ranks.shape, 1, "int64"), 0)
    return [ir.take(data, first, axis), first, ranks, counts]

"""Operators that go by the order of elements."""

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._onnx.ops.layers import normalized
from hybrid._ops import OpContext, formulas
from hybrid._ops.masks import true_positions
from hybrid_ir import Tensor


def _define_position(name: str, extreme: str) -> None:
    @onnx_operator(name)
    def position(data: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
        axis = ir.normalize_axis(axis, data.ndim)
        if not data.shape[axis]:
            raise ir.ShapeError("an empty axis has no largest or smallest element")
        data = data.slice_axis(axis, None, None, -1) if select_last_index else data
        found = ir.first_position(data, ir.reduce(extreme, data, axis, True), axis).astype("int64")
        found = data.shape[axis] - 1 - found if select_last_index else found
        return found if keepdims else found.squeeze(axis)


_define_position("ArgMax", "max")
_define_position("ArgMin", "min")


@onnx_operator("Hardmax")
def hardmax(data: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return normalized(lambda x, axis: ir.equal(ir.positions(x, axis), formulas.arg_max(x, axis)), data, axis, opset)


# Without `sorted` any order will do, so that one does too.
@onnx_operator("TopK")
def top_k(
    data: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True, context: OpContext
) -> list[Tensor]:
    rows = data.moveaxis(axis, -1)
    ((count,),) = context.values.sizes(scalar(k, "k"))
    if not 0 <= count <= rows.shape[-1]:
        raise ir.ShapeError(f"k must be from 0 to {rows.shape[-1]}, not {count}")
    order = ir.ArgSort(largest, count)(rows)
    return [result.moveaxis(-1, axis) for result in (formulas.gather(rows, order, -1), order)]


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


@onnx_operator("Unique")
def unique(data: Tensor, *, axis: int | None = None, sorted: bool = True, context: OpContext) -> list[Tensor]:
    """All NaNs count as one value, which sorts last."""
    data, axis = (data.reshape((data.size,)), 0) if axis is None else (data, axis)
    matrix = formulas.rows(data.moveaxis(axis, 0))
    order, place = _order_of_rows(matrix), ir.iota(matrix.shape[0])
    row, previous = ir.take(matrix, order, 0), ir.take(matrix, ir.take(order, ir.maximum(place - 1, 0), 0), 0)
    differs = ir.not_equal(row, previous) & (ir.equal(row, row) | ir.equal(previous, previous))
    is_new = differs.max(1) | ir.equal(place, 0)
    starts = true_positions(is_new, context)
    first, ranks = ir.take(order, starts, 0), unsorted(ir.CumulativeSum()(is_new.astype("int64")) - 1, order)
    if not sorted:
        by_appearance = ir.ArgSort()(first)
        first = ir.take(first, by_appearance, 0)
        ranks = ir.take(unsorted(ir.iota(first.size), by_appearance), ranks, 0)
    counts = formulas.scatter(first.shape, ranks, ir.full(ranks.shape, 1, "int64"), 0)
    return [ir.take(data, first, axis), first, ranks, counts]

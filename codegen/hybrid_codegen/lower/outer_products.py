"""A long sum of outer products, as a weight's gradient is: each step has one row of either operand.

A tile that ran down the steps would take a little from each row, and rows a power of two apart evict each other. So a
task copies a band of rows to its scratch, where they lie an odd number of cache lines apart, and adds the band's
products to its block of the result.
"""

import math
from collections.abc import Sequence

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import PER_CALL, Axis, Index, compute_dtype, guard_for, usual_points
from hybrid_codegen.kernel.schedule import by_stride
from hybrid_codegen.kernel.sweep import Each, Stage, Sweep
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.context import Draft, Lowering
from hybrid_codegen.lower.contraction import Contraction, contract
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.reductions import combine_partials
from hybrid_codegen.lower.slabs import Slab, cut, plain_nest, product_nest
from hybrid_codegen.target import Target
from hybrid_ir import DType, hint, varies

# So many bands are added one after another, at most, since rounding errors grow with their number.
_BANDS_IN_A_SUM = 128


def contract_steps(lowering: Lowering, problem: Contraction, home: View | None) -> Draft:
    """As `contract`, for a product that may be such a sum."""
    return (problem.multiplier.is_plain and _in_bands(lowering, problem, home)) or contract(lowering, problem, home)


def _in_bands(lowering: Lowering, problem: Contraction, home: View | None) -> Draft | None:
    target, costs = lowering.target, lowering.target.costs
    dtype = compute_dtype(problem.a.view.buffer.dtype)
    rows, columns = _row_axis(problem, problem.a, problem.b), _row_axis(problem, problem.b, problem.a)
    if not (rows and columns and _is_worth_it(problem, min(rows.extent, columns.extent), costs)):
        return None
    if home and home.address(problem.result).stride(rows) == 1:
        rows, columns = columns, rows
    loops, steps, places = _bands(problem, costs.outer_product_band)
    if 2 * usual_points(problem.reduction) < costs.outer_product_band * usual_points(loops):
        return None

    (row_block, row), (column_block, column) = (
        _even_blocks(axis.extent, most * 4 // dtype.itemsize, target.lanes_of(dtype))
        for axis, most in ((rows, costs.outer_product_rows), (columns, costs.outer_product_columns))
    )
    places |= {
        rows: row_block.index * row.extent + row.index,
        columns: column_block.index * column.extent + column.index,
    }
    block = problem.substitute(places)
    tasks = [*(axis for axis in problem.axes if axis not in (rows, columns)), row_block, column_block]
    # Where the result has few blocks, several tasks take turns at the bands, each with sums of its own.
    shared = max(loops, key=lambda axis: hint(axis.extent))
    wanted = max(costs.outer_product_tasks / usual_points(tasks), usual_points(loops) / _BANDS_IN_A_SUM)
    turn = Axis(_even_turns(hint(shared.extent), wanted))

    sums = _scratch([row], column, dtype, target)
    body: list[Stage] = []
    bands = []
    for factor in block.a, block.b:
        along = row if row in factor.axes else column
        bands.append(band := _scratch(steps, along, dtype, target))
        body.append(plain_nest(target, [*steps, along], [band.store(factor.load())]))
    body.append(product_nest(target, sums, [row, column], bands[0], bands[1], steps, sums.load()))
    for loop in reversed(loops):
        body = [Each(loop, body, turn.index, turn.extent) if loop is shared else Each(loop, body)]

    dims = sorted(range(len(problem.shape)), key=lambda dim: [x in problem.result[dim].axes for x in (columns, rows)])
    partials = View.dense((turn.extent, *problem.shape), dtype, problem.level, [0, *(dim + 1 for dim in dims)])
    inside = guard_for([places[rows], places[columns]], [rows.extent, columns.extent])
    finish = plain_nest(target, [row, column], [partials.store((turn.index, *block.result), sums.load(), inside)])
    stages = [plain_nest(target, [row, column], [sums.store(0)]), *body, finish]
    scratch = [slab.buffer for slab in (sums, *bands)]
    lowering.emit(Sweep([turn, *tasks], stages, scratch, problem.description, lowering.labels))
    return Draft([combine_partials(lowering, "add", partials, problem.level)])


def _is_worth_it(problem: Contraction, shorter_row: int, costs: Costs) -> bool:
    a, b = problem.a, problem.b
    # What changes less often than the other operand is packed instead.
    if a.view.level != b.view.level or shorter_row < costs.outer_product_row:
        return False
    steps = usual_points(problem.reduction)
    if any(usual_points(factor.axes) > hint(factor.view.size) for factor in (a, b)):
        return steps >= costs.outer_product_steps / 2  # windows that overlap are never packed for all tasks
    return steps >= costs.outer_product_steps and shorter_row <= costs.outer_product_short_row


def _row_axis(problem: Contraction, own: Factor, other: Factor) -> Axis | None:
    """An axis of the result along which only `own` moves, to its next element."""
    for axis in problem.axes:
        if own.address.stride(axis) == 1 and axis not in other.axes and not varies(axis.extent):
            return axis
    return None


def _bands(problem: Contraction, most: int) -> tuple[list[Axis], list[Axis], dict[Axis, Index]]:
    """The axes that number bands of at most so many steps, those within one, and the reduction's own in their terms."""
    order = by_stride(problem.reduction, problem.a.address)
    steps: list[Axis] = []
    while len(order) > 1 and not varies(order[-1].extent) and usual_points([order[-1], *steps]) <= most:
        steps.insert(0, order.pop())
    last, room = order.pop(), most // usual_points(steps)
    size = next((size for size in range(room, room // 2, -1) if last.extent % size == 0), room)
    band, step = cut(last.extent, size)
    return [*order, band], [step, *steps], {last: band.index * step.extent + step.index}


def _even_blocks(extent: int, most: int, lanes: int) -> tuple[Axis, Axis]:
    """As `cut`, but the last block is filled up with zeros, to whole pairs of vectors."""
    count = math.ceil(extent / most)
    size = math.ceil(extent / (count * 2 * lanes)) * 2 * lanes
    return Axis(math.ceil(extent / size)), Axis(size)


def _even_turns(bands: int, wanted: float) -> int:
    """Enough, and if it can be a number that leaves none with more bands than the others."""
    fewest = min(math.ceil(wanted), bands)
    return next((count for count in range(fewest, 2 * fewest) if bands % count == 0), fewest)


def _scratch(rows: Sequence[Axis], column: Axis, dtype: DType, target: Target) -> Slab:
    line = target.costs.cache_line // dtype.itemsize
    view = View.dense((*(axis.extent for axis in rows), (math.ceil(column.extent / line) | 1) * line), dtype, PER_CALL)
    return Slab(view.buffer, view.address([axis.index for axis in (*rows, column)]))

"""A few rows times a large matrix that is not packed.

A tile that ran down all of a column would take a line or two from each row of the matrix, which no prefetcher follows.
So a band of rows is read from end to end, and its products are added to partial sums that stay in cache.
"""

from collections.abc import Sequence

from hybrid_codegen.kernel.expr import STATIC, Axis, Index, InRange, compute_dtype, select, usual_points
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.context import Draft, Lowering
from hybrid_codegen.lower.contraction import Contraction
from hybrid_codegen.lower.microkernel import ACCURATE_BLOCK
from hybrid_codegen.lower.reductions import combine_partials
from hybrid_ir import hint, varies


def try_matmul(lowering: Lowering, problem: Contraction) -> Draft | None:
    if not problem.multiplier.is_plain:
        return None
    costs, (steps,) = lowering.target.costs, problem.reduction
    small, large = sorted((problem.a, problem.b), key=lambda factor: hint(factor.view.size))
    own_axes = [axis for axis in problem.axes if axis in large.axes and axis not in small.axes]
    vector = next((axis for axis in own_axes if large.address.stride(axis) == 1), None)
    if vector is None or steps not in small.axes & large.axes:
        return None
    # What changes less often than the other operand is packed instead.
    if large.view.level == STATIC or large.view.level < small.view.level:
        return None
    # A short tile repeats its last row, which would then be added twice.
    unrolled = [axis for axis in problem.axes if axis is not vector and axis not in large.axes & small.axes]
    if varies(steps.extent, *(axis.extent for axis in unrolled)):
        return None
    rows = usual_points(axis for axis in problem.axes if axis not in large.axes)
    itemsize = large.view.buffer.dtype.itemsize
    has_long_rows = hint(vector.extent) * itemsize >= costs.streamed_row_bytes
    height = max(costs.band_steps, costs.band_steps_per_row * rows)
    bands_add_up = steps.extent // height >= 2 * costs.streaming_tasks
    share = costs.streamed_share * (1 if bands_add_up else costs.lone_band_factor)
    is_cold = usual_points(large.axes) * itemsize > share * lowering.target.cache_bytes
    has_tasks = 2 * (steps.extent // height) >= costs.streaming_tasks
    if not (is_cold and has_long_rows and has_tasks and rows <= costs.max_streaming_rows):
        return None

    segments = _segments(steps.extent, height, costs.streaming_tasks)
    dims = sorted(range(len(problem.shape)), key=lambda dim: vector in problem.result[dim].axes)
    shape = (sum(count for count, _, _ in segments), *problem.shape)
    partials = View.dense(shape, compute_dtype(large.view.buffer.dtype), problem.level, [0, *(dim + 1 for dim in dims)])
    batch = [axis for axis in problem.axes if axis in large.axes and axis in small.axes]
    first_step = first_slot = 0
    for block, band, step in (map(Axis, segment) for segment in segments):
        position = (block.index * band.extent + band.index) * step.extent + step.index + first_step
        axes = (block, *batch, band, *(axis for axis in problem.axes if axis not in batch))
        part = problem.substitute({steps: position})._replace(axes=axes, reduction=(step,))
        _accumulate(lowering, part, vector, band, partials, (block.index + first_slot, *problem.result))
        first_step, first_slot = first_step + block.extent * band.extent * step.extent, first_slot + block.extent
    return Draft([combine_partials(lowering, "add", partials, problem.level)])


def _segments(steps: int, height: int, tasks: int) -> list[tuple[int, int, int]]:
    """Runs of equal blocks that cover the steps: how many blocks, the bands in each, and the steps in a band."""
    all_bands, last_steps = divmod(steps, height)
    most = max(min(all_bands // tasks, ACCURATE_BLOCK // height), 1)
    bands = next((count for count in range(most, most // 2, -1) if all_bands % count == 0), most)
    blocks, last_bands = divmod(all_bands, bands)
    return [run for run in [(blocks, bands, height), (1, last_bands, height), (1, 1, last_steps)] if all(run)]


def _accumulate(
    lowering: Lowering, part: Contraction, vector: Axis, band: Axis, partials: View, place: Sequence[Index]
) -> None:
    total = part.total()
    earlier = select(InRange(band.index - 1, band.extent), partials.load(place), 0)
    stores = (partials.store(place, total + earlier if band.extent > 1 else total),)
    product = part.product(lowering.target, vector)
    schedule = product.schedule(product.estimate(None, None).width, stores)
    # Tiles that overlapped would add twice.
    lowering.emit(Nest(stores, schedule._replace(overlap=False, warm=()), lowering.labels, part.description, band))

"""What a product's kernel fetches into cache before it needs it."""

import math
from collections.abc import Sequence

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import STATIC, Axis, Index, Load, in_memory, weighted_sum
from hybrid_codegen.kernel.extents import quotient, smallest
from hybrid_codegen.kernel.nest import Fetches, Loop, Store, expressions
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.target import Target
from hybrid_ir import at_least, hint


def epilogue_accesses(stores: Sequence[Store], vector: Axis, target: Target) -> Fetches:
    """The result, and what the epilogue reads that is as large, such as a shortcut."""
    accesses: list[Load | Store] = [*stores, *(node for node in expressions(stores) if isinstance(node, Load))]
    result_axes = stores[0].index.axes
    cold_bytes = target.cache_bytes * target.costs.cold_result_share
    return tuple(
        (access.buffer, access.index)
        for access in accesses
        if hint(access.buffer.nbytes) >= cold_bytes
        and access.index.axes == result_axes
        and access.index.stride(vector) == 1
    )


def next_panel(
    streamed: Factor,
    vector: Axis,
    loops: Sequence[Loop],
    reduction: Sequence[Loop],
    target: Target,
    short: bool = False,
) -> Fetches:
    """While the tiles of one panel of `streamed` are computed, fetch the next panel, a little in each step.

    A `short` tile has fetches of its own, since it is all that reads a panel when rows are few.
    """
    address, buffer = streamed.address, streamed.view.buffer
    is_cold = buffer.level == STATIC or hint(buffer.nbytes) > target.cache_bytes
    moving = [at for at, loop in enumerate(loops) if loop.axis in streamed.axes and loop.trips != 1]
    if not (is_cold and moving and reduction and vector in streamed.axes):
        return ()
    panels = loops[moving[-1]]
    # Each trip of these loops is another pass over the same panel.
    passes = [loop for loop in loops[moving[-1] + 1 :] if loop.trips != 1]
    row_length = address.terms.get(reduction[-1].axis, 0)
    panel_length = address.terms.get(reduction[0].axis, 0) * reduction[0].extent
    rows_are_even = at_least(row_length, 1) and panel_length == row_length * math.prod(
        loop.extent for loop in reduction
    )
    is_uncached = hint(buffer.nbytes) > target.cache_bytes
    gains_from_streams = is_uncached and panels.axis is not vector and target.costs.prefetch_streams > 1
    if not ((passes or gains_from_streams) and rows_are_even) or (panels.axis is not vector and panels.tile > 1):
        return ()
    line = target.costs.cache_line // buffer.dtype.itemsize
    if panels.axis is vector:
        indices = _beside(address, panels.tile, passes, reduction[-1], line)
    else:
        indices = _behind(address, panel_length, passes, reduction, line, target.costs, short)
    return tuple(in_memory(buffer, index) for index in indices)


def _beside(address: Index, width: int, passes: Sequence[Loop], steps: Loop, line: int) -> list[Index]:
    """The operand is not packed, so the next panel lies to the right. Each pass fetches some of its columns."""
    per_pass = math.ceil(width / math.prod(hint(loop.trips) for loop in passes))
    first = address + width + Index({passes[-1].axis: math.ceil(per_pass / passes[-1].tile)})
    row_length = address.terms[steps.axis]
    return [first + column + row * row_length for column in range(0, per_pass, line) for row in range(steps.tile)]


def _behind(
    address: Index,
    panel_length: int,
    passes: Sequence[Loop],
    reduction: Sequence[Loop],
    line: int,
    costs: Costs,
    short: bool,
) -> list[Index]:
    """The next panel follows this one in memory. Each pass fetches one stretch of it, from start to end."""
    count = math.prod(loop.trips for loop in passes)
    row_length = address.terms[reduction[-1].axis]
    # With one pass the product waits for memory, which delivers more to several streams.
    streams = costs.prefetch_streams if smallest(count) == 1 and (short or hint(count) <= costs.few_passes) else 1
    per_step = quotient(row_length + count * streams - 1, count * streams)
    this_panel = [(term, stride) for term, stride in address.terms.items() if abs(hint(stride)) >= hint(panel_length)]
    within_stretch = [(loop.axis, address.terms.get(loop.axis, 0) // row_length * per_step) for loop in reduction]
    stretches, inner_passes = [], 1
    for loop in reversed(passes):
        stretches.append((loop.axis, quotient(panel_length * inner_passes, count * loop.tile)))
        inner_passes *= loop.trips
    parts = [(Index({term: 1}), stride) for term, stride in (*this_panel, *within_stretch, *stretches)]
    first = weighted_sum(parts, address.constant + panel_length)
    starts = [first + quotient(panel_length * stream, count * streams) for stream in range(streams)]
    reach = math.ceil(hint(row_length) / streams) if short and smallest(count) == 1 else hint(per_step)
    return [start + offset for start in starts for offset in range(0, reach * reduction[-1].tile, line)]

"""Fusion in cache: neighbouring nests that pass whole rows to each other run strip by strip, as one kernel.

This is what makes one pass of a softmax or a LayerNorm, and joins a convolution to the layers around it.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import Buffer, Index, Load
from hybrid_codegen.kernel.extents import by_sign, common_factor, smallest
from hybrid_codegen.kernel.kernel import Kernel, Strips
from hybrid_codegen.kernel.nest import Nest, Store
from hybrid_codegen.target import Target
from hybrid_ir import at_least, hint, varies

# With the padding between its buffers, this must fit in what the runtime gives each worker (kMaxScratchBytes).
_MAX_SCRATCH = 384 << 10
# Every height up to this is tried, and half as many from the ideal one on.
_HEIGHTS_TRIED = 32

Group = tuple[Nest, ...]


class Fuser:
    """Joins nests into kernels. Asked about the same nests again, it gives the same objects at little cost."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._alone = functools.cache(functools.partial(Kernel.alone, costs=target.costs))
        self._shared_rows = functools.cache(functools.partial(_shared_rows, target=target))
        self._joined: dict[tuple[Group, tuple[Buffer, ...]], Kernel | None] = {}

    def kernels(self, nests: Sequence[Nest], users: Counter[Buffer], more_to_come: bool = False) -> Iterator[Kernel]:
        """`users` counts all that touches each buffer. With `more_to_come`, this stops where a kernel might grow."""
        start = 0
        while start < len(nests):
            best = self._alone(nests[start])
            for stop in range(start + 2, start + self.target.costs.max_strip_nests + 1):
                if stop > len(nests) and more_to_come:
                    return
                group = tuple(nests[start:stop])
                if stop > len(nests) or (shared := self._shared_rows(group)) is None:
                    break
                best = self._join(group, *shared, users) or best
            yield best
            start += len(best.nests)

    def _join(self, group: Group, rows: int, row_sizes: dict[Buffer, int], users: Counter[Buffer]) -> Kernel | None:
        def is_used_only_here(buffer: Buffer) -> bool:
            return users[buffer] == sum(buffer in nest.reads or buffer in nest.writes for nest in group)

        costs = self.target.costs
        if all(hint(buffer.nbytes) < costs.worth_strips for buffer in row_sizes):
            return None
        # A row whose size varies might not fit in the scratch.
        scratch = {buffer: size for buffer, size in row_sizes.items() if is_used_only_here(buffer) and not varies(size)}
        if (key := (group, tuple(scratch))) not in self._joined:
            height = _height(group, rows, row_sizes, scratch, costs)
            self._joined[key] = Kernel(group, Strips(rows, height, scratch)) if height else None
        return self._joined[key]


def _shared_rows(group: Sequence[Nest], target: Target) -> tuple[int, dict[Buffer, int]] | None:
    """The number of rows, and the row size of each buffer that passes between nests, if rows are independent."""
    if any(nest.in_place or nest.serial or varies(nest.when) for nest in group):
        return None
    if any(not 0 < len(nest.schedule.loops) == len(nest.schedule.extents) for nest in group):
        return None
    rows = common_factor([nest.schedule.loops[0].extent for nest in group])
    written = {buffer for nest in group for buffer in nest.writes}
    passed = {buffer for nest in group for buffer in nest.reads if buffer in written}
    # Plain parts of a join pass nothing, but fill the same rows.
    is_join = len(written) == 1 and not any(nest.schedule.reduction for nest in group)
    if hint(rows) < 2 or (passed.isdisjoint(group[-1].reads) and not is_join):
        return None
    passed = written if is_join else passed
    row_sizes: dict[Buffer, int] = {}
    reread: set[Buffer] = set()
    for nest in group:
        accesses: list[Load | Store] = [*nest.stores, *nest.loads]
        for access in accesses:
            if access.buffer in passed:
                size = _row_size(access.index, nest, rows)
                if not size or row_sizes.setdefault(access.buffer, size) != size:
                    return None
            elif nest.schedule.loops[0].axis not in access.index.axes:
                reread.add(access.buffer)
    # Every strip reads all of the weights, so they must stay in cache.
    room = target.cache_bytes * target.costs.strip_weights_share
    return (rows, row_sizes) if sum(hint(buffer.nbytes) for buffer in reread) <= room else None


def _row_size(index: Index, nest: Nest, rows: int) -> int | None:
    first, *others = (*nest.schedule.loops, *nest.schedule.reduction)
    per_row, stride = first.extent // rows, index.stride(first.axis)
    if not stride or not at_least(stride, 0):
        return None
    extents = {first.axis: per_row, **{loop.axis: loop.extent for loop in others}}
    low = high = index.constant
    for term, factor in index.terms.items():
        last = extents.get(term, 1) - 1 if term in term.axes else term.extent - 1
        rising, falling = by_sign(factor)
        low, high = low + falling * last, high + rising * last
    return stride * per_row if at_least(low, 0) and at_least(stride * per_row, high + 1) else None


def _height(
    group: Sequence[Nest],
    rows: int,
    row_sizes: dict[Buffer, int],
    scratch: dict[Buffer, int],
    costs: Costs,
) -> int | None:
    """Rows per strip: the least waste, and then about a first-level cache of data."""
    row_bytes = sum(hint(size) * buffer.dtype.itemsize for buffer, size in row_sizes.items())
    scratch_bytes = sum(size * buffer.dtype.itemsize for buffer, size in scratch.items())
    cycles = {nest: nest.cycles(costs) for nest in group}
    usual = hint(rows)

    def waste(height: int) -> float:
        # Cores come in even numbers, so an odd strip leaves one idle. Of rows that vary, half a strip does on average.
        rounds = usual / height + 0.5 if varies(rows) else 2 * math.ceil(rows / height / 2)
        work = 0.0
        for nest in group:
            first = nest.schedule.loops[0]
            covered = hint(first.extent // rows) * height
            unit = first.tile if nest.schedule.overlap else 1
            if covered > unit > 1:  # a lower tile than was chosen costs about as much as the whole one
                unit = nest.schedule.first_loop_over(covered).tile
            unit = nest.schedule.lanes if first.axis in (nest.schedule.vector, nest.schedule.across) else unit
            work += cycles[nest] * math.ceil(covered / unit) * unit * rounds / hint(first.extent)
        return work / sum(cycles.values())

    if row_bytes > costs.max_strip_row:
        return None
    tallest = min(usual // 2, _MAX_SCRATCH // max(scratch_bytes, 1), max(_MAX_SCRATCH // row_bytes, 1))
    if varies(rows):
        tallest = min(tallest, max(smallest(rows) // 2, int(costs.max_lone_strip * usual / sum(cycles.values()))))
    ideal = max(costs.strip_bytes // row_bytes, 1)
    tried = {
        *range(1, _HEIGHTS_TRIED + 1),
        *range(ideal, ideal + _HEIGHTS_TRIED // 2),
        tallest,
        1 << ideal.bit_length(),
    }
    # Joining must not take the work away from the threads that the nests would have had.
    fewest = min(costs.min_strips, max(costs.threads_worth(x) for x in cycles.values()))
    heights = {height for height in tried if 0 < height <= tallest and math.ceil(usual / height) >= fewest}
    replaces = any(not set(early.reads).isdisjoint(late.writes) for early, late in itertools.combinations(group, 2))
    if replaces and not varies(rows):
        # A last strip that overlaps its neighbour would read what that one has replaced.
        heights = {height for height in heights if rows % height == 0}
    best = min(heights, key=lambda h: waste(h) + costs.odd_strip_size * abs(math.log2(h / ideal)), default=None)
    return best if best and waste(best) <= costs.max_strip_waste else None

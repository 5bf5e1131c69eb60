"""The loops of a contraction whose operands are in place: the register tile, and the order around it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.dots import PLAIN, Multiplier
from hybrid_codegen.kernel.expr import Axis, Indices, PartialAxis, usual_points
from hybrid_codegen.kernel.extents import known_factor, quotient, seen, spread_of
from hybrid_codegen.kernel.nest import Loop, Schedule, Store, expressions
from hybrid_codegen.kernel.schedule import by_stride, coalesce, indices_in, points_abreast, rest_in_lanes
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower import prefetching
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.tiling import Side, TileProblem, choose_tile, short_tile
from hybrid_codegen.target import Target
from hybrid_ir import DType, ceil_divide, hint, varies

# How many loops are tried for unrolling beside the vector axis: for each operand, and in all.
_SIDES_PER_OPERAND, _SIDES = 2, 3
# A sum of products that has to be cut for the sake of its accuracy is cut into blocks of this.
ACCURATE_BLOCK = 4096


class Tiling(NamedTuple):
    cycles: float  # of the whole product
    width: int  # along the vector axis
    tiles: dict[Axis, int]  # along the other axes that may be unrolled


class Product(NamedTuple):
    target: Target
    axes: Sequence[Axis]
    reduction: Sequence[Axis]
    a: Factor
    b: Factor
    vector: Axis
    panel: Axis | None = None  # numbers the panels, if the vector axis is the width of one
    on_images: bool = False  # then its rows are seldom far fewer than usual
    multiplier: Multiplier = PLAIN

    @property
    def lanes(self) -> int:
        return self.target.lanes_of(self.a.view.buffer.dtype)

    @property
    def elementwise(self) -> bool:
        """Both operands are vectors of the result's lanes, as in a depthwise convolution."""
        return self.vector in self.axes and self.vector in self.a.axes and self.vector in self.b.axes

    @property
    def _broadcast(self) -> Factor:
        """The operand whose elements are each spread over the lanes."""
        return self.b if self.vector in self.a.axes else self.a

    def estimate(self, result: Indices | None, home: View | None) -> Tiling:
        indices = [self.a.address, self.b.address, *self.a.checked_indices, *self.b.checked_indices]
        if home and result:
            indices.append(home.address(result))
        return self._tile(coalesce(self.axes, indices, self.vector), None)

    def schedule(self, width: int, stores: Sequence[Store]) -> Schedule:
        vector, indices = self.vector, indices_in(expressions(stores), stores)
        loops = coalesce(by_stride(self.axes, stores[0].index), indices, vector)
        tiling = self._tile(loops, width)
        tiles = {**tiling.tiles, vector: tiling.width}
        streamed = self._streamed()

        def depth(loop: Loop) -> tuple[bool, bool]:
            lies_in_one_tile = loop.axis is vector and loop.extent == tiling.width
            return lies_in_one_tile, loop.axis not in streamed.axes

        if not self._mostly_writes():
            loops.sort(key=depth)
        loops = self._blocked([self._tiled(loop, tiles, stores) for loop in loops], streamed)

        # The operand that is broadcast sets the order, since the other one is packed to follow it.
        order = sorted(by_stride(self.reduction, self._broadcast.address), key=lambda axis: axis is vector)
        steps = [self._tiled(loop, tiles, stores) for loop in coalesce(order, indices)]
        reduction = self._unrolled(steps, tiles)
        chosen = vector if vector.extent != 1 else None
        abreast = points_abreast(stores, self.target.costs)
        schedule = Schedule(
            tuple(loops),
            tuple(reduction),
            chosen,
            self.lanes,
            overlap=True,
            abreast=abreast,
            longest_sum=ACCURATE_BLOCK,
        )
        if self.elementwise:
            return schedule
        return schedule._replace(
            prefetch=prefetching.next_panel(streamed, vector, loops, reduction, self.target),
            short_prefetch=prefetching.next_panel(streamed, vector, loops, reduction, self.target, short=True)
            if any(0 < loop.short < loop.tile for loop in loops if loop.axis is not vector)
            else (),
            warm=prefetching.epilogue_accesses(stores, vector, self.target),
        )

    def _tiled(self, loop: Loop, tiles: dict[Axis, int], stores: Sequence[Store]) -> Loop:
        loop = loop._replace(tile=tiles.get(loop.axis, 1))
        if not varies(loop.extent):
            return loop
        if loop.axis is self.vector:
            return loop._replace(short=rest_in_lanes(loop.axis, stores, self.lanes))
        if self.elementwise:
            # Only in a whole tile do neighbouring outputs share their loads, so there must be one.
            return loop._replace(short=max(loop.tile // 3, 1))
        if self.on_images and seen(loop.extent) >= self.target.costs.tiles_in_an_image * loop.tile:
            return loop
        sums = math.prod(math.ceil(n / self.lanes) if axis is self.vector else n for axis, n in tiles.items())
        return loop._replace(short=short_tile(loop.tile, sums * self.multiplier.registers_per_sum, self.target.costs))

    def _tile(self, loops: Sequence[Loop], width: int | None) -> Tiling:
        """The best register tile. With a `width`, only its other sides are chosen."""
        vector, costs = self.vector, self.target.costs
        others = [loop for loop in loops if loop.axis is not vector]
        free = self._worth_unrolling(others)
        is_reduced = vector not in self.axes
        fixed_width = None if is_reduced else width
        registers = _free_registers(self.target, self.multiplier)
        problem = TileProblem(
            sides=self._sides(free),
            vector=self._side(vector, fixed_width or vector.extent, costs.max_tile_vectors),
            vector_is_reduced=is_reduced,
            steps=usual_points(axis for axis in self.reduction if axis is not vector),
            lanes=self.lanes,
            registers=registers,
            max_sums=min(costs.depthwise_sums, registers // 2 - 1) if self.elementwise else registers,
            registers_per_sum=self.multiplier.registers_per_sum,
            whole=fixed_width is not None,
        )
        choice = choose_tile(problem, costs)
        repeats = math.prod(hint(loop.extent) for loop in others if loop not in free)
        tiles = {loop.axis: tile for loop, tile in zip(free, choice.tiles, strict=True)}
        return Tiling(choice.cycles * repeats, choice.width, tiles)

    def _worth_unrolling(self, loops: Sequence[Loop]) -> list[Loop]:
        """The innermost loops along which one operand stands still, so that its loads are shared."""
        only_a = [loop for loop in loops if loop.axis not in self.b.axes]
        only_b = [loop for loop in loops if loop.axis not in self.a.axes and loop not in only_a]
        innermost = only_a[-_SIDES_PER_OPERAND:] + only_b[-_SIDES_PER_OPERAND:]
        if self._panels_per_tile == 1:
            innermost = [loop for loop in innermost if loop.axis is not self.panel]
        return [loop for loop in loops if loop in innermost][-_SIDES:]

    @property
    def _panels_per_tile(self) -> int:
        """More than one only where there are too few rows to keep the units busy, since wider tiles are fewer tasks."""
        rows = math.prod(axis.extent for axis in self.axes if axis not in (self.panel, self.vector))
        if varies(rows, self.vector.extent):
            return 1
        return math.ceil(self.target.costs.latency / (rows * math.ceil(self.vector.extent / self.lanes)))

    def _side(self, axis: Axis, extent: int, limit: int) -> Side:
        spread = spread_of(extent) if varies(extent) else None
        return Side(hint(extent), axis in self.a.axes, axis in self.b.axes, limit, spread)

    def _sides(self, loops: Sequence[Loop]) -> tuple[Side, ...]:
        sides: list[Side] = []
        most = self.target.costs.max_tile_rows
        for loop in reversed(loops):
            side = self._side(loop.axis, loop.extent, self._most_rows(loop.axis))
            # Two sides of one operand that each crowd the cache must not both be unrolled.
            if side.limit < most and any(inner.limit < most and inner.in_a == side.in_a for inner in sides):
                side = side._replace(limit=1)
            sides.insert(0, side)
        return tuple(sides)

    def _most_rows(self, axis: Axis) -> int:
        if axis is self.panel:
            return self._panels_per_tile
        stride = self.a.address.terms.get(axis, 0) or self.b.address.terms.get(axis, 0)
        return _rows_in_cache(known_factor(stride) * self.a.view.buffer.dtype.itemsize, self.target.costs)

    def _unrolled(self, reduction: list[Loop], tiles: dict[Axis, int]) -> list[Loop]:
        """The loops of the reduction, with the steps that each iteration takes."""
        costs, tile_size = self.target.costs, math.prod(tiles.values())
        if self.elementwise:
            return _with_taps_unrolled(
                reduction, costs.depthwise_products * self.lanes // tile_size, costs.depthwise_taps
            )
        if not reduction:
            return reduction
        *outer, inner = reduction
        if inner.axis is self.vector:
            steps = self.lanes if varies(inner.extent) else min(self.lanes, inner.extent)
        elif self.multiplier.run > 1 or self._steps_share_loads(inner.axis, tiles):
            steps = 1
        else:
            # A small tile is unrolled, so that the loop's own instructions count for less.
            most = max(costs.products_per_step * self.lanes // tile_size, 1)
            steps = max(count for count in range(1, most + 1) if inner.extent % count == 0)
        return [*outer, inner._replace(tile=steps)]

    def _steps_share_loads(self, step: Axis, tiles: dict[Axis, int]) -> bool:
        """Whether the next tap reads what the next row does. Unrolled, it would hold more values than registers."""
        strides = {axis: abs(hint(stride)) for axis, stride in self._broadcast.address.terms.items()}
        rows = [tile for axis, tile in tiles.items() if axis in strides and strides[axis] == strides.get(step)]
        vectors = math.ceil(tiles[self.vector] / self.lanes)
        all_rows = math.prod(tile for axis, tile in tiles.items() if axis is not self.vector)
        spare = _free_registers(self.target, self.multiplier) - (all_rows + 1) * vectors - 1
        return any(all_rows - all_rows // tile > max(spare, 0) for tile in rows)

    def _bytes(self, factor: Factor) -> float:
        """How much of an operand one product of a batch reads."""
        size = min(hint(factor.view.size), usual_points(factor.axes))
        batch = usual_points(axis for axis in self.axes if axis in self.a.axes and axis in self.b.axes)
        return size * factor.view.buffer.dtype.itemsize / batch

    def _mostly_writes(self) -> bool:
        """Whether the result is so much the largest thing that the loops should follow its layout."""
        if self.multiplier.run > 1:
            return False  # its tiles are so low that they need their panel in the first-level cache
        outputs = usual_points(self.axes)
        cached = self.target.cache_bytes // self.a.view.buffer.dtype.itemsize
        next_largest = max(hint(self.a.view.size), hint(self.b.view.size), cached)
        return self.vector in self.axes and outputs > self.target.costs.dominant_result * next_largest

    def _streamed(self) -> Factor:
        """The operand that is read once, from the outer loops. The other is read again for each of its tiles."""
        if self._mostly_writes():
            return self._broadcast
        smaller, larger = sorted((self.a, self.b), key=lambda factor: hint(factor.view.size))
        smaller_bytes = hint(smaller.view.size) * smaller.view.buffer.dtype.itemsize
        smaller_fits = smaller_bytes <= self.target.cache_bytes * self.target.costs.whole_operand_share
        return larger if smaller_fits or self.vector in larger.axes else smaller

    def _blocked(self, loops: list[Loop], streamed: Factor) -> list[Loop]:
        """Where the other operand is too large to stay in cache, take its rows one block at a time."""
        held = self.b if streamed is self.a else self.a
        rereading = [loop for loop in loops if loop.axis not in held.axes and loop.trips != 1]
        if not rereading or self.elementwise:
            return loops
        edge = loops.index(rereading[0])
        outer, inner = loops[:edge], loops[edge:]
        times_too_large = self._bytes(held) / (self.target.cache_bytes * self.target.costs.held_share)
        is_cut = False
        for at, loop in enumerate(inner):
            # A partial axis is a block already, and blocks of it would run past its end.
            if loop.axis in streamed.axes or isinstance(loop.axis, PartialAxis):
                continue
            if varies(loop.extent) and (times_too_large > 1 or not is_cut):
                # It may be longer than usual, so it has blocks even where the usual length needs none.
                size = max(int(hint(loop.extent) / times_too_large) // loop.tile, 1) * loop.tile
            elif times_too_large > 1:
                size = min(ceil_divide(loop.trips, math.ceil(times_too_large)) * loop.tile, loop.extent)
            else:
                continue
            outer.append(loop._replace(tile=size))
            inner[at] = loop._replace(extent=_even_block(loop, size) if varies(loop.extent) else size)
            times_too_large, is_cut = times_too_large * size / hint(loop.extent), True
        return outer + inner


def _even_block(loop: Loop, largest: int) -> int:
    """Where the length varies, blocks share its tiles evenly. A low last one would wait for the other operand."""
    blocks = ceil_divide(loop.extent, largest)
    return quotient(loop.trips + blocks - 1, blocks) * loop.tile


def panel_width(
    target: Target, dtype: DType, columns: int, steps: int, row_distance: int, multiplier: Multiplier = PLAIN
) -> int:
    """For packing weights. It is the best for many rows, whatever their number, so that all shapes share one copy.

    The rows of the other operand are taken to lie `row_distance` elements apart.
    """
    costs, registers = target.costs, _free_registers(target, multiplier)
    rows = Side(costs.many_rows, True, False, _rows_in_cache(row_distance * dtype.itemsize, costs))
    vector = Side(columns, False, True, costs.max_tile_vectors)
    problem = TileProblem(
        (rows,), vector, False, steps, target.lanes_of(dtype), registers, registers, multiplier.registers_per_sum
    )
    return choose_tile(problem, costs).width


def _free_registers(target: Target, multiplier: Multiplier) -> int:
    """Without fused multiply-add, each product passes through one."""
    return target.registers if target.has_fma and multiplier.adds_too else target.registers - 1


def _rows_in_cache(distance: int, costs: Costs) -> int:
    """How many rows so many bytes apart a tile can read at once, before they evict each other from the first level."""
    if not distance:
        return costs.max_tile_rows
    sets = costs.cache_period // math.gcd(distance, costs.cache_period)
    return min(costs.cache_ways * sets, costs.max_tile_rows)


def _with_taps_unrolled(reduction: Sequence[Loop], room: int, most_taps: int) -> list[Loop]:
    """Unroll whole loops from the inside out, so that neighbouring outputs share loads, up to `room` steps in all."""
    loops = list(reduction)
    for at, loop in reversed(list(enumerate(loops))):
        if varies(loop.extent) or loop.extent > min(room, most_taps):
            break
        loops[at] = loop._replace(tile=loop.extent)
        room //= loop.extent
    return loops

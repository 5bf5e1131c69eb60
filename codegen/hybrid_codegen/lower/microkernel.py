"""The loops of a contraction whose operands are in place: the register tile, the order around it, and prefetching."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.kernel.expr import STATIC, Axis, Buffer, Index, Indices, Load, weighted_sum
from hybrid_codegen.kernel.nest import Loop, Schedule, Store, expressions
from hybrid_codegen.kernel.schedule import by_stride, coalesce, indices_in
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.tiling import Side, TileProblem, choose_tile
from hybrid_codegen.target import Target

# Rows a multiple of this many bytes apart share one set of the first-level cache, which has about _WAYS ways.
_CACHE_PERIOD, _WAYS = 4096, 7
# The most vector products in the body of the innermost loop: of a depthwise kernel, and of any other.
_UNROLLED_PRODUCTS, _PRODUCTS_PER_STEP = 100, 32
_MAX_VECTORS = 8
# Of the second-level cache, for the operand that is read again and again. Two panels of the other need room too.
_HELD_SHARE = 0.5


class Product(NamedTuple):
    target: Target
    axes: Sequence[Axis]
    reduction: Sequence[Axis]
    a: Factor
    b: Factor
    vector: Axis
    panel: Axis | None = None  # numbers the panels, if the vector axis is the width of one

    @property
    def lanes(self) -> int:
        return self.target.lanes_of(self.a.view.buffer.dtype)

    @property
    def elementwise(self) -> bool:
        """Both operands are vectors of the result's lanes, as in a depthwise convolution."""
        return self.vector in self.axes and self.vector in self.a.axes and self.vector in self.b.axes

    def estimate(self, result: Indices | None, home: View | None) -> tuple[float, int]:
        """The cycles that it takes, and the best width along the vector axis."""
        indices = [self.a.address, self.b.address]
        indices += [
            index
            for factor in (self.a, self.b)
            for index, b in zip(factor.indices, factor.borders, strict=True)
            if any(b)
        ]
        if home and result:
            indices.append(home.address(result))
        cycles, width, _ = self._tile(coalesce(self.axes, indices, self.vector), None)
        return cycles, width

    def _tile(self, loops: Sequence[Loop], width: int | None) -> tuple[float, int, dict[Axis, int]]:
        a, b, vector, lanes = self.a.address, self.b.address, self.vector, self.lanes
        itemsize, in_a, in_b = self.a.view.buffer.dtype.itemsize, a.axes, b.axes

        others = [loop for loop in loops if loop.axis is not vector]
        only_a = [loop for loop in others if loop.axis not in in_b]
        only_b = [loop for loop in others if loop.axis not in in_a and loop not in only_a]
        free = [loop for loop in others if loop in only_a[-2:] + only_b[-2:] and loop.axis is not self.panel][-3:]

        def side(loop: Loop) -> Side:
            step = a.terms.get(loop.axis, 0) or b.terms.get(loop.axis, 0)
            sets = _CACHE_PERIOD // math.gcd(step * itemsize, _CACHE_PERIOD)
            limit = min(_WAYS * sets, 32) if step else 32
            # Two sides of one operand that each crowd the cache must not both be unrolled.
            inner = [x for x in free[free.index(loop) + 1 :] if (x.axis in in_a) == (loop.axis in in_a)]
            if limit < 32 and any(side(x).limit < 32 for x in inner):
                limit = 1
            return Side(loop.extent, loop.axis in in_a, loop.axis in in_b, limit)

        reduced = vector not in self.axes
        steps = math.prod(axis.extent for axis in self.reduction if axis is not vector)
        registers = self.target.registers - (not self.target.has_fma)
        # Taps are unrolled so that neighbouring outputs share loads, which then need registers too.
        sums = min(9, registers // 2 - 1) if self.elementwise else registers
        fixed = width is not None and not reduced
        along = Side(width if width and fixed else vector.extent, vector in in_a, vector in in_b, _MAX_VECTORS)
        choice = choose_tile(TileProblem(tuple(map(side, free)), along, reduced, steps, lanes, registers, sums, fixed))
        repeats = math.prod(loop.extent for loop in others if loop not in free)
        return choice.cycles * repeats, choice.width, {loop.axis: n for loop, n in zip(free, choice.tiles, strict=True)}

    def schedule(self, width: int, stores: Sequence[Store]) -> Schedule:
        vector, indices = self.vector, indices_in(expressions(stores), stores)
        loops = coalesce(by_stride(self.axes, stores[0].index), indices, vector)
        _, width, tiles = self._tile(loops, width)
        tiles[vector] = width
        streamed = self._streamed()
        if not self._mostly_writes():
            loops.sort(key=lambda x: (x.axis is vector and x.extent == width, x.axis not in streamed.axes))
        loops = self._blocked([loop._replace(tile=tiles.get(loop.axis, 1)) for loop in loops], streamed)

        # The operand that is broadcast sets the order, since the other one is packed to follow it.
        leader = self.b if vector in self.a.axes else self.a
        order = sorted(by_stride(self.reduction, leader.address), key=lambda axis: axis is vector)
        reduction = [loop._replace(tile=tiles.get(loop.axis, 1)) for loop in coalesce(order, indices)]
        if self.elementwise:
            room = _UNROLLED_PRODUCTS * self.lanes // math.prod(tiles.values())
            for at in reversed(range(len(reduction))):
                if reduction[at].extent > min(room, 9):
                    break
                room, reduction[at] = room // reduction[at].extent, reduction[at]._replace(tile=reduction[at].extent)
        if reduction and reduction[-1].axis is vector:
            reduction[-1] = reduction[-1]._replace(tile=min(self.lanes, reduction[-1].extent))
        elif reduction and not self.elementwise:
            # A small tile is unrolled, so that the loop's own instructions count for less.
            most = _PRODUCTS_PER_STEP * self.lanes // math.prod(tiles.values())
            unrolled = max(n for n in range(1, max(most, 1) + 1) if reduction[-1].extent % n == 0)
            reduction[-1] = reduction[-1]._replace(tile=unrolled)
        prefetch = self._prefetch(streamed, loops, reduction)
        chosen = vector if vector.extent > 1 else None
        return Schedule(
            tuple(loops), tuple(reduction), chosen, self.lanes, overlap=True, prefetch=prefetch, warm=self._warm(stores)
        )

    def _warm(self, stores: Sequence[Store]) -> tuple[tuple[Buffer, Index], ...]:
        """The result, and what the epilogue reads that is as large, such as a shortcut."""
        if self.elementwise:
            return ()
        loads = [node for node in expressions(stores) if isinstance(node, Load)]
        accesses: list[Load | Store] = [*stores, *loads]
        axes = stores[0].index.axes
        return tuple(
            (x.buffer, x.index)
            for x in accesses
            if x.index.axes == axes
            and x.index.stride(self.vector) == 1
            and x.buffer.nbytes >= self.target.cache_bytes // 8
        )

    def _bytes(self, factor: Factor) -> float:
        """How much of an operand one product of a batch reads."""
        size = min(factor.view.size, math.prod(axis.extent for axis in factor.axes))
        batch = math.prod(axis.extent for axis in self.axes if axis in self.a.axes and axis in self.b.axes)
        return size * factor.view.buffer.dtype.itemsize / batch

    def _mostly_writes(self) -> bool:
        """Whether the result is so much the largest thing that the loops should follow its layout."""
        outputs = math.prod(axis.extent for axis in self.axes)
        cached = self.target.cache_bytes // self.a.view.buffer.dtype.itemsize
        return self.vector in self.axes and outputs > 1.5 * max(self.a.view.size, self.b.view.size, cached)

    def _streamed(self) -> Factor:
        """The operand that is read once, from the outer loops. The other is read again for each of its tiles."""
        if self._mostly_writes():
            return self.b if self.vector in self.a.axes else self.a
        smaller, larger = sorted((self.a, self.b), key=lambda factor: factor.view.size)
        fits = smaller.view.size * smaller.view.buffer.dtype.itemsize <= self.target.cache_bytes * 0.6
        return larger if fits or self.vector in larger.axes else smaller

    def _blocked(self, loops: list[Loop], streamed: Factor) -> list[Loop]:
        """Where the other operand is too large to stay in cache, take its rows one block at a time."""
        held = self.b if streamed is self.a else self.a
        excess = self._bytes(held) / (self.target.cache_bytes * _HELD_SHARE)
        columns = [loop for loop in loops if loop.axis not in held.axes and loop.trips > 1]
        if not columns or self.elementwise:
            return loops
        at, loops = loops.index(columns[0]), list(loops)
        for loop in [loop for loop in loops[at:] if loop.axis not in streamed.axes]:
            if excess <= 1:
                break
            trips = math.ceil(loop.trips / math.ceil(excess))
            # The last block overlaps its neighbour, so equal blocks repeat the least work.
            fitting = (n for n in range(trips, trips // 2, -1) if -loop.trips % n <= loop.trips // 64)
            size = min(next(fitting, trips) * loop.tile, loop.extent)
            loops[loops.index(loop)] = loop._replace(extent=size)
            loops.insert(at, loop._replace(tile=size))
            at, excess = at + 1, excess * size / loop.extent
        return loops

    def _prefetch(
        self, streamed: Factor, loops: Sequence[Loop], reduction: Sequence[Loop]
    ) -> tuple[tuple[Buffer, Index], ...]:
        """While the tiles of one panel of weights are computed, fetch the next panel, a little in each step."""
        address, buffer = streamed.address, streamed.view.buffer
        last = max((at for at, x in enumerate(loops) if x.axis in streamed.axes and x.trips > 1), default=len(loops))
        rows = [loop for loop in loops[last + 1 :] if loop.trips > 1]
        steps = [address.terms.get(loop.axis, 0) for loop in reduction]
        passes = math.prod(loop.trips for loop in rows)
        cold = buffer.level == STATIC or buffer.nbytes > self.target.cache_bytes
        if not cold or self.vector not in streamed.axes or self.elementwise or passes < 2 or not steps:
            return ()
        panel, row_length = steps[0] * reduction[0].extent, steps[-1]
        line = 64 // buffer.dtype.itemsize
        if row_length <= 0 or panel != row_length * math.prod(loop.extent for loop in reduction):
            return ()
        if loops[last].axis is self.vector:  # not packed: the next panel lies beside this one
            pace = math.ceil(loops[last].tile / passes)
            beside = address + loops[last].tile + Index({rows[-1].axis: math.ceil(pace / rows[-1].tile)})
            return tuple(
                (buffer, beside + offset + step * row_length)
                for offset in range(0, pace, line)
                for step in range(reduction[-1].tile)
            )
        pace = math.ceil(row_length / passes)
        parts = [(Index({axis: 1}), step) for axis, step in address.terms.items() if abs(step) >= panel]
        parts += [
            (Index({loop.axis: 1}), step // row_length * pace) for loop, step in zip(reduction, steps, strict=True)
        ]
        share = panel / passes
        for loop in reversed(rows):
            parts.append((Index({loop.axis: 1}), int(share / loop.tile)))
            share *= loop.trips
        ahead = weighted_sum(parts, address.constant + panel)
        return tuple((buffer, ahead + offset) for offset in range(0, pace * reduction[-1].tile, line))

"""The loops of a contraction whose operands are in place: the register tile, the order around it, and prefetching."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.kernel.expr import STATIC, Axis, Buffer, Index, Indices, weighted_sum
from hybrid_codegen.kernel.nest import Loop, Schedule, Store, expressions
from hybrid_codegen.kernel.schedule import by_stride, coalesce, indices_in
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.tiling import Side, TileProblem, choose_tile
from hybrid_codegen.target import Target

# Rows a multiple of this many bytes apart share one set of the first-level cache, which has about _WAYS ways.
_CACHE_PERIOD, _WAYS = 4096, 7
_UNROLLED_PRODUCTS = 100
_MAX_VECTORS = 8


class Product(NamedTuple):
    target: Target
    axes: Sequence[Axis]
    reduction: Sequence[Axis]
    a: Factor
    b: Factor
    vector: Axis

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

        def side(loop: Loop) -> Side:
            strides = [index.terms.get(loop.axis, 0) * itemsize for index in (a, b)]
            colliding = any(stride and stride % _CACHE_PERIOD == 0 for stride in strides)
            return Side(loop.extent, loop.axis in in_a, loop.axis in in_b, _WAYS if colliding else 32)

        others = [loop for loop in loops if loop.axis is not vector]
        only_a = [loop for loop in others if loop.axis not in in_b]
        only_b = [loop for loop in others if loop.axis not in in_a and loop not in only_a]
        free = [loop for loop in others if loop in only_a[-2:] + only_b[-2:]][-3:]
        reduced = vector not in self.axes
        steps = math.prod(axis.extent for axis in self.reduction if axis is not vector)
        registers = self.target.registers - (not self.target.has_fma)
        # Taps are unrolled so that neighbouring outputs share loads, which then need registers too.
        sums = min(9, registers // 2 - 1) if self.elementwise else registers
        fixed = width is not None and not reduced
        along = Side(width if width and fixed else vector.extent, vector in in_a, vector in in_b, _MAX_VECTORS)
        choice = choose_tile(TileProblem(tuple(map(side, free)), along, reduced, steps, lanes, registers, sums))
        repeats = math.prod(loop.extent for loop in others if loop not in free)
        return choice.cycles * repeats, choice.width, {loop.axis: n for loop, n in zip(free, choice.tiles, strict=True)}

    def schedule(self, width: int, stores: Sequence[Store]) -> Schedule:
        vector, indices = self.vector, indices_in(expressions(stores), stores)
        loops = coalesce(by_stride(self.axes, stores[0].index), indices, vector)
        _, width, tiles = self._tile(loops, width)
        tiles[vector] = width
        streamed = self._streamed()
        loops.sort(key=lambda loop: (loop.axis is vector and loop.extent == width, loop.axis not in streamed.axes))
        loops = [loop._replace(tile=tiles.get(loop.axis, 1)) for loop in loops]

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
        prefetch = self._prefetch(streamed, loops, reduction)
        chosen = vector if vector.extent > 1 else None
        return Schedule(tuple(loops), tuple(reduction), chosen, self.lanes, overlap=True, prefetch=prefetch)

    def _streamed(self) -> Factor:
        """The operand that is read once, from the outer loops. The other is read again for each of its tiles."""
        smaller, larger = sorted((self.a, self.b), key=lambda factor: factor.view.size)
        fits = smaller.view.size * smaller.view.buffer.dtype.itemsize <= self.target.cache_bytes * 0.6
        return larger if fits or self.vector in larger.axes else smaller

    def _prefetch(
        self, streamed: Factor, loops: Sequence[Loop], reduction: Sequence[Loop]
    ) -> tuple[tuple[Buffer, Index], ...]:
        """While the tiles of one panel of weights are computed, fetch the next panel, a little in each step."""
        address, buffer = streamed.address, streamed.view.buffer
        rows = [loop for loop in loops if loop.axis not in streamed.axes]
        steps = [address.terms.get(loop.axis, 0) for loop in reduction]
        passes = math.prod(loop.trips for loop in rows)
        if buffer.level != STATIC or self.vector not in streamed.axes or self.elementwise or passes < 2 or not steps:
            return ()
        panel, row_length = steps[0] * reduction[0].extent, steps[-1]
        if row_length <= 0 or panel != row_length * math.prod(loop.extent for loop in reduction):
            return ()
        pace = math.ceil(row_length / passes)
        parts = [(Index({axis: 1}), step) for axis, step in address.terms.items() if abs(step) >= panel]
        parts += [
            (Index({loop.axis: 1}), step // row_length * pace) for loop, step in zip(reduction, steps, strict=True)
        ]
        share = panel / passes
        for loop in reversed(rows):
            parts.append((Index({loop.axis: 1}), int(share / loop.tile)))
            share *= loop.trips
        ahead, line = weighted_sum(parts, address.constant + panel), 64 // buffer.dtype.itemsize
        return tuple((buffer, ahead + offset) for offset in range(0, pace, line))

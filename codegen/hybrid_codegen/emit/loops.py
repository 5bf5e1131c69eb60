"""The loops of one nest."""

import functools
from collections.abc import Callable, Sequence

from hybrid_codegen.emit.builder import Builder, Value, integer
from hybrid_codegen.emit.sums import Sums
from hybrid_codegen.emit.tile import START, Frame, Point, Span, Spans, Tile
from hybrid_codegen.emit.varying import VaryingLoop
from hybrid_codegen.kernel.expr import PartialAxis, Position, Total
from hybrid_codegen.kernel.nest import Loop, Nest, final_arithmetic
from hybrid_ir import varies

Body = Callable[[Spans], None]


def overlapping_start(builder: Builder, number: Value, size: int, extent: int) -> Value:
    start = builder.binary("mul nuw nsw", number, integer(size))
    return builder.intrinsic("umin", start, integer(extent - size)) if extent % size else start


class NestEmitter:
    def __init__(self, frame: Frame, nest: Nest) -> None:
        self._frame = frame
        self._builder = frame.builder
        self._nest = nest
        self._schedule = nest.schedule

    def task(self, task: Value, count: int, any_count: bool) -> None:
        """The first `count` loops take their positions from the task's number."""
        builder, loops, numbers = self._builder, self._schedule.loops, []
        for loop in reversed(loops[1:count]):
            trips = self._frame.amounts.of(loop.trips)
            numbers.append(builder.binary("urem", task, trips))
            task = builder.binary("udiv", task, trips)
        numbers = [task, *reversed(numbers)][:count]
        if any_count:
            axis, extent, tile, _ = loops[0]
            first = Span(overlapping_start(builder, task, tile, extent), 0, tile, extent - tile)
            self._place(loops[1:], numbers[1:], {axis: first})
        else:
            self._place(loops, numbers, {})

    def _place(self, loops: Sequence[Loop], numbers: Sequence[Value], spans: Spans) -> None:
        if not numbers:
            return self.outer(loops, spans)
        builder, (axis, extent, tile, _), number = self._builder, loops[0], numbers[0]
        origin = spans.get(axis, START)

        def inner(span: Span) -> None:
            self._place(loops[1:], numbers[1:], {**spans, axis: span})

        if self._has_blocks(loops[0]):
            return inner(self._block(loops[0], number))
        if origin.length or varies(extent):
            return self._varying(loops[0], origin, self._schedule.overlap).one_tile(number, inner)
        whole, tail = divmod(extent, tile)
        if extent == tile:
            return inner(Span(None, 0, tile))
        if not tail or self._schedule.overlap:
            return inner(Span(overlapping_start(builder, number, tile, extent), 0, tile, extent - tile))
        with builder.when(builder.binary("icmp ult", number, integer(whole))):
            # Defined inside the branch, so that no load of a whole tile is hoisted out of it.
            inner(Span(builder.here(f"mul nuw nsw {number}, {tile}", "i64"), 0, tile, (whole - 1) * tile))
        with builder.when(builder.binary("icmp eq", number, integer(whole))):
            return inner(Span(None, whole * tile, tail))

    def outer(self, loops: Sequence[Loop], spans: Spans) -> None:
        if loops:
            rest, origin = functools.partial(self.outer, loops[1:]), spans.get(loops[0].axis, START)
            self.loop(loops[0], spans, rest, self._schedule.overlap, origin=origin)
        else:
            self._tile(spans)

    def loop(
        self,
        loop: Loop,
        spans: Spans,
        body: Body,
        overlap: bool = False,
        carry: list[Value] | None = None,
        origin: Span = START,
    ) -> None:
        builder, (axis, extent, tile, _) = self._builder, loop
        if isinstance(axis, PartialAxis):
            left = Tile(self._frame, self._schedule, spans, ()).value(Position(axis.left), {})
            origin = START._replace(length=builder.intrinsic("smin", left, integer(extent)), unit=axis.unit)
        if self._has_blocks(loop):
            with builder.loop(integer(0), self._frame.amounts.of(loop.trips), 1, exact=False) as number:
                return body({**spans, axis: self._block(loop, number)})
        if origin.length or varies(extent):
            return self._varying(loop, origin, overlap).all_tiles(lambda span: body({**spans, axis: span}), carry)
        whole, tail = (loop.trips, 0) if overlap else divmod(extent, tile)
        if whole == 1:
            body({**spans, axis: origin._replace(size=tile)})
        else:
            with builder.loop(integer(0), integer(whole * tile), tile, carry) as start:
                if whole * tile > extent:
                    start = builder.intrinsic("umin", start, integer(extent - tile))
                if origin.base:
                    start = builder.binary("add", origin.base, start)
                body({**spans, axis: Span(start, 0, tile, origin.reach + extent - tail - tile)})
        if tail:
            body({**spans, axis: origin._replace(start=whole * tile, size=tail)})

    def _has_blocks(self, loop: Loop) -> bool:
        """Whether another loop runs through each of its tiles."""
        over_axis = [other for other in self._schedule.loops if other.axis is loop.axis]
        return len(over_axis) > 1 and loop is over_axis[0]

    def _block(self, loop: Loop, number: Value) -> Span:
        """Blocks are as long as the inner loop, and the last takes what is left."""
        builder, amounts = self._builder, self._frame.amounts
        inner = [other for other in self._schedule.loops if other.axis is loop.axis][-1]
        size = amounts.of(inner.extent)
        start = builder.binary("mul nuw nsw", number, size)
        if self._schedule.overlap and not varies(loop.extent):  # then a whole tile fits, and no short one is needed
            start = builder.intrinsic("umin", start, integer(loop.extent - inner.tile))
        length = builder.intrinsic("umin", builder.binary("sub", amounts.of(loop.extent), start), size)
        return Span(start, 0, loop.tile, length=length, unit=loop.extent)

    def _varying(self, loop: Loop, origin: Span, overlap: bool) -> VaryingLoop:
        limit = self._schedule.extents.get(loop.axis, loop.extent)
        return VaryingLoop(self._frame, loop, origin, limit, overlap, loop.axis is self._schedule.vector)

    def _tile(self, spans: Spans) -> None:
        tile = Tile(self._frame, self._schedule, spans, self._nest.writes)
        points = tile.points(spans)
        totals = [node for node in self._nest.nodes if isinstance(node, Total)]
        for buffer, index in self._schedule.warm:
            for point in points if buffer in self._frame.arguments else ():
                self._frame.memory.prefetch(tile.access(buffer, index, (), point).pointer)
        if totals:
            distinct = {tile.key(total, point): (total, point) for point in points for total in totals}
            Sums(self._frame, self._nest, self.loop, tile, list(distinct.values())).run(spans)
        abreast = self._schedule.abreast
        for at in range(0, len(points), abreast):
            self._finish(tile, points[at : at + abreast])

    def _finish(self, tile: Tile, points: Sequence[Point]) -> None:
        if len(points) > 1:
            for node in final_arithmetic(self._nest.stores):
                for point in points:
                    tile.value(node, point)
        for point in points:
            if self._nest.in_place:  # read everything before the first write
                for store in self._nest.stores:
                    tile.value(store.value, point)
            for store in self._nest.stores:
                tile.store(store, point)

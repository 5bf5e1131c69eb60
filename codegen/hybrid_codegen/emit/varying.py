"""Loops whose length is known only at run time: whole tiles first, and then short ones for the rest."""

from collections.abc import Callable

from hybrid_codegen.emit.builder import Value, integer
from hybrid_codegen.emit.tile import Frame, Span
from hybrid_codegen.kernel.nest import Loop
from hybrid_ir import varies

SpanBody = Callable[[Span], None]


class VaryingLoop:
    """It runs from `origin`, through its `length` positions if it has one. No position reaches `limit`.

    Where that is fixed and tiles may overlap, the loop is one block of a product, at least a whole tile long.
    """

    def __init__(self, frame: Frame, loop: Loop, origin: Span, limit: int, overlap: bool, in_lanes: bool) -> None:
        self._builder = frame.builder
        self._origin, self._limit, self._tile = origin, limit, loop.tile
        self._length = origin.length or frame.amounts.of(loop.extent)
        self._unit = origin.unit if origin.length else loop.extent
        has_rest = self._unit % loop.tile != 0
        self._short = loop.short if has_rest and (varies(limit) or not overlap) else 0
        # Where the short tile is as large as the whole one, it serves for all, unless that would mask every vector.
        self._has_whole = self._short < loop.tile or in_lanes
        self._overlaps = overlap and has_rest
        self._trips = self._divided(self._plus(self._length, loop.tile - 1), loop.tile)
        self._whole = self._count_whole(in_lanes) if self._has_whole else integer(0)

    def all_tiles(self, body: SpanBody, carry: list[Value] | None) -> None:
        edge = self._times(self._whole, self._tile)
        if self._has_whole:
            with self._builder.loop(integer(0), edge, self._tile, carry, exact=False) as start:
                body(self._whole_span(start))
        self._short_tiles(edge, self._length, body, carry)

    def one_tile(self, number: Value, body: SpanBody) -> None:
        """There are as many as whole tiles would make. A `number` past them does nothing."""
        builder = self._builder
        if self._has_whole:
            with builder.when(builder.binary("icmp ult", number, self._whole)):
                # Defined inside the branch, so that no load of a whole tile is hoisted out of it.
                body(self._whole_span(builder.here(f"mul nuw nsw {number}, {self._tile}", "i64")))
        if self._short:
            earlier = builder.binary("sub", number, self._whole)
            begin = builder.binary("add", self._times(self._whole, self._tile), self._times(earlier, self._short))
            is_last = builder.binary("icmp eq", self._plus(number, 1), self._trips)
            end = builder.select(is_last, self._length, self._plus(begin, self._short))
            is_short = builder.binary("icmp ult", earlier, builder.binary("sub", self._trips, self._whole))
            self._short_tiles(begin, builder.select(is_short, end, begin), body, None)

    def _count_whole(self, in_lanes: bool) -> Value:
        builder, tile = self._builder, self._tile
        if not self._overlaps:
            return self._divided(self._length, tile)
        whole = self._trips
        if not in_lanes:
            # As many tiles are short as still cover the length. The last one overlaps by what is spare even then.
            spare = builder.binary("sub", self._times(self._trips, tile), self._length)
            whole = builder.intrinsic("usub.sat", whole, self._divided(spare, tile - self._short))
        return builder.select(builder.binary("icmp slt", self._length, integer(tile)), integer(0), whole)

    def _whole_span(self, start: Value) -> Span:
        if self._overlaps:
            start = self._builder.intrinsic("umin", start, self._plus(self._length, -self._tile))
        return Span(self._from_origin(start), 0, self._tile, self._limit - self._tile)

    def _short_tiles(self, begin: Value, end: Value, body: SpanBody, carry: list[Value] | None) -> None:
        builder, size = self._builder, self._short
        if size:
            with builder.loop(begin, end, size, carry, exact=False) as start:
                count = builder.intrinsic("umin", builder.binary("sub", self._length, start), integer(size))
                is_full = size == 1 or (not self._overlaps and self._unit % size == self._tile % size == 0)
                reach = self._limit - (size if is_full else 1)
                body(Span(self._from_origin(start), 0, size, reach, None if is_full else count))

    def _from_origin(self, start: Value) -> Value:
        return self._builder.binary("add", self._origin.base, start) if self._origin.base else start

    def _plus(self, value: Value, number: int) -> Value:
        return self._builder.binary("add", value, integer(number)) if number else value

    def _times(self, value: Value, number: int) -> Value:
        return self._builder.binary("mul", value, integer(number)) if number != 1 else value

    def _divided(self, value: Value, number: int) -> Value:
        return self._builder.binary("udiv", value, integer(number)) if number != 1 else value

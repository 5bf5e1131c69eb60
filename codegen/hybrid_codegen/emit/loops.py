"""A kernel as one function over a range of tasks. `plan.KernelStep` gives its signature."""

import functools
from collections.abc import Callable, Sequence

from hybrid_codegen.emit import arithmetic
from hybrid_codegen.emit.builder import Builder, Value, integer, literal
from hybrid_codegen.emit.memory import Memory, advance, lane_mask, width_for
from hybrid_codegen.emit.tile import Frame, Point, Span, Tile, memory_type
from hybrid_codegen.kernel.expr import Apply, Axis, Total
from hybrid_codegen.kernel.nest import Kernel, Loop, Nest, Strips, final_arithmetic
from hybrid_codegen.target import Target
from hybrid_ir import reduction_identity

Spans = dict[Axis, Span]
Body = Callable[[Spans], None]
_START = Span(None, 0, 0)


def emit_kernel(kernel: Kernel, target: Target) -> str:
    builder = Builder()
    frame = Frame(builder, Memory(builder, target), {}, kernel.arguments)
    for number, (buffer, origin) in enumerate(kernel.arguments.items()):
        slot = advance(builder, Value("%operands", "ptr"), "ptr", integer(number))
        frame.pointers[buffer] = builder.here(f"load ptr, {slot}", "ptr"), origin
    begin, end = Value("%begin", "i64"), Value("%end", "i64")
    with builder.when(builder.binary("icmp slt", begin, end)), builder.loop(begin, end, 1) as task:
        if kernel.strips:
            _emit_strip(frame, kernel.nests, kernel.strips, task)
        else:
            _NestEmitter(frame, kernel.nests[0]).task(task, kernel.task_loops, kernel.serves_any_task_count)
    width = target.lanes * 32
    attributes = f'nounwind "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
    return builder.module(f"@{kernel.name}(ptr %operands, i64 %begin, i64 %end, ptr %scratch)", attributes)


def _overlapping_start(builder: Builder, number: Value, size: int, extent: int) -> Value:
    start = builder.binary("mul nuw nsw", number, integer(size))
    return builder.intrinsic("umin", start, integer(extent - size)) if extent % size else start


def _emit_strip(frame: Frame, nests: Sequence[Nest], strips: Strips, task: Value) -> None:
    builder = frame.builder
    row = _overlapping_start(builder, task, strips.height, strips.rows)
    offset = 0
    for buffer, size in strips.scratch.items():
        start = advance(builder, Value("%scratch", "ptr"), "i8", integer(offset))
        frame.pointers[buffer] = (
            advance(builder, start, memory_type(buffer), builder.binary("mul", row, integer(-size))),
            0,
        )
        offset += strips.bytes_of(buffer)
    written = dict.fromkeys(buffer for nest in nests for buffer in nest.writes)
    for nest in nests:
        for buffer in written:  # what one nest loaded says nothing about what the next will find
            pointer, first_element = frame.pointers[buffer]
            frame.pointers[buffer] = builder.pin(pointer), first_element
        first, *others = nest.schedule.loops
        per_row = first.extent // strips.rows
        origin = Span(builder.binary("mul", row, integer(per_row)), 0, 0, (strips.rows - strips.height) * per_row)
        loop = nest.schedule.first_loop_over(per_row * strips.height)
        emitter = _NestEmitter(frame, nest)
        rest = functools.partial(emitter.outer, others)
        emitter.loop(loop, {}, rest, nest.schedule.overlap, origin=origin)


class _NestEmitter:
    def __init__(self, frame: Frame, nest: Nest) -> None:
        self._frame = frame
        self._builder = frame.builder
        self._nest = nest
        self._schedule = nest.schedule

    def task(self, task: Value, count: int, any_count: bool) -> None:
        """The first `count` loops take their positions from the task's number."""
        builder, loops, numbers = self._builder, self._schedule.loops, []
        for loop in reversed(loops[1:count]):
            numbers.append(builder.binary("urem", task, integer(loop.trips)))
            task = builder.binary("udiv", task, integer(loop.trips))
        numbers = [task, *reversed(numbers)][:count]
        if any_count:
            axis, extent, tile = loops[0]
            first = Span(_overlapping_start(builder, task, tile, extent), 0, tile, extent - tile)
            self._place(loops[1:], numbers[1:], {axis: first})
        else:
            self._place(loops, numbers, {})

    def _place(self, loops: Sequence[Loop], numbers: Sequence[Value], spans: Spans) -> None:
        if not numbers:
            return self.outer(loops, spans)
        builder, (axis, extent, tile), number = self._builder, loops[0], numbers[0]

        def inner(span: Span) -> None:
            if outer := spans.get(axis):
                bases = [base for base in (outer.base, span.base) if base]
                base = builder.binary("add", *bases) if len(bases) == 2 else next(iter(bases), None)
                span = Span(base, outer.start + span.start, span.size, outer.reach + span.reach)
            self._place(loops[1:], numbers[1:], {**spans, axis: span})

        whole, tail = divmod(extent, tile)
        if extent == tile:
            return inner(Span(None, 0, tile))
        if not tail or self._schedule.overlap:
            return inner(Span(_overlapping_start(builder, number, tile, extent), 0, tile, extent - tile))
        with builder.when(builder.binary("icmp ult", number, integer(whole))):
            # Defined inside the branch, so that no load of a whole tile is hoisted out of it.
            inner(Span(builder.here(f"mul nuw nsw {number}, {tile}", "i64"), 0, tile, (whole - 1) * tile))
        with builder.when(builder.binary("icmp eq", number, integer(whole))):
            return inner(Span(None, whole * tile, tail))

    def outer(self, loops: Sequence[Loop], spans: Spans) -> None:
        if loops:
            rest, origin = functools.partial(self.outer, loops[1:]), spans.get(loops[0].axis, _START)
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
        origin: Span = _START,
    ) -> None:
        builder, (axis, extent, tile) = self._builder, loop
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

    def _tile(self, spans: Spans) -> None:
        tile = Tile(self._frame, self._schedule, spans, self._nest.writes)
        points = tile.points(spans)
        totals = [node for node in self._nest.nodes if isinstance(node, Total)]
        for buffer, index in self._schedule.warm:
            for point in points if buffer in self._frame.arguments else ():
                self._frame.memory.prefetch(tile.access(buffer, index, (), point).pointer)
        if totals:
            distinct = {tile.key(total, point): (total, point) for point in points for total in totals}
            self._reduce(tile, spans, list(distinct.values()))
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

    def _reduce(self, tile: Tile, spans: Spans, sums: Sequence[tuple[Total, Point]]) -> None:
        builder, schedule = self._builder, self._schedule
        along = next((loop for loop in schedule.reduction if loop.axis is schedule.vector), None)
        # Along a vector reduction, each vector of the tile has a sum of its own.
        ways = -(-along.tile // schedule.lanes) if along else 1
        carry = []
        for total, point in sums:
            active = min(along.tile, schedule.lanes) if along else tile.active(point) * (schedule.vector in total.axes)
            identity = literal(reduction_identity(total.op, total.dtype), total.dtype)
            carry += [builder.splat(identity, width_for(active))] * ways

        def step(spans: Spans) -> None:
            inner = Tile(self._frame, schedule, spans, self._nest.writes)
            for buffer, index in schedule.prefetch:
                self._frame.memory.prefetch(inner.access(buffer, index, (), {}).pointer)
            for offsets in inner.points(loop.axis for loop in schedule.reduction):
                way = offsets[along.axis] // schedule.lanes if along else 0
                for number, (total, point) in enumerate(sums):
                    at = number * ways + way
                    carry[at] = self._accumulate(inner, total, {**point, **offsets}, carry[at], along is not None)

        def descend(loops: Sequence[Loop], spans: Spans) -> None:
            if loops:
                self.loop(loops[0], spans, functools.partial(descend, loops[1:]), carry=carry)
            else:
                step(spans)

        descend(schedule.reduction, spans)
        for number, (total, point) in enumerate(sums):
            parts = carry[number * ways : (number + 1) * ways]
            tile.define(total, point, self._collapse(total, parts) if along else parts[0])

    def _accumulate(self, tile: Tile, total: Total, point: Point, partial: Value, in_lanes: bool) -> Value:
        builder, (body,) = self._builder, total.operands
        product = total.op == "add" and isinstance(body, Apply) and body.op == "product"
        operands = [tile.value(x, point) for x in (body.operands if product else [body])]
        operands = [builder.splat(self._frame.memory.resize(x, partial.lanes), partial.lanes) for x in operands]
        operands = [*operands, partial] if product else [partial, *operands]
        result = arithmetic.compute(builder, "fma" if product else total.op, total.dtype, operands)
        if in_lanes and tile.active(point) < partial.lanes:
            return builder.select(lane_mask(tile.active(point), partial.lanes), result, partial)
        return result

    def _collapse(self, total: Total, parts: Sequence[Value]) -> Value:
        def combine(a: Value, b: Value) -> Value:
            return arithmetic.compute(self._builder, total.op, total.dtype, [a, b])

        vector = functools.reduce(combine, parts)
        while vector.lanes > 1:
            half = vector.lanes // 2
            vector = combine(*(self._builder.shuffle(vector, None, range(at, at + half)) for at in (0, half)))
        return self._builder.extract(vector, 0)

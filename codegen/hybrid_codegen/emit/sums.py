"""The reduction of one tile: its sums stay in registers through the reduction's loops."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from hybrid_codegen.emit import arithmetic, dots
from hybrid_codegen.emit.builder import Builder, Value, integer, literal, vector_type
from hybrid_codegen.emit.memory import width_for
from hybrid_codegen.emit.tile import START, Frame, Point, Span, Spans, Tile
from hybrid_codegen.kernel.dots import Dot, links_of
from hybrid_codegen.kernel.expr import Apply, Total
from hybrid_codegen.kernel.nest import Loop, Nest
from hybrid_ir import reduction_identity, varies


class EmitLoop(Protocol):
    def __call__(
        self, loop: Loop, spans: Spans, body: Callable[[Spans], None], *, carry: list[Value], origin: Span
    ) -> None: ...


def _converted(builder: Builder, value: Value, scalar: str) -> Value:
    if value.scalar == scalar:
        return value
    operation = "fpext" if scalar == "double" else "fptrunc"
    return builder.here(f"{operation} {value} to {vector_type(scalar, value.lanes)}", scalar, value.lanes)


class Sums:
    """Each of `sums` is a total at one point of `tile`, where `run` defines it."""

    def __init__(
        self, frame: Frame, nest: Nest, emit_loop: EmitLoop, tile: Tile, sums: Sequence[tuple[Total, Point]]
    ) -> None:
        self._frame, self._builder, self._emit_loop = frame, frame.builder, emit_loop
        self._nest, self._tile, self._sums = nest, tile, sums
        self._schedule = schedule = nest.schedule
        self._along = along = next((loop for loop in schedule.reduction if loop.axis is schedule.vector), None)
        # Along a vector reduction, each vector of the tile has a sum of its own.
        self._ways = -(-along.tile // schedule.lanes) if along else 1
        self._carry: list[Value] = []
        for total, point in sums:
            active = min(along.tile, schedule.lanes) if along else tile.active(point) * (schedule.vector in total.axes)
            identity = literal(
                reduction_identity("max" if total.op == "larger" else total.op, total.dtype), total.dtype
            )
            self._carry += [self._builder.splat(identity, width_for(active))] * self._ways
        varying = [loop for loop in schedule.reduction if varies(loop.extent)]
        rounds = all(total.op == "add" and total.dtype.kind == "f" for total, _ in sums)
        self._in_blocks = varying[-1] if varying and rounds else None
        chains = [[(link, point) for link in links_of(total)] for total, point in sums]
        self._links = [link for step in itertools.zip_longest(*chains) for link in step if link]
        self._zeros = list(self._carry)
        self._set_aside: list[Value] = []

    def run(self, spans: Spans) -> None:
        builder, carry, ways = self._builder, self._carry, self._ways
        if self._in_blocks:
            self._set_aside = [builder.stack(vector_type("double", zero.lanes), 1) for zero in self._zeros]
            carry += [integer(0), integer(0, "i1")]
        self._descend(self._schedule.reduction, spans)
        if self._in_blocks:
            _, has_set_aside = carry.pop(-2), carry.pop()
            with builder.when(has_set_aside, carry):
                wide = self._with_set_aside(integer(1, "i1"))
                carry[:] = [_converted(builder, x, zero.scalar) for x, zero in zip(wide, self._zeros, strict=True)]
        for number, (total, point) in enumerate(self._sums):
            parts = carry[number * ways : (number + 1) * ways]
            self._tile.define(total, point, self._collapse(total, parts) if self._along else parts[0])

    def _descend(self, loops: Sequence[Loop], spans: Spans) -> None:
        if not loops:
            self._step(spans)
        elif loops[0] is self._in_blocks:
            self._blocks(loops, spans)
        else:
            self._emit_loop(
                loops[0], spans, functools.partial(self._descend, loops[1:]), carry=self._carry, origin=START
            )

    def _blocks(self, loops: Sequence[Loop], spans: Spans) -> None:
        """Rounding errors grow with a sum's length, which may be any. So a long sum is set aside, in float64.

        The last two carried values count the steps since then, and say whether it has happened yet.
        """
        builder, carry, (loop, *inner) = self._builder, self._carry, loops
        steps = math.prod(x.extent if x is not self._along else x.trips for x in inner)
        longest = max(self._schedule.longest_sum // steps, 1) * (loop.tile if loop is self._along else 1)
        size, length = -(-longest // loop.tile) * loop.tile, self._frame.amounts.of(loop.extent)
        with builder.loop(integer(0), length, size, carry, exact=False) as start:
            count = builder.intrinsic("umin", builder.binary("sub", length, start), integer(size))
            origin = Span(start, 0, size, length=count, unit=loop.extent)
            taken, has_set_aside = builder.binary("add", carry.pop(-2), count), carry.pop()
            self._emit_loop(loop, spans, functools.partial(self._descend, inner), carry=carry, origin=origin)
            carry += [taken, has_set_aside]
            with builder.when(builder.binary("icmp uge", taken, integer(size)), carry):
                for place, total in zip(self._set_aside, self._with_set_aside(has_set_aside), strict=True):
                    builder.effect(f"store {total}, {place}")
                carry[:] = [*self._zeros, integer(0), integer(1, "i1")]

    def _with_set_aside(self, exists: Value) -> list[Value]:
        """For inside a branch, which nothing here leaves."""
        builder, totals = self._builder, []
        for place, part in zip(self._set_aside, self._carry, strict=False):
            earlier = builder.here(f"load {vector_type('double', part.lanes)}, {place}", "double", part.lanes)
            earlier = builder.select(exists, earlier, earlier._replace(text="zeroinitializer", depth=0))
            totals.append(builder.binary("fadd", earlier, _converted(builder, part, "double")))
        return totals

    def _step(self, spans: Spans) -> None:
        schedule, along, carry = self._schedule, self._along, self._carry
        inner = Tile(self._frame, schedule, spans, self._nest.writes)
        is_short = any(spans[loop.axis].size == loop.short < loop.tile for loop in schedule.loops)
        for buffer, index in (is_short and schedule.short_prefetch) or schedule.prefetch:
            self._frame.memory.prefetch(inner.access(buffer, index, (), {}).pointer)
        for offsets in inner.points(loop.axis for loop in schedule.reduction):
            way = offsets[along.axis] // schedule.lanes if along else 0
            # Step by step, so that the operands of only one step of a run need registers.
            for link, point in self._links:
                inner.value(link, {**point, **offsets})
            for number, (total, point) in enumerate(self._sums):
                at = number * self._ways + way
                carry[at] = self._accumulate(inner, total, {**point, **offsets}, carry[at])

    def _accumulate(self, tile: Tile, total: Total, point: Point, partial: Value) -> Value:
        builder, (body,) = self._builder, total.operands
        product = total.op == "add" and isinstance(body, Apply) and (body.op == "product" or isinstance(body, Dot))
        operands = [tile.value(x, point) for x in (body.operands if product else [body])]
        operands = [builder.splat(self._frame.memory.resize(x, partial.lanes), partial.lanes) for x in operands]
        operands = [*operands, partial] if product else [partial, *operands]
        if isinstance(body, Dot):
            result = dots.compute(builder, self._frame.memory, body.op, operands)
        else:
            result = arithmetic.compute(builder, "fma" if product else total.op, total.dtype, operands)
        mask = tile.lanes_in_use(point, partial.lanes) if self._along else None
        return builder.select(mask, result, partial) if mask else result

    def _collapse(self, total: Total, parts: Sequence[Value]) -> Value:
        def combine(a: Value, b: Value) -> Value:
            return arithmetic.compute(self._builder, total.op, total.dtype, [a, b])

        vector = functools.reduce(combine, parts)
        while vector.lanes > 1:
            half = vector.lanes // 2
            vector = combine(*(self._builder.shuffle(vector, None, range(at, at + half)) for at in (0, half)))
        return self._builder.extract(vector, 0)

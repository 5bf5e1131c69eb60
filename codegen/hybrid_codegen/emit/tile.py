"""Evaluates expressions at the unrolled points of one tile."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from hybrid_codegen.emit import arithmetic, dots
from hybrid_codegen.emit.amounts import Amounts
from hybrid_codegen.emit.builder import Builder, Value, integer, integers, literal, scalar_type
from hybrid_codegen.emit.memory import Access, Memory, advance, lane_mask, width_for
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.dots import OPERATIONS
from hybrid_codegen.kernel.expr import (
    BOOL,
    Apply,
    Axis,
    Buffer,
    Clamp,
    Const,
    Expr,
    Guard,
    Index,
    InRange,
    Load,
    Patched,
    Position,
    storage_dtype,
)
from hybrid_codegen.kernel.extents import by_sign
from hybrid_codegen.kernel.nest import Schedule, Store
from hybrid_ir import DType, Extent, at_least

# An offset into the tile along each axis. On the vector axis it is that of the first lane.
Point = Mapping[Axis, int]
_OUTERMOST_FIRST = operator.attrgetter("lanes", "depth")


class Span(NamedTuple):
    """Where the tile lies along one axis: `size` positions from `base + start`, for `0 <= base <= reach`.

    With a `length`, only so many of them exist, and none of those lies past `reach`. `unit` divides that length.
    """

    base: Value | None
    start: int
    size: int
    reach: int = 0
    length: Value | None = None
    unit: int = 1


Spans = dict[Axis, Span]
START = Span(None, 0, 0)


class Frame(NamedTuple):
    """What all the nests of a kernel share. A buffer's pointer is at the element that its number gives."""

    builder: Builder
    amounts: Amounts
    memory: Memory
    pointers: dict[Buffer, tuple[Value, int]]
    arguments: Collection[Buffer]  # the other buffers are scratch


def memory_type(buffer: Buffer) -> str:
    return _memory_type(buffer.dtype)


@functools.cache
def _memory_type(dtype: DType) -> str:
    return "i8" if dtype == BOOL else scalar_type(storage_dtype(dtype))


class Tile:
    def __init__(
        self, frame: Frame, schedule: Schedule, spans: Mapping[Axis, Span], written: Collection[Buffer]
    ) -> None:
        self._written = written
        self._frame = frame
        self._builder = frame.builder
        self._schedule = schedule
        self._spans = spans
        self._unrolled = [axis for axis, span in spans.items() if span.size > 1]
        self._values: dict[tuple[Expr, tuple[int, ...]], Value] = {}
        # The points of a tile differ by constants, so they share all the rest of an address.
        self._products: dict[tuple[Value, int], Value] = {}
        self._bases: dict[tuple[Value, ...], Value] = {}

    def points(self, axes: Iterable[Axis]) -> list[dict[Axis, int]]:
        """The shortest side varies fastest, so that its operands are the ones held in registers."""
        vector, lanes = self._schedule.vector, self._schedule.lanes
        offsets = {axis: range(0, self._spans[axis].size, lanes if axis is vector else 1) for axis in axes}
        order = sorted(offsets, key=lambda axis: -len(offsets[axis]))
        return [dict(zip(order, point, strict=True)) for point in itertools.product(*map(offsets.__getitem__, order))]

    def active(self, point: Point) -> int:
        """The lanes in use at a point. 0 where the code is scalar."""
        vector = self._schedule.vector
        if vector is None or vector not in point:
            return 0
        return min(self._schedule.lanes, self._spans[vector].size - point[vector])

    def lanes_in_use(self, point: Point, lanes: int) -> Value | None:
        """A mask for a vector of so many lanes, or None if all are in use."""
        active = self.active(point)
        return self._counted_lanes(lanes) or (lane_mask(active, lanes) if active < lanes else None)

    def _counted_lanes(self, lanes: int) -> Value | None:
        """The mask of a short tile along the vector axis, which is one vector."""
        vector = self._schedule.vector
        if not (vector and (count := self._spans[vector].length)):
            return None
        builder = self._builder
        limit = builder.splat(builder.convert("trunc", count, "i32"), lanes)
        return builder.binary("icmp slt", integers(range(lanes), "i32"), limit)

    def key(self, expr: Expr, point: Point) -> tuple[Expr, tuple[int, ...]]:
        return expr, tuple([point[axis] for axis in self._unrolled if axis in expr.axes])

    def define(self, expr: Expr, point: Point, value: Value) -> None:
        self._values[self.key(expr, point)] = value

    def value(self, expr: Expr, point: Point) -> Value:
        """A scalar if `expr` does not vary along the vector axis."""
        key = self.key(expr, point)
        value = self._values.get(key)
        if value is None:
            value = self._values[key] = self._evaluate(expr, point)
        return value

    def _evaluate(self, expr: Expr, point: Point) -> Value:
        builder = self._builder
        if isinstance(expr, Const):
            return literal(expr.value, expr.dtype)
        if isinstance(expr, Load):
            value = self._load(expr, point)
            return builder.binary("icmp ne", value, self._like(0, value)) if expr.dtype == BOOL else value
        if isinstance(expr, Position):
            return self._position(expr.index, point)
        if isinstance(expr, InRange):
            return self._guard((expr,), point) or integer(1, "i1")
        operands = [self.value(operand, point) for operand in expr.operands]
        if isinstance(expr, Clamp):
            above = builder.intrinsic("smax", operands[0], self._like(0, operands[0]))
            inside = builder.intrinsic("smin", above, self._like(expr.extent - 1, above))
            return inside if inside.scalar == "i64" else builder.convert("sext", inside, "i64")
        assert isinstance(expr, Apply)
        if expr.op == "cast":
            return arithmetic.cast(builder, operands[0], expr.operands[0].dtype, expr.dtype)
        if expr.op == "widen" and self._frame.memory.target.converts_float16:
            return builder.convert("fpext", builder.convert("bitcast", operands[0], "half"), "float")
        if expr.op == "widen":
            return self.value(maths.widened_in_steps(expr.operands[0]), point)
        if expr.op == "extend":
            return dots.extended(builder, self._frame.memory.target, operands[0])
        if expr.op == "bitcast":
            return builder.convert("bitcast", operands[0], scalar_type(expr.dtype))
        lanes = max(operand.lanes for operand in operands)
        operands = [builder.splat(operand, lanes) for operand in operands]
        if isinstance(expr, Patched):
            return arithmetic.patched(builder, expr.op, expr.dtype, *operands)
        if expr.op in OPERATIONS:
            return dots.compute(builder, self._frame.memory, expr.op, operands)
        return arithmetic.compute(builder, expr.op, expr.operands[-1].dtype, operands)

    def _like(self, number: int, value: Value) -> Value:
        scalar = self._frame.amounts.of(number) if isinstance(number, Extent) else integer(number, value.scalar)
        return self._builder.splat(scalar, value.lanes)

    def _row(self, base: Value, count: Value, offset: int) -> Value:
        """A short tile repeats its last row in place of those that it lacks."""
        builder = self._builder
        last = builder.binary("sub", count, integer(1))
        return builder.binary("add", base, builder.intrinsic("umin", last, integer(offset)))

    def _parts(self, index: Index, point: Point, origin: int = 0) -> tuple[list[Value], int, int]:
        """An index as run-time parts from the outermost loop in, a constant, and the step from lane to lane."""
        parts, constant = [], index.constant - origin
        for term, factor in index.terms.items():
            if isinstance(term, Clamp):
                base: Value | None = self.value(term, point)
            elif span := self._spans.get(term):
                base, offset = span.base, point.get(term, 0)
                if base and span.length and offset:
                    base, offset = self._row(base, span.length, offset), 0
                constant += factor * (span.start + offset)
            else:
                continue
            if base:
                parts.append(self._scaled(base, factor))
        if isinstance(constant, Extent):
            # Points that differ by a plain integer then share their base.
            plain = constant.polynomial.get((), 0)
            parts.append(self._frame.amounts.of(constant - plain))
            constant = plain
        vector = self._schedule.vector
        stride = index.terms.get(vector, 0) if vector and vector in point else 0
        return sorted(parts, key=_OUTERMOST_FIRST), constant, stride

    def _scaled(self, value: Value, factor: int) -> Value:
        if factor != 1 and (value, factor) not in self._products:
            self._products[value, factor] = self._builder.binary("mul nsw", value, self._like(factor, value))
        return value if factor == 1 else self._products[value, factor]

    def _position(self, index: Index, point: Point) -> Value:
        parts, constant, stride = self._parts(index, point)
        lanes = width_for(self.active(point))
        last = self._frame.memory.ramp(constant, stride, lanes) if stride else integer(constant)
        return functools.reduce(self._widened(functools.partial(self._builder.binary, "add")), [*parts, last])

    def _widened(self, combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
        splat = self._builder.splat
        return lambda a, b: combine(splat(a, b.lanes), splat(b, a.lanes))

    def _guard(self, guard: Guard, point: Point) -> Value | None:
        checks = []
        for check in guard:
            low, high = self._bounds(check.index, point)
            if not (at_least(low, 0) and at_least(check.extent, high + 1)):
                position = self._position(check.index, point)
                checks.append(self._builder.binary("icmp ult", position, self._like(check.extent, position)))
        checks.sort(key=lambda check: check.lanes)
        both = self._widened(functools.partial(self._builder.binary, "and"))
        return functools.reduce(both, checks) if checks else None

    def _bounds(self, index: Index, point: Point) -> tuple[int, int]:
        low = high = index.constant
        for term, factor in index.terms.items():
            if isinstance(term, Clamp):
                first, last = 0, term.extent - 1
            elif term in self._spans and self._spans[term].length:
                first, last = 0, self._spans[term].reach
            elif term in self._spans:
                first = self._spans[term].start + point[term]
                last = first + self._spans[term].reach + (self.active(point) - 1) * (term is self._schedule.vector)
            else:
                continue
            rising, falling = by_sign(factor)
            low, high = low + first * rising + last * falling, high + last * rising + first * falling
        return low, high

    def access(self, buffer: Buffer, index: Index, guard: Guard, point: Point) -> Access:
        (pointer, origin), scalar = self._frame.pointers[buffer], memory_type(buffer)
        parts, constant, stride = self._parts(index, point, origin)
        check = self._guard(guard, point) if guard else None
        varying = [part for part in parts if part.lanes]
        if varying and stride:
            varying.append(self._frame.memory.ramp(0, stride, varying[0].lanes))
        steps = [part for part in parts if not part.lanes]
        key = (pointer, *steps)
        if key not in self._bases:
            for step in steps:
                pointer = advance(self._builder, pointer, scalar, step)
            self._bases[key] = self._builder.opaque(pointer) if steps else pointer
        pointer = self._bases[key]
        for part in (integer(constant), *varying):
            pointer = advance(self._builder, pointer, scalar, part)
        vector = stride or varying or (check and check.lanes)
        active = self.active(point) if vector else 0
        if active and (mask := self._counted_lanes(width_for(active))):
            check = self._builder.binary("and", self._builder.splat(check, mask.lanes), mask) if check else mask
        return Access(pointer, scalar, stride, active, check)

    def _reading(self, load: Load, point: Point) -> Access:
        access = self.access(load.buffer, load.index, load.guard, point)
        if not load.is_one_element:
            group = load.dtype.itemsize // load.buffer.dtype.itemsize
            access = access._replace(scalar=scalar_type(load.dtype), stride=access.stride // group)
        # An index into an axis that may be empty must not leave the loop that then takes no step.
        may_miss = any(isinstance(term, Clamp) and not at_least(term.extent, 1) for term in load.index.terms)
        stays = may_miss or load.buffer in self._written
        return access._replace(pointer=self._builder.pin(access.pointer)) if stays else access

    def _load(self, load: Load, point: Point) -> Value:
        memory, across = self._frame.memory, self._schedule.across
        access = self._reading(load, point)
        fill = literal(load.fill, load.dtype)._replace(scalar=access.scalar)
        regular = not (load.guard or access.pointer.lanes or load.dtype == BOOL) and load.is_one_element
        if not (across and regular and access.stride not in (0, 1) and load.index.stride(across) == 1):
            return memory.load(access, fill)
        if 1 in (self._spans[across].size, access.active):
            return memory.load(access, fill)
        corner, size = self._reading(load, {**point, across: 0}), self._spans[across].size
        starts = [memory.lane_pointer(corner, lane) for lane in range(access.active)]
        rows = [memory.load(Access(start, fill.scalar, 1, size), fill) for start in starts]
        columns = memory.transpose(rows, width_for(access.active))
        for offset in range(size):
            self.define(load, {**point, across: offset}, columns[offset])
        return columns[point[across]]

    def store(self, store: Store, point: Point) -> None:
        access = self.access(store.buffer, store.index, store.guard, point)
        value = self._builder.splat(self.value(store.value, point), width_for(access.active))
        if value.scalar != access.scalar:
            value = self._builder.convert("zext", value, access.scalar)
        self._frame.memory.store(access, value)

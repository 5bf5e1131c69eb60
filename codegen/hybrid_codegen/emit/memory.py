"""Loads and stores of one vector. Only the bytes of active, unguarded lanes are ever touched."""

from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.emit.amounts import Amounts
from hybrid_codegen.emit.builder import Builder, Value, integer, integers, vector_type
from hybrid_codegen.kernel.schedule import is_shuffled
from hybrid_codegen.target import Target
from hybrid_ir import varies


class Access(NamedTuple):
    pointer: Value  # of the first lane, or a vector of them
    scalar: str
    stride: int = 0
    active: int = 0  # lanes in use; 0 for a scalar
    guard: Value | None = None  # one truth value, or one per lane


def width_for(active: int) -> int:
    return active and 1 << (active - 1).bit_length()


def advance(builder: Builder, pointer: Value, scalar: str, offset: Value) -> Value:
    if offset.text == "0":
        return pointer
    lanes = max(pointer.lanes, offset.lanes)
    return builder.pure(f"getelementptr {scalar}, {pointer}, {offset}", "ptr", lanes, pointer, offset)


def lane_mask(active: int, lanes: int) -> Value:
    return integers([int(lane < active) for lane in range(lanes)], "i1")


class Memory:
    def __init__(self, builder: Builder, amounts: Amounts, target: Target) -> None:
        self._builder = builder
        self._amounts = amounts
        self.target = target
        self._discard: Value | None = None

    def load(self, access: Access, fill: Value) -> Value:
        builder, (pointer, scalar, stride, active, guard) = self._builder, access
        lanes = width_for(active)
        if self._irregular(access):
            pointers, mask = self._pointers(access), self._mask(access) or lane_mask(lanes, lanes)
            return self._masked_load("gather", pointers, mask, builder.splat(fill, lanes))
        # A masked access to an unmapped page is very slow, so a failing guard points elsewhere where it can.
        if guard and not guard.lanes:
            if active and stride != 1:
                return self.load(access._replace(guard=builder.splat(guard, lanes)), fill)
            pointer = builder.select(guard, pointer, builder.table(builder.splat(fill, self.target.lanes)))
            access = access._replace(pointer=pointer, guard=None)
        if not active or stride == 1:
            if partial := self._mask(access):
                return self._masked_load("load", pointer, partial, builder.splat(fill, lanes))
            return builder.pure(f"load {vector_type(scalar, lanes)}, {pointer}, align 1", scalar, lanes, pointer)
        if is_shuffled(stride):
            first = min(stride, 0) * (active - 1)
            span = Access(advance(builder, pointer, scalar, integer(first)), scalar, 1, abs(stride) * (active - 1) + 1)
            picks = [min(lane, active - 1) * stride - first for lane in range(lanes)]
            return builder.shuffle(self.load(span, fill), None, picks)
        vector = Value("zeroinitializer", scalar, lanes)
        for lane in range(active):
            element = self.load(Access(self.lane_pointer(access, lane), scalar), fill)
            vector = builder.insert(vector, element, lane)
        return vector

    def store(self, access: Access, value: Value) -> None:
        builder, (pointer, scalar, stride, active, guard) = self._builder, access
        if self._irregular(access) or (guard and active and stride != 1):
            mask = self._mask(access) or lane_mask(value.lanes, value.lanes)
            self._masked_store("scatter", self._pointers(access), mask, value)
        elif active and stride != 1:
            for lane in range(active):
                self.store(Access(self.lane_pointer(access, lane), scalar), builder.extract(value, lane))
        elif guard and not guard.lanes:
            self._discard = self._discard or builder.stack("i64", self.target.lanes)
            self.store(access._replace(pointer=builder.select(guard, pointer, self._discard), guard=None), value)
        elif partial := self._mask(access):
            self._masked_store("store", pointer, partial, value)
        else:
            builder.effect(f"store {value}, {pointer}, align 1")

    def lane_pointer(self, access: Access, lane: int) -> Value:
        return advance(self._builder, access.pointer, access.scalar, self._amounts.of(lane * access.stride))

    def ramp(self, first: int, stride: int, lanes: int) -> Value:
        """A vector of integers that lie `stride` apart."""
        if not varies(first, stride):
            return integers([first + stride * lane for lane in range(lanes)], "i64")
        builder = self._builder
        start, step = (builder.splat(self._amounts.of(extent), lanes) for extent in (first, stride))
        return builder.binary("add", start, builder.binary("mul", step, integers(range(lanes), "i64")))

    def prefetch(self, pointer: Value) -> None:
        """Into the second-level cache."""
        hint = [pointer, *(integer(n, "i32") for n in (0, 2, 1))]
        self._builder.effect(self._builder.call_text("llvm.prefetch.p0", "void", hint))

    def transpose(self, rows: Sequence[Value], lanes: int) -> list[Value]:
        """The columns of a square whose missing rows are zero, each cut to `lanes` lanes."""
        builder, size = self._builder, max(lanes, rows[0].lanes)
        square = [self.resize(row, size) for row in rows]
        square += [Value("zeroinitializer", rows[0].scalar, size)] * (size - len(rows))
        half = size // 2
        low = [lane // 2 + size * (lane % 2) for lane in range(size)]
        for _ in range(size.bit_length() - 1):
            square = [
                self._settled(builder.shuffle(square[row], square[row + half], [lane + start for lane in low]))
                for row in range(half)
                for start in (0, half)
            ]
        return [self.resize(column, lanes) for column in square]

    def _settled(self, vector: Value) -> Value:
        """The same value, past which LLVM does not look. It would take long to find that no shuffles can merge."""
        return self._builder.intrinsic("arithmetic.fence", vector) if vector.scalar in ("float", "double") else vector

    def resize(self, vector: Value, lanes: int) -> Value:
        if vector.lanes in (0, lanes):
            return vector
        return self._builder.shuffle(vector, None, [min(lane, vector.lanes - 1) for lane in range(lanes)])

    @staticmethod
    def _irregular(access: Access) -> bool:
        return bool(access.pointer.lanes or (access.guard and access.guard.lanes and access.stride != 1))

    def _pointers(self, access: Access) -> Value:
        if access.pointer.lanes:
            return access.pointer
        steps = self.ramp(0, access.stride, width_for(access.active))
        return advance(self._builder, access.pointer, access.scalar, steps)

    def _mask(self, access: Access) -> Value | None:
        lanes = width_for(access.active)
        guard = access.guard and self._builder.splat(access.guard, lanes)
        if guard and access.scalar == "i64" and lanes == self.target.lanes:
            guard = self._hidden(guard)
        if access.active == lanes:
            return guard
        tail = lane_mask(access.active, lanes)
        return self._builder.binary("and", guard, tail) if guard else tail

    def _hidden(self, mask: Value) -> Value:
        """For a vector of two registers. Where LLVM 22 finds that one's mask is all false, it loads it whole."""
        builder = self._builder
        bits = self._settled(builder.convert("bitcast", builder.convert("sext", mask, "i32"), "float"))
        return builder.binary("icmp slt", builder.convert("bitcast", bits, "i32"), integers([0] * mask.lanes, "i32"))

    def _masked_load(self, kind: str, pointer: Value, mask: Value, fill: Value) -> Value:
        function = f"llvm.masked.{kind}.{fill.mangled}.{pointer.mangled}"
        text = self._builder.call_text(function, fill.type, [pointer, mask, fill], pointer)
        return self._builder.pure(text, fill.scalar, fill.lanes, pointer, mask)

    def _masked_store(self, kind: str, pointer: Value, mask: Value, value: Value) -> None:
        function = f"llvm.masked.{kind}.{value.mangled}.{pointer.mangled}"
        self._builder.effect(self._builder.call_text(function, "void", [value, pointer, mask], pointer))

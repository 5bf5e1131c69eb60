"""Writes one LLVM function as text.

A pure instruction goes into the outermost loop that has all its operands, and is written only once there. That gives
loop-invariant code motion and common subexpressions without LLVM's optimiser, which would double the compile time.
Loads count as pure, so a load from memory that the kernel writes must go through a pointer from `pin`.
"""

import contextlib
import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybrid_ir import DType

_SCALARS = {
    "f": "float",
    "d": "double",
    "?": "i1",
    **{char: f"i{8 * np.dtype(char).itemsize}" for char in "bBhHiIlLqQ"},
}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


class Value(NamedTuple):
    text: str
    scalar: str  # LLVM's name for the element type
    lanes: int = 0  # 0 for a scalar
    depth: int = 0  # of the scope that defines it

    @property
    def type(self) -> str:
        return vector_type(self.scalar, self.lanes)

    @property
    def mangled(self) -> str:
        return (f"v{self.lanes}" if self.lanes else "") + _MANGLED.get(self.scalar, self.scalar)

    def __str__(self) -> str:
        text, scalar, lanes, _ = self
        return f"<{lanes} x {scalar}> {text}" if lanes else f"{scalar} {text}"


def vector_type(scalar: str, lanes: int) -> str:
    return f"<{lanes} x {scalar}>" if lanes else scalar


def scalar_type(dtype: DType) -> str:
    return _SCALARS[dtype.char]


@functools.lru_cache(maxsize=4096)
def integer(value: int, scalar: str = "i64") -> Value:
    return Value(str(value), scalar)


def integers(values: Sequence[int], scalar: str) -> Value:
    return Value(f"<{', '.join(f'{scalar} {value}' for value in values)}>", scalar, len(values))


def literal(value: float, dtype: DType) -> Value:
    if dtype.kind != "f":
        return Value(str(int(value)), scalar_type(dtype))
    return _float_literal(float(value).hex(), dtype)


@functools.lru_cache(maxsize=1024)
def _float_literal(digits: str, dtype: DType) -> Value:
    """By its digits, since the zeros of both signs are one key."""
    with np.errstate(over="ignore"):
        exact = float(dtype.type(float.fromhex(digits)))
    return Value("0x" + struct.pack(">d", exact).hex(), scalar_type(dtype))


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Builder:
    def __init__(self) -> None:
        self._scopes = [_Scope()]
        self._names = itertools.count()
        self._globals: dict[str, str] = {}  # declarations, by name

    def pure(self, text: str, scalar: str, lanes: int, *operands: Value) -> Value:
        depth = 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        scope = self._scopes[depth]
        value = scope.known.get(text)
        if value is None:
            scope.known[text] = value = Value(f"%v{next(self._names)}", scalar, lanes, depth)
            scope.lines.append(f"{value.text} = {text}")
        return value

    def here(self, text: str, scalar: str, lanes: int = 0) -> Value:
        """An instruction that neither moves nor merges."""
        value = self._fresh(scalar, lanes)
        self.effect(f"{value.text} = {text}")
        return value

    def pin(self, pointer: Value) -> Value:
        """The same address. A load from it stays after this point, and merges with none before it."""
        return self.here(f"getelementptr i8, {pointer}, i64 0", "ptr", pointer.lanes)

    def opaque(self, pointer: Value) -> Value:
        """The same address, with nothing known of how it was made.

        LLVM's strength reduction then weighs this one address, and not each that lies at a fixed distance from it.
        That took nearly half of its time.
        """
        return self.pure(f"freeze {pointer}", "ptr", 0, pointer)

    def effect(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def _fresh(self, scalar: str, lanes: int) -> Value:
        return Value(f"%v{next(self._names)}", scalar, lanes, len(self._scopes) - 1)

    def stack(self, scalar: str, count: int) -> Value:
        slot = Value(f"%v{next(self._names)}", "ptr")
        self._scopes[0].lines.append(f"{slot.text} = alloca {scalar}, i64 {count}, align 64")
        return slot

    def table(self, content: Value) -> Value:
        """A pointer to a constant."""
        name = f'@"{content}"'
        self._globals[name] = f"{name} = private unnamed_addr constant {content}, align 64"
        return Value(name, "ptr")

    def binary(self, op: str, a: Value, b: Value) -> Value:
        scalar = "i1" if "cmp " in op else a.scalar
        return self.pure(f"{op} {a}, {b.text}", scalar, a.lanes, a, b)

    def convert(self, op: str, value: Value, scalar: str) -> Value:
        return self.pure(f"{op} {value} to {vector_type(scalar, value.lanes)}", scalar, value.lanes, value)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        text = f"select {condition}, {chosen}, {otherwise}"
        return self.pure(text, chosen.scalar, chosen.lanes, condition, chosen, otherwise)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes or not lanes:
            return value
        if not value.text.startswith("%"):
            return Value(f"splat ({value})", value.scalar, lanes)
        return self.shuffle(self.insert(Value("poison", value.scalar, lanes), value, 0), None, [0] * lanes)

    def insert(self, vector: Value, element: Value, lane: int) -> Value:
        return self.pure(f"insertelement {vector}, {element}, i32 {lane}", vector.scalar, vector.lanes, vector, element)

    def extract(self, vector: Value, lane: int) -> Value:
        return self.pure(f"extractelement {vector}, i32 {lane}", vector.scalar, 0, vector) if vector.lanes else vector

    def shuffle(self, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
        b = b or Value("poison", a.scalar, a.lanes)
        mask = integers(picks, "i32") if any(picks) else Value("zeroinitializer", "i32", len(picks))
        return self.pure(f"shufflevector {a}, {b}, {mask}", a.scalar, len(picks), a, b)

    def call_text(self, function: str, result: str, arguments: Sequence[Value], aligned: Value | None = None) -> str:
        if function not in self._globals:
            self._globals[function] = f"declare {result} @{function}({', '.join(x.type for x in arguments)})"
        listed = [f"{x.type} align 1 {x.text}" if x is aligned else str(x) for x in arguments]
        return f"call {result} @{function}({', '.join(listed)})"

    def call(self, function: str, *arguments: Value) -> Value:
        """A pure function whose result has the type of its first argument."""
        first = arguments[0]
        return self.pure(self.call_text(function, first.type, arguments), first.scalar, first.lanes, *arguments)

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        return self.call(f"llvm.{name}.{arguments[0].mangled}", *arguments)

    @contextlib.contextmanager
    def loop(
        self, start: Value, stop: Value, step: int, carry: list[Value] | None = None, exact: bool = True
    ) -> Iterator[Value]:
        """The body replaces the entries of `carry`, which hold the last values afterwards.

        An `exact` loop runs at least once, and its steps meet `stop`.
        """
        carry = [] if carry is None else carry
        label, initial = f"loop{next(self._names)}", list(carry)
        self._scopes.append(_Scope())
        counter = self._fresh("i64", 0)
        carry[:] = phis = [self._fresh(value.scalar, value.lanes) for value in initial]
        yield counter
        body = self._scopes.pop().lines
        following = Value(f"%{label}.next", "i64")
        check = (
            f"%{label}.runs = icmp slt {start}, {stop.text}\nbr i1 %{label}.runs, label %{label}, label %{label}.exit"
        )
        self._scopes[-1].lines += [
            f"br label %{label}.entry\n{label}.entry:\n{f'br label %{label}' if exact else check}\n{label}:",
            *(
                f"{phi.text} = phi {phi.type} [{first.text}, %{label}.entry], [{last.text}, %{label}.latch]"
                for phi, first, last in zip([counter, *phis], [start, *initial], [following, *carry], strict=True)
            ),
            *body,
            f"br label %{label}.latch\n{label}.latch:\n{following.text} = add nuw nsw {counter}, {step}",
            f"%{label}.more = icmp {'ne' if exact else 'slt'} {following}, {stop.text}",
            f"br i1 %{label}.more, label %{label}, label %{label}.exit\n{label}.exit:",
        ]
        if exact:
            carry[:] = [value._replace(depth=len(self._scopes) - 1) for value in carry]
        else:
            self._merge(label, initial, carry)

    @contextlib.contextmanager
    def hoisted(self, *operands: Value) -> Iterator[None]:
        """Writes the body where a pure instruction on `operands` would go."""
        depth = max(operand.depth for operand in operands)
        self._scopes, inner = self._scopes[: depth + 1], self._scopes[depth + 1 :]
        yield
        self._scopes += inner

    @contextlib.contextmanager
    def when(self, condition: Value, carry: list[Value] | None = None, rarely: bool = False) -> Iterator[None]:
        """The body may replace entries of `carry`, as a loop's does."""
        carry = [] if carry is None else carry
        label, initial = f"when{next(self._names)}", list(carry)
        self._scopes.append(_Scope())
        yield
        body = self._scopes.pop().lines
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        head = f"br {condition}, label %{label}, label %{label}.exit{weights}\n{label}:"
        if carry:
            head = f"br label %{label}.entry\n{label}.entry:\n{head}"
            body.append(f"br label %{label}.latch\n{label}.latch:")
        self._scopes[-1].lines += [head, *body, f"br label %{label}.exit\n{label}.exit:"]
        self._merge(label, initial, carry)

    def _merge(self, label: str, initial: Sequence[Value], carry: list[Value]) -> None:
        """After a body that may not have run."""
        carry[:] = [
            self.here(f"phi {x.type} [{x.text}, %{label}.entry], [{last.text}, %{label}.latch]", x.scalar, x.lanes)
            for x, last in zip(initial, carry, strict=True)
        ]

    def module(self, signature: str, attributes: str) -> str:
        body = "\n".join(self._scopes[0].lines)
        return "\n".join([*self._globals.values(), f"define void {signature} {attributes} {{", body, "ret void\n}\n"])

"""Scalar expressions over loop axes. Nodes compare by identity, and know which axes they depend on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hybrid_ir import COMPARISONS, DType

BOOL, INT16, INT32, INT64, FLOAT32 = map(np.dtype, ("bool", "int16", "int32", "int64", "float32"))

# How often a buffer's content changes. Each enclosing loop of the plan adds one to PER_CALL.
STATIC, PER_CALL = 0, 1

_ALIGNMENT = 64


def aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


@dataclass(eq=False)
class Buffer:
    size: int  # in elements
    dtype: DType
    level: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Axis:
    __slots__ = ("axes", "extent")

    def __init__(self, extent: int) -> None:
        self.extent = extent
        self.axes = frozenset([self])

    @property
    def index(self) -> Index:
        return Index({self: 1} if self.extent > 1 else {})


class Index:
    """A constant plus multiples of terms. A term is an axis, or a `Clamp` for whatever is not affine."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[Axis | Clamp, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return weighted_sum([(self, factor)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset().union(*[term.axes for term in self.terms])

    def stride(self, axis: Axis) -> int | None:
        """How far one step along `axis` moves. None if that varies."""
        if any(isinstance(term, Clamp) and axis in term.axes for term in self.terms):
            return None
        return self.terms.get(axis, 0)

    def substitute(self, values: Mapping[Axis, Index]) -> Index:
        """Axes inside a `Clamp` are not replaced."""
        parts = ((values.get(term, Index({term: 1})), factor) for term, factor in self.terms.items())  # type: ignore[arg-type]
        return weighted_sum(parts, self.constant)

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [factor * (term.extent - 1) for term, factor in self.terms.items()]
        return self.constant + sum(min(r, 0) for r in reaches), self.constant + sum(max(r, 0) for r in reaches)


ZERO = Index({})
Indices = tuple[Index, ...]


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    terms: dict[Axis | Clamp, int] = {}
    for index, weight in parts:
        constant += index.constant * weight
        for term, factor in index.terms.items():
            terms[term] = terms.get(term, 0) + factor * weight
    return Index({term: factor for term, factor in terms.items() if factor}, constant)


class Expr:
    __slots__ = ("axes", "dtype", "operands")

    def __init__(self, dtype: DType, operands: tuple[Expr, ...] = (), index: Index = ZERO) -> None:
        self.dtype = dtype
        self.operands: tuple[Expr, ...] = (*operands, *[term for term in index.terms if isinstance(term, Clamp)])
        self.axes: frozenset[Axis] = frozenset().union(*[part.axes for part in (*operands, *index.terms)])

    def __add__(self, other: Expr | float) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply("sub", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply("div", self, other)

    def __and__(self, other: Expr | float) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Expr | float) -> Expr:
        return apply("or", self, other)

    def __lshift__(self, count: int) -> Expr:
        return apply("shl", self, count)

    def __rshift__(self, count: int) -> Expr:
        return apply("shr", self, count)

    def __lt__(self, other: Expr | float) -> Expr:
        return apply("lt", self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return apply("lt", other, self)

    def cast(self, dtype: DType) -> Expr:
        """A plain conversion: a float must be in the range of an integer `dtype`."""
        return self if dtype == self.dtype else Apply("cast", (self,), dtype)

    def bitcast(self, dtype: DType) -> Expr:
        return Apply("bitcast", (self,), dtype)


class Const(Expr):
    __slots__ = ("value",)

    def __init__(self, value: float, dtype: DType) -> None:
        super().__init__(dtype)
        self.value = value


class Apply(Expr):
    __slots__ = ("op",)

    def __init__(self, op: str, operands: tuple[Expr, ...], dtype: DType) -> None:
        super().__init__(dtype, operands)
        self.op = op


class Position(Expr):
    """The value of an index."""

    __slots__ = ("index",)

    def __init__(self, index: Index) -> None:
        super().__init__(INT64, (), index)
        self.index = index


class Clamp(Expr):
    """An integer limited to `[0, extent)`."""

    __slots__ = ("extent",)

    def __init__(self, value: Expr, extent: int) -> None:
        super().__init__(INT64, (value.cast(INT64),))
        self.extent = extent


class InRange(Expr):
    """Whether `0 <= index < extent`."""

    __slots__ = ("extent", "index")

    def __init__(self, index: Index, extent: int) -> None:
        super().__init__(BOOL, (), index)
        self.index = index
        self.extent = extent


Guard = tuple[InRange, ...]


class Load(Expr):
    """An element of a buffer, or `fill`, without touching memory, where the guard fails."""

    __slots__ = ("buffer", "fill", "guard", "index")

    def __init__(self, buffer: Buffer, index: Index, guard: Guard = (), fill: float = 0) -> None:
        super().__init__(storage_dtype(buffer.dtype), guard, index)
        self.buffer = buffer
        self.index = index
        self.guard = guard
        self.fill = fill


class Total(Expr):
    """`body` combined by `op` over the nest's reduction axes."""

    __slots__ = ("op",)

    def __init__(self, op: str, body: Expr, over: Iterable[Axis]) -> None:
        super().__init__(body.dtype, (body,))
        self.axes = self.axes.difference(over)
        self.op = op


def storage_dtype(dtype: DType) -> DType:
    """Not every target converts float16, so kernels move its bits and compute in float32."""
    return INT16 if dtype == "float16" else dtype


def compute_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtype == "float16" else dtype


def _typed(values: Iterable[Expr | float]) -> tuple[Expr, ...]:
    values = tuple(values)
    dtype = next(value.dtype for value in values if isinstance(value, Expr))
    return tuple(value if isinstance(value, Expr) else Const(value, dtype) for value in values)


def apply(op: str, *values: Expr | float) -> Expr:
    operands = _typed(values)
    return Apply(op, operands, BOOL if op in COMPARISONS else operands[0].dtype)


def fma(a: Expr | float, b: Expr | float, c: Expr | float) -> Expr:
    return apply("fma", a, b, c)


def select(condition: Expr, chosen: Expr | float, otherwise: Expr | float) -> Expr:
    operands = _typed([chosen, otherwise])
    return Apply("select", (condition, *operands), operands[0].dtype)


def guard_for(indices: Iterable[Index], shape: Iterable[int]) -> Guard:
    """The checks that keep `indices` inside `shape`, leaving out those that always hold."""
    pairs = zip(indices, shape, strict=True)
    return tuple(InRange(index, n) for index, n in pairs if not 0 <= index.bounds()[0] <= index.bounds()[1] < n)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Every node once, operands first."""
    seen: set[Expr] = set()
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            waiting.append((node, True))
            waiting += [(operand, False) for operand in reversed(node.operands) if operand not in seen]

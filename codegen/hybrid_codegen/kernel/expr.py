"""Scalar expressions over loop axes. Nodes compare by identity, and know which axes they depend on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_codegen.kernel.extents import by_sign
from hybrid_ir import COMPARISONS, DType, at_least, ceil_divide, hint, is_bfloat16, varies

BOOL, INT16, INT32, INT64 = map(np.dtype, ("bool", "int16", "int32", "int64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))

# How often a buffer's content changes. Each enclosing loop of the plan adds one to PER_CALL.
STATIC, PER_CALL = 0, 1

_ALIGNMENT = 64
_NO_AXES: frozenset[Axis] = frozenset()


def aligned(nbytes: int) -> int:
    return ceil_divide(nbytes, _ALIGNMENT) * _ALIGNMENT


@dataclass(eq=False)
class Buffer:
    size: int  # in elements
    dtype: DType
    level: int
    host: Buffer | None = None  # whose memory it shares, so that a scatter from one to the other is in place

    @property
    def memory(self) -> Buffer:
        buffer = self
        while buffer.host:
            buffer = buffer.host
        return buffer

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False, kw_only=True)
class Words(Buffer):
    """Stands for `source` in a view, whose elements are then several neighbouring ones of that, as one integer."""

    source: Buffer

    @property
    def group(self) -> int:
        return self.dtype.itemsize // self.source.dtype.itemsize


class Axis:
    __slots__ = ("axes", "extent")

    def __init__(self, extent: int) -> None:
        self.extent = extent
        self.axes = frozenset([self])

    @property
    def index(self) -> Index:
        return Index({} if self.extent in (0, 1) else {self: 1})


class PartialAxis(Axis):
    """Runs through one block of something longer, of which `left` positions remain. `unit` divides that number."""

    __slots__ = ("left", "unit")

    def __init__(self, extent: int, left: Index, unit: int = 1) -> None:
        super().__init__(extent)
        self.left = left
        self.unit = unit


def usual_points(axes: Iterable[Axis]) -> int:
    """How many points these axes span, for a cost model."""
    return math.prod([hint(axis.extent) for axis in axes])


class Index:
    """A constant plus multiples of terms. A term is an axis, or a `Clamp` for whatever is not affine.

    The constant and the multiples may be extents that vary.
    """

    __slots__ = ("_axes", "_hash", "constant", "terms")

    def __init__(self, terms: dict[Axis | Clamp, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant
        self._axes: frozenset[Axis] | None = None
        self._hash: int | None = None

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.constant + other)
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return weighted_sum([(self, factor)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    @property
    def axes(self) -> frozenset[Axis]:
        if self._axes is None:
            self._axes = _NO_AXES.union(*[term.axes for term in self.terms])
        return self._axes

    def stride(self, axis: Axis) -> int | None:
        """How far one step along `axis` moves. None if that varies."""
        for term in self.terms:
            if type(term) is Clamp and axis in term.axes:
                return None
        return self.terms.get(axis, 0)

    def substitute(self, values: Mapping[Axis, Index]) -> Index:
        """Axes inside a `Clamp` are not replaced."""
        parts = ((values.get(term, Index({term: 1})), factor) for term, factor in self.terms.items())  # type: ignore[arg-type]
        return weighted_sum(parts, self.constant)

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        low = high = self.constant
        for term, factor in self.terms.items():
            rising, falling = by_sign(factor)
            low, high = low + falling * (term.extent - 1), high + rising * (term.extent - 1)
        return low, high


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
        self.operands: tuple[Expr, ...] = operands
        if index.terms:
            self.operands += tuple([term for term in index.terms if isinstance(term, Clamp)])
        axes = index.axes
        for operand in operands:
            axes = axes | operand.axes if axes else operand.axes
        self.axes: frozenset[Axis] = axes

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


class Patched(Apply):
    """`usual`, but the C library's `op` of `argument` wherever `is_rare` holds. Only those lanes pay for the call."""

    __slots__ = ()

    def __init__(self, op: str, is_rare: Expr, argument: Expr, usual: Expr) -> None:
        super().__init__(op, (is_rare, argument, usual), usual.dtype)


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
        # Twice as many int32 fit a vector, and a gather takes them as they are.
        is_narrow = value.dtype == INT32 and not varies(extent) and extent <= 2**31
        super().__init__(INT64, (value if is_narrow else value.cast(INT64),))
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
    """An element of a buffer, or `fill`, without touching memory, where the guard fails.

    Its dtype may be wider than the buffer's, and it then takes the elements that follow too.
    """

    __slots__ = ("buffer", "fill", "guard", "index")

    def __init__(self, buffer: Buffer, index: Index, guard: Guard = (), fill: float = 0) -> None:
        super().__init__(storage_dtype(buffer.dtype), guard, index)
        self.buffer, self.index = in_memory(buffer, index)
        self.guard = guard
        self.fill = fill

    @property
    def is_one_element(self) -> bool:
        return self.dtype.itemsize == self.buffer.dtype.itemsize


class Total(Expr):
    """`body` combined by `op` over the nest's reduction axes."""

    __slots__ = ("op",)

    def __init__(self, op: str, body: Expr, over: Iterable[Axis]) -> None:
        super().__init__(body.dtype, (body,))
        self.axes = self.axes.difference(over)
        self.op = op


def in_memory(buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
    return (buffer.source, index * buffer.group) if isinstance(buffer, Words) else (buffer, index)


def storage_dtype(dtype: DType) -> DType:
    """Not every target converts floats of 16 bits, so kernels move their bits and compute in float32."""
    return INT16 if dtype == FLOAT16 or is_bfloat16(dtype) else dtype


def compute_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 or is_bfloat16(dtype) else dtype


def _typed(values: Sequence[Expr | float]) -> tuple[Expr, ...]:
    dtypes = [value.dtype for value in values if isinstance(value, Expr)]
    return tuple([value if isinstance(value, Expr) else Const(value, dtypes[0]) for value in values])


def apply(op: str, *values: Expr | float) -> Expr:
    operands = _typed(values)
    return Apply(op, operands, BOOL if op in COMPARISONS else operands[0].dtype)


def fma(a: Expr | float, b: Expr | float, c: Expr | float) -> Expr:
    return apply("fma", a, b, c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def select(condition: Expr, chosen: Expr | float, otherwise: Expr | float) -> Expr:
    operands = _typed([chosen, otherwise])
    return Apply("select", (condition, *operands), operands[0].dtype)


def guard_for(indices: Iterable[Index], shape: Iterable[int]) -> Guard:
    """The checks that keep `indices` inside `shape`, leaving out those that always hold."""
    checks = []
    for index, extent in zip(indices, shape, strict=True):
        low, high = index.bounds()
        if not (at_least(low, 0) and at_least(extent, high + 1)):
            checks.append(InRange(index, extent))
    return tuple(checks)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, operands first."""
    done: dict[Expr, None] = {}
    # The path from a root, with the operands that each node on it has yet to see.
    path: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while path:
        node, operands = path[-1]
        for operand in operands:
            if operand in done:
                continue
            if operand.operands:
                path.append((operand, iter(operand.operands)))
                break
            done[operand] = None
        else:
            path.pop()
            if node is not None:
                done[node] = None
    return list(done)

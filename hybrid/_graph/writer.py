"""Sizes that vary, as MXNet's operators can have them: as axes of arrays, and as arrays of one number."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy.typing as npt

import hybrid_ir as ir
from hybrid._array.methods import BINARY
from hybrid._graph.formulas import Real
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._ops import OPERATORS
from hybrid._ops.registry import UnsayableError
from hybrid_ir import Shape, TensorType, polynomials
from hybrid_ir.polynomials import Atom, Kind, Polynomial

Place = tuple[NodeEntry, int]  # a value, and an axis of it
_ARITHMETIC = {operator.add: "add", operator.sub: "subtract", operator.mul: "multiply", operator.truediv: "divide"}
_ARITHMETIC |= {operator.pow: "power"}


class GraphWriter:
    """The `Writer` of one graph or body. A body gets the sizes that it lacks from `outer`, through `borrowed`."""

    shapes: Sequence[Shape]
    result: TensorType

    def __init__(self, sizes: ir.Sizes, outer: GraphWriter | None = None) -> None:
        self.sizes, self._outer = sizes, outer
        self.borrowed: dict[SymbolNode, NodeEntry] = {}
        # By the texts of extents, since comparing them would add guards.
        self._places: dict[str, Place] = {}
        self._values: dict[str, NodeEntry] = {}

    def begin(self, node: SymbolNode, shapes: Sequence[Shape], result: TensorType) -> None:
        """What is made from now on stands for `node`."""
        self._node, self.shapes, self.result, self._numbers = node, shapes, result, itertools.count()

    def offer(self, entry: NodeEntry, shape: Shape) -> None:
        """Let later nodes take sizes from this value."""
        self._values.setdefault(repr(shape), entry)
        for axis, extent in enumerate(shape):
            self._places.setdefault(repr(extent), (entry, axis))

    def make(self, kind: str, /, *inputs: NodeEntry, **attrs: Any) -> NodeEntry:
        op = OPERATORS[kind]
        if "num_args" in op.kinds:
            attrs["num_args"] = len(inputs)
        return NodeEntry(SymbolNode(op, self._new_name(), inputs, op.check(attrs), origin=self._node.origin))

    def _new_name(self) -> str:
        return f"{self._node.name}_size{next(self._numbers)}"

    def stretch(self, data: NodeEntry, extents: Mapping[int, int]) -> NodeEntry:
        if fixed := {axis: extent for axis, extent in extents.items() if not ir.varies(extent)}:
            data = self.make("broadcast_axis", data, axis=tuple(fixed), size=tuple(fixed.values()))
        by_source: dict[NodeEntry, dict[int, int]] = {}
        for axis in sorted(extents.keys() - fixed.keys()):
            source, source_axis = self._place(extents[axis])
            by_source.setdefault(source, {})[axis] = source_axis
        for source, axes in by_source.items():
            data = self.make("broadcast_like", data, source, lhs_axes=tuple(axes), rhs_axes=tuple(axes.values()))
        return data

    def full(self, shape: Shape, value: float, dtype: npt.DTypeLike) -> NodeEntry:
        seed = self.make("_full", shape=[1 if ir.varies(x) else x for x in shape], value=value, dtype=dtype)
        return self.stretch(seed, {axis: extent for axis, extent in enumerate(shape) if ir.varies(extent)})

    def like(self, shape: Shape) -> NodeEntry:
        return self._values.get(repr(shape)) or self.full(shape, 0, "float32")

    def along(self, axis: int, extent: int) -> NodeEntry:
        source, source_axis = self._place(extent)
        return source if source_axis == axis else self.full((*[1] * axis, extent), 0, "float32")

    def _place(self, extent: int) -> Place:
        if repr(extent) not in self._places:
            assert isinstance(extent, ir.Extent)
            self._places[repr(extent)] = self._borrow(extent) if self._outer else self._vector(extent.polynomial), 0
        return self._places[repr(extent)]

    def _borrow(self, extent: int) -> NodeEntry:
        assert self._outer
        variable = SymbolNode(None, self._new_name())
        self.borrowed[variable] = self._outer.full((extent,), 0, "float32")
        return NodeEntry(variable)

    def _vector(self, length: Polynomial) -> NodeEntry:
        """An array of this length. Products are reshapes, sums are joins, and quotients are slices with a step."""
        for factors, count in length.items():
            if len(factors) == 1 and abs(count) == 1 and (divisor := polynomials.fixed_divisor(factors[0])):
                # The other terms go under the division, where no part is negative or rounds down to an empty array.
                rest = polynomials.scale(polynomials.add(length, {factors: count}, -1), divisor)
                dividend = polynomials.add(rest, factors[0].operands[0], count)
                dividend = polynomials.add(dividend, polynomials.constant(1 - divisor if count > 0 else 0))
                return self.make("slice", self._vector(dividend), begin=(None,), end=(None,), step=(divisor,))
        if any(count < 0 for factors, count in length.items() if factors) or not any(length):
            raise UnsayableError
        parts = [self._product(factors, count) for factors, count in length.items() if count > 0]
        total = self.make("Concat", *parts, dim=0) if len(parts) > 1 else parts[0]
        excess = -length.get((), 0)
        return self.make("slice_axis", total, axis=0, begin=excess, end=None) if excess > 0 else total

    def _product(self, factors: Sequence[Atom], count: int) -> NodeEntry:
        shape = [self.sizes.extent(polynomials.of_atom(atom)) for atom in factors]
        for atom, extent in zip(factors, shape, strict=True):
            if repr(extent) not in self._places and not polynomials.fixed_divisor(atom):
                # The count of a range is clamped at 0, which no array of MXNet's reaches.
                if atom.kind is not Kind.POSITIVE_PART or ir.present(extent) < 1:
                    raise UnsayableError
                self._places[repr(extent)] = self._vector(atom.operands[0]), 0
        block = self.full((*shape, count) if count > 1 or not shape else tuple(shape), 0, "float32")
        return self.make("Reshape", block, shape=(-1,))

    def number(self, formula: Any, dtype: npt.DTypeLike) -> NodeEntry:
        return self.make("Cast", self._real(formula), dtype=dtype)

    def _real(self, formula: Any) -> NodeEntry:
        """In float64, as Python computes it."""
        if isinstance(formula, Real):
            return self._combine(formula.operation, self._real(formula.left), self._real(formula.right))
        if not isinstance(formula, ir.Extent):
            return self.make("_full", shape=(1,), value=formula, dtype="float64")
        if repr(formula) not in self._places:
            terms = [
                [*map(self._atom, factors), *([self._real(count)] if count != 1 or not factors else [])]
                for factors, count in formula.polynomial.items()
            ]
            products = [functools.reduce(functools.partial(self._combine, operator.mul), term) for term in terms]
            return functools.reduce(functools.partial(self._combine, operator.add), products)
        source, axis = self._place(formula)
        extent = self.make("slice_axis", self.make("shape_array", source), axis=0, begin=axis, end=axis + 1)
        return self.make("Cast", extent, dtype="float64")

    def _atom(self, atom: Atom) -> NodeEntry:
        if atom.kind is Kind.SIZE:
            extent = self.sizes[atom]
            if repr(extent) not in self._places and not self._outer:
                raise UnsayableError
            self._place(extent)
            return self._real(extent)
        first, *divisor = (self._real(self.sizes.extent(operand)) for operand in atom.operands)
        if divisor:
            return self.make("floor", self._combine(operator.truediv, first, divisor[0]))
        return self.make("relu", first)

    def _combine(self, operation: Callable[..., Any], left: NodeEntry, right: NodeEntry) -> NodeEntry:
        return self.make(BINARY[_ARITHMETIC[operation]].arrays, left, right)

"""Extents as values in a kernel, which works out those that vary from the sizes that it is given."""

import functools

from hybrid_codegen.emit.builder import Builder, Value, integer
from hybrid_ir import Extent, polynomials


class Amounts:
    """The pointer to the sizes is the operand with this `number`. It is read only if something varies."""

    def __init__(self, builder: Builder, number: int) -> None:
        self._builder = builder
        self._number = number
        self._known: dict[int, Value] = {}

    def of(self, extent: int) -> Value:
        if not isinstance(extent, Extent):
            return integer(extent)
        if extent not in self._known:
            self._known[extent] = self._polynomial(extent.polynomial, extent.sizes.names)
        return self._known[extent]

    def _polynomial(self, polynomial: polynomials.Polynomial, names: tuple[str, ...]) -> Value:
        add, multiply = (functools.partial(self._builder.binary, op) for op in ("add", "mul"))
        terms = []
        for atoms, coefficient in sorted(polynomial.items(), reverse=True):
            factors = [self._atom(atom, names) for atom in atoms]
            if coefficient != 1 or not atoms:
                factors.append(integer(coefficient))
            terms.append(functools.reduce(multiply, factors))
        return functools.reduce(add, terms) if terms else integer(0)

    def _atom(self, atom: polynomials.Atom, names: tuple[str, ...]) -> Value:
        builder = self._builder
        if atom.kind is polynomials.Kind.SIZE:
            return self._element(
                self._element(Value("%operands", "ptr"), "ptr", self._number), "i64", names.index(atom)
            )
        first, *divisor = (self._polynomial(operand, names) for operand in atom.operands)
        if not divisor:
            return builder.intrinsic("smax", first, integer(0))
        if polynomials.fixed_divisor(atom):
            return builder.binary("udiv", first, *divisor)
        safe = builder.binary("udiv", first, builder.intrinsic("smax", *divisor, integer(1)))
        return builder.select(builder.binary("icmp sgt", divisor[0], integer(0)), safe, integer(0))

    def _element(self, table: Value, scalar: str, number: int) -> Value:
        place = self._builder.pure(f"getelementptr {scalar}, {table}, i64 {number}", "ptr", 0)
        return self._builder.pure(f"load {scalar}, {place}", scalar, 0)

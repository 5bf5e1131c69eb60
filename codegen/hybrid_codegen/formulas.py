"""The arithmetic that turns the sizes of one call into all the numbers of a plan, as data for the runtime.

Values are numbered: first the sizes, and then the result of each formula, which reads only earlier ones.
"""

import enum
import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import hybrid_ir as ir
from hybrid_ir import polynomials
from hybrid_ir.types import MAX_ELEMENTS


class Computed(NamedTuple):
    number: int


Amount = int | Computed


class Operation(enum.IntEnum):
    """On int64. The runtime refuses sizes for which one overflows."""

    ADD = 0
    MULTIPLY = 1
    DIVIDE = 2  # rounds down, and gives 0 for a divisor below 1
    MAXIMUM = 3
    MINIMUM = 4
    ROOT = 5  # the square root of the first operand, rounded down, and 0 for a negative one


class Formula(NamedTuple):
    operation: Operation
    first: Amount
    second: Amount


class Requirement(NamedTuple):
    """The runtime refuses sizes for which `amount` does not stand in `relation` to 0, saying that it needs `text`."""

    relation: int  # a position in RELATIONS
    amount: Amount
    text: str


RELATIONS = (">=", "==", "!=")
_ON_INTEGERS: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: lambda a, b: a + b,
    Operation.MULTIPLY: lambda a, b: a * b,
    Operation.DIVIDE: lambda a, b: a // b if b > 0 else 0,
    Operation.MAXIMUM: max,
    Operation.MINIMUM: min,
    Operation.ROOT: lambda a, _: math.isqrt(max(a, 0)),
}
_IDENTITIES = {Operation.ADD: 0, Operation.MULTIPLY: 1, Operation.DIVIDE: 1}


class Formulas:
    """Those of one graph. Arithmetic on plain integers is done at once, so a graph without `sizes` has none."""

    def __init__(self, sizes: ir.Sizes | None = None) -> None:
        self.names = sizes.names if sizes else ()
        self.listed: dict[Formula, Computed] = {}
        self._atoms: dict[str, Amount] = {name: Computed(number) for number, name in enumerate(self.names)}
        self._extents: dict[int, Amount] = {}
        self.requirements = [
            Requirement(RELATIONS.index(guard.relation), self._polynomial(guard.polynomial), str(guard))
            for guard in (sizes.guards if sizes else ())
        ]

    def of(self, extent: int) -> Amount:
        if not isinstance(extent, ir.Extent):
            return extent
        if extent not in self._extents:
            self._extents[extent] = self._polynomial(extent.polynomial)
        return self._extents[extent]

    def apply(self, operation: Operation, first: Amount, second: Amount = 0) -> Amount:
        if isinstance(first, int) and isinstance(second, int):
            return _ON_INTEGERS[operation](first, second)
        if isinstance(first, int) and operation is not Operation.DIVIDE:
            first, second = second, first
        if second == _IDENTITIES.get(operation) or (first == second and operation is Operation.MAXIMUM):
            return first
        return self.listed.setdefault(Formula(operation, first, second), Computed(len(self.names) + len(self.listed)))

    def combine(self, operation: Operation, amounts: Iterable[Amount], start: Amount) -> Amount:
        return functools.reduce(functools.partial(self.apply, operation), amounts, start)

    def require_small(self, shapes: Iterable[ir.Shape]) -> None:
        """Hold each shape to the limit that those of fixed size have, so that no address in a kernel overflows."""
        largest: Amount = 0
        for shape in dict.fromkeys(shape for shape in shapes if ir.varies(*shape)):
            varying = [self.apply(Operation.MAXIMUM, self.of(n), 1) for n in shape if ir.varies(n)]
            size = self.combine(Operation.MULTIPLY, varying, 1)
            size = self.apply(Operation.MULTIPLY, size, math.prod(n for n in shape if not ir.varies(n) and n))
            largest = self.apply(Operation.MAXIMUM, largest, size)
        if isinstance(largest, Computed):
            room = self.apply(Operation.ADD, self.apply(Operation.MULTIPLY, largest, -1), MAX_ELEMENTS)
            text = f"every array to have at most 2**{MAX_ELEMENTS.bit_length() - 1} elements"
            self.requirements.append(Requirement(RELATIONS.index(">="), room, text))

    def _polynomial(self, polynomial: polynomials.Polynomial) -> Amount:
        terms = [
            self.apply(Operation.MULTIPLY, self.combine(Operation.MULTIPLY, map(self._atom, factors), 1), coefficient)
            for factors, coefficient in sorted(polynomial.items(), reverse=True)
        ]
        return self.combine(Operation.ADD, terms, 0)

    def _atom(self, atom: polynomials.Atom) -> Amount:
        if atom not in self._atoms:
            operation = Operation.DIVIDE if atom.kind is polynomials.Kind.QUOTIENT else Operation.MAXIMUM
            self._atoms[atom] = self.apply(operation, *map(self._polynomial, atom.operands))
        return self._atoms[atom]

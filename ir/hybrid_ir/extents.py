"""Extents that vary from call to call, and the guards under which a graph that holds them is right.

An `Extent` does integer arithmetic, so shape rules need not know of it. A question that its formula cannot answer, such
as a comparison or `int()`, is answered for the call at hand, and the answer becomes a guard.
"""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hybrid_ir import polynomials
from hybrid_ir.guards import Guard, Relation, as_lower_bound, guard_key, simplest_claims
from hybrid_ir.polynomials import Atom, Kind, Polynomial

Operation = Callable[[Any, Any], Any]
Built = TypeVar("Built")
Number = TypeVar("Number", int, float)
# Formulas and their proofs can double with each level of nesting, so a deeper one pins its sizes.
_MAX_DEPTH = 8
# Code that is tuned for fewer positions is slow on many, and gains little on few.
_LEAST_HINT = 8


class UndecidedError(RuntimeError):
    """Code asked of a finished graph's extent what only a guard could answer."""


class Size(NamedTuple):
    name: str  # an identifier
    value: int  # in the call that caused the compile, which decides what the guards leave open
    hint: int  # what it is as a rule


class Sizes:
    """The named sizes of one graph, each of which may be anything from 0 up, and what the graph assumes of them.

    While it is open, questions add guards. An equality also replaces an atom by what it equals, and the graph must then
    be built again on `refreshed` extents, so that equal shapes have one spelling: `settle` does that.

    Once it is closed, `==` is true only of extents that are the same for all sizes, an extent counts as true, and any
    other question that has no proof raises UndecidedError.
    """

    def __init__(self, sizes: Iterable[Size], where: Callable[[], object] = lambda: None) -> None:
        self.declared = tuple(sizes)
        self.names = tuple(size.name for size in self.declared)
        if len(set(self.names)) < len(self.names) or not all(name.isidentifier() for name in self.names):
            raise ValueError(f"the names of sizes must be different identifiers, not {self.names}")
        self.where = where
        self.is_open = True
        self.digest = ""  # once closed: of the names and the guards
        self._values = {size.name: size.value for size in self.declared}
        self._hints = {size.name: max(size.hint, _LEAST_HINT) for size in self.declared}
        self._least = dict.fromkeys(self.names, 0)
        self._prover = polynomials.Prover(self._least, self._values)
        self._guards: dict[object, Guard] = {}
        self._replacements: dict[Atom, Polynomial] = {}
        self._extents: dict[object, Extent] = {}
        # The results of arithmetic and of proofs, which a compile asks for again and again. A new guard ends them.
        self.remembered: dict[object, Any] = {}

    def __getitem__(self, name: str) -> int:
        """The extent of this name, or whatever it has been found to equal."""
        return self.extent(polynomials.of_atom(Atom(self.names[self.names.index(name)])))

    @property
    def guards(self) -> list[Guard]:
        return list(self._guards.values())

    def settle(self, build: Callable[[], Built]) -> Built:
        """Call `build` until it finds no new equality, and close. It must take its extents afresh each time."""
        while True:
            known = len(self._replacements)
            built = build()
            if len(self._replacements) == known:
                self.close()
                return built

    def close(self) -> None:
        facts = self.names, list(map(str, self.guards))
        self.is_open, self.digest = False, hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        self.remembered.clear()

    def failed_guard(self, values: Sequence[int]) -> Guard | None:
        """The first guard that these values of the sizes break."""
        known = dict(zip(self.names, values, strict=True))
        return next((guard for guard in self._guards.values() if not guard.holds(known)), None)

    def extent(self, polynomial: Polynomial) -> int:
        """A plain integer, or the one `Extent` that has this formula."""
        if self._replacements and not self._replacements.keys().isdisjoint(polynomials.atoms_of(polynomial)):
            return self.extent(polynomials.substitute(polynomial, self._replacement))
        if (number := polynomials.as_constant(polynomial)) is not None:
            return number
        key = frozenset(polynomial.items())
        if key not in self._extents:
            value, typical = (polynomials.evaluate(polynomial, known) for known in (self._values, self._hints))
            self._extents.setdefault(key, Extent(self, polynomial, value, abs(typical) or 1))
        return self._extents[key]

    def _replacement(self, atom: Atom) -> Polynomial:
        return self._replacements.get(atom, polynomials.of_atom(atom))

    def refreshed(self, extent: int) -> int:
        """`extent` in the spelling that the guards so far give it."""

        def rebuilt(atom: Atom) -> Polynomial:
            if atom.kind is Kind.SIZE or atom in self._replacements:
                return polynomials.of_atom(atom)
            first, *divisor = (self.extent(polynomials.substitute(x, rebuilt)) for x in atom.operands)
            return _polynomial(first // divisor[0] if divisor else larger(first, 0))

        return self.extent(polynomials.substitute(_polynomial(extent), rebuilt))

    def proves(self, extent: int) -> bool:
        """Whether `extent >= 0` for all sizes that pass the guards."""
        key = "proves", _identity(extent)
        if (verdict := self.remembered.get(key)) is None:
            verdict = self.remembered[key] = self._prove(extent)
        return bool(verdict)

    def _prove(self, extent: int) -> bool:
        polynomial = polynomials.lowest_terms(_polynomial(extent))
        if self._prover.is_never_negative(polynomial) or guard_key(polynomial, ">=") in self._guards:
            return True
        bound = as_lower_bound(polynomial)
        return bound is not None and bound[1] <= self._least[bound[0]]

    def decide_sign(self, extent: Extent) -> bool:
        """Whether `extent >= 0`."""
        holds = extent.value >= 0
        claim = extent if holds else -1 - extent
        if not self.proves(claim):
            for part in simplest_claims(_polynomial(claim)):
                if not self.proves(self.extent(part)):
                    self._assume(part, ">=")
        return holds

    def decide_zero(self, extent: Extent) -> bool:
        """Whether `extent == 0`."""
        if not self.is_open:
            return False
        if not extent.value:
            self._equate(extent)
            return True
        distance = extent if extent.value > 0 else -extent
        if self.proves(distance):
            self.decide_sign(distance - 1)  # type: ignore[arg-type]
        else:
            self._assume(_polynomial(distance), "!=")
        return False

    def pin(self, extent: Extent) -> int:
        """Its value in this call, which the graph is then only right for."""
        if isinstance(difference := extent - extent.value, Extent):
            self._equate(difference)
        return extent.value

    def _assume(self, polynomial: Polynomial, relation: Relation) -> None:
        guard = Guard(polynomial, relation, None)
        if not self.is_open:
            raise UndecidedError(f"the graph is finished, and cannot assume that {guard}")
        if relation == ">=" and (bound := as_lower_bound(polynomial)):
            size, least = bound
            self._guards.pop(guard_key({(size,): 1, (): -self._least[size]}, ">="), None)
            self._least[size], polynomial = least, {(size,): 1, (): -least}
            self._prover = polynomials.Prover(self._least, self._values)
        self._guards.setdefault(guard_key(polynomial, relation), Guard(polynomial, relation, self.where()))
        self.remembered.clear()

    def _equate(self, zero: Extent) -> None:
        common = math.gcd(*zero.polynomial.values())
        polynomial = {factors: count // common for factors, count in zero.polynomial.items()}
        factors = [atom for term in polynomial for atom in term]
        lone = [atom for atom in factors if factors.count(atom) == 1 and abs(polynomial.get((atom,), 0)) == 1]
        if not lone:
            self._equate_factors(polynomial)
            return
        self._assume(polynomial, "==")
        # What is derived gives way to a named size, and a later name to an earlier one.
        atom = max(lone, key=self._rank)
        self._replacements[atom] = polynomials.add(polynomials.of_atom(atom), polynomial, -polynomial[atom,])
        self.remembered.clear()

    def _rank(self, atom: Atom) -> tuple[int, int, Atom]:
        return atom.depth, self.names.index(atom) if atom in self.names else 0, atom

    def _equate_factors(self, zero: Polynomial) -> None:
        """No atom follows from the others, so assume more than is asked, though as little as is easy to find."""
        atoms = {
            atom: self.extent(polynomials.of_atom(atom)) for atom in sorted(polynomials.atoms_of(zero), key=self._rank)
        }
        for atom, extent in atoms.items():
            if (rest := polynomials.divide_exactly(zero, polynomials.of_atom(atom))) is not None:
                int(extent if polynomials.evaluate(rest, self._values) else self.extent(rest))
                return
        if len(zero) == 2 and not sum(zero.values()):
            # Two products of the same values, such as the batch times the length of two inputs.
            left, right = (sorted((atoms[x] for x in sorted(term, key=self._rank)), key=present) for term in zero)
            if list(map(present, left)) == list(map(present, right)) and left == right:
                return
        for extent in atoms.values():
            int(extent)


def _polynomial(extent: int) -> Polynomial:
    return extent.polynomial if isinstance(extent, Extent) else polynomials.constant(operator.index(extent))


# Shapes stay tuples of `int` for the type checker. Python itself would read the digits of a real subclass unasked.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


def _identity(extent: int) -> object:
    """A key for it. Comparing extents themselves would add guards."""
    return extent._text if isinstance(extent, Extent) else extent


def _is_whole(value: object) -> bool:
    return hasattr(value, "__index__") and not hasattr(value, "__len__")


def _operator(on_numbers: Operation, on_extents: Operation | None = None, reflected: bool = False) -> Any:
    """A method that gives a formula if `on_extents` can, and otherwise pins the extent."""

    def method(self: Extent, other: Any) -> Any:
        if on_extents and type(other) in (int, Extent):
            key, remembered = (method, self._text, other if type(other) is int else other._text), self.sizes.remembered
            if (result := remembered.get(key)) is None:
                result = remembered[key] = on_extents(other, self) if reflected else on_extents(self, other)
            return result
        if on_extents and _is_whole(other):
            return on_extents(other, self) if reflected else on_extents(self, other)
        if _is_whole(other) or isinstance(other, float):
            return on_numbers(other, int(self)) if reflected else on_numbers(int(self), other)
        return NotImplemented

    return method


def _both_ways(on_numbers: Operation, on_extents: Operation | None = None) -> tuple[Any, Any]:
    return _operator(on_numbers, on_extents), _operator(on_numbers, on_extents, reflected=True)


def _sizes_of(a: int, b: int) -> Sizes:
    extent = a if isinstance(a, Extent) else b
    assert isinstance(extent, Extent)
    return extent.sizes


def _add(a: int, b: int) -> int:
    return _sizes_of(a, b).extent(polynomials.add(_polynomial(a), _polynomial(b)))


def _subtract(a: int, b: int) -> int:
    return _sizes_of(a, b).extent(polynomials.add(_polynomial(a), _polynomial(b), -1))


def _multiply(a: int, b: int) -> int:
    return _sizes_of(a, b).extent(polynomials.multiply(_polynomial(a), _polynomial(b)))


def _floor_divide(dividend: int, divisor: int) -> int:
    sizes = _sizes_of(dividend, divisor)
    if not divisor:
        raise ZeroDivisionError("integer division or modulo by zero")
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if divisor < 0:
        return -dividend // -divisor
    if not isinstance(divisor, Extent):
        return _shallow(sizes, polynomials.floor_divide(_polynomial(dividend), operator.index(divisor)))
    if dividend < 0:
        return -((divisor - 1 - dividend) // divisor)
    return _shallow(sizes, polynomials.quotient(_polynomial(dividend), divisor.polynomial))


def _remainder(dividend: int, divisor: int) -> int:
    return dividend - dividend // divisor * divisor


def _power(base: int, exponent: int) -> Any:
    is_product = not varies(exponent) and 0 <= exponent <= _MAX_DEPTH
    return math.prod([base] * exponent) if is_product else int(base) ** int(exponent)


class Extent(_Integer):
    """An integer that follows from the named `sizes`. Arithmetic gives a plain `int` where the names cancel."""

    __array_ufunc__ = None

    def __new__(cls, *unused: object) -> Extent:
        return object.__new__(cls)

    def __init__(self, sizes: Sizes, polynomial: Polynomial, value: int, typical: int) -> None:
        self.sizes, self.polynomial = sizes, polynomial
        self.value = value  # as `Size.value`
        self.hint = typical  # of its magnitude, and never 0
        self._text = polynomials.spell(polynomial)

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def at(self, values: Sequence[int]) -> int:
        """What it is for these values of the sizes."""
        return polynomials.evaluate(self.polynomial, dict(zip(self.sizes.names, values, strict=True)))

    if not TYPE_CHECKING:  # which keeps the signatures of `int`
        __add__, __radd__ = _both_ways(operator.add, _add)
        __sub__, __rsub__ = _both_ways(operator.sub, _subtract)
        __mul__, __rmul__ = _both_ways(operator.mul, _multiply)
        __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, _floor_divide)
        __mod__, __rmod__ = _both_ways(operator.mod, _remainder)
        __divmod__, __rdivmod__ = _both_ways(divmod, lambda a, b: (a // b, a % b))
        __pow__, __rpow__ = _both_ways(operator.pow, _power)
        __truediv__, __rtruediv__ = _both_ways(operator.truediv)

    def __neg__(self) -> int:
        return self * -1

    def __pos__(self) -> int:
        return self

    def __abs__(self) -> int:
        return larger(self, -self)

    def __eq__(self, other: Any) -> bool:
        if self is other:
            return True
        if isinstance(other, float) and other.is_integer():
            other = int(other)
        if not (self.sizes.is_open and _is_whole(other)):
            return False
        difference = self - other
        return self.sizes.decide_zero(difference) if isinstance(difference, Extent) else not difference

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return self != 0

    def __ge__(self, other: Any) -> bool:
        if isinstance(other, float):
            return self >= math.ceil(other) if math.isfinite(other) else other <= 0
        return _is_not_negative(self - other) if _is_whole(other) else NotImplemented

    def __le__(self, other: Any) -> bool:
        if isinstance(other, float):
            return self <= math.floor(other) if math.isfinite(other) else other >= 0
        return _is_not_negative(-(self - other)) if _is_whole(other) else NotImplemented

    def __gt__(self, other: Any) -> bool:
        opposite = self.__le__(other)
        return opposite if opposite is NotImplemented else not opposite and other == other

    def __lt__(self, other: Any) -> bool:
        opposite = self.__ge__(other)
        return opposite if opposite is NotImplemented else not opposite and other == other

    def __index__(self) -> int:
        return self.sizes.pin(self)

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))


def _is_not_negative(extent: int) -> bool:
    return extent.sizes.decide_sign(extent) if isinstance(extent, Extent) else extent >= 0


def _shallow(sizes: Sizes, polynomial: Polynomial) -> int:
    extent = sizes.extent(polynomial)
    is_too_deep = sizes.is_open and any(atom.depth > _MAX_DEPTH for atom in polynomials.atoms_of(polynomial))
    return int(extent) if is_too_deep else extent


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """What gives `dividend` for all sizes when it is multiplied by `divisor`. None if nothing is known to."""
    if isinstance(extent := dividend if isinstance(dividend, Extent) else divisor, Extent) and not same(divisor, 0):
        key, remembered = ("quotient", _identity(dividend), _identity(divisor)), extent.sizes.remembered
        if key not in remembered:
            quotient = polynomials.divide_exactly(_polynomial(dividend), _polynomial(divisor))
            remembered[key] = None if quotient is None else extent.sizes.extent(quotient)
        return remembered[key]  # type: ignore[no-any-return]
    return dividend // divisor if divisor and dividend % divisor == 0 else None


def ceil_divide(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def larger(a: int, b: int) -> int:
    """`max`, without a guard."""
    excess = a - b
    if at_least(excess, 0):
        return a
    if not isinstance(excess, Extent) or at_least(0, excess):
        return b
    return b + _shallow(excess.sizes, polynomials.positive_part(excess.polynomial))


def smaller(a: int, b: int) -> int:
    """`min`, without a guard."""
    return a + b - larger(a, b)


def at_least(a: int, b: int) -> bool:
    """Whether `a >= b` is known for all sizes. It adds no guard, so False proves nothing."""
    excess = a - b
    return excess.sizes.proves(excess) if isinstance(excess, Extent) else excess >= 0


def same(a: Any, b: Any) -> bool:
    """Whether two extents, or tuples of them, are known to be equal for all sizes: for a shortcut, with no guard."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (not isinstance(a, Extent) and not isinstance(b, Extent) and bool(a == b))


def falls_short(a: int, b: int) -> bool:
    """`a < b`, for a check that refuses. What is derived from a finished graph is valid, and needs no proof."""
    excess = a - b
    return excess.value < 0 if isinstance(excess, Extent) and not excess.sizes.is_open else excess < 0


def varies(*extents: int) -> bool:
    return Extent in map(type, extents)


def hint(extent: int) -> int:
    """What a cost model should take it to be. That may decide speed and the grouping of sums, and nothing else."""
    return extent.hint if isinstance(extent, Extent) else extent


def present(extent: Number) -> Number:
    """Its value in the call that caused the compile, to choose which guard to add."""
    return extent.value if isinstance(extent, Extent) else extent

"""Integer polynomials in named sizes, in a normal form, and proofs of their sign.

What is not a polynomial becomes an atom of its own: a floor division, or the positive part of a value. No atom is ever
negative, which is what the proofs rest on.
"""

import enum
import math
from collections.abc import Callable, Iterable, Mapping, MutableMapping


class Kind(enum.Enum):
    SIZE = enum.auto()
    QUOTIENT = enum.auto()  # rounded down, and 0 for a divisor of 0
    POSITIVE_PART = enum.auto()


class Atom(str):
    """It is its own formula, so atoms compare, sort and hash as text."""

    kind: Kind
    operands: tuple["Polynomial", ...]
    depth: int

    def __new__(cls, text: str, kind: Kind = Kind.SIZE, *operands: "Polynomial") -> "Atom":
        atom = super().__new__(cls, text)
        atom.kind, atom.operands = kind, operands
        atom.depth = max((inner.depth + 1 for operand in operands for inner in atoms_of(operand)), default=0)
        return atom


# The factors of each term, sorted, with its coefficient, which is never 0.
Polynomial = Mapping[tuple[Atom, ...], int]


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def of_atom(atom: Atom) -> Polynomial:
    return {(atom,): 1}


def as_constant(polynomial: Polynomial) -> int | None:
    return None if any(polynomial) else polynomial.get((), 0)


def atoms_of(polynomial: Polynomial) -> set[Atom]:
    return {atom for factors in polynomial for atom in factors}


def sizes_in(polynomial: Polynomial) -> set[Atom]:
    """The named sizes that it depends on, however deep."""
    found = set()
    for atom in atoms_of(polynomial):
        found |= {atom} if atom.kind is Kind.SIZE else set().union(*map(sizes_in, atom.operands))
    return found


def add(a: Polynomial, b: Polynomial, weight: int = 1) -> Polynomial:
    """`a + weight * b`."""
    total = dict(a)
    for factors, coefficient in b.items():
        total[factors] = total.get(factors, 0) + weight * coefficient
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def scale(polynomial: Polynomial, weight: int) -> Polynomial:
    return add({}, polynomial, weight)


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for left, weight in a.items():
        product = add(product, {tuple(sorted(left + right)): count for right, count in b.items()}, weight)
    return product


def _leading(polynomial: Polynomial) -> tuple[Atom, ...]:
    return max(polynomial, key=lambda factors: (len(factors), factors[::-1]))


def divide_exactly(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    quotient: Polynomial = {}
    leading = _leading(divisor)
    while dividend:
        factors = _leading(dividend)
        left = list(factors)
        for atom in leading:
            if atom not in left:
                return None
            left.remove(atom)
        if dividend[factors] % divisor[leading]:
            return None
        term = {tuple(left): dividend[factors] // divisor[leading]}
        quotient, dividend = add(quotient, term), add(dividend, multiply(term, divisor), -1)
    return quotient


def floor_divide(dividend: Polynomial, divisor: int) -> Polynomial:
    """For a positive `divisor`. Only the remainders of the coefficients stay under the division."""
    whole = {factors: count // divisor for factors, count in dividend.items() if count // divisor}
    rest: Polynomial = add(dividend, whole, -divisor)
    if as_constant(rest) is not None:
        return whole
    common = math.gcd(divisor, *(count for factors, count in rest.items() if factors))
    rest, divisor = {factors: count // common for factors, count in rest.items() if count // common}, divisor // common
    for factors, count in sorted(rest.items()):
        if count == 1 and len(factors) == 1 and (inner := fixed_divisor(factors[0])):
            # (a // m + b) // n is (a + m * b) // (m * n).
            others = add(rest, {factors: 1}, -1)
            return add(whole, floor_divide(add(factors[0].operands[0], others, inner), inner * divisor))
    return add(whole, quotient(rest, constant(divisor)))


def lowest_terms(polynomial: Polynomial) -> Polynomial:
    """Without the factor that its coefficients share. It is negative for the same sizes as before."""
    common = math.gcd(*(count for factors, count in polynomial.items() if factors))
    return floor_divide(polynomial, common) if common > 1 else polynomial


def fixed_divisor(atom: Atom) -> int | None:
    return as_constant(atom.operands[1]) if atom.kind is Kind.QUOTIENT else None


def quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """For operands that are not negative."""
    text = f"({_enclosed(dividend)} // {_enclosed(divisor)})"
    return of_atom(Atom(text, Kind.QUOTIENT, dividend, divisor))


def positive_part(polynomial: Polynomial) -> Polynomial:
    """`max(polynomial, 0)`. Its opposite shares the atom, so that a minimum and a maximum cancel."""
    if polynomial[_leading(polynomial)] < 0:
        return add(polynomial, positive_part(scale(polynomial, -1)))
    common = math.gcd(*polynomial.values())
    inner = {factors: count // common for factors, count in polynomial.items()}
    return scale(of_atom(Atom(f"max({spell(inner)}, 0)", Kind.POSITIVE_PART, inner)), common)


def substitute(polynomial: Polynomial, replace: Callable[[Atom], Polynomial]) -> Polynomial:
    """Atoms inside other atoms are not replaced."""
    total: Polynomial = {}
    for factors, coefficient in polynomial.items():
        term = constant(coefficient)
        for atom in factors:
            term = multiply(term, replace(atom))
        total = add(total, term)
    return total


def evaluate(polynomial: Polynomial, values: MutableMapping[str, int]) -> int:
    """`values` holds the sizes by name, and gains the other atoms."""
    total = 0
    for factors, term in polynomial.items():
        for atom in factors:
            if atom not in values:
                first, *divisor = (evaluate(operand, values) for operand in atom.operands)
                values[atom] = (divisor[0] and first // divisor[0]) if divisor else max(first, 0)
            term *= values[atom]
        total += term
    return total


def spell(polynomial: Polynomial) -> str:
    text = ""
    for factors in sorted(polynomial, key=lambda factors: (-len(factors), factors)):
        count = polynomial[factors]
        parts: Iterable[str] = factors if abs(count) == 1 and factors else (str(abs(count)), *factors)
        sign = (" - " if count < 0 else " + ") if text else "-" * (count < 0)
        text += sign + "*".join(parts)
    return text or "0"


def _enclosed(polynomial: Polynomial) -> str:
    is_one_word = as_constant(polynomial) is not None or [(len(x), n) for x, n in polynomial.items()] == [(1, 1)]
    return spell(polynomial) if is_one_word else f"({spell(polynomial)})"


class Prover:
    """Shows that a polynomial is never negative while each size is at least its `least`. Failing proves nothing."""

    def __init__(self, least: Mapping[str, int], example: MutableMapping[str, int]) -> None:
        self._least = least
        self._example = example  # values that the sizes can have, which refute most claims at once
        self._known: dict[object, bool] = {}

    def is_never_negative(self, polynomial: Polynomial) -> bool:
        if all(count >= 0 for count in polynomial.values()):
            return True
        polynomial = lowest_terms(polynomial)
        key = frozenset(polynomial.items())
        if key not in self._known:
            self._known[key] = evaluate(polynomial, self._example) >= 0 and self._prove(polynomial)
        return self._known[key]

    def _prove(self, polynomial: Polynomial) -> bool:
        from_lowest = substitute(polynomial, lambda atom: add(of_atom(atom), constant(self._lowest(atom))))
        if all(count >= 0 for count in from_lowest.values()):
            return True
        atom = max(atoms_of(polynomial), key=lambda atom: (atom.depth, atom), default=None)
        if atom is None or atom.kind is Kind.SIZE:
            return False
        # The deepest atom is replaced by a bound on it, in `slope * atom + rest`.
        rest = {factors: count for factors, count in polynomial.items() if atom not in factors}
        slope = divide_exactly(add(polynomial, rest, -1), of_atom(atom))
        assert slope
        rises, dividend = self.is_never_negative(slope), atom.operands[0]
        if atom.kind is Kind.POSITIVE_PART:
            cases = map(self.is_never_negative, (rest, add(rest, multiply(slope, dividend))))
            return any(cases) if rises else all(cases)
        if rises and self.is_never_negative(add(rest, slope, self._lowest(atom))):
            return True
        divisor = fixed_divisor(atom)
        if not divisor or not (rises or self.is_never_negative(scale(slope, -1))):
            return False
        bound = add(dividend, constant(1 - divisor)) if rises else dividend
        # A whole number above -1 is not negative.
        return self.is_never_negative(add(add(multiply(slope, bound), rest, divisor), constant(divisor - 1)))

    def _lowest(self, atom: Atom) -> int:
        if atom.kind is Kind.SIZE:
            return self._least[atom]
        divisor = fixed_divisor(atom)
        if not divisor:
            return 0
        return sum(count * math.prod(map(self._lowest, x)) for x, count in atom.operands[0].items()) // divisor

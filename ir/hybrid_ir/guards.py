"""What a graph assumes of its sizes, and the simplest forms of such a claim."""

import operator
from collections.abc import MutableMapping
from typing import Literal, NamedTuple

from hybrid_ir import polynomials
from hybrid_ir.polynomials import Atom, Kind, Polynomial

Relation = Literal[">=", "==", "!="]
_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Guard(NamedTuple):
    """That `polynomial` stands in `relation` to 0."""

    polynomial: Polynomial
    relation: Relation
    origin: object  # what `Sizes.where` gave

    def holds(self, values: MutableMapping[str, int]) -> bool:
        return bool(_RELATIONS[self.relation](polynomials.evaluate(self.polynomial, values), 0))

    def __str__(self) -> str:
        for size in sorted(atom for atom in polynomials.atoms_of(self.polynomial) if atom.kind is Kind.SIZE):
            rest = polynomials.divide_exactly(self.polynomial, polynomials.of_atom(size))
            if self.relation == ">=" and rest is not None and any(rest):
                return f"{self._replace(polynomial=rest)} or {size} == 0"
        left = {factors: count for factors, count in self.polynomial.items() if count > 0}
        right = polynomials.add(left, self.polynomial, -1)
        if not any(left):
            return f"{polynomials.spell(right)} {self.relation.replace('>', '<')} {polynomials.spell(left)}"
        return f"{polynomials.spell(left)} {self.relation} {polynomials.spell(right)}"


def guard_key(polynomial: Polynomial, relation: Relation) -> object:
    return frozenset(polynomial.items()), relation


def simplest_claims(polynomial: Polynomial) -> list[Polynomial]:
    """What `polynomial >= 0` comes to. A product that is at least 1 gives each factor a bound, which proofs can use."""
    polynomial = polynomials.lowest_terms(polynomial)
    product = max(polynomial, key=len)
    if polynomial == {product: 1, (): -1}:
        return [{(atom,): 1, (): -1} for atom in product]
    return [polynomial]


def as_lower_bound(polynomial: Polynomial) -> tuple[Atom, int] | None:
    """The size and its least value, if `polynomial >= 0` says just that."""
    terms = [(factors, count) for factors, count in polynomial.items() if factors]
    if len(terms) != 1 or len(terms[0][0]) != 1 or terms[0][1] < 0:
        return None
    (((atom,), count),) = terms
    least = -(polynomial.get((), 0) // count)
    if atom.kind is Kind.SIZE:
        return atom, least
    divisor = 1 if atom.kind is Kind.POSITIVE_PART else polynomials.fixed_divisor(atom)
    if not divisor or least < 1:
        return None
    return as_lower_bound(polynomials.add(atom.operands[0], polynomials.constant(-least * divisor)))

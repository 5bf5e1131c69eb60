"""What the compiler asks of extents, beyond their arithmetic. Each function takes plain integers too."""

import math
from typing import NamedTuple

import hybrid_ir as ir
from hybrid_ir import Extent, polynomials

# A border that varies is as a rule below the stride of a window.
_BOUNDS_TRIED = 32


class Spread(NamedTuple):
    """What a cost model knows of an extent that varies."""

    smallest: int
    usual: int
    factor: int  # that always divides it

    def repetition(self, tile: int, short: int) -> float:
        """The positions that tiles cover for each that is wanted, on average over the lengths that calls have."""
        if self.factor % tile == 0:
            return 1
        spare = ((tile - short or tile) - 1) / 2

        def at(length: float) -> float:
            return max(length + spare, short) / length

        return (at(self.usual) + at(max(self.usual / 2, self.smallest))) / 2


def known_factor(extent: int) -> int:
    """The largest integer that divides it for all sizes."""
    return math.gcd(*extent.polynomial.values()) if isinstance(extent, Extent) else abs(extent)


def common_factor(extents: list[int]) -> int:
    """A large extent that divides them all. For plain integers it is the greatest."""
    varying = [extent for extent in extents if isinstance(extent, Extent)]
    atoms = sorted({atom for extent in varying for atom in polynomials.atoms_of(extent.polynomial)})
    candidates = [extent // known_factor(extent) for extent in varying]
    candidates += [varying[0].sizes.extent(polynomials.of_atom(atom)) for atom in atoms]
    for candidate in candidates:
        quotients = [quotient for x in extents if (quotient := ir.exact_quotient(x, candidate)) is not None]
        if len(quotients) == len(extents):
            return candidate * common_factor(quotients)
    return math.gcd(*map(known_factor, extents))


def smallest(extent: int) -> int:
    """About the least that it is when it is not empty, for a cost model."""
    if not isinstance(extent, Extent):
        return extent
    return min(max(extent.at([1] * len(extent.sizes.names)), known_factor(extent)), extent.hint)


def seen(extent: int) -> int:
    """What it is at the sizes' own hints, which `ir.hint` raises where they are small."""
    return max(extent.at([size.hint for size in extent.sizes.declared]), 1) if isinstance(extent, Extent) else extent


def spread_of(extent: int) -> Spread:
    return Spread(smallest(extent), ir.hint(extent), known_factor(extent))


def fixed_bound(extent: int) -> int:
    """At least `extent` and 0: a plain integer if a small one will do for all sizes."""
    bounds = range(_BOUNDS_TRIED if isinstance(extent, Extent) else 0)
    bound = next((bound for bound in bounds if ir.at_least(bound, extent)), None)
    return ir.larger(extent, 0) if bound is None else bound


def by_sign(factor: int) -> tuple[int, int]:
    """The positive part and the negative part."""
    if isinstance(factor, Extent):
        return ir.larger(factor, 0), ir.smaller(factor, 0)
    return (factor, 0) if factor > 0 else (0, factor)


def quotient(dividend: int, divisor: int) -> int:
    """`dividend // divisor` for counts, which need no proof that they are not negative."""
    if not isinstance(divisor, Extent):
        return dividend // divisor
    above = dividend.polynomial if isinstance(dividend, Extent) else polynomials.constant(dividend)
    return divisor.sizes.extent(polynomials.quotient(above, divisor.polynomial))

"""The transforms of Toom-Cook multiplication, for a filter of three taps and two or four outputs.

Data and filter are evaluated at a few points, multiplied point by point, and interpolated back. The points are 0,
infinity, and pairs of opposite sign.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from hybrid_codegen.kernel.expr import Expr, fma

# By the outputs of a tile. These points have a third of the rounding error of the textbook's 1 and 2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}

Transform = Callable[[Sequence[Expr], Sequence[float]], list[Expr]]


def _scaled_sum(a: Expr, factor: float, b: Expr) -> Expr:
    return b + a if factor == 1 else b - a if factor == -1 else fma(a, factor, b)


def transform_data(d: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    """Each row of the transform is the polynomial that vanishes at all the other finite points."""

    def vanishing(values: Sequence[Expr], roots: Sequence[float]) -> Expr:
        for root in roots:
            values = [_scaled_sum(low, -root * root, high) for low, high in itertools.pairwise(values)]
        return values[0]

    rows = [vanishing(d[0::2], points)]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = vanishing(d[2:-1:2], others), vanishing(d[1:-1:2], others)
        rows += [_scaled_sum(odd, point, even), _scaled_sum(odd, -point, even)]
    return [*rows, vanishing(d[1::2], points)]


def _scale(point: float, points: Sequence[float]) -> float:
    """One over the value at `point` of the polynomial that vanishes at all the other finite points."""
    return 1 / (math.prod(point**2 - other**2 for other in points if other != point) * (2 * point**2 if point else 1))


def transform_filter(g: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    rows = [g[0] * _scale(0, points)]
    for point in points:
        even = _scaled_sum(g[2], point**2, g[0])
        rows += [_scaled_sum(g[1], sign * point, even) * _scale(point, points) for sign in (1, -1)]
    return [*rows, g[2]]


def interpolate(m: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    pairs = [(plus + minus, plus - minus) for plus, minus in zip(m[1:-1:2], m[2:-1:2], strict=True)]
    outputs = []
    for power in range(2 * len(points)):
        total = {0: m[0], 2 * len(points) - 1: m[-1]}.get(power)
        for point, pair in zip(points, pairs, strict=True):
            term = pair[power % 2]
            total = term * point**power if total is None else _scaled_sum(term, point**power, total)
        assert total
        outputs.append(total)
    return outputs


def spread(y: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    """The adjoint of `interpolate`: the polynomial with the coefficients `y`, at each point."""
    rows = [y[0]]
    for point in points:
        even, odd = y[:2] if len(y) == 2 else (_scaled_sum(y[2], point**2, y[0]), _scaled_sum(y[3], point**2, y[1]))
        rows += [_scaled_sum(odd, point, even), _scaled_sum(odd, -point, even)]
    return [*rows, y[-1]]


def gather_filter(u: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    """The adjoint of `transform_filter`."""
    first, middle, last = u[0] * _scale(0, points), None, u[-1]
    for point, plus, minus in zip(points, u[1:-1:2], u[2:-1:2], strict=True):
        scale, even, odd = _scale(point, points), plus + minus, plus - minus
        first, last = fma(even, scale, first), fma(even, scale * point**2, last)
        middle = odd * (scale * point) if middle is None else fma(odd, scale * point, middle)
    assert middle
    return [first, middle, last]


def both_ways(transform: Transform, grid: Sequence[Sequence[Expr]], tile: tuple[int, int]) -> list[list[Expr]]:
    columns = [transform(column, _POINTS[tile[0]]) for column in zip(*grid, strict=True)]
    return [transform(row, _POINTS[tile[1]]) for row in zip(*columns, strict=True)]

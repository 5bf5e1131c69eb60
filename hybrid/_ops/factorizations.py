"""Factorizations on the last two axes. They are loops of rank-one updates, meant for small matrices."""

from collections.abc import Callable
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._ops import borders, formulas
from hybrid_ir import Tensor


def order_of(matrix: Tensor) -> int:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.dtype.kind != "f":
        raise ir.ShapeError(f"it takes square matrices of floats, not {matrix.type}")
    return matrix.shape[-1]


def triangle_of(matrix: Tensor, lower: bool) -> Tensor:
    return borders.triangle(matrix, 0, upper=not lower)


def _line(matrix: Tensor, at: Tensor, axis: int) -> Tensor:
    """One row (axis -2) or column (axis -1), which keeps that axis."""
    return formulas.gather(matrix, at.reshape((1,) * (matrix.ndim - at.ndim) + at.shape), axis)


def _sweep(step: Callable[..., list[Tensor]], count: int, *state: Tensor, reverse: bool = False) -> list[Tensor]:
    """`state = step(k, *state)` for each k below `count`."""
    return ir.scan(lambda now, items: (step(items[0], *now), []), state, [ir.iota(count)], count, reverse)[0]


def solve_triangular(triangle: Tensor, right: Tensor, lower: bool) -> Tensor:
    """X for which `triangle @ X` is `right`. The other half of `triangle` is not read."""
    size = order_of(triangle)
    formulas.require_shape("B", right, (*triangle.shape[:-1], right.shape[-1]))
    row = ir.iota((size, 1))

    def substitute(k: Tensor, x: Tensor) -> list[Tensor]:
        column = _line(triangle, k, -1)
        solved = _line(x, k, -2) / _line(column, k, -2)
        return [ir.where(ir.equal(row, k), solved, ir.where(row > k if lower else row < k, x - column * solved, x))]

    def rule(grad: Tensor, x: Tensor, triangle: Tensor, right: Tensor) -> ir.Gradients:
        to_right = solve_triangular(triangle.mT, grad, not lower)
        return -triangle_of(to_right @ x.mT, lower), to_right

    return ir.with_gradient(_sweep(substitute, size, right, reverse=not lower)[0], rule, triangle, right)


def identity_like(matrix: Tensor) -> Tensor:
    return formulas.identity_matrix(order_of(matrix)).astype(matrix.dtype).broadcast_to(matrix.shape)


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. The gradient is symmetric."""
    size = order_of(matrix)
    row, column = ir.iota((size, 1)), ir.iota(size)

    def step(k: Tensor, rest: Tensor) -> list[Tensor]:
        line = _line(rest, k, -1)
        line = ir.where(row >= k, line / ir.sqrt(_line(line, k, -2)), 0)
        return [ir.where(ir.equal(column, k), line, ir.where(column > k, rest - line * line.mT, rest))]

    def rule(grad: Tensor, factor: Tensor, matrix: Tensor) -> ir.Gradients:
        inner = factor.mT @ grad
        half = solve_triangular(factor.mT, ir.where(column <= row, inner, inner.mT), lower=False)
        return [solve_triangular(factor.mT, half.mT, lower=False) * 0.5]

    return ir.with_gradient(_sweep(step, size, matrix)[0], rule, matrix)


class Elimination(NamedTuple):
    """`matrix @ X = right` as `upper @ X = right`. Below its diagonal, `upper` holds anything."""

    upper: Tensor
    right: Tensor
    pivots: Tensor  # the diagonal, negated where rows were exchanged

    def solution(self) -> Tensor:
        return solve_triangular(self.upper, self.right, lower=False)


def eliminate(matrix: Tensor, right: Tensor) -> Elimination:
    """Gaussian elimination with row exchanges. Callers give their results a gradient."""
    size = order_of(matrix)
    row = ir.iota((size, 1))

    def step(k: Tensor, both: Tensor, pivots: Tensor) -> list[Tensor]:
        best = formulas.arg_max(ir.where(row >= k, abs(_line(both, k, -1)), -1), -2).astype("int64")
        both = formulas.gather(both, ir.where(ir.equal(row, k), best, ir.where(ir.equal(row, best), k, row)), -2)
        column = _line(both, k, -1)
        pivot = _line(column, k, -2)
        pivots = ir.where(ir.equal(row, k), ir.where(ir.equal(best, k), pivot, -pivot), pivots)
        # Dividing the column, and not the row, makes equal rows cancel exactly. Below a zero pivot are only zeros.
        factors = column / ir.where(ir.equal(pivot, 0), 1, pivot)
        return [ir.where(row > k, both - factors * _line(both, k, -2), both), pivots]

    start = ir.full((*matrix.shape[:-1], 1), 0, matrix.dtype)
    both, pivots = _sweep(step, size, ir.concat([matrix, right], -1), start)
    return Elimination(both[..., :size], both[..., size:], pivots[..., 0])


def pivots(matrix: Tensor) -> Tensor:
    """Their product is the determinant."""
    order_of(matrix)
    return ir.stop_gradient(eliminate(matrix, matrix[..., :0]).pivots)


def inverse(matrix: Tensor) -> Tensor:
    value = eliminate(matrix, identity_like(matrix)).solution()
    return ir.with_gradient(value, lambda g, y, x: [-(y.mT @ g @ y.mT)], matrix)


def signed_log_determinant(matrix: Tensor) -> tuple[Tensor, Tensor]:
    factors = pivots(matrix)
    size = ir.with_gradient(ir.log(abs(factors)).sum(-1), lambda g, y, x: [g[..., None, None] * inverse(x).mT], matrix)
    return ir.sign(factors).prod(-1), size


def householder(matrix: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The first `width` columns of Q and rows of R, for a matrix that is not wide. The signs are LAPACK's."""
    *batch, rows, columns = matrix.shape
    row = ir.iota((rows, 1))

    def reflected(x: Tensor, normal: Tensor, scale: Tensor) -> Tensor:
        return x - (x * normal).sum(-2, keepdims=True) * scale * normal

    def clear_column(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (upper,), (k,) = state, items
        line = _line(upper, k, -1)
        head, tail = _line(line, k, -2), ir.where(row > k, line, 0)
        rest = (tail * tail).sum(-2, keepdims=True)
        head = head + ir.where(head < 0, -1, ir.like(1, head)) * ir.sqrt(head * head + rest)
        reflection = [ir.where(ir.equal(row, k), head, tail), ir.where(rest > 0, 2 / (head * head + rest), 0)]
        return [reflected(upper, *reflection)], reflection

    basis = ir.equal(row, ir.iota(width)).astype(matrix.dtype).broadcast_to((*batch, rows, width))
    (upper,), reflections = ir.scan(clear_column, [matrix], [ir.iota(columns)], columns)
    (basis,), _ = ir.scan(lambda now, items: ([reflected(*now, *items)], []), [basis], reflections, columns, True)
    return basis, triangle_of(upper[..., :width, :], lower=False)

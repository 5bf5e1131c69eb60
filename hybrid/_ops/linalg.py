"""Linear algebra on the last two axes. Factorizations are loops of rank-one updates, meant for small matrices."""

import math
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, weight_uses
from hybrid._ops.attributes import Range, pinned
from hybrid._ops.registry import Attrs, operator
from hybrid_ir import Array, Tensor

Offset = Annotated[int, Range(-10_000, 10_000)]
Definition = TypeVar("Definition", bound=Callable[..., Any])


def _linalg(function: Definition, outputs: int = 1, **facts: Any) -> Definition:
    name = function.__name__
    return operator(f"_linalg_{name}", aliases=[f"linalg_{name}"], outputs=outputs, in_float32=True, **facts)(function)


def _general_product(function: Definition) -> Definition:
    def uses(attrs: Attrs) -> list[weight_uses.WeightUse]:
        transposes = attrs["transpose_a"], attrs["transpose_b"]
        return weight_uses.of_product("A", "B", *transposes) if attrs["axis"] == -2 else []

    return _linalg(function, weight_uses=uses)


def _with_two_outputs(function: Definition) -> Definition:
    return _linalg(function, 2)


def _order(matrix: Tensor) -> int:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.dtype.kind != "f":
        raise ir.ShapeError(f"it takes square matrices of floats, not {matrix.type}")
    return matrix.shape[-1]


def _turned(matrix: Tensor, transpose: bool) -> Tensor:
    formulas.require_rank("a matrix", matrix, 2)
    return matrix.mT if transpose else matrix


def _triangle(matrix: Tensor, lower: bool) -> Tensor:
    row, column = ir.iota((matrix.shape[-2], 1)), ir.iota(matrix.shape[-1])
    return ir.where(column <= row if lower else column >= row, matrix, 0)


def _line(matrix: Tensor, at: Tensor, axis: int) -> Tensor:
    """One row (axis -2) or column (axis -1), which keeps that axis."""
    return formulas.gather(matrix, at.reshape((1,) * (matrix.ndim - at.ndim) + at.shape), axis)


def _sweep(step: Callable[..., list[Tensor]], count: int, *state: Tensor, reverse: bool = False) -> list[Tensor]:
    """`state = step(k, *state)` for each k below `count`."""
    return ir.scan(lambda now, items: (step(items[0], *now), []), state, [ir.iota(count)], count, reverse)[0]


def _solve(triangle: Tensor, right: Tensor, lower: bool) -> Tensor:
    """X for which `triangle @ X` is `right`. The other half of `triangle` is not read."""
    size = _order(triangle)
    formulas.require_shape("B", right, (*triangle.shape[:-1], right.shape[-1]))
    row = ir.iota((size, 1))

    def substitute(k: Tensor, x: Tensor) -> list[Tensor]:
        column = _line(triangle, k, -1)
        solved = _line(x, k, -2) / _line(column, k, -2)
        return [ir.where(ir.equal(row, k), solved, ir.where(row > k if lower else row < k, x - column * solved, x))]

    def rule(grad: Tensor, x: Tensor, triangle: Tensor, right: Tensor) -> ir.Gradients:
        to_right = _solve(triangle.mT, grad, not lower)
        return -_triangle(to_right @ x.mT, lower), to_right

    return ir.with_gradient(_sweep(substitute, size, right, reverse=not lower)[0], rule, triangle, right)


def _identity_like(matrix: Tensor) -> Tensor:
    return formulas.identity_matrix(_order(matrix)).astype(matrix.dtype).broadcast_to(matrix.shape)


def _eliminate(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse and the signed pivots, by Gauss-Jordan elimination with row exchanges."""
    size = _order(matrix)
    row = ir.iota((size, 1))

    def step(k: Tensor, both: Tensor, pivots: Tensor) -> list[Tensor]:
        best = formulas.arg_max(ir.where(row >= k, abs(_line(both, k, -1)), -1), -2).astype("int64")
        both = formulas.gather(both, ir.where(ir.equal(row, k), best, ir.where(ir.equal(row, best), k, row)), -2)
        column = _line(both, k, -1)
        pivot = _line(column, k, -2)
        scaled = _line(both, k, -2) / pivot
        pivots = ir.where(ir.equal(row, k), ir.where(ir.equal(best, k), pivot, -pivot), pivots)
        # After a zero pivot the left half must stay finite, so that the determinant is 0.
        stays = ir.equal(pivot, 0) & (ir.iota(2 * size) < size)
        return [ir.where(stays, both, ir.where(ir.equal(row, k), scaled, both - column * scaled)), pivots]

    both, pivots = _sweep(step, size, ir.concat([matrix, _identity_like(matrix)], -1), ir.zeros_like(matrix[..., :1]))
    return ir.with_gradient(both[..., size:], lambda g, y, x: [-(y.mT @ g @ y.mT)], matrix), pivots[..., 0]


@_general_product
def gemm2(
    A: Tensor, B: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1, axis: int = -2
) -> Tensor:
    """`alpha * A @ B`, with the rows on `axis` and the columns on the last axis."""
    a, b = _turned(A.moveaxis(axis, -2), transpose_a), _turned(B.moveaxis(axis, -2), transpose_b)
    if a.shape[:-2] != b.shape[:-2]:
        raise ir.ShapeError("A and B must have the same batch axes")
    return (a @ b * alpha).moveaxis(-2, axis)


@_general_product
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Tensor:
    """`alpha * A @ B + beta * C`."""
    product = gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    formulas.require_shape("C", C, product.shape)
    return product + C * beta if beta else product


@_linalg
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1) -> Tensor:
    """`alpha * A @ A.T`, or `alpha * A.T @ A`."""
    return gemm2(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@_linalg
def potrf(A: Tensor, *, lower: bool = True) -> Tensor:
    """The Cholesky factor of a positive definite matrix. Any other matrix gives NaN."""
    size = _order(A)
    row, column = ir.iota((size, 1)), ir.iota(size)

    def step(k: Tensor, rest: Tensor) -> list[Tensor]:
        line = _line(rest, k, -1)
        line = ir.where(row >= k, line / ir.sqrt(_line(line, k, -2)), 0)
        return [ir.where(ir.equal(column, k), line, ir.where(column > k, rest - line * line.mT, rest))]

    def rule(grad: Tensor, factor: Tensor, matrix: Tensor) -> ir.Gradients:
        inner = factor.mT @ grad
        half = _solve(factor.mT, ir.where(column <= row, inner, inner.mT), lower=False)
        return [_solve(factor.mT, half.mT, lower=False) * 0.5]

    source = _turned(A, not lower)
    return _turned(ir.with_gradient(_sweep(step, size, source)[0], rule, source), not lower)


@_linalg
def potri(A: Tensor, *, lower: bool = True) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `A`."""
    undone = _solve(_turned(A, not lower), _identity_like(A), lower=True)
    return undone.mT @ undone


@_linalg
def trmm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Tensor:
    """`alpha * A @ B`, or `alpha * B @ A` with `rightside`, for a triangular `A`."""
    _order(A)
    triangle = _turned(_triangle(A, lower), transpose)
    return gemm2(B, triangle, alpha=alpha) if rightside else gemm2(triangle, B, alpha=alpha)


@_linalg
def trsm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Tensor:
    """Solve `A @ X = alpha * B`, or `X @ A = alpha * B` with `rightside`, for a triangular `A`."""
    turn = transpose != rightside
    return _turned(_solve(_turned(A, turn), _turned(B, rightside) * alpha, lower != turn), rightside)


@_linalg
def inverse(A: Tensor) -> Tensor:
    """The inverse. That of a singular matrix holds infinities or NaN."""
    return _eliminate(A)[0]


@_linalg
def det(A: Tensor) -> Tensor:
    """The determinant. Its gradient at a singular matrix is 0."""

    def rule(grad: Tensor, result: Tensor, matrix: Tensor) -> ir.Gradients:
        scale = (grad * result)[..., None, None]
        return [ir.where(ir.equal(result, 0)[..., None, None], 0, scale * inverse(matrix).mT)]

    return ir.with_gradient(_eliminate(A)[1].prod(-1), rule, A)


@_with_two_outputs
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its size."""
    pivots = ir.stop_gradient(_eliminate(A)[1])
    size = ir.with_gradient(ir.log(abs(pivots)).sum(-1), lambda g, y, x: [g[..., None, None] * inverse(x).mT], A)
    return ir.sign(pivots).prod(-1), size


@_with_two_outputs
def gelqf(A: Tensor) -> tuple[Tensor, Tensor]:
    """`Q` with orthonormal rows and a lower triangular `L` for which `A` is `L @ Q`, by Householder reflections."""
    formulas.require_rank("A", A, 2)
    rows, columns = A.shape[-2:]
    if rows > columns:
        raise ir.ShapeError("A must not have more rows than columns")
    column = ir.iota(columns)

    def reflect(k: Tensor, both: Tensor) -> list[Tensor]:
        line = _line(both, k, -2)
        head, tail = _line(line, k, -1), ir.where(column > k, line, 0)
        rest = (tail * tail).sum(-1, keepdims=True)
        head = head + ir.where(head < 0, -1, ir.like(1, head)) * ir.sqrt(head * head + rest)
        normal = ir.where(ir.equal(column, k), head, tail)
        scale = ir.where(rest > 0, 2 / (head * head + rest), 0)
        return [both - (both * normal).sum(-1, keepdims=True) * scale * normal]

    identity = _identity_like(ir.full((*A.shape[:-2], columns, columns), 0, A.dtype))
    (both,) = _sweep(reflect, rows, ir.concat([A, identity], -2))
    return both[..., rows:, :rows].mT, _triangle(both[..., :rows, :rows], lower=True)


def _eigenvectors(matrix: Array) -> tuple[Array, Array]:
    # LAPACK raises for NaN.
    finite = np.asarray(np.isfinite(matrix).all((-1, -2), keepdims=True))
    values, columns = np.linalg.eigh(np.where(finite, matrix, 0))
    rows = columns.swapaxes(-1, -2)
    if rows.size:
        rows = rows * np.sign(np.take_along_axis(rows, abs(rows).argmax(-1, keepdims=True), -1))
    rows, values = np.where(finite, rows, np.nan), np.where(finite[..., 0], values, np.nan)
    return rows.astype(matrix.dtype), values.astype(matrix.dtype)


@_with_two_outputs
def syevd(A: Tensor) -> tuple[Tensor, ...]:
    """The eigenvectors of a symmetric matrix, as rows, and its rising eigenvalues. It is a host call to NumPy."""
    diagonal = formulas.identity_matrix(_order(A))

    def rule(grads: ir.Gradients, results: Any, operands: Any) -> ir.Gradients:
        vectors, values = results
        to_vectors, to_values = (ir.zeros_like(x) if g is None else g for g, x in zip(grads, results, strict=True))
        inner, gaps = to_vectors @ vectors.mT, values[..., :, None] - values[..., None, :]
        middle = ir.where(diagonal, to_values[..., None], (inner - inner.mT) / ir.where(diagonal, 1, 2 * gaps))
        return [vectors.mT @ middle @ vectors]

    shape = pinned(A.shape)  # a host call has fixed shapes
    return ir.Callback(_eigenvectors, (ir.TensorType(shape, A.dtype), ir.TensorType(shape[:-1], A.dtype)), rule).apply(
        A
    )


def _entries(matrix: Tensor, places: Tensor) -> Tensor:
    return ir.take(formulas.rows(matrix, matrix.ndim - 2), places, 1).reshape((*matrix.shape[:-2], places.size))


def _from_entries(entries: Tensor, size: int, places: Tensor) -> Tensor:
    index = formulas.along(places, -1, entries.ndim)
    lead = entries.shape[:-1]
    return formulas.scatter((*lead, size * size), index, entries, -1).reshape((*lead, size, size))


def _diagonal(size: int, offset: int) -> Tensor:
    """Its places in a flattened matrix."""
    return ir.iota(ir.larger(size - abs(offset), 0)) * (size + 1) + (offset if offset >= 0 else -offset * size)


def _half(size: int, offset: int, lower: bool) -> Tensor:
    size = int(size)
    rows, columns = np.tril_indices(size, -abs(offset))
    return ir.constant(rows * size + columns if offset < 0 or (lower and not offset) else columns * size + rows)


@_linalg
def extractdiag(A: Tensor, *, offset: Offset = 0) -> Tensor:
    """The diagonal `offset` places above the main one."""
    return _entries(A, _diagonal(_order(A), offset))


@_linalg
def makediag(A: Tensor, *, offset: Offset = 0) -> Tensor:
    """Square matrices of zeros with the last axis of `A` on the diagonal `offset` places above the main one."""
    size = A.shape[-1] + abs(offset)
    return _from_entries(A, size, _diagonal(size, offset))


@_linalg
def sumlogdiag(A: Tensor) -> Tensor:
    """The sum of the logarithms of the diagonal."""
    return ir.log(extractdiag(A)).sum(-1)


@_linalg
def extracttrian(A: Tensor, *, offset: Offset = 0, lower: bool = True) -> Tensor:
    """A lower triangle's entries by row, or an upper one's by column. An `offset` chooses the side by its sign."""
    return _entries(A, _half(_order(A), offset, lower))


@_linalg
def maketrian(A: Tensor, *, offset: Offset = 0, lower: bool = True) -> Tensor:
    """The inverse of `extracttrian`, with zeros elsewhere."""
    side = math.isqrt(2 * A.shape[-1])
    if side * (side + 1) != 2 * A.shape[-1]:
        raise ir.ShapeError(f"{A.shape[-1]} entries do not fill a triangle")
    return _from_entries(A, side + abs(offset), _half(side + abs(offset), offset, lower))

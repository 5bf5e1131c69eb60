"""Linear algebra on the last two axes."""

import math
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np

import hybrid_ir as ir
from hybrid._ops import factorizations, formulas, spectra, weight_uses
from hybrid._ops.attributes import Range
from hybrid._ops.factorizations import identity_like, order_of, solve_triangular, triangle_of
from hybrid._ops.registry import Attrs, operator
from hybrid_ir import Tensor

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


def _also_in_numpy(twin: str, outputs: int = 1, **facts: Any) -> Callable[[Definition], Definition]:
    """MXNet writes the function of `np.linalg` under this operator's name."""
    return lambda function: _linalg(function, outputs, numpy_twin=twin, **facts)


def _turned(matrix: Tensor, transpose: bool) -> Tensor:
    formulas.require_rank("a matrix", matrix, 2)
    return matrix.mT if transpose else matrix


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
    return _turned(factorizations.cholesky(_turned(A, not lower)), not lower)


@_linalg
def potri(A: Tensor, *, lower: bool = True) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `A`."""
    undone = solve_triangular(_turned(A, not lower), identity_like(A), lower=True)
    return undone.mT @ undone


@_linalg
def trmm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Tensor:
    """`alpha * A @ B`, or `alpha * B @ A` with `rightside`, for a triangular `A`."""
    order_of(A)
    triangle = _turned(triangle_of(A, lower), transpose)
    return gemm2(B, triangle, alpha=alpha) if rightside else gemm2(triangle, B, alpha=alpha)


@_linalg
def trsm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Tensor:
    """Solve `A @ X = alpha * B`, or `X @ A = alpha * B` with `rightside`, for a triangular `A`."""
    turn = transpose != rightside
    return _turned(solve_triangular(_turned(A, turn), _turned(B, rightside) * alpha, lower != turn), rightside)


@_also_in_numpy("_npi_inv")
def inverse(A: Tensor) -> Tensor:
    """The inverse. That of a singular matrix holds infinities or NaN."""
    return factorizations.inverse(A)


@_also_in_numpy("_npi_det", numbers_single_output=True)
def det(A: Tensor) -> Tensor:
    """The determinant. Its gradient at a singular matrix is 0."""

    def rule(grad: Tensor, result: Tensor, matrix: Tensor) -> ir.Gradients:
        scale = (grad * result)[..., None, None]
        return [ir.where(ir.equal(result, 0)[..., None, None], 0, scale * inverse(matrix).mT)]

    return ir.with_gradient(factorizations.pivots(A).prod(-1), rule, A)


@_also_in_numpy("_npi_slogdet", 2)
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its size."""
    return factorizations.signed_log_determinant(A)


@_with_two_outputs
def gelqf(A: Tensor) -> tuple[Tensor, Tensor]:
    """`Q` with orthonormal rows and a lower triangular `L` for which `A` is `L @ Q`, by Householder reflections."""
    formulas.require_rank("A", A, 2)
    rows, columns = A.shape[-2:]
    if rows > columns:
        raise ir.ShapeError("A must not have more rows than columns")
    basis, upper = factorizations.householder(A.mT, rows)
    return basis.mT, upper.mT


@_with_two_outputs
def syevd(A: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvectors of a symmetric matrix, as rows, and its rising eigenvalues. It is a host call to NumPy."""
    return spectra.symmetric_eigen(A)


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
    return _entries(A, _diagonal(order_of(A), offset))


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
    return _entries(A, _half(order_of(A), offset, lower))


@_linalg
def maketrian(A: Tensor, *, offset: Offset = 0, lower: bool = True) -> Tensor:
    """The inverse of `extracttrian`, with zeros elsewhere."""
    side = math.isqrt(2 * A.shape[-1])
    if side * (side + 1) != 2 * A.shape[-1]:
        raise ir.ShapeError(f"{A.shape[-1]} entries do not fill a triangle")
    return _from_entries(A, side + abs(offset), _half(side + abs(offset), offset, lower))

"""Eigenvalues and singular values. They are host calls to NumPy, with gradients in primitives."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._ops import factorizations, formulas
from hybrid._ops.attributes import pinned
from hybrid._ops.factorizations import order_of
from hybrid_ir import Array, Shape, Tensor

Decomposition = Callable[[Array], Sequence[Array]]
# From the gradients of the results, and then the results, to the gradient of the matrix.
Rule = Callable[..., Tensor]

# Relative to the matrix, the imaginary part that rounding may give to a repeated real eigenvalue.
_ROUNDING = 1e-13


class LinAlgError(MXNetError, np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite, or its eigenvalues are complex."""


def _where_finite(decompose: Decomposition, matrix: Array) -> list[Array]:
    """LAPACK raises for NaN. Here, all the results of such a matrix are NaN."""
    finite = np.asarray(np.isfinite(matrix).all((-1, -2)))
    results = decompose(np.where(finite[..., None, None], matrix, 0))
    masks = (finite.reshape(finite.shape + (1,) * (x.ndim - finite.ndim)) for x in results)
    return [np.where(mask, x, np.nan).astype(matrix.dtype) for mask, x in zip(masks, results, strict=True)]


def _on_host(decompose: Decomposition, rule: Rule, matrix: Tensor, *shapes: Shape) -> tuple[Tensor, ...]:
    """`shapes` are those of the results for one matrix."""

    def gradient(grads: ir.Gradients, results: Sequence[Tensor], operands: Sequence[Tensor]) -> ir.Gradients:
        return [rule(*(ir.zeros_like(x) if g is None else g for g, x in zip(grads, results, strict=True)), *results)]

    types = tuple(ir.TensorType(pinned(matrix.shape[:-2] + shape), matrix.dtype) for shape in shapes)
    return ir.Callback(functools.partial(_where_finite, decompose), types, gradient).apply(matrix)


def _quotient(top: Tensor, bottom: Tensor) -> Tensor:
    """With 0 / 0 as 0, so that vectors which nothing depends on need not be unique."""
    return top / ir.where(ir.equal(top, 0) & ir.equal(bottom, 0), 1, bottom)


def _gaps(values: Tensor) -> Tensor:
    """The column's value less the row's, and 1 on the diagonal."""
    return _with_diagonal(values[..., None, :] - values[..., :, None], ir.full(values.shape, 1, values.dtype))


def _with_diagonal(matrix: Tensor, diagonal: Tensor) -> Tensor:
    return ir.where(formulas.identity_matrix(matrix.shape[-1]), diagonal[..., None], matrix)


def _signs(rows: Array) -> Array:
    """Of the largest element of each row, which MXNet makes positive."""
    largest = np.take_along_axis(rows, abs(rows).argmax(-1, keepdims=True), -1) if rows.size else rows[..., :1]
    return np.asarray(np.sign(largest))


def _symmetric_eigen(matrix: Array) -> tuple[Array, Array]:
    values, columns = np.linalg.eigh(matrix)
    return columns.swapaxes(-1, -2) * _signs(columns.swapaxes(-1, -2)), values


def symmetric_eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvectors as rows, and the rising eigenvalues, from the lower triangle. The gradient is symmetric."""

    def rule(to_vectors: Tensor, to_values: Tensor, vectors: Tensor, values: Tensor) -> Tensor:
        inner = to_vectors @ vectors.mT
        return vectors.mT @ _with_diagonal(_quotient(inner.mT - inner, 2 * _gaps(values)), to_values) @ vectors

    size = order_of(matrix)
    vectors, values = _on_host(_symmetric_eigen, rule, matrix, (size, size), (size,))
    return vectors, values


def _real_eigen(matrix: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eig(matrix)
    if values.imag.any():  # newer NumPy gives complex arrays in any case
        # The two parts of a vector span what it and its conjugate do.
        values, vectors = values.real, np.where(values.imag[..., None, :] < 0, vectors.imag, vectors.real)
        vectors = vectors / np.linalg.norm(vectors, axis=-2, keepdims=True)
        errors = abs(np.einsum("...ij,...jk", matrix, vectors) - vectors * values[..., None, :])
        if not (errors <= _ROUNDING * abs(matrix).sum(-1).max(-1)[..., None, None]).all():
            raise LinAlgError("the matrix has complex eigenvalues, which no array can hold")
    return values.real, vectors.real


def real_eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, and the eigenvectors as columns of length 1. It raises when it runs if they are complex."""

    def rule(to_values: Tensor, to_vectors: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        across = to_vectors - vectors * (vectors * to_vectors).sum(-2, keepdims=True)  # lengths cannot change
        middle = _with_diagonal(_quotient(vectors.mT @ across, _gaps(values)), to_values)
        return factorizations.inverse(vectors).mT @ middle @ vectors.mT if size else middle

    size = int(order_of(matrix))
    values, vectors = _on_host(_real_eigen, rule, matrix, (size,), (size, size))
    return values, vectors


def _singular(matrix: Array) -> tuple[Array, Array, Array]:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    if not right.size:
        return left, values, right
    # MXNet has only wide matrices, so in a file a tall one is transposed.
    signs = _signs(left.swapaxes(-1, -2) if left.size > right.size else right)
    return left * signs.swapaxes(-1, -2), values, right * signs


def _singular_rule(
    to_left: Tensor, to_values: Tensor, to_right: Tensor, left: Tensor, values: Tensor, right: Tensor
) -> Tensor:
    of_left, of_right = left.mT @ to_left, right @ to_right.mT
    by_row, by_column = values[..., :, None], values[..., None, :]
    turns = (of_left - of_left.mT) * by_column + by_row * (of_right - of_right.mT)
    grad = left @ _with_diagonal(_quotient(turns, _gaps(values * values)), to_values) @ right
    # The longer vectors can also leave the space that they span.
    if left.shape[-2] > right.shape[-1]:
        return grad + _quotient(to_left - left @ of_left, by_column) @ right
    if left.shape[-2] < right.shape[-1]:
        return grad + left @ _quotient(to_right - of_right.mT @ right, by_row)
    return grad


def singular(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Orthonormal columns, falling singular values and orthonormal rows, as few as the shorter side is long."""
    formulas.require_rank("the matrix", matrix, 2)
    rows, columns = pinned(matrix.shape[-2:])
    count = min(rows, columns)
    left, values, right = _on_host(_singular, _singular_rule, matrix, (rows, count), (count,), (count, columns))
    return left, values, right


def pseudo_inverse(matrix: Tensor, cutoff: Tensor) -> Tensor:
    """Without the singular values up to `cutoff` times the largest."""

    def rule(grad: Tensor, result: Tensor, matrix: Tensor, cutoff: Tensor) -> ir.Gradients:
        # Through the vectors, it would divide by the gaps between values that are kept, which may be equal.
        left, values, right, reciprocals = _inverted(matrix, cutoff)
        s, t, p, q = values[..., :, None], values[..., None, :], reciprocals[..., :, None], reciprocals[..., None, :]
        turned = grad.mT
        inner = left.mT @ turned @ right.mT
        is_mixed = ir.equal(p, 0) ^ ir.equal(q, 0)
        mixed = (inner * (s * p - t * q) + inner.mT * (t * p - s * q)) / ir.where(is_mixed, s * s - t * t, 1)
        within = left @ ir.where(is_mixed, mixed, -inner.mT * p * q) @ right
        beside_left = ((turned @ right.mT - left @ inner) * q * q) @ right
        beside_right = left @ ((left.mT @ turned - inner @ right) * p * p)
        rows, columns = matrix.shape[-2:]
        return within if rows == columns else within + (beside_left if rows > columns else beside_right), None

    left, _, right, reciprocals = _inverted(matrix, cutoff)
    return ir.with_gradient((right.mT * reciprocals[..., None, :]) @ left.mT, rule, matrix, cutoff)


def _inverted(matrix: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The results of `singular`, and the reciprocals of the values, which are 0 for those that are dropped."""
    left, values, right = singular(matrix)
    is_dropped = values <= cutoff[..., None] * values[..., :1]
    return left, values, right, ir.where(is_dropped, 0, 1 / ir.where(is_dropped, 1, values))

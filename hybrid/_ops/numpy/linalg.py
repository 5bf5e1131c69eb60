"""`np.linalg`, on the last two axes. As in NumPy, all but products and sums is computed in float64.

Compiled code cannot raise, so a matrix that is singular, or not positive definite, gives NaN throughout.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._ops import factorizations, formulas, spectra
from hybrid._ops.attributes import Ints, Range
from hybrid._ops.factorizations import identity_like, order_of, triangle_of
from hybrid._ops.numpy import linalg_in_files as in_files
from hybrid._ops.numpy import promotion
from hybrid._ops.numpy.defining import numpy_operator
from hybrid._ops.numpy.linalg_in_files import in_wide_floats
from hybrid._ops.registry import Definition
from hybrid_ir import Array, Tensor

Triangle = Literal["L", "U"]
# What stands for a zero pivot, relative to the largest element. It is too small to show in a float64.
_NUDGE = 2.0**-60


def _in_float64(name: str, **facts: Any) -> Callable[[Definition], Definition]:
    """Register a function that is written for float64, and return it as it is."""

    def decorate(function: Definition) -> Definition:
        @functools.wraps(function)
        def definition(**given: Any) -> list[Tensor]:
            tensors = {key: x for key, x in given.items() if isinstance(x, Tensor)}
            results = function(**given | {key: x.astype("float64") for key, x in tensors.items()})
            dtype = next(iter(tensors.values())).dtype
            return [x.astype(dtype) for x in ([results] if isinstance(results, Tensor) else results)]

        own = {"written_as": in_wide_floats(in_files.itself(name)), **facts}
        numpy_operator(name, operand_dtypes=promotion.floating, **own)(definition)
        return function

    return decorate


def _is_empty(matrix: Tensor) -> bool:
    """The loops need a row to read."""
    return ir.same(order_of(matrix), 0)


def _nan_unless(holds: Tensor, matrices: Tensor) -> Tensor:
    """`holds` has a vector for each matrix. The gradient is NaN there too."""
    failures = (~holds).astype(matrices.dtype).sum(-1)[..., None, None]
    return matrices * ir.where(failures > 0, math.nan, ir.like(1, matrices))


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    def rule(grad: Tensor, x: Tensor, matrix: Tensor, right: Tensor) -> ir.Gradients:
        to_right = _solve(matrix.mT, grad)
        return -(to_right @ x.mT), to_right

    if _is_empty(matrix):
        return right
    system = factorizations.eliminate(matrix, right)
    return ir.with_gradient(_nan_unless(ir.not_equal(system.pivots, 0), system.solution()), rule, matrix, right)


@_in_float64("_npi_inv")
def inv(A: Tensor) -> Tensor:
    """The inverse."""
    return ir.with_gradient(_solve(A, identity_like(A)), lambda g, y, x: [-(y.mT @ g @ y.mT)], A)


@_in_float64("_npi_solve", written_as=in_wide_floats(in_files.solve))
def solve(A: Tensor, B: Tensor) -> Tensor:
    """X for which `A @ X` is `B`. If `B` has one axis, or one less than `A`, it holds vectors."""
    size, has_vectors = order_of(A), B.ndim in (1, A.ndim - 1)
    right = B[..., None] if has_vectors else B
    if right.ndim < 2 or right.shape[-2] != size:
        raise ir.ShapeError(f"the {'vectors' if has_vectors else 'columns'} of B must have {size} elements")
    batch = ir.broadcast_shapes(A.shape[:-2], right.shape[:-2])
    solution = _solve(*(x.broadcast_to(batch + x.shape[-2:]) for x in (A, right)))
    return solution[..., 0] if has_vectors else solution


@_in_float64("_npi_tensorinv")
def tensorinv(a: Tensor, *, ind: Annotated[int, Range(1)] = 2) -> Tensor:
    """The inverse of the matrix that has a row for each position of the first `ind` axes."""
    return inv(formulas.rows(a, ind)).reshape(a.shape[ind:] + a.shape[:ind])


@_in_float64("_npi_tensorsolve")
def tensorsolve(a: Tensor, b: Tensor, *, a_axes: Ints | None = None) -> Tensor:
    """`x` for which `tensordot(a, x, x.ndim)` is `b`, once `a_axes` have been moved to the end."""
    last = [ir.normalize_axis(axis, a.ndim) for axis in a_axes or ()]
    a = a.transpose([*(axis for axis in range(a.ndim) if axis not in last), *last])
    formulas.require_shape("b", b, a.shape[: b.ndim])
    return _solve(formulas.rows(a, b.ndim), b.reshape((b.size, 1))).reshape(a.shape[b.ndim :])


def _cofactors(matrix: Tensor) -> Tensor:
    """The determinant times the transposed inverse, which has a limit where a pivot goes to zero."""

    def rule(grad: Tensor, cofactors: Tensor, matrix: Tensor) -> ir.Gradients:
        weight = (grad * cofactors).sum((-2, -1), keepdims=True)
        return [(weight * cofactors - cofactors @ grad.mT @ cofactors) / det(matrix)[..., None, None]]

    system = factorizations.eliminate(matrix, identity_like(matrix))
    largest = abs(matrix).max((-2, -1), keepdims=True)
    nudge = ir.where(largest > 0, largest, 1) * _NUDGE
    is_zero = ir.equal(system.pivots, 0)[..., None]
    upper = ir.where(formulas.identity_matrix(order_of(matrix)) & is_zero, nudge, system.upper)
    scale = ir.where(is_zero, nudge, system.pivots[..., None]).prod(-2, keepdims=True)
    return ir.with_gradient(scale * system._replace(upper=upper).solution().mT, rule, matrix)


@_in_float64("_npi_det")
def det(A: Tensor) -> Tensor:
    """The determinant."""
    if _is_empty(A):
        return A.prod((-2, -1))
    pivots = factorizations.pivots(A)
    # The product is exact for small integers, but it may leave the range of floats on its way.
    product, by_logarithms = pivots.prod(-1), ir.sign(pivots).prod(-1) * ir.exp(ir.log(abs(pivots)).sum(-1))
    value = ir.where(abs(product - by_logarithms) < 1e-9 * abs(by_logarithms), product, by_logarithms)
    return ir.with_gradient(value, lambda g, y, x: [g[..., None, None] * _cofactors(x)], A)


@_in_float64("_npi_slogdet", outputs=2)
def slogdet(A: Tensor) -> Sequence[Tensor]:
    """The sign of the determinant, and the logarithm of its size."""
    return (det(A), A.sum((-2, -1))) if _is_empty(A) else factorizations.signed_log_determinant(A)


@_in_float64("_npi_cholesky")
def cholesky(A: Tensor) -> Tensor:
    """The lower Cholesky factor, from the lower triangle."""
    factor = A if _is_empty(A) else factorizations.cholesky(A)
    return _nan_unless(factor.sum(-1) > -math.inf, factor)


def _mirrored(matrix: Tensor, triangle: Triangle) -> Tensor:
    """Symmetric, with nothing from the other triangle."""
    row, column = ir.iota((order_of(matrix), 1)), ir.iota(matrix.shape[-1])
    mirrored = ir.where(column <= row if triangle == "L" else column >= row, matrix, matrix.mT)
    return ir.with_gradient(mirrored, lambda g, y, x: [g], matrix)  # as for `cholesky`, both triangles get their share


@_in_float64("_npi_eigh", outputs=2)
def eigh(A: Tensor, *, UPLO: Triangle = "L") -> Sequence[Tensor]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. It is a host call to NumPy."""
    rows, values = spectra.symmetric_eigen(_mirrored(A, UPLO))
    return values, rows.mT


@_in_float64("_npi_eigvalsh")
def eigvalsh(A: Tensor, *, UPLO: Triangle = "L") -> Tensor:
    """The rising eigenvalues of a symmetric matrix. It is a host call to NumPy."""
    return eigh(A, UPLO=UPLO)[0]


@_in_float64("_npi_eig", outputs=2)
def eig(A: Tensor) -> Sequence[Tensor]:
    """The eigenvalues, which must be real, and the eigenvectors as columns. It is a host call to NumPy."""
    return spectra.real_eigen(A)


@_in_float64("_npi_eigvals")
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues, which must be real. It is a host call to NumPy."""
    return eig(A)[0]


@_in_float64("_npi_svd", outputs=3, written_as=in_wide_floats(in_files.svd))
def svd(A: Tensor) -> Sequence[Tensor]:
    """The reduced factors `u`, `s` and `v` for which `A` is `(u * s) @ v`. It is a host call to NumPy."""
    return spectra.singular(A)


# In float32, rounding errors would pass for singular values.
@_in_float64("_npi_pinv", written_as=in_wide_floats(in_files.itself("_npi_pinv"), "float64"))
def pinv(A: Tensor, rcond: Tensor, *, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse, without singular values up to `rcond` times the largest. It is a host call to NumPy."""
    if ir.broadcast_shapes(rcond.shape, A.shape[:-2]) != A.shape[:-2]:
        raise ir.ShapeError("rcond must be one number, or one for each matrix")
    return spectra.pseudo_inverse(_mirrored(A, "L") if hermitian else A, rcond)


@_in_float64("_npi_pinv_scalar_rcond", written_as=in_wide_floats(in_files.itself("_npi_pinv_scalar_rcond"), "float64"))
def pinv_for_number(A: Tensor, *, rcond: float = 1e-15, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse, without singular values up to `rcond` times the largest. It is a host call to NumPy."""
    return pinv(A, ir.constant(rcond, "float64"), hermitian=hermitian)


def _qr_rule(grad: Tensor, both: Tensor, matrix: Tensor) -> ir.Gradients:
    """For Q above R. Through the reflections it would be wrong where a column is triangular already."""
    rows, columns = matrix.shape[-2:]
    (q, r), (to_q, to_r) = ((x[..., :rows, :], x[..., rows:, :]) for x in (both, grad))
    inner = r @ triangle_of(to_r, lower=False).mT - to_q.mT @ q
    symmetric = ir.where(ir.iota(columns) <= ir.iota((columns, 1)), inner, inner.mT)
    return [factorizations.solve_triangular(r, (to_q + q @ symmetric).mT, lower=False).mT]


def _no_gradient_of_completion(grad: Tensor, result: Tensor, matrix: Tensor) -> ir.Gradients:
    """It raises when it runs, since a gradient is built for all results, used or not."""

    def refuse(grad: Array) -> list[Array]:
        if grad.any():
            raise MXNetError("qr: the columns that mode='complete' adds to Q are not unique, and have no gradient")
        return [np.zeros((), grad.dtype)]

    return [ir.Callback(refuse, (ir.TensorType((), grad.dtype),))(grad).broadcast_to(matrix.shape)]


@_in_float64("_np_qr", outputs=2, written_as=in_wide_floats(in_files.qr))
def qr(a: Tensor, *, complete: bool = False) -> Sequence[Tensor]:
    """Q with orthonormal columns, which is square if `complete`, and a triangular R, for which `a` is `Q @ R`."""
    formulas.require_rank("a", a, 2)
    rows, columns = a.shape[-2:]
    if columns > rows:
        q, r = qr(a[..., :rows])
        return q, ir.concat([r, q.mT @ a[..., rows:]], -1)
    if ir.same(columns, 0):
        return (identity_like(a @ a.mT), a) if complete else (a, a[..., :0, :])
    largest = abs(a).max((-2, -1), keepdims=True)
    scale = ir.where(largest > 0, largest, 1)  # so that no square overflows
    q, r = factorizations.householder(a / scale, rows if complete else columns)
    both = ir.with_gradient(ir.concat([q[..., :columns], r[..., :columns, :] * scale], -2), _qr_rule, a)
    if not complete or rows == columns:
        return both[..., :rows, :], both[..., rows:, :]
    added = ir.with_gradient(q[..., columns:], _no_gradient_of_completion, a)
    zeros = ir.zeros_like(r[..., columns:, :])
    return ir.concat([both[..., :rows, :], added], -1), ir.concat([both[..., rows:, :], zeros], -2)

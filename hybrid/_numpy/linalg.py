"""The functions of `np.linalg`. Matrices lie on the last two axes."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from hybrid._numpy.array import ndarray
from hybrid._numpy.calls import call, operands
from hybrid._numpy.handing_over import handed_over
from hybrid._ops.numpy import norms
from hybrid._ops.spectra import LinAlgError

_SINGULAR = "the matrix is singular"
_NAMED_NORMS = {"fro": norms.FROBENIUS, "f": norms.FROBENIUS, "nuc": norms.NUCLEAR}


def _checked(name: str, failure: str, *inputs: Any, **attrs: Any) -> Any:
    """The operator's result. For arrays, it raises where that is NaN although the inputs are finite."""
    given = operands(*inputs)
    result = call(f"_npi_{name}", *given, **attrs)
    if type(result) is ndarray and np.isnan(result._data).any() and all(np.isfinite(x._data).all() for x in given):
        raise LinAlgError(f"{name}: {failure}")
    return result


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The norm of vectors along one axis, or of matrices along two. By default, the length of all elements."""
    if ord is None:
        flag, ord = norms.OF_ALL_ELEMENTS if axis is None else norms.FROBENIUS, 2
    elif isinstance(ord, str) and ord in _NAMED_NORMS:
        flag, ord = _NAMED_NORMS[ord], 2
    elif isinstance(ord, numbers.Real) or (isinstance(ord, str) and ord in ("inf", "-inf")):
        flag = norms.OF_MATRICES_BY_ORD if isinstance(axis, tuple | list) and len(axis) == 2 else norms.BY_ORD
    else:
        raise ValueError(f"norm: ord must be None, a number, 'fro' or 'nuc', not {ord!r:.100}")
    return call("_npi_norm", x, ord=ord, axis=axis, keepdims=keepdims, flag=flag)


def inv(a: Any) -> Any:
    """The inverse. A singular matrix raises LinAlgError, or in a hybridized block gives NaN."""
    return _checked("inv", _SINGULAR, a)


def solve(a: Any, b: Any) -> Any:
    """`x` for which `a @ x` is `b`, which holds vectors if it has one axis, or one less than `a`. It fails as `inv`."""
    return _checked("solve", _SINGULAR, a, b)


def tensorinv(a: Any, ind: int = 2) -> Any:
    """The inverse for `tensordot` over `ind` axes. It fails as `inv`."""
    return _checked("tensorinv", _SINGULAR, a, ind=ind)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    """`x` for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` are moved to the end. It fails as `inv`."""
    return _checked("tensorsolve", _SINGULAR, a, b, a_axes=axes)


def cholesky(a: Any) -> Any:
    """The lower factor, from the lower triangle. It fails as `inv` unless the matrix is positive definite."""
    return _checked("cholesky", "the matrix is not positive definite", a)


def det(a: Any) -> Any:
    """The determinant."""
    return call("_npi_det", a)


def slogdet(a: Any) -> tuple[Any, ...]:
    """The sign of the determinant, and the logarithm of its size."""
    return tuple(call("_npi_slogdet", a))


def eigh(a: Any, UPLO: str = "L") -> tuple[Any, ...]:
    """The rising eigenvalues of a symmetric matrix and its eigenvectors, as columns, from the triangle "L" or "U"."""
    return tuple(call("_npi_eigh", a, UPLO=UPLO))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """The rising eigenvalues of a symmetric matrix, from the triangle "L" or "U"."""
    return call("_npi_eigvalsh", a, UPLO=UPLO)


def eig(a: Any) -> tuple[Any, ...]:
    """The eigenvalues, and the eigenvectors as columns. Complex ones raise LinAlgError."""
    return tuple(call("_npi_eig", a))


def eigvals(a: Any) -> Any:
    """The eigenvalues. Complex ones raise LinAlgError."""
    return call("_npi_eigvals", a)


def svd(a: Any, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """The reduced factors `u`, `s` and `v` for which `a` is `(u * s) @ v`, or without `compute_uv` only `s`."""
    if full_matrices and compute_uv:
        raise ValueError("svd gives only the reduced factors, so full_matrices must be False")
    factors = tuple(call("_npi_svd", a))
    return factors if compute_uv else factors[1]


def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False) -> Any:
    """The pseudo-inverse, without the singular values up to `rcond` times the largest."""
    if isinstance(rcond, numbers.Real):
        return call("_npi_pinv_scalar_rcond", a, rcond=rcond, hermitian=hermitian)
    return call("_npi_pinv", a, rcond, hermitian=hermitian)


def qr(a: Any, mode: str = "reduced") -> Any:
    """An orthonormal `q` and a triangular `r` for which `a` is `q @ r`. `mode` is "reduced", "complete" or "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r:.100}")
    factors = tuple(call("_np_qr", a, complete=mode == "complete"))
    return factors[1] if mode == "r" else factors


def matrix_power(a: Any, n: int) -> Any:
    """The product of `n` copies of a square matrix, or for a negative `n` of its inverse."""
    n = operator.index(n)
    return call("_np_matrix_power", inv(a) if n < 0 else a, n=abs(n))


def multi_dot(arrays: Iterable[Any], *, out: Any = None) -> Any:
    """The product of a chain of matrices, in the order that costs least. The first and the last may be vectors."""
    if len(chain := list(arrays)) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    return call("_np_dot" if len(chain) == 2 else "_np_multi_dot", *chain, out=out)


@handed_over
def cond(x: Any, p: Any = None) -> Any:
    """The condition number in the norm of order `p`, by default 2."""
    return np.linalg.cond(x, p)


@handed_over
def lstsq(a: Any, b: Any, rcond: Any = "warn") -> Any:
    """The least-squares solution of `a @ x = b`, the squared residuals, the rank of `a`, and its singular values."""
    # NumPy's default was once the machine's precision, under this name.
    return np.linalg.lstsq(a, b, -1 if isinstance(rcond, str) and rcond == "warn" else rcond)


@handed_over
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False) -> Any:
    """How many singular values are above `tol`, by default above what rounding explains."""
    return np.linalg.matrix_rank(A, tol, hermitian)

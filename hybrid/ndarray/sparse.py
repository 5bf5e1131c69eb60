"""CSR and row-sparse arrays, and the operators that have a form for them."""

from typing import Any

from hybrid._array.namespace import populate
from hybrid._array.sparse import dispatch as _dispatch  # noqa: F401 (it hands NDArray the sparse forms)
from hybrid._array.sparse.arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from hybrid._array.sparse.creation import array, csr_matrix, empty, row_sparse_array, zeros
from hybrid._base.publishing import publish
from hybrid.ndarray.ndarray import NDArray

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "add",
    "array",
    "csr_matrix",
    "divide",
    "empty",
    "multiply",
    "row_sparse_array",
    "subtract",
    "zeros",
]


def add(lhs: Any, rhs: Any) -> Any:
    """`lhs + rhs`, which is sparse if both are, in the same way and shape."""
    return lhs + rhs


def subtract(lhs: Any, rhs: Any) -> Any:
    """`lhs - rhs`, which is sparse if both are, in the same way and shape."""
    return lhs - rhs


def multiply(lhs: Any, rhs: Any) -> Any:
    """`lhs * rhs`. Of two arrays of one shape, it is sparse if either is."""
    is_elementwise = isinstance(lhs, NDArray) and isinstance(rhs, NDArray) and lhs.shape == rhs.shape
    return NDArray._frontend.call("elemwise_mul", lhs, rhs) if is_elementwise else lhs * rhs


def divide(lhs: Any, rhs: Any) -> Any:
    """`lhs / rhs`, which is sparse if `lhs` is and `rhs` is a number, or `lhs` is CSR and `rhs` is dense."""
    return lhs / rhs


publish(globals())
__all__[:], __getattr__, __dir__ = populate(globals(), NDArray._frontend, "sparse", own=__all__)

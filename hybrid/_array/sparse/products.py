"""Products and lookups with sparse operands. SciPy multiplies, and only the rows that are used are read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid._array import tape
from hybrid._array.base import NDArrayBase
from hybrid._array.ndarray import NDArray
from hybrid._array.rows import RowGradient
from hybrid._array.sparse.arrays import CSRNDArray, RowSparseNDArray, from_content
from hybrid._array.sparse.call import SparseCall, content_of, form, on_dense_copies
from hybrid._array.sparse.forms import converted, rows_of
from hybrid._base.fallback import announce_fallback
from hybrid._formats.compressed import Compressed, Csr, RowSparse
from hybrid_ir import Array, DType

_call = NDArray._frontend.call


def _scipy_matrix(content: Compressed) -> Any:
    import scipy.sparse

    matrix = content.converted(Csr)
    assert isinstance(matrix, Csr)
    values = matrix.values.astype("float32") if matrix.dtype == "float16" else matrix.values
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


class _Narrowed:
    """A CSR matrix without its empty columns, so that the other operand's height costs nothing."""

    def __init__(self, matrix: Csr) -> None:
        self.columns, places = np.unique(matrix.indices, return_inverse=True)
        self._matrix = _scipy_matrix(Csr((matrix.shape[0], len(self.columns)), matrix.values, places, matrix.indptr))
        self._dtype = matrix.dtype

    def times(self, rows: Array) -> Array:
        """`rows` holds one for each of `columns`."""
        return _product(self._matrix, rows, self._dtype)

    def transposed_times(self, dense: Array) -> Array:
        """The rows of the product at `columns`. The others are zero."""
        return _product(self._matrix.T, dense, self._dtype)


def _product(matrix: Any, dense: Array, dtype: DType) -> Array:
    flat = dense.reshape(len(dense), np.prod(dense.shape[1:], dtype=int)).astype(matrix.dtype, copy=False)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(matrix @ flat, dtype).reshape(matrix.shape[0], *dense.shape[1:])


class _RowsEntry(tape.RuleEntry):
    """`result` is linear in some rows of `table`, so its gradient can be had as those rows."""

    def __init__(
        self, table: NDArray, result: NDArray, rule: tape.Rule, rows: Callable[[Array], tuple[Array, Array]]
    ) -> None:
        self.rows, self.shape, self.wants_rows = rows, table.shape, tape.wants_rows(table)
        super().__init__("dot", [table], [result], rule)

    def backward(self, seeds: list[Array | None], into: list[Array | None]) -> Sequence[Any]:
        assert seeds[0] is not None
        gradient = RowGradient(self.shape, [self.rows(seeds[0])])
        return [gradient if self.wants_rows and len(self.shape) > 1 else gradient.copy()]


def _matrix_times(call: SparseCall, lhs: CSRNDArray, rhs: NDArray, transposed: bool) -> NDArray:
    """`lhs`, or its transpose, times a dense or a row-sparse array."""
    narrowed, constant = _Narrowed(lhs._matrix), from_content(lhs._matrix, lhs._context)

    def adjoint(seed: NDArrayBase) -> NDArrayBase:
        grad: NDArrayBase = _call("dot", constant, seed, transpose_a=not transposed, forward_stype="default")
        return grad

    if transposed:
        rows = narrowed.transposed_times(rows_of(rhs, np.arange(len(rhs))))
        result = call.gives(RowSparse((lhs.shape[1], *rhs.shape[1:]), rows, narrowed.columns))
        return tape.record_linear("dot", rhs, result, adjoint)
    result = call.gives(narrowed.times(rows_of(rhs, narrowed.columns)))
    if tape.is_recorded(rhs):
        _RowsEntry(rhs, result, lambda x: [adjoint(x)], lambda x: (narrowed.columns, narrowed.transposed_times(x)))
    return result


def _dense_times(call: SparseCall, lhs: NDArray, rhs: CSRNDArray, transposed: bool) -> NDArray:
    """A dense matrix times `rhs`, or its transpose. Only the columns that can be nonzero are stored."""
    matrix = Csr.from_scipy(_scipy_matrix(rhs._matrix).T, np.dtype(rhs.dtype)) if transposed else rhs._matrix
    narrowed, constant = _Narrowed(matrix), from_content(rhs._matrix, rhs._context)
    values, height = narrowed.transposed_times(lhs._data.T).T, len(lhs)
    columns, indptr = np.tile(narrowed.columns, height), np.arange(height + 1) * len(narrowed.columns)
    result = call.gives(Csr(call.result.shape, values.ravel(), columns, indptr))
    return tape.record_linear(
        "dot", lhs, result, lambda x: _call("dot", x, constant, transpose_b=not transposed, forward_stype="default")
    )


def _by_scipy(call: SparseCall) -> NDArray:
    """Any two matrices, with no gradient."""
    lhs, rhs = (_scipy_matrix(content_of(x) if x._is_sparse else Csr.from_dense(x._data)) for x in call.inputs)
    product = (lhs.T if call.attrs["transpose_a"] else lhs) @ (rhs.T if call.attrs["transpose_b"] else rhs)
    return call.gives(Csr.from_scipy(product, call.result.dtype))


@form("dot")
def _dot(call: SparseCall) -> NDArray | None:
    (lhs, rhs), stype = call.inputs, call.attrs["forward_stype"]
    flips_lhs, flips_rhs = call.attrs["transpose_a"], call.attrs["transpose_b"]
    suits_scipy = lhs._is_sparse and rhs._is_sparse and lhs.ndim == rhs.ndim == 2 and not call.is_recorded
    if suits_scipy and stype == "csr":
        return _by_scipy(call)
    if isinstance(lhs, RowSparseNDArray) and lhs.ndim == 2 and not (lhs._has_table or tape.is_recorded(lhs)):
        lhs, stype = converted(lhs, "csr"), stype or (None if isinstance(rhs, CSRNDArray) else "default")
    if isinstance(lhs, CSRNDArray) and not isinstance(rhs, CSRNDArray) and not tape.is_recorded(lhs):
        if not flips_rhs:
            result = _matrix_times(call, lhs, rhs, flips_lhs)
        else:
            result = _matrix_times(call, lhs, rhs.transpose((rhs.ndim - 1, *range(rhs.ndim - 1))), flips_lhs)
            stype = stype or "default"
    elif isinstance(rhs, CSRNDArray) and not lhs._is_sparse and lhs.ndim == 2 and not tape.is_recorded(rhs):
        result = _dense_times(call, lhs.T if flips_lhs else lhs, rhs, flips_rhs)
        stype = stype or ("default" if flips_lhs else "csr")
    elif suits_scipy:
        result = _by_scipy(call)
        if stype is None:
            announce_fallback("dot", "csr", *call.result, advice="give forward_stype='csr', or 'default'")
        stype = stype or "default"
    else:
        user = "the gradient of dot" if call.is_recorded else "dot"
        result = on_dense_copies(call.operator, call.inputs, call.attrs, user)[0]
    return result if stype in (None, result.stype) else converted(result, stype)


@form("FullyConnected")
def _fully_connected(call: SparseCall) -> NDArray | None:
    data, weight, *bias = call.inputs
    if not isinstance(data, CSRNDArray):
        return None
    product: NDArray = _call("dot", data, weight, transpose_b=True, forward_stype="default")
    return product + bias[0].reshape(-1) if bias else product


@form("Embedding", "_contrib_SparseEmbedding")
def _embedding(call: SparseCall) -> NDArray | None:
    data, weight = call.inputs
    if data._is_sparse or not isinstance(weight, RowSparseNDArray):
        return None
    weight._table()
    return on_dense_copies(call.operator, call.inputs, call.attrs, None)[0]

"""The sparse forms of elementwise operators, reductions and selections. Results have MXNet's storage types."""

import math

import numpy as np

import hybrid_ir as ir
from hybrid._array import tape
from hybrid._array.ndarray import NDArray
from hybrid._array.rows import union
from hybrid._array.sparse.arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray, from_content
from hybrid._array.sparse.call import SparseCall, content_of, form
from hybrid._base.errors import MXNetError
from hybrid._formats.compressed import KINDS, Compressed, Csr, RowSparse
from hybrid._ops import reducing, sparse
from hybrid_ir import Array


def converted(array: NDArray, stype: str) -> NDArray:
    """A copy in another storage type, through which gradients flow."""
    if stype == "default":
        result = array._beside(array.asnumpy())
    else:
        kind = KINDS[stype]
        content = content_of(array).converted(kind) if array._is_sparse else kind.from_dense(array._data)
        result = from_content(content, array._context)
    return tape.record_linear("cast_storage", array, result, lambda seed: seed)


@form("cast_storage")
def _cast_storage(call: SparseCall) -> NDArray:
    return converted(call.inputs[0], call.attrs["stype"])


@form(*sparse.POINTWISE)
def _pointwise(call: SparseCall) -> NDArray | None:
    if not sparse.keeps_zeros(call.operator, call.attrs, np.dtype(call.inputs[0].dtype)):
        return None
    return _on_stored_values(call)


@form("_scatter_plus_scalar", "_scatter_minus_scalar")
def _on_stored_values(call: SparseCall) -> NDArray:
    content = content_of(call.inputs[0])
    return call.gives(content.with_values(call.on(content.values)))


@form("zeros_like")
def _zeros_like(call: SparseCall) -> NDArray:
    return call.gives(KINDS[call.stypes[0]].zeros(*call.result))


@form("BlockGrad")
def _stop_gradient(call: SparseCall) -> NDArray:
    return tape.record_linear("BlockGrad", call.inputs[0], call.inputs[0].detach().copy(), lambda seed: None)


@form("shape_array")
def _shape_array(call: SparseCall) -> NDArray:
    return call.gives(np.array(call.inputs[0].shape, "int64"))


@form("size_array")
def _size_array(call: SparseCall) -> NDArray:
    return call.gives(np.array([call.inputs[0].size], "int64"))


def _on_union(call: SparseCall) -> NDArray:
    """For inputs of one storage type and shape."""
    contents = list(map(content_of, call.inputs))
    keys = union(*(content.keys for content in contents))
    values = call.on(*(content.values_at(keys) for content in contents))
    if isinstance(contents[0], Csr):  # as in MXNet, which keeps rows of zeros but no such elements
        keys, values = keys[values != 0], values[values != 0]
    return call.gives(contents[0].from_keys(call.result.shape, keys, values))


def _are_alike(call: SparseCall) -> bool:
    return len({(array.stype, array.shape) for array in call.inputs}) == 1


@form("elemwise_add", "elemwise_sub", "broadcast_add", "broadcast_sub", "add_n")
def _added(call: SparseCall) -> NDArray | None:
    if not _are_alike(call):
        return None
    return _on_union(call)


def _by_dense(call: SparseCall, at: int) -> NDArray | None:
    """The stored entries of the input `at`, each with its element of the other input, which broadcasts."""
    if call.result.shape != call.inputs[at].shape:
        return None
    content, other = content_of(call.inputs[at]), call.inputs[1 - at]
    others = np.broadcast_to(other.asnumpy() if other._is_sparse else other._data, content.shape)[content.index]
    return call.gives(content.with_values(call.on(others, content.values) if at else call.on(content.values, others)))


@form("elemwise_mul")
def _multiplied(call: SparseCall) -> NDArray | None:
    if _are_alike(call):
        return _on_union(call)
    return _by_dense(call, 1 - call.stypes.index("default")) if "default" in call.stypes else None


@form("broadcast_mul")
def _broadcast_multiplied(call: SparseCall) -> NDArray | None:
    left, right = call.inputs
    return _multiplied(call) if left._is_sparse and left.shape == right.shape else _scaled(call)


@form("broadcast_div")
def _scaled(call: SparseCall) -> NDArray | None:
    left, right = call.inputs
    stays_sparse = isinstance(left, CSRNDArray) or (left._is_sparse and call.out is left)
    return _by_dense(call, 0) if stays_sparse and not right._is_sparse else None


@form("_scatter_elemwise_div")
def _stored_rows_divided(call: SparseCall) -> NDArray | None:
    return _by_dense(call, 0) if call.stypes[0] == "row_sparse" else None


def _totals(content: Compressed, terms: Array, axes: tuple[int, ...]) -> Array:
    """The sums along `axes` of the array whose stored entries are `terms`. The axes stay."""
    indexed = content.indexed_axes
    terms = terms.sum(tuple(axis - indexed + 1 for axis in axes if axis >= indexed), keepdims=True)
    totals = np.zeros([1 if axis in axes else extent for axis, extent in enumerate(content.shape)], terms.dtype)
    if all(axis in axes for axis in range(indexed)):
        totals[...] = terms.sum(0)
    else:
        np.add.at(totals, tuple(index * (axis not in axes) for axis, index in enumerate(content.index)), terms)
    return totals


def _reduction(call: SparseCall) -> tuple[Compressed, Array, tuple[int, ...]]:
    """The input, its values in a dtype for sums, and the axes."""
    content = content_of(call.inputs[0])
    data = ir.placeholder(content.shape, call.result.dtype)
    axes = reducing._axes(data, call.attrs["axis"], call.attrs.get("exclude", False))
    return content, content.values.astype("float64" if content.dtype.kind == "f" else "int64"), axes


def _reduced(call: SparseCall, totals: Array) -> NDArray:
    with np.errstate(over="ignore"):
        return call.gives(totals.astype(call.result.dtype).reshape(call.result.shape))


@form("sum")
def _sum(call: SparseCall) -> NDArray:
    return _reduced(call, _totals(*_reduction(call)))


@form("mean")
def _mean(call: SparseCall) -> NDArray | None:
    content, values, axes = _reduction(call)
    count = math.prod(content.shape[axis] for axis in axes)
    return _reduced(call, _totals(content, values, axes) / count) if count else None


@form("norm")
def _norm(call: SparseCall) -> NDArray:
    content, values, axes = _reduction(call)
    order = call.attrs["ord"]
    return _reduced(call, _totals(content, abs(values.astype("float64")) ** order, axes) ** (1 / order))


@form("_square_sum")
def _square_sum(call: SparseCall) -> NDArray:
    content, values, axes = _reduction(call)
    if isinstance(content, RowSparse) and 0 not in axes and call.attrs["keepdims"]:
        return call.gives(RowSparse(call.result.shape, call.on(content.values), content.indices))
    return _reduced(call, _totals(content, values * values, axes))


@form("_contrib_getnnz")
def _stored_count(call: SparseCall) -> NDArray:
    content = content_of(call.inputs[0])
    axes = ir.normalize_axes(call.attrs["axis"], len(call.inputs[0].shape))
    return _reduced(call, _totals(content, np.ones(content.values.shape, "int64"), axes))


def _matrix_of(call: SparseCall) -> Csr | None:
    first = call.inputs[0]
    return first._matrix if isinstance(first, CSRNDArray) else None


@form("slice")
def _slice(call: SparseCall) -> NDArray | None:
    begin, end, step = (call.attrs[name] for name in ("begin", "end", "step"))
    matrix = _matrix_of(call)
    return call.gives(matrix.sliced(*map(slice, begin, end, step or (None, None)))) if matrix else None


@form("slice_axis")
def _slice_axis(call: SparseCall) -> NDArray | None:
    matrix, span = _matrix_of(call), slice(call.attrs["begin"], call.attrs["end"])
    if matrix is None:
        return None
    return call.gives(matrix.sliced(columns=span) if call.attrs["axis"] % 2 else matrix.sliced(span))


@form("Concat")
def _concat(call: SparseCall) -> NDArray | None:
    if set(call.stypes) != {"csr"} or call.attrs["dim"] % 2:
        return None
    return call.gives(Csr.stacked([array._matrix for array in call.inputs if isinstance(array, CSRNDArray)]))


@form("take")
def _take(call: SparseCall) -> NDArray | None:
    (data, indices), matrix = call.inputs, _matrix_of(call)
    if matrix is None or indices.ndim != 1 or call.attrs["axis"] % 2:
        return None
    # The dense operator says what each index means.
    return call.gives(matrix.take(call.on(np.arange(len(data)), indices.asnumpy())))


@form("_sparse_retain")
def _retain(call: SparseCall) -> NDArray | None:
    data, indices = call.inputs
    if not isinstance(data, RowSparseNDArray):
        return None
    return call.gives(retained(data, indices.asnumpy()))


def rows_of(array: NDArray, numbers: Array) -> Array:
    """Some rows of a dense or a row-sparse array. `numbers` are in range."""
    if isinstance(array, BaseSparseNDArray) and not array._has_table:
        return array._content.converted(RowSparse).values_at(numbers)
    return array._data.take(numbers, 0)


def retained(array: NDArray, indices: Array) -> RowSparse:
    """Stores each row in `indices` once, even if it is zero."""
    numbers = np.unique(indices.astype("int64"))
    if len(outside := numbers[(numbers < 0) | (numbers >= len(array))]):
        raise MXNetError(f"an array of shape {array.shape} has no row {outside[0]}")
    return RowSparse(array.shape, rows_of(array, numbers), numbers)

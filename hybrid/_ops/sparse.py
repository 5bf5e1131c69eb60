"""The operators of sparse storage, by what they give on dense arrays, and the facts that sparse forms go by."""

import functools
from typing import Any, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, lookups, reducing, weight_uses
from hybrid._ops.attributes import Count, Hint, Ints
from hybrid._ops.creation import FLOAT32
from hybrid._ops.registry import Attrs, OpContext, Operator, operator
from hybrid._ops.shape_rules import all_alike, first_like_result
from hybrid_ir import DType, Tensor

# In the order of MXNet's codes for them.
StorageType = Literal["default", "row_sparse", "csr"]

_KEEP_ZEROS = """abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix floor log1p make_loss negative radians
relu rint round sign sin sinh sqrt square tan tanh trunc"""
_MAY_KEEP_ZEROS = """Cast _copy clip _contrib_quadratic _contrib_round_ste _contrib_sign_ste _mul_scalar _div_scalar
_plus_scalar _minus_scalar _equal_scalar _not_equal_scalar _greater_scalar _greater_equal_scalar _lesser_scalar
_lesser_equal_scalar"""
_OTHERS = """ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput
adam_update add_n arccos arccosh broadcast_add broadcast_div broadcast_minus broadcast_mul broadcast_plus broadcast_sub
cast_storage clip concat cos cosh dot elemwise_add elemwise_div elemwise_mul elemwise_sub exp ftrl_update gamma gammaln
log log10 log2 mean norm rsqrt sgd_mom_update sgd_update sigmoid slice stop_gradient sum where zeros_like"""

# The functions of one element that act on the stored values alone, if `keeps_zeros`.
POINTWISE = (*_KEEP_ZEROS.split(), *_MAY_KEEP_ZEROS.split())
# Beside a dense input that is as large as their result, these make a sparse one dense without a warning.
BESIDE_DENSE = (
    "where", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput", "add_n",
    "elemwise_add", "elemwise_sub", "elemwise_mul", "broadcast_add", "broadcast_sub", "broadcast_mul",
)  # fmt: skip
# The operators that `nd.sparse` and `sym.sparse` list beside their own.
SHARED = (*_KEEP_ZEROS.split(), *_OTHERS.split())


def keeps_zeros(pointwise: Operator, attrs: Attrs, dtype: DType) -> bool:
    items = tuple(attrs.items())
    return not any(isinstance(value, ir.Extent) for _, value in items) and _gives_zero(pointwise, items, dtype)


@functools.lru_cache(maxsize=1024)
def _gives_zero(pointwise: Operator, items: tuple[tuple[str, Any], ...], dtype: DType) -> bool:
    zero = ir.placeholder((1,), dtype)
    graph = ir.Graph([zero], pointwise.apply([zero], dict(items), OpContext(False)))
    return not ir.Interpreted(graph)([np.zeros(1, dtype)])[0].any()


@operator(input_shapes=all_alike, result_storage="stype")
def cast_storage(data: Tensor, *, stype: StorageType) -> Tensor:
    """A copy with the storage type `stype`."""
    if stype == "csr":
        formulas.require_rank("data", data, 2, 2)
    return data


@operator("_sparse_retain", input_shapes=first_like_result)
def retain(data: Tensor, indices: Tensor) -> Tensor:
    """The rows of `data` that `indices` lists, and zeros in place of the others."""
    formulas.require_rank("indices", indices, 1, 1)
    numbers, length = formulas.as_index(indices), data.shape[0]
    inside = numbers.clip(0, length - 1)
    marks = ir.Rows(inside, ir.equal(inside, numbers).astype("int32")).dense(length)
    return ir.where(formulas.along(marks, 0, data.ndim) > 0, data, 0)


@operator("_square_sum", in_float32=True)
def square_sum(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """The sum of the squares along `axis`, by default all axes, or with `exclude` along the others."""
    axes = reducing._axes(data, axis, exclude)
    return reducing._shaped((data * data).sum(axes, True), axes, keepdims)


@operator("_contrib_getnnz")
def getnnz(data: Tensor, *, axis: int | None = None) -> Tensor:
    """How many values a sparse array stores, in all or along `axis`, as int64. A dense array's nonzeros count."""
    axes = ir.normalize_axes(axis, data.ndim)
    return reducing._shaped(ir.not_equal(data, 0).astype("int64").sum(axes, True), axes, False)


@operator("_scatter_plus_scalar", input_shapes=all_alike)
def scatter_plus_scalar(data: Tensor, *, scalar: float = 1, is_int: Hint = True) -> Tensor:
    """`data + scalar`, for the stored values only."""
    return data + ir.constant(scalar, data.dtype)


@operator("_scatter_minus_scalar", input_shapes=all_alike)
def scatter_minus_scalar(data: Tensor, *, scalar: float = 1, is_int: Hint = True) -> Tensor:
    """`data - scalar`, for the stored values only."""
    return data - ir.constant(scalar, data.dtype)


@operator("_scatter_elemwise_div", input_shapes=all_alike)
def scatter_elemwise_div(lhs: Tensor, rhs: Tensor) -> Tensor:
    """`lhs / rhs`, for the rows that `lhs` stores only."""
    formulas.require_shape("rhs", rhs, lhs.shape)
    formulas.require_floats("lhs", lhs)
    return lhs / rhs.astype(lhs.dtype)


@operator(
    "_contrib_SparseEmbedding",
    input_shapes=lambda attrs, *_: {"weight": (attrs["input_dim"], attrs["output_dim"])},
    weights=["weight"],
    weight_dtype=lambda attrs: attrs["dtype"],
    weight_uses=lambda attrs: weight_uses.of_lookup("weight"),
)
def sparse_embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: Count,
    output_dim: Count,
    dtype: DType = FLOAT32,
    sparse_grad: Hint = False,
    deterministic: Hint = False,
) -> Tensor:
    """`Embedding` with `sparse_grad=True`."""
    return lookups.embedding(data, weight, input_dim=input_dim, output_dim=output_dim, sparse_grad=True)

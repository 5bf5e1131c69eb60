"""`a @ b` by NumPy's rules, and as MXNet's own operators for a graph file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, rewrites, weight_uses
from hybrid._ops.registry import Attrs, Make, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor


def of_any_dtype(sums: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`sums(*operands)`, which adds up products. For booleans, it is whether any of those is true."""
    if operands[0].dtype.kind != "b":
        return sums(*operands)
    # A count in floats may round, but never to zero.
    return sums(*(x.astype("float32") for x in operands)) > 0


def inner_extents(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    lhs, rhs = inputs
    if not lhs or not rhs:
        return {}
    inner = max(len(rhs) - 2, 0)
    return {0: (*lhs[:-1], rhs[inner]), 1: ir.with_extent(rhs, inner, lhs[-1])}


def _in_mxnets_operators(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    """The result holds for any inputs of the same ranks."""
    dtype = types[0].dtype
    wide = rewrites.wide(dtype) if dtype.kind == "f" else np.dtype("float64")  # MXNet multiplies no other dtypes
    operands = rewrites.cast_all(make, inputs, types, wide)
    if rewrites.rank(types[1]) <= 2:
        return rewrites.cast(make, make("dot", *operands), wide, dtype)
    ranks = [rewrites.rank(known) for known in types[:2]]
    rank = max(ranks)
    for at in (0, 1):
        for _ in range(rank - ranks[at]):
            operands[at] = make("expand_dims", operands[at], axis=0)
    # MXNet's `broadcast_like` refuses an axis that has its length already, so zeros do the broadcasting.
    corners = [make("slice", x, begin=(0,) * rank, end=(*[None] * (rank - 2), 1, 1)) for x in operands]
    zeros = make("zeros_like", make("broadcast_add", *corners))
    product = make("batch_dot", *(make("broadcast_add", x, zeros) for x in operands))
    return rewrites.cast(make, make("squeeze", product, axis=rank - 2) if ranks[0] == 1 else product, wide, dtype)


@operator(
    input_shapes=inner_extents,
    written_as=_in_mxnets_operators,
    weight_uses=lambda attrs: weight_uses.of_product("lhs", "rhs"),
)
def matmul(lhs: Tensor, rhs: Tensor) -> Tensor:
    """`lhs @ rhs`: products of the matrices on the last two axes, while the others broadcast.

    A vector is a row on the left and a column on the right, and the result lacks that axis.
    """
    if not (lhs.ndim and rhs.ndim):
        raise ir.ShapeError("both operands need an axis; multiply by a number with *")
    if lhs.shape[-1] != (depth := rhs.shape[max(rhs.ndim - 2, 0)]):
        raise ir.ShapeError(f"the rows of lhs have {lhs.shape[-1]} elements, but the columns of rhs have {depth}")
    if rhs.ndim <= 2:
        # As one product, whose gradient for `rhs` needs no matrix for each sample.
        return (formulas.rows(lhs, -1) @ formulas.rows(rhs, 1)).reshape(lhs.shape[:-1] + rhs.shape[1:])
    return (lhs[None] @ rhs).squeeze(-2) if lhs.ndim == 1 else lhs @ rhs

"""The biases by relative position that ONNX Runtime's optimizer writes for T5 and its kin."""

import math
from typing import Annotated

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator, scalar
from hybrid._ops import OpContext, formulas, multihead
from hybrid._ops.attributes import Count, Range
from hybrid_ir import Array, Tensor


def _buckets(count: int, max_distance: int) -> Array:
    """For each distance up to the greatest. Half of them hold one distance each, and the others ever more."""
    exact = count // 2
    if not 0 < exact < max_distance:
        raise ir.ShapeError(f"{count} buckets for each direction do not fit max_distance={max_distance}")
    # In float32, as the models were trained: rounding decides the distances on a border.
    ratios = np.arange(exact, max_distance + 1, dtype="float32") / np.float32(exact)
    shares = np.log(ratios.astype("float64")).astype("float32") / np.float32(math.log(max_distance / exact))
    far = exact + (shares * np.float32(count - exact)).astype("int64")
    return np.concatenate([np.arange(exact), np.minimum(far, count - 1)])


@onnx_operator("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(
    bias_table: Tensor,
    query_length: Tensor,
    key_length: Tensor,
    *,
    is_bidirectional: bool = False,
    max_distance: Annotated[int, Range(1, 1 << 20)],
    context: OpContext,
) -> Tensor:
    formulas.require_rank("bias_table", bias_table, 2, 2)
    (queries,), (keys,) = context.values.sizes(scalar(query_length, "query_length"), scalar(key_length, "key_length"))
    count, heads = map(int, bias_table.shape)
    each_way = count // 2 if is_bidirectional else count
    behind = ir.iota((queries, 1)) - ir.iota(keys)
    distance = (abs(behind) if is_bidirectional else behind).clip(0, max_distance)
    bucket = ir.take(ir.constant(_buckets(each_way, max_distance)), distance, 0)
    if is_bidirectional:
        bucket = ir.where(behind < 0, bucket + each_way, bucket)
    # Whatever its shape says, the table is stored head by head.
    return ir.take(bias_table.reshape((heads, count)), bucket, 1)[None]


@onnx_operator("GatedRelativePositionBias", domain=MICROSOFT)
def gated_relative_position_bias(
    query: Tensor, query_bias: Tensor, rel_pos: Tensor, weight: Tensor, bias: Tensor, eco_a: Tensor, *, num_heads: Count
) -> Tensor:
    formulas.require_shape("query_bias", query_bias, query.shape[-1:])
    formulas.require_rank("the weight", weight, 2, 2)
    formulas.require_shape("the bias", bias, weight.shape[1:])
    formulas.require_shape("eco_a", eco_a, (1, num_heads, 1, 1))
    dtype = query.dtype
    query, query_bias, rel_pos, weight, bias, eco_a = map(
        formulas.widened, (query, query_bias, rel_pos, weight, bias, eco_a)
    )
    heads = multihead.split_heads("the query", query + query_bias, num_heads)
    formulas.require_shape("rel_pos", rel_pos, (1, num_heads, query.shape[1], query.shape[1]))
    gates = formulas.sigmoid((heads @ weight + bias).reshape((*heads.shape[:3], 2, weight.shape[1] // 2)).sum(-1))
    return ((gates[..., :1] * (gates[..., 1:] * eco_a - 1) + 2) * rel_pos).astype(dtype)

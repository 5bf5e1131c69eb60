"""Matrix products."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas, scalars, weight_uses
from hybrid._ops.attributes import Count
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid._ops.sparse import StorageType
from hybrid_ir import Tensor

Dense = Literal["default"] | None


def _dot_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    lhs, rhs = inputs
    if not lhs or not rhs:
        return {}
    left, right = 0 if attrs["transpose_a"] else len(lhs) - 1, len(rhs) - 1 if attrs["transpose_b"] else 0
    return {0: ir.with_extent(lhs, left, rhs[right]), 1: ir.with_extent(rhs, right, lhs[left])}


@operator(
    input_shapes=_dot_shapes,
    weight_uses=lambda attrs: weight_uses.of_product("lhs", "rhs", attrs["transpose_a"], attrs["transpose_b"]),
    result_storage="forward_stype",
)
def dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: StorageType | None = None,
) -> Tensor:
    """Sum products over the last axis of `lhs` and the first of `rhs`. A transpose takes the axis at the other end."""
    left = formulas.rows(lhs, 1).mT if transpose_a else formulas.rows(lhs, -1)
    right = formulas.rows(rhs, -1).mT if transpose_b else formulas.rows(rhs, 1)
    shape = (lhs.shape[1:] if transpose_a else lhs.shape[:-1]) + (rhs.shape[:-1] if transpose_b else rhs.shape[1:])
    return (left @ right).reshape(shape or (1,))


@operator()
def batch_dot(
    lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Dense = None
) -> Tensor:
    """Multiply the matrices on the last two axes, for each position of the others."""
    formulas.require_rank("lhs", lhs, 3)
    if lhs.shape[:-2] != rhs.shape[:-2]:
        raise ir.ShapeError("the axes before the last two must match")
    return (lhs.mT if transpose_a else lhs) @ (rhs.mT if transpose_b else rhs)


def with_bias(attrs: Attrs) -> Sequence[str]:
    return ("data", "weight") if attrs["no_bias"] else ("data", "weight", "bias")


def _dense_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    data, weight, result = inputs[0], inputs[1], outputs[0]
    width = (math.prod(data[1:]) if attrs["flatten"] else data[-1]) if data else 0
    found = {"weight": (attrs["num_hidden"], width), "bias": (attrs["num_hidden"],)}
    if data and len(data) == 2:
        found["data"] = (result[0] if result else 0, weight[-1] if weight else 0)
    return found


def _dense_weight(attrs: Attrs) -> list[weight_uses.WeightUse]:
    return [weight_uses.WeightUse("matrix", "weight", data="data", data_axis=None if attrs["flatten"] else -1)]


@operator(
    "FullyConnected",
    used_inputs=with_bias,
    input_shapes=_dense_shapes,
    weights=["weight", "bias"],
    packs_weights=True,
    weight_uses=_dense_weight,
)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: Count,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    """`data @ weight.T + bias`, on all axes after the first, or without `flatten` on the last."""
    leading = 1 if flatten else data.ndim - 1
    matrix = formulas.rows(data, leading)
    formulas.require_shape("weight", weight, (num_hidden, matrix.shape[1]))
    result = matrix @ weight.mT
    if bias is not None:
        formulas.require_shape("bias", bias.squeeze(1) if bias.shape[1:] == (1,) else bias, (num_hidden,))
        result = result + bias.reshape((num_hidden,))
    return result.reshape((*data.shape[:leading], num_hidden))


@operator(writes_num_args=True)
def khatri_rao(*args: Tensor) -> Tensor:
    """The Kronecker product of matrices, column by column."""
    for matrix in args:
        formulas.require_shape("each matrix", matrix, (matrix.shape[0], args[0].shape[-1]))
    return functools.reduce(lambda a, b: formulas.rows(a[:, None] * b, 2), args)


def _heads(data: Tensor, heads: int, parts: int) -> list[Tensor]:
    """`(steps, batch, heads * parts * width)` as `parts` tensors of `(batch, heads, steps, width)`."""
    formulas.require_rank("a projection", data, 3, 3)
    split = data.reshape((*data.shape[:2], heads, parts, data.shape[2] // (heads * parts)))
    return [split[:, :, :, part].transpose((1, 2, 0, 3)) for part in range(parts)]


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    scores = (queries @ keys.mT) / scalars.cast(scalars.root(queries.shape[-1]), queries.dtype)
    return scores.reshape((scores.shape[0] * scores.shape[1], *scores.shape[2:]))


def _attend(attention: Tensor, values: Tensor) -> Tensor:
    formulas.require_rank("attention", attention, 3, 3)
    mixed = (attention.reshape(values.shape[:2] + attention.shape[1:]) @ values).transpose((2, 0, 1, 3))
    return mixed.reshape((*mixed.shape[:2], mixed.shape[2] * mixed.shape[3]))


@operator("_contrib_interleaved_matmul_selfatt_qk", in_float32=True)
def self_attention_scores(queries_keys_values: Tensor, *, heads: Count) -> Tensor:
    """Scaled attention scores from `(steps, batch, heads * 3 * width)`."""
    return _scores(*_heads(queries_keys_values, heads, 3)[:2])


@operator("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(queries_keys_values: Tensor, attention: Tensor, *, heads: Count) -> Tensor:
    """The values of `(steps, batch, heads * 3 * width)`, mixed by `attention`."""
    return _attend(attention, _heads(queries_keys_values, heads, 3)[2])


@operator("_contrib_interleaved_matmul_encdec_qk", in_float32=True)
def cross_attention_scores(queries: Tensor, keys_values: Tensor, *, heads: Count) -> Tensor:
    """Scaled attention scores of `queries` over `(steps, batch, heads * 2 * width)`."""
    return _scores(_heads(queries, heads, 1)[0], _heads(keys_values, heads, 2)[0])


@operator("_contrib_interleaved_matmul_encdec_valatt")
def cross_attention_values(keys_values: Tensor, attention: Tensor, *, heads: Count) -> Tensor:
    """The values of `(steps, batch, heads * 2 * width)`, mixed by `attention`."""
    return _attend(attention, _heads(keys_values, heads, 2)[1])

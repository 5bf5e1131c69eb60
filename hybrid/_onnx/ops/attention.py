"""Attention, and the operators that turn its inputs by position and write its cache."""

import math
from typing import Annotated, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator, scalar
from hybrid._onnx.tensors import CODES
from hybrid._ops import formulas, multihead, rotary
from hybrid._ops.attributes import Count, Range
from hybrid._ops.getitem import checked_index
from hybrid_ir import Tensor

Natural = Annotated[int, Range(0)]
WindowSize = Annotated[int, Range(-1)]  # -1 for no limit
ROTARY_TABLES = ("cos_cache", "sin_cache")


def in_heads(name: str, x: Tensor, heads: int | None) -> Tensor:
    """As `(batch, heads, length, width)`, which it may be already."""
    formulas.require_rank(name, x, 3, 4)
    if x.ndim == 3:
        if not heads:
            raise ir.ShapeError(f"{name} has 3 axes, so the number of its heads must be given")
        return multihead.split_heads(name, x, heads)
    if heads and x.shape[1] != heads:
        raise ir.ShapeError(f"{name} must have {heads} heads, not {x.shape[1]}")
    return x


def require_fit(query: Tensor, key: Tensor, value: Tensor) -> None:
    formulas.require_floats("the query", query)
    formulas.same_dtype(query, key)
    formulas.require_shape("the key, in heads,", key, (query.shape[0], *key.shape[1:3], query.shape[3]))
    formulas.require_shape("the value, in heads,", value, (*key.shape[:3], value.shape[3]))
    if query.shape[1] % key.shape[1]:
        raise ir.ShapeError(f"the key's {key.shape[1]} heads must divide the query's {query.shape[1]}")


def after_past(key: Tensor, value: Tensor, past_key: Tensor | None, past_value: Tensor | None) -> list[Tensor]:
    if past_key is None and past_value is None:
        return [key, value]
    if past_key is None or past_value is None:
        raise ir.ShapeError("past_key and past_value must be given together")
    formulas.require_rank("past_key", past_key, 4, 4)
    formulas.require_shape("past_value", past_value, ir.with_extent(value.shape, 2, past_key.shape[2]))
    return [ir.concat([past_key, key], 2), ir.concat([past_value, value], 2)]


def capped(scores: Tensor, softcap: float) -> Tensor:
    return softcap * ir.tanh(scores * (1 / softcap)) if softcap > 0 else scores


def key_positions(scores: Tensor) -> Tensor:
    return ir.positions(scores, 4)


def per_sample(numbers: Tensor, scores: Tensor) -> Tensor:
    """Positions or lengths, ready to be compared with `key_positions`."""
    return formulas.along(numbers.astype(key_positions(scores).dtype), 0, 5)


def in_window(scores: Tensor, first: Tensor, left: int, right: int) -> list[Tensor]:
    """The conditions for a key to be near its query. `first` is the position of each sample's first query."""
    keys = key_positions(scores)
    queries = ir.positions(scores, 3).astype(keys.dtype) + per_sample(first, scores)
    widest = ir.highest(keys.dtype)
    return [gap <= min(limit, widest) for gap, limit in [(queries - keys, left), (keys - queries, right)] if limit >= 0]


@onnx_operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: Count | None = None,
    left_window_size: WindowSize = -1,
    q_num_heads: Count | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: WindowSize = -1,
    scale: float | None = None,
    softcap: Annotated[float, Range(0)] = 0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,  # the codes of floats; it is never less exact than float32
) -> list[Tensor]:
    q = in_heads("the query", query, q_num_heads)
    k, v = in_heads("the key", key, kv_num_heads), in_heads("the value", value, kv_num_heads)
    require_fit(q, k, v)
    k, v = after_past(k, v, past_key, past_value)
    dtype = "float64" if softmax_precision == CODES[np.dtype("float64")] else q.dtype
    products = multihead.scores(q.astype(dtype), k.astype(dtype), scale)
    logits = scores = capped(products, softcap)

    first, conditions = ir.constant(0 if past_key is None else past_key.shape[2], "int64"), []
    if nonpad_kv_seqlen is not None:
        if past_key is not None:
            raise ir.ShapeError("nonpad_kv_seqlen and past_key exclude each other")
        formulas.require_shape("nonpad_kv_seqlen", nonpad_kv_seqlen, q.shape[:1])
        first = nonpad_kv_seqlen - q.shape[2]
        conditions.append(key_positions(scores) < per_sample(nonpad_kv_seqlen, scores))
    conditions += in_window(scores, first, left_window_size, 0 if is_causal else right_window_size)
    if attn_mask is not None:
        mask = multihead.grouped("attn_mask", _for_all_keys(attn_mask, k.shape[2]), scores.shape)
        if mask.dtype != "bool":
            mask = mask.astype(scores.dtype)
            logits, mask = scores + mask, ir.not_equal(mask, -math.inf)
        conditions.append(mask)
    weights = multihead.softmax_where(logits, conditions)
    mixed = multihead.mixed(weights, v)

    for condition in conditions:
        logits = ir.where(condition, logits, -math.inf)
    shown = multihead.ungrouped([products, scores, logits, weights][qk_matmul_output_mode])
    result = multihead.join_heads(mixed) if query.ndim == 3 else multihead.ungrouped(mixed)
    return [result.astype(query.dtype), k, v, shown.astype(query.dtype)]


def _for_all_keys(mask: Tensor, keys: int) -> Tensor:
    """A short mask hides the keys past its end."""
    formulas.require_rank("attn_mask", mask, 1, 4)
    if mask.shape[-1] >= keys:
        return mask
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])]
    return ir.pad(mask, widths) if mask.dtype == "bool" else ir.pad(formulas.widened(mask), widths, -math.inf)


def rotated(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool, heads_axis: int
) -> Tensor:
    """`x` has 4 axes. The tables have a row for each of the `positions`, or else are `(batch, length, pairs)`."""
    formulas.require_floats("the input", x)
    formulas.require_shape("sin_cache", sin, cos.shape)
    if positions is not None:
        formulas.require_rank("cos_cache", cos, 2, 2)
        rows = checked_index(positions, cos.shape[0], 0)
        cos, sin = ir.take(cos, rows, 0), ir.take(sin, rows, 0)
    tokens = x.shape[0], x.shape[3 - heads_axis]
    if cos.ndim != 3 or not all(map(ir.broadcasts_to, cos.shape, tokens)) or 2 * cos.shape[2] > x.shape[3]:
        raise ir.ShapeError(f"angles of the shape {cos.shape} do not fit {tokens} tokens with heads {x.shape[3]} wide")
    wide = formulas.widened(x)
    cos, sin = (table.astype(wide.dtype).expand_dims(heads_axis) for table in (cos, sin))
    return rotary.turned(wide, cos, sin, interleaved).astype(x.dtype)


@onnx_operator("RotaryEmbedding", statistics=ROTARY_TABLES)
def rotary_embedding(
    data: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: bool = False,
    num_heads: Natural = 0,
    rotary_embedding_dim: Natural = 0,
) -> Tensor:
    x, heads_axis = (data, 1) if data.ndim == 4 else (in_heads("the input", data, num_heads).moveaxis(1, 2), 2)
    if 2 * cos_cache.shape[-1] != (features := rotary_embedding_dim or x.shape[3]):
        raise ir.ShapeError(f"the rows of cos_cache must have one number for each pair of {features} features")
    return rotated(x, cos_cache, sin_cache, position_ids, interleaved, heads_axis).reshape(data.shape)


@onnx_operator("RotaryEmbedding", domain=MICROSOFT, statistics=ROTARY_TABLES)
def microsoft_rotary_embedding(
    data: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: bool = False,
    is_packed_batching: Literal[0] = 0,
    num_heads: Natural = 0,
    rotary_embedding_dim: Natural = 0,
    scale: Annotated[float, Range(1, 1)] = 1,
) -> Tensor:
    formulas.require_rank("the input", data, 3, 4)
    if position_ids.ndim < 2:
        position_ids = scalar(position_ids, "an offset in position_ids").astype("int64") + ir.iota((1, data.shape[-2]))
    if not rotary_embedding_dim:
        num_heads = num_heads or data.shape[-1] // (2 * cos_cache.shape[-1])
    features = rotary_embedding_dim or 2 * cos_cache.shape[-1]
    return rotary_embedding(
        data,
        cos_cache[..., : features // 2],
        sin_cache[..., : features // 2],
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=features,
    )


@onnx_operator("TensorScatter")
def tensor_scatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    if not (axis := ir.normalize_axis(axis, past_cache.ndim)):
        raise ir.ShapeError("axis cannot be that of the batch")
    capacity, count = past_cache.shape[axis], update.shape[axis]
    formulas.require_shape("update", update, ir.with_extent(past_cache.shape, axis, count))
    if count > capacity:
        raise ir.ShapeError(f"a cache of capacity {capacity} cannot hold {count} positions")
    start = ir.constant(0, "int64")
    if write_indices is not None:
        formulas.require_shape("write_indices", write_indices, past_cache.shape[:1])
        start = write_indices if mode == "circular" else multihead.first_free_position(write_indices, count, capacity)
    positions = multihead.positions_from(start, update, axis)
    return ir.Scatter(axis)(past_cache, positions % capacity if mode == "circular" else positions, update)

"""The kinds of attention that ONNX Runtime's optimizer writes."""

import functools
import itertools
import math
from typing import Annotated, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator, scalar
from hybrid._onnx.ops.attention import (
    ROTARY_TABLES,
    Natural,
    WindowSize,
    after_past,
    capped,
    in_heads,
    in_window,
    key_positions,
    per_sample,
    require_fit,
    rotated,
)
from hybrid._onnx.ops.layers import product
from hybrid._ops import OpContext, formulas, multihead, rotary, weight_uses
from hybrid._ops.attributes import Count, Ints, Range
from hybrid_ir import Tensor


def _parts(x: Tensor, widths: Ints) -> list[Tensor]:
    if x.shape[-1] != sum(widths):
        raise ir.ShapeError(f"{x.shape[-1]} units do not divide into queries, keys and values of the widths {widths}")
    return [x[..., start:end] for start, end in itertools.pairwise(itertools.accumulate(widths, initial=0))]


def _visible(mask: Tensor, scores: Tensor, past: int) -> Tensor:
    """Where a mask of any of the kinds lets a query see a key."""
    batch, *_, keys = scores.shape
    formulas.require_rank("the mask", mask, 1, 4)
    if mask.ndim == 4:  # a square for the longest sequence
        return multihead.grouped("the mask", mask[:, :, past:keys, :keys] > 0, scores.shape)
    if mask.ndim > 1:
        shape = (mask.shape[0], 1, mask.shape[1] if mask.ndim == 3 else 1, mask.shape[-1])
        return multihead.grouped("the mask", mask.reshape(shape) > 0, scores.shape)
    # The ends, and then nothing, the starts, or running totals that add nothing to the ends.
    kinds = [batch, 2 * batch, 3 * batch + 2]
    kind = next((at for at, n in enumerate(kinds) if ir.present(n) == ir.present(mask.size) and n == mask.size), None)
    if kind is None:
        raise ir.ShapeError(f"a mask of one axis must have one of the lengths {kinds}, not {mask.size}")
    visible = key_positions(scores) < per_sample(mask[:batch], scores)
    return visible & (key_positions(scores) >= per_sample(mask[batch:], scores)) if kind == 1 else visible


def _logits(
    scores: Tensor, mask: Tensor | None, bias: Tensor | None, past: int, unidirectional: bool, filter_value: float
) -> Tensor:
    """A mask only lowers a score, so a query that it lets see nothing attends all the same."""
    if bias is not None:
        scores = scores + multihead.grouped("attention_bias", bias, scores.shape).astype(scores.dtype)
    if mask is not None:
        scores = scores + ir.where(_visible(mask, scores, past), 0, ir.like(filter_value, scores))
    if unidirectional:
        (is_earlier,) = in_window(scores, ir.constant(past, "int64"), -1, 0)
        scores = ir.where(is_earlier, scores, float(np.finfo(scores.dtype).min))
    return scores


def _attended(logits: Tensor, value: Tensor) -> Tensor:
    return multihead.join_heads(multihead.mixed(ir.softmax(logits, 4), value)).astype(value.dtype)


@onnx_operator("Attention", domain=MICROSOFT, weight_uses=lambda attrs: weight_uses.of_product("data", "weights"))
def attention(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    do_rotary: bool = False,
    mask_filter_value: float = -10000,
    num_heads: Count,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Annotated[Ints, Range(1)] = (),
    rotary_embedding_dim: Natural = 0,
    scale: float = 0,
    unidirectional: bool = False,
    outputs: int,
) -> list[Tensor]:
    formulas.require_rank("the input", data, 3, 3)
    formulas.require_rank("the weights", weights, 2, 2)
    projected = product(data, weights)
    if bias is not None:
        formulas.require_shape("the bias", bias, weights.shape[1:])
        projected = projected + bias
    parts = _parts(projected, qkv_hidden_sizes or (weights.shape[1] // 3,) * 3)
    q, k, v = (in_heads("the projection", part, num_heads) for part in parts)
    require_fit(q, k, v)
    if past is not None and (past.ndim != 5 or past.shape[0] != 2):
        raise ir.ShapeError("past must be (2, batch, heads, length, width)")
    before = 0 if past is None else past.shape[3]
    if do_rotary:
        offset, features = ir.full((1,), before, "int64"), rotary_embedding_dim or None
        q, k = (rotary.rotary_embedding(x, offset, given="offset", features=features) for x in (q, k))
    if past is not None:
        k, v = after_past(k, v, past[0], past[1])
    scores = multihead.scores(q, k, scale or None)
    result = _attended(_logits(scores, mask_index, attention_bias, before, unidirectional, mask_filter_value), v)
    return [result, ir.stack([k, v])] if outputs > 1 else [result]


def _unpacked(name: str, packed: Tensor, count: int) -> list[Tensor]:
    if packed.ndim != 5 or packed.shape[3] != count:
        raise ir.ShapeError(f"{name} must be (batch, length, heads, {count}, width) if no inputs follow it")
    return [multihead.join_heads(packed[:, :, :, at].moveaxis(1, 2)) for at in range(count)]


@onnx_operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    mask_filter_value: float = -10000,
    num_heads: Count,
    scale: float = 0,
    unidirectional: bool = False,
) -> list[Tensor]:
    if key is None and value is not None:
        raise ir.ShapeError("it has a value but no key")
    if key is None:
        given = _unpacked("the query", query, 3)
    else:
        given = [query, *(_unpacked("the key", key, 2) if value is None else [key, value])]
    formulas.require_rank("the query", given[0], 3, 3)
    if bias is not None:
        formulas.require_rank("the bias", bias, 1, 1)
        biases = _parts(bias, tuple(x.shape[-1] * (num_heads if x.ndim == 4 else 1) for x in given))
        # What is in heads already comes from an earlier call, and has its bias.
        given = [x if x.ndim == 4 else x + y for x, y in zip(given, biases, strict=True)]
    q, k, v = (in_heads(name, x, num_heads) for name, x in zip(("query", "key", "value"), given, strict=True))
    require_fit(q, k, v)
    if unidirectional and q.shape[2] != k.shape[2]:
        if q.shape[2] != 1:  # ONNX Runtime's kernels disagree on which keys come before a query
            raise ir.ShapeError("unidirectional needs one query, or as many as there are new keys")
        unidirectional = False
    k, v = after_past(k, v, past_key, past_value)
    before, scores = 0 if past_key is None else past_key.shape[2], multihead.scores(q, k, scale or None)
    logits = _logits(scores, key_padding_mask, attention_bias, before, unidirectional, mask_filter_value)
    return [_attended(logits, v), k, v, multihead.ungrouped(logits).astype(query.dtype)]


@onnx_operator("GroupQueryAttention", domain=MICROSOFT, statistics=ROTARY_TABLES)
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    causal: bool = True,
    do_rotary: bool = False,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_num_heads: Count,
    local_window_size: WindowSize = -1,
    num_heads: Count,
    qk_output: Literal[0, 1, 2] = 0,
    rotary_interleaved: bool = False,
    scale: float = 0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: Literal[-1, 0, 1] = -1,
    softcap: Annotated[float, Range(0)] = 0,
    v_quant_type: Literal["NONE"] = "NONE",
    context: OpContext,
) -> list[Tensor]:
    if seqlens_k is None or total_sequence_length is None or (key is None) != (value is None):
        raise ir.ShapeError("it needs seqlens_k, total_sequence_length, and both or neither of key and value")
    if not local_window_size or (local_window_size > 0 and not causal):
        raise ir.ShapeError("local_window_size must be -1, or positive with causal=1")
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = _parts(query, tuple(count * (query.shape[-1] // sum(counts)) for count in counts))
    q, k, v = map(multihead.split_heads, ("query", "key", "value"), (query, key, value), counts)
    require_fit(q, k, v)
    batch, _, queries, _ = q.shape
    formulas.require_shape("the key, in heads,", k, ir.with_extent(k.shape, 2, queries))

    ((total,),) = context.values.sizes(scalar(total_sequence_length, "total_sequence_length"))
    capacity = total if past_key is None else ir.larger(total, past_key.shape[2])
    # Only a first prompt may be padded, and its end then lies before that of the queries.
    end = seqlens_k.reshape((batch,)).astype("int64") + 1
    first = multihead.first_free_position(ir.where(end > 0, ir.maximum(end - queries, 0), -1), queries, capacity)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ir.ShapeError("do_rotary needs cos_cache and sin_cache")
        positions = first[:, None] + ir.iota(queries)
        if position_ids is not None:
            formulas.require_shape("position_ids", position_ids, (batch, queries))
            is_prompt = ir.equal(ir.constant(total, "int64"), queries)  # of which only the first position counts
            positions = ir.where(is_prompt, position_ids[:1, :1] + ir.iota(queries), position_ids)
        q, k = (rotated(x, cos_cache, sin_cache, positions, rotary_interleaved, 1) for x in (q, k))
    k, v = _written(past_key, k, first, capacity), _written(past_value, v, first, capacity)

    logits = capped(multihead.scores(q, k, scale or None), softcap)
    if attention_bias is not None:
        formulas.require_rank("attention_bias", attention_bias, 4, 4)
        bias = ir.pad(attention_bias, [(0, 0)] * 3 + [(0, capacity - attention_bias.shape[3])])
        logits = logits + multihead.grouped("attention_bias", bias, logits.shape).astype(logits.dtype)
    conditions = in_window(logits, first, local_window_size - 1, 0 if causal else -1)
    conditions.append(key_positions(logits) < per_sample(end, logits))
    weights = multihead.softmax_where(logits, conditions)
    if head_sink is not None or smooth_softmax == 1:
        weights = _with_sink(logits, conditions, head_sink)
    results = [multihead.join_heads(multihead.mixed(weights, v)).astype(query.dtype), k, v]
    if qk_output:
        shown = weights if qk_output == 2 else ir.where(functools.reduce(Tensor.__and__, conditions), logits, 0)
        results.append(multihead.ungrouped(shown)[..., :total].astype(query.dtype))
    return results


def _written(past: Tensor | None, new: Tensor, first: Tensor, capacity: int) -> Tensor:
    past = new[:, :, :0] if past is None else past
    formulas.require_rank("the past", past, 4, 4)
    formulas.require_shape("the past", past, ir.with_extent(new.shape, 2, past.shape[2]))
    cache = ir.pad(past, [(0, 0), (0, 0), (0, capacity - past.shape[2]), (0, 0)])
    return ir.Scatter(2)(cache, multihead.positions_from(first, new, 2), new)


def _with_sink(logits: Tensor, conditions: list[Tensor], sink: Tensor | None) -> Tensor:
    """The weights, when one more logit of each head takes a share and has no value."""
    column = ir.with_extent(logits.shape, 4, 1)
    extra = ir.constant(0, logits.dtype) if sink is None else sink.reshape((*column[1:3], 1, 1)).astype(logits.dtype)
    logits = ir.where(functools.reduce(Tensor.__and__, conditions), logits, -math.inf)
    return ir.softmax(ir.concat([extra.broadcast_to(column), logits], 4), 4)[..., 1:]

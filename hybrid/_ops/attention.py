"""Attention over several heads, with an optional cache of keys and values."""

from collections.abc import Sequence
from typing import Annotated

import hybrid_ir as ir
from hybrid._ops import activations, formulas, multihead
from hybrid._ops.attention_in_files import in_mxnets_operators
from hybrid._ops.attributes import Count, Range
from hybrid._ops.registry import Attrs, OpContext, operator
from hybrid_ir import Tensor

_CACHE = ("cached_keys", "cached_values", "cached_length")
_OPTIONAL = {"use_mask": ("mask",), "use_valid_length": ("valid_length",), "use_cache": _CACHE}


def _inputs(attrs: Attrs) -> Sequence[str]:
    return ["query", "key", "value", *(name for flag, names in _OPTIONAL.items() if attrs[flag] for name in names)]


def _per_sample(x: Tensor, ndim: int) -> Tensor:
    return formulas.along(x, 0, ndim)


def _append(context: OpContext, cache: Tensor, start: Tensor, new: Tensor) -> Tensor:
    written = ir.Scatter(2)(context.current(cache), multihead.positions_from(start, new, 2), new)
    context.update(cache, written)
    return written


def _check_cache(keys: Tensor, values: Tensor, length: Tensor, key: Tensor, value: Tensor) -> None:
    formulas.require_rank("cached_keys", keys, 4, 4)
    formulas.require_shape("cached_keys", keys, ir.with_extent(key.shape, 2, keys.shape[2]))
    formulas.require_shape("cached_values", values, ir.with_extent(value.shape, 2, keys.shape[2]))
    formulas.require_shape("cached_length", length, key.shape[:1])
    formulas.same_dtype(key, keys, values)
    if length.dtype != "int32":
        raise ir.ShapeError(f"cached_length must be int32, not {length.dtype}")


def _grouped_mask(mask: Tensor, scores: ir.Shape) -> Tensor:
    """Where `mask` is not 0, in a shape that broadcasts to `(batch, key heads, group, queries, keys)`."""
    batch, heads, group, queries, keys = scores
    whole = (batch, heads * group, queries, keys)
    shape = (mask.shape[0], 1, *mask.shape[1:]) if mask.ndim == 3 else mask.shape
    if len(shape) != 4 or not all(map(ir.broadcasts_to, shape, whole)):
        raise ir.ShapeError(
            f"mask must be (batch, queries, keys) or (batch, heads, queries, keys), here {whole}, "
            f"with 1 for an axis that it does not vary along, and not {mask.shape}"
        )
    return multihead.grouped("mask", ir.not_equal(mask, 0).reshape(shape), scores)


@operator(
    "_contrib_attention",
    used_inputs=_inputs,
    auxiliary=_CACHE,
    keeps_constants=True,
    written_as=in_mxnets_operators,
    restored_when_read=True,
)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    valid_length: Tensor | None = None,
    cached_keys: Tensor | None = None,
    cached_values: Tensor | None = None,
    cached_length: Tensor | None = None,
    *,
    num_heads: Count = 1,
    num_kv_heads: Count | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: Annotated[float, Range(0, 1)] = 0,
    use_mask: bool = False,
    use_valid_length: bool = False,
    use_cache: bool = False,
    context: OpContext,
) -> Tensor:
    """`softmax(scale * query @ key.T) @ value` for each head, on arrays of `(batch, length, heads * width)`.

    `scale` is by default `1 / sqrt(width)`. Neighbouring heads of `query` share each of the `num_kv_heads` of `key`
    and `value`. A query sees a key if `mask` is not 0 there, if the key is among the first `valid_length` of its
    sample, and, if `causal`, if the key's position is not after its own. One that sees no key gives zeros.

    With `use_cache`, `key` and `value` are first written into `cached_keys` and `cached_values`, which are
    `(batch, num_kv_heads, capacity, width)`, from position `cached_length` on. The queries start at that position too,
    and attend over the cache. `cached_length` then grows by `valid_length`, or else by the length of `key`.
    """
    key_heads = num_kv_heads or num_heads
    if num_heads % key_heads:
        raise ir.ShapeError(f"num_kv_heads ({key_heads}) must divide num_heads ({num_heads})")
    formulas.same_dtype(query, key, value)
    formulas.require_floats("query", query)
    q = multihead.split_heads("query", query, num_heads)
    k, v = multihead.split_heads("key", key, key_heads), multihead.split_heads("value", value, key_heads)
    (batch, _, _, width), given_keys = q.shape, key.shape[1]
    formulas.require_shape("key", key, (batch, given_keys, key_heads * width))
    formulas.require_shape("value", value, (batch, given_keys, value.shape[2]))

    start = end = None
    if valid_length is not None:
        formulas.require_shape("valid_length", valid_length, (batch,))
        end = formulas.as_index(valid_length).clip(0, given_keys)
    if cached_keys is not None and cached_values is not None and cached_length is not None:
        _check_cache(cached_keys, cached_values, cached_length, k, v)
        start = multihead.first_free_position(context.current(cached_length), given_keys, cached_keys.shape[2])
        k, v = _append(context, cached_keys, start, k), _append(context, cached_values, start, v)
        end = start + (given_keys if end is None else end)
        context.update(cached_length, end.astype("int32"))

    scores = multihead.scores(q, k, scale)
    conditions = [] if mask is None else [_grouped_mask(mask, scores.shape)]
    key_position = ir.positions(scores, 4)
    if end is not None:
        conditions.append(key_position < _per_sample(end, 5).astype(key_position.dtype))
    if causal:
        query_position = ir.positions(scores, 3).astype(key_position.dtype)
        if start is not None:
            query_position = query_position + _per_sample(start, 5).astype(key_position.dtype)
        conditions.append(key_position <= query_position)
    weights = activations.dropout(multihead.softmax_where(scores, conditions), p=dropout, context=context)
    return multihead.join_heads(multihead.mixed(weights, v)).astype(query.dtype)

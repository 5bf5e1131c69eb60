"""The attention operator in MXNet's own operators, for any sizes. Positions and masks are float32."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from hybrid._ops.registry import OPERATORS, Attrs, Make
from hybrid_ir import TensorType


def in_mxnets_operators(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[TensorType]) -> Any:
    """The result and then, with a cache, its new keys, values and length."""
    given = dict(zip(OPERATORS["_contrib_attention"].input_names(attrs), inputs, strict=True))
    heads, key_heads = attrs["num_heads"], attrs["num_kv_heads"] or attrs["num_heads"]
    query = _split_heads(make, given["query"], heads)
    key, value = (_split_heads(make, given[name], key_heads) for name in ("key", "value"))

    start = end = None
    if attrs["use_valid_length"] or attrs["use_cache"]:
        end = make("sum", make("ones_like", _positions(make, key)), keepdims=True, axis=2)
    if attrs["use_valid_length"]:
        valid = make("trunc", make("relu", _per_sample(make, given["valid_length"])))
        end = make("broadcast_minimum", valid, end)
    state = []
    if attrs["use_cache"]:
        start = _per_sample(make, given["cached_length"])
        key = _written(make, given["cached_keys"], start, key)
        value = _written(make, given["cached_values"], start, value)
        end = make("broadcast_add", start, end)
        state = [key, value, make("Cast", make("Reshape", end, shape=(-1,)), dtype="int32")]

    if key_heads != heads:
        key, value = (make("repeat", x, repeats=heads // key_heads, axis=1) for x in (key, value))
    if attrs["scale"] is None:
        query = make("_contrib_div_sqrt_dim", query)
    else:
        query = make("_mul_scalar", query, scalar=attrs["scale"])
    scores = make("batch_dot", query, key, transpose_b=True)

    conditions = [_mask_by_head(make, given["mask"])] if attrs["use_mask"] else []
    key_position = make("SwapAxis", _positions(make, key), dim1=2, dim2=3)
    if end is not None:
        conditions.append(make("broadcast_lesser", key_position, end))
    if attrs["causal"]:
        query_position = _positions(make, query)
        if start is not None:
            query_position = make("broadcast_add", query_position, start)
        conditions.append(make("broadcast_lesser_equal", key_position, query_position))
    weights = _masked_softmax(make, scores, conditions) if conditions else make("softmax", scores, axis=-1)
    if attrs["dropout"]:
        weights = make("Dropout", weights, p=attrs["dropout"])
    mixed = make("transpose", make("batch_dot", weights, value), axes=(0, 2, 1, 3))
    return [make("Reshape", mixed, shape=(0, 0, -3)), *state]


def _split_heads(make: Make, x: Any, heads: int) -> Any:
    return make("transpose", make("Reshape", x, shape=(0, 0, heads, -1)), axes=(0, 2, 1, 3))


def _per_sample(make: Make, x: Any) -> Any:
    return make("Reshape", make("Cast", x, dtype="float32"), shape=(-1, 1, 1, 1))


def _positions(make: Make, x: Any) -> Any:
    """Those along axis 2 of `x`, as `(1, 1, positions, 1)`."""
    return make("Reshape", make("_contrib_arange_like", make("Cast", x, dtype="float32"), axis=2), shape=(1, 1, -1, 1))


def _stretched(make: Make, condition: Any, like: Any) -> Any:
    return make("broadcast_like", condition, make("Cast", like, dtype="float32"))


def _written(make: Make, cache: Any, start: Any, new: Any) -> Any:
    """`cache` with the rows of `new` from `start` on. MXNet's scatters need a fixed shape; a product does not."""
    targets = make("broadcast_add", start, make("SwapAxis", _positions(make, new), dim1=2, dim2=3))
    hits = make("broadcast_equal", _positions(make, cache), targets)
    # This product only gives the cache's dtype and the shape (batch, heads, capacity, new rows).
    zeros = make("zeros_like", make("batch_dot", cache, new, transpose_b=True))
    chosen = make("where", _stretched(make, hits, zeros), make("ones_like", zeros), zeros)
    is_new = _stretched(make, make("sum", hits, axis=3, keepdims=True), cache)
    return make("where", is_new, make("batch_dot", chosen, new), cache)


def _mask_by_head(make: Make, mask: Any) -> Any:
    """A mask of three axes or of four, in four. The batch steps aside, so that a reshape from the end serves both."""
    mask = make("expand_dims", make("_not_equal_scalar", make("Cast", mask, dtype="float32"), scalar=0), axis=1)
    by_head = make("Reshape", make("SwapAxis", mask, dim1=0, dim2=-3), shape=(-1, 0, 0, 0), reverse=True)
    return make("SwapAxis", by_head, dim1=0, dim2=1)


def _masked_softmax(make: Make, scores: Any, conditions: Sequence[Any]) -> Any:
    zeros = make("zeros_like", scores)
    allowed = _stretched(make, functools.reduce(functools.partial(make, "broadcast_mul"), conditions), zeros)
    masked = make("where", allowed, scores, make("_plus_scalar", zeros, scalar=-math.inf))
    return make("where", allowed, make("softmax", masked, axis=-1), zeros)

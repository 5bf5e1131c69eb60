"""The steps of attention over several heads, spelled so that `hybrid_ir/find_attention.py` joins them.

Queries, keys and values are `(batch, heads, length, width)`. Scores and weights are `(batch, key heads, group, queries,
keys)`: the heads that share a key are an axis over which it broadcasts, so it is never copied.
"""

import functools
import math
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._ops import formulas, scalars
from hybrid_ir import Tensor


def split_heads(name: str, x: Tensor, heads: int) -> Tensor:
    """`(batch, length, heads * width)` as `(batch, heads, length, width)`."""
    formulas.require_rank(name, x, 3, 3)
    if x.shape[2] % heads:
        raise ir.ShapeError(f"the {x.shape[2]} units of {name} do not divide into {heads} heads")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def join_heads(x: Tensor) -> Tensor:
    """The reverse of `split_heads`. The heads may be in groups."""
    batch, *heads, length, width = x.shape
    return x.moveaxis(-2, 1).reshape((batch, length, math.prod(heads) * width))


def scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    """In at least float32. `scale` is by default `1 / sqrt(width)`."""
    (batch, heads, queries, width), key_heads = query.shape, key.shape[1]
    query = formulas.widened(query).reshape((batch, key_heads, heads // key_heads, queries, width))
    products = query @ formulas.widened(key).expand_dims(2).mT
    return products * scalars.cast(1 / scalars.root(ir.larger(width, 1)) if scale is None else scale, query.dtype)


def grouped(name: str, pairs: Tensor, shape: ir.Shape) -> Tensor:
    """What broadcasts to `(batch, heads, queries, keys)`, made to broadcast to scores of `shape`."""
    batch, key_heads, group, queries, keys = shape
    whole, given = (batch, key_heads * group, queries, keys), (1,) * (4 - pairs.ndim) + pairs.shape
    if len(given) != 4 or not all(map(ir.broadcasts_to, given, whole)):
        raise ir.ShapeError(f"{name} must broadcast to {whole}, which {pairs.shape} does not")
    if ir.same(given[1], 1):
        return pairs.reshape((given[0], 1, *given[1:]))
    return pairs.broadcast_to(ir.with_extent(given, 1, whole[1])).reshape((given[0], key_heads, group, *given[2:]))


def ungrouped(x: Tensor) -> Tensor:
    return x.reshape((x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]))


def softmax_where(logits: Tensor, conditions: Sequence[Tensor]) -> Tensor:
    """Over the keys for which all the `conditions` hold. A query that has none gets zeros."""
    if not conditions:
        return ir.softmax(logits, 4)
    allowed = functools.reduce(Tensor.__and__, conditions)
    return ir.where(allowed, ir.softmax(ir.where(allowed, logits, -math.inf), 4), 0)


def mixed(weights: Tensor, value: Tensor) -> Tensor:
    return weights @ value.astype(weights.dtype).expand_dims(2)


def first_free_position(length: Tensor, count: int, capacity: int) -> Tensor:
    """The `length` of a cache, once the run has checked that `count` more positions fit."""
    start = length.astype("int64")
    last = ir.where(start < 0, ir.lowest(start.dtype), start + (count - 1))
    return ir.CheckIndex(capacity, ir.CheckIndex.CACHE)(last) - (count - 1)


def positions_from(start: Tensor, new: Tensor, axis: int) -> Tensor:
    """Those of `new` along `axis`, counted from each sample's `start`."""
    return formulas.along(start, 0, new.ndim) + formulas.along(ir.iota(new.shape[axis]), axis, new.ndim)

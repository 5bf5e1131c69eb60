"""`F.contrib.attention`, without dropout or a cache."""

import math

import numpy as np

from random_programs.reference import bounded
from random_programs.reference.bounded import Bounded


def _heads(x, count, repeats=1):
    def arrange(positions):
        split = positions.reshape((*x.shape[:2], count, x.shape[2] // count))
        return split.transpose((0, 2, 1, 3)).repeat(repeats, 1)

    return bounded.rearranged(x.astype(bounded.wide(x.dtype)), arrange)


def softmax_where(allowed, scores, axis):
    """Zeros in a row that allows nothing."""
    zero = Bounded(np.zeros(scores.shape), scores.dtype)
    is_empty = ~allowed.any(axis, keepdims=True)
    largest = np.where(is_empty, 0, scores.value.max(axis, keepdims=True, where=allowed, initial=-np.inf))
    shifted = bounded.choose(allowed, scores - Bounded(largest, scores.dtype), zero)
    powers = bounded.smooth(shifted, np.exp, lambda low, high: np.exp(high), lambda x, y: y)
    powers = bounded.choose(allowed, powers, zero)
    return powers / (bounded.total(powers, (axis,)) + Bounded(is_empty * 1.0, scores.dtype))


def attention(
    query, key, value, num_heads, num_kv_heads, causal, mask=None, valid_length=None, use_mask=0, use_valid_length=0
):
    queries = _heads(query, num_heads)
    keys, values = (_heads(x, num_kv_heads, num_heads // num_kv_heads) for x in (key, value))
    scores = bounded.matmul(queries, keys.mT) / math.sqrt(queries.shape[3])
    allowed = np.ones(scores.shape, bool)
    if causal:
        allowed = np.tril(allowed)
    if use_mask:
        allowed &= mask.value != 0
    if use_valid_length:
        allowed &= np.arange(keys.shape[2]) < valid_length.value.reshape((-1, 1, 1, 1))
    mixed = bounded.matmul(softmax_where(allowed, scores, 3), values).transpose((0, 2, 1, 3))
    return mixed.reshape((*query.shape[:2], num_heads * values.shape[3])).astype(query.dtype)

"""Attention that is spelled out in primitives, fused, against the interpreter on the same primitives."""

import dataclasses
import math

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import assert_same, check, check_sizes, normal, trace
from hybrid_codegen import compiled
from hybrid_codegen.compiled import Compiled, CompiledJoint


def positions(scores):
    return ir.iota((scores.shape[-2], 1), "int32"), ir.iota(scores.shape[-1], "int32")


def causal(scores):
    query, key = positions(scores)
    return ir.where(key <= query, scores, -math.inf)


def causal_by_adding(scores):
    query, key = positions(scores)
    return scores - 1e9 * (key > query).astype(scores.dtype)


def window(scores):
    query, key = positions(scores)
    return ir.where(abs(key - query) < 20, scores, -1e18)


def capped(scores):
    return causal(ir.tanh(scores / 3) * 3)


def dropout(weights):
    return weights * ir.where(ir.uniform(ir.constant(7), weights.shape) >= 0.3, ir.like(1 / 0.7, weights), 0)


def attention(logits=lambda x: x, weights=lambda x: x):
    return lambda q, k, v: weights(ir.softmax(logits(q @ k.mT * 0.3), -1)) @ v


def operands(batch, queries, keys, width, channels=None, dtype="float32"):
    shapes = (queries, width), (keys, width), (keys, channels or width)
    random = np.random.default_rng([queries, keys, width])
    return [random.standard_normal((*batch, *shape)).astype(dtype) for shape in shapes]


def fusions(function, arrays):
    return sum(isinstance(node.primitive, ir.Attention) for node in ir.fuse_attention(trace(function, arrays)).nodes)


def check_fused(function, *arrays, tolerance=None):
    """The gradients are also held to those of the graph as it was spelled."""
    assert fusions(function, arrays) == 1
    check(function, *arrays, tolerance=tolerance, gradients=False)
    graph, results = trace(function, arrays), []
    fused, plain = (ir.differentiate(graph, range(3), final) for final in (True, False))
    assert any(isinstance(node.primitive, ir.AttentionGradient) for node in fused.graph.nodes)
    for runner in CompiledJoint(fused), ir.InterpretedJoint(fused), ir.InterpretedJoint(plain):
        outputs, saved = runner.forward(arrays)
        results.append(runner.backward(saved, arrays, outputs, [normal(*outputs[0].shape, dtype=outputs[0].dtype)]))
    for result in results[:2]:
        assert_same(result, results[2], tolerance)


@pytest.mark.parametrize(
    "shape",
    [((2,), 50, 200, 16), ((), 1, 130, 9, 5), ((3, 2), 3, 7, 1, 2), ((9,), 101, 96, 5, 1), ((1,), 200, 2, 40)],
)
def test_shapes(every_width, shape):
    check(attention(causal), *operands(*shape))


@pytest.mark.parametrize("logits", [lambda x: x, causal, causal_by_adding, window, capped])
@pytest.mark.parametrize("queries", [2, 210])
def test_masks(logits, queries):
    check_fused(attention(logits, dropout), *operands((2,), queries, 210, 12))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_dtypes(dtype):
    def function(q, k, v):
        return ir.softmax(causal(q @ k.mT).astype(ir.sum_dtype(q.dtype)), -1).astype(dtype) @ v

    check_fused(function, *operands((2,), 30, 110, 4, dtype=dtype))


def test_sizes_that_vary(every_width):
    shapes = [("batch", "queries", 6), ("batch", "keys", 6), ("batch", "keys", 10)]
    hints = {"batch": 2, "queries": 60, "keys": 60}
    calls = [(2, 60, 60), (1, 2, 2), (3, 5, 200), (1, 130, 97), (2, 48, 96)]
    check_sizes(attention(causal_by_adding, dropout), shapes, hints, calls)
    # One causal query has no gradient, which the scale of dropout would turn into rounding noise.
    check_sizes(attention(causal_by_adding), shapes, hints, [(1, 1, 2)])


def test_a_last_block_stays_short_where_the_cache_is_too_small_for_a_block(every_width, monkeypatch):
    target = dataclasses.replace(compiled.current_target(), cache_bytes=2048)
    monkeypatch.setattr(compiled, "current_target", lambda: target)
    check(attention(), *operands((2,), 96, 107, 64))


def test_grouped_keys():
    q, k, v = operands((2, 3), 20, 100, 8)
    check_fused(attention(causal), q, k[:, :1].copy(), v[:, :1].copy())


def test_a_mask_in_memory_and_heads_that_are_joined_with_the_batch(every_width):
    def function(q, k, v, mask):
        allowed = (mask[:, None] > 0).broadcast_to((2, 3, 30, 120)).reshape((6, 30, 120))
        scores = ir.where(allowed, (q @ k.mT).reshape((6, 30, 120)), -1e4)
        return (ir.softmax(scores, -1) * allowed.astype("float32")).reshape((2, 3, 30, 120)) @ v

    mask = normal(2, 30, 120)
    mask[0, :, 90:] = mask[1, 4] = 0
    check_fused(function, *operands((2, 3), 30, 120, 8), mask)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: v.mT @ ir.softmax(q @ k.mT, -1).mT,
        lambda q, k, v: v.mT @ ir.softmax(causal(k @ q.mT).reshape((2, 1, 40, 40)), -2).reshape((2, 40, 40)),
        lambda q, k, v: dropout(ir.softmax(k @ q.mT, -2)).mT @ v,
        lambda q, k, v: ir.softmax(causal(q @ k.mT).reshape((80, 40)), -1).reshape((2, 40, 40)) @ v,
        lambda q, k, v: (e := ir.exp((s := q @ k.mT) - s.max(-1, True))) / e.sum(-1).expand_dims(-1) @ v,
    ],
)
def test_spellings(function):
    check_fused(function, *operands((2,), 40, 40, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: [(p := ir.softmax(q @ k.mT, -1)) @ v, p],
        lambda q, k, v: [ir.softmax(s := q @ k.mT, -1) @ v, s.sum()],
        lambda q, k, v: ir.softmax(q @ k.mT, -2) @ v,
        lambda q, k, v: ir.softmax(q @ k.mT, 0) @ v,
        lambda q, k, v: (ir.softmax(q @ k.mT, -1) + 1) @ v,
        lambda q, k, v: ir.where(ir.iota(9) < 4, ir.softmax(q @ k.mT, -1), 1) @ v,
        lambda q, k, v: (p := ir.softmax(q @ k.mT, -1)) * p @ v,
        lambda q, k, v: (p := ir.softmax(q @ k.mT, -1)) @ p,
        lambda q, k, v: (e := ir.exp((s := q @ k.mT) - s.max(-1, True))) / e.sum(-1).expand_dims(-2) @ v,
    ],
)
def test_what_only_looks_like_attention_stays_as_it_is(function):
    assert fusions(function, operands((2,), 9, 9, 4)) == 0


def test_a_bias_that_is_learned_gets_its_gradient():
    arrays = [*operands((2,), 9, 9, 4), normal(9, 9)]
    graph = trace(lambda q, k, v, bias: ir.softmax(q @ k.mT + bias, -1) @ v, arrays)
    runner = CompiledJoint(ir.differentiate(graph, [3]))
    outputs, saved = runner.forward(arrays)
    (grad,) = runner.backward(saved, arrays, outputs, [np.ones_like(outputs[0])])
    assert abs(grad).max() > 0.1


def test_a_mask_that_is_added_does_not_hide_a_product_that_outweighs_it():
    q, k, v = operands((), 200, 200, 4)
    q[3], k[150] = 1e5, 1e5
    (result,) = Compiled(trace(attention(causal_by_adding), [q, k, v]))([q, k, v])
    np.testing.assert_array_equal(result[3], v[150])


@pytest.mark.parametrize("masks_weights", [False, True])
def test_queries_without_a_key_or_with_a_nan(masks_weights):
    def function(q, k, v, lengths):
        inside = ir.iota(200) < lengths[:, None, None]
        weights = ir.softmax(ir.where(inside, q @ k.mT, -math.inf), -1)
        return (ir.where(inside, weights, 0) if masks_weights else weights) @ v

    q, k, v = operands((3,), 10, 200, 4)
    q[0, 1], q[1, 1] = np.nan, np.nan
    check(function, q, k, v, np.array([0, 5, 200]), gradients=False)
    check_fused(function, *operands((3,), 10, 200, 4), np.array([0, 5, 200]))


def test_blocks_that_are_masked_are_not_read():
    q, k, v = operands((), 8, 400, 4)
    wanted = Compiled(trace(attention(causal), [q, k, v]))([q, k, v])
    k[200:], v[200:] = np.nan, np.nan
    assert_same(Compiled(trace(attention(causal), [q, k, v]))([q, k, v]), wanted, 0)


@pytest.mark.parametrize("logits", [causal, causal_by_adding])
def test_memory_follows_the_length(logits):
    graph = trace(attention(logits, dropout), [np.empty((2, 4096, 16), "float32")] * 3)
    both = ir.differentiate(graph, range(3)).graph
    assert max(Compiled(x).arena_bytes for x in (graph, both)) < 4096 * 4096 // 2


def test_keys_that_are_broadcast_are_copied_once_for_all_samples():
    def shared(q, k, v):
        # Heads that are split off leave their rows 2,048 bytes apart.
        k, v = (x[:, :, :2].transpose((0, 2, 1, 3)).broadcast_to((q.shape[0], 2, x.shape[1], 8)) for x in (k, v))
        return attention()(q, k, v)

    q, k, v = normal(8, 2, 256, 8), normal(1, 600, 64, 8), normal(1, 600, 64, 8)[:, ::-1].copy()
    check(shared, q[:2], k[:, :40], v[:, :40])
    check_sizes(
        shared, [("b", 2, "n", 8), *[(1, "m", 64, 8)] * 2], {"b": 2, "n": 300, "m": 40}, [(0, 9, 5), (3, 9, 70)]
    )
    one, many = (Compiled(trace(shared, [q[:batch], k, v])).arena_bytes for batch in (1, 8))
    assert 2 * 2 * 600 * 8 * 4 <= many < 2 * one


def zero_for_nan(weights):
    return ir.where(ir.not_equal(weights, weights), 0, weights)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, mask: zero_for_nan(ir.softmax((q * 0.5) @ (k.mT * 0.5) + mask, -1)) @ v,
        lambda q, k, v, mask: zero_for_nan(ir.softmax((k * -0.5) @ q.mT + mask.mT, -2)).mT @ v,
        lambda q, k, v, mask: ir.softmax(q @ (k * 0.5).mT + mask, -1) @ v,
    ],
)
@pytest.mark.parametrize("queries", [1, 20])
def test_rows_that_are_undefined_in_any_block_of_keys(function, queries):
    q, k, v = operands((7,), queries, 200, 4)
    mask = np.zeros((7, queries, 200), "float32")
    mask[0, 0] = mask[1, :, :150] = mask[2, :, 5:] = -np.inf
    q[2, 0, 0] = k[3, 199, 0] = k[4, 0] = np.nan
    q[5, 0, 0] = k[6, 100, 1] = np.inf
    with np.errstate(all="ignore"):
        check_fused(function, q, k, v, mask)


def test_a_last_block_of_queries_with_idle_vectors(monkeypatch):
    target = compiled.current_target()
    costs = dataclasses.replace(target.costs, attention_vectors=3, attention_block_overhead=100)
    monkeypatch.setattr(compiled, "current_target", lambda: dataclasses.replace(target, costs=costs))
    check_fused(attention(causal_by_adding, dropout), *operands((2,), 6 * target.lanes + 1, 110, 5))

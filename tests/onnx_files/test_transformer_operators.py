"""ONNX's attention, and the operators that ONNX Runtime's optimizer writes."""

import math
import re

import numpy as np
import onnx
import pytest

import hybrid
from hybrid import MXNetError, autograd, nd
from onnx_helpers import agrees, assert_same, loaded, one_node, parsed, run, run_onnxruntime

LOWEST = float(np.finfo("float32").min)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def ints(values):
    return np.array(values, "int32")


def microsoft(kind, inputs, outputs=1, **options):
    return one_node(kind, inputs, outputs, domain="com.microsoft", **options)


def check(folder, kind, inputs, outputs=1, **options):
    model, given = microsoft(kind, inputs, outputs, **options)
    if outputs == 4:  # ONNX Runtime cannot infer the type of the scores
        model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return agrees(model, folder, given, atol=1e-4)


def result(folder, kind, inputs, outputs=1, **options):
    model, given = microsoft(kind, inputs, outputs, **options)
    return run(loaded(model, folder), given)


def explained(block, inputs):
    return hybrid.explain(block, *(nd.array(x, dtype=x.dtype) for x in map(np.atleast_1d, inputs)))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def gelu(x):
    return (x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2).astype(x.dtype)


def standard(queries, past, batch=2, dtype="float32"):
    shapes = [(queries, 32), (queries, 16), (queries, 16), None, (2, past, 8), (2, past, 8)]
    inputs = [shape and floats(batch, *shape, seed=at).astype(dtype) for at, shape in enumerate(shapes)]
    inputs[3] = floats(batch, 1, queries, past + queries) > -1
    inputs[3][..., 0] = True
    named = {at: {0: "b", 1: "s"} for at in range(3)} | {3: {0: "b", 2: "s", 3: "t"}}
    named |= {at: {0: "b", 2: "p"} for at in (4, 5)}
    return one_node("Attention", inputs, 3, 23, named=named, q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=3.0)


def grouped(queries, past, batch=1, dtype="float32", **attrs):
    shapes = [(queries, 64), (queries, 32), (queries, 32), (2, past, 16), (2, past, 16)]
    inputs = [floats(batch, *shape, seed=at).astype(dtype) for at, shape in enumerate(shapes)]
    inputs += [
        ints([past + queries - 1] * batch),
        ints(past + queries),
        *(f(floats(16, 8)).astype(dtype) for f in (np.cos, np.sin)),
    ]
    named = {at: {0: "b", 1: "s"} for at in range(3)} | {3: {0: "b", 2: "p"}, 4: {0: "b", 2: "p"}, 5: {0: "b"}}
    attrs = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **attrs}
    return microsoft("GroupQueryAttention", inputs, 3, fixed=(7, 8), named=named, **attrs)


def packed(queries, past, batch=2, dtype="float32"):
    inputs = [floats(batch, queries, 8), floats(8, 24) / 3, floats(24), None, floats(2, batch, 2, past, 4)]
    inputs = [x if x is None else x.astype(dtype) for x in inputs]
    inputs[3] = np.ones((batch, past + queries), "int32")
    inputs[3][0, 1::3] = 0
    named = {0: {0: "b", 1: "s"}, 3: {0: "b", 1: "t"}, 4: {1: "b", 3: "p"}}
    return microsoft("Attention", inputs, 2, fixed=(1, 2), named=named, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("decoder", [standard, grouped, packed])
def test_one_program_serves_any_past(tmp_path, compiles, decoder):
    calls = [decoder(queries, past)[1] for queries, past in [(3, 2), (5, 0), (1, 5), (1, 6), (2, 9)]]
    block = agrees(decoder(3, 2)[0], tmp_path, calls[0], atol=1e-4)
    before = len(compiles)
    for inputs in calls[1:]:
        assert_same(run(block, inputs), run_onnxruntime(decoder(3, 2)[0], inputs), atol=1e-4)
    assert len(compiles) == before


@pytest.mark.parametrize("decoder", [standard, packed])
def test_attention_is_one_step(tmp_path, decoder):
    model, inputs = decoder(3, 2)
    assert len(re.findall(r"\d\. attention", explained(agrees(model, tmp_path, inputs), inputs))) == 1


@pytest.mark.parametrize("decoder", [standard, grouped, packed])
def test_float16_is_close_to_float32(tmp_path, compiles, decoder):
    model, inputs = decoder(3, 2, dtype="float16")
    expected = [x.astype("float16") for x in run_onnxruntime(*decoder(3, 2))]
    assert_same(run(loaded(model, tmp_path), inputs), expected, 1e-2, 1e-2)


@pytest.mark.parametrize("decoder", [standard, grouped, packed])
def test_attention_has_gradients(tmp_path, decoder):
    model, inputs = decoder(3, 2)
    given = [nd.array(x, dtype=x.dtype) for x in map(np.atleast_1d, inputs)]
    moving = [at for at, x in enumerate(inputs) if x.dtype == "float32"]
    for at in moving:
        given[at].attach_grad()
    with autograd.record():
        total = (loaded(model, tmp_path)(*given)[0] ** 2).sum()
    total.backward()
    for at in moving:
        step = floats(*inputs[at].shape, seed=9) / 300
        ends = [run_onnxruntime(model, [*inputs[:at], inputs[at] + x, *inputs[at + 1 :]])[0] for x in (step, -step)]
        change = (ends[0].astype("float64") ** 2 - ends[1].astype("float64") ** 2).sum() / 2
        assert (given[at].grad.asnumpy() * step).sum() == pytest.approx(change, rel=2e-2, abs=1e-4)


def test_a_query_that_sees_no_key_gives_zeros(tmp_path):
    mask = np.float32([[0, -np.inf, 1], [-np.inf] * 3])
    model, inputs = one_node("Attention", [floats(1, 1, 2, 4), floats(1, 1, 3, 4), floats(1, 1, 3, 4), mask], opset=23)
    (found,) = run(loaded(model, tmp_path), inputs)
    assert found[0, 0, 0].all() and not found[0, 0, 1].any()


@pytest.mark.parametrize("filter_value", [-3.0, LOWEST])
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [None, [3, 0], [4, 3, 1, 2], [[0, 0, 1, 1], [0, 0, 0, 0]], floats(2, 4, 4) > 0],
    ids=["none", "ends", "ends and starts", "keys", "pairs"],
)
def test_masks_of_every_kind(tmp_path, compiles, mask, unidirectional, filter_value):
    inputs = [
        floats(2, 4, 6),
        floats(6, 20) / 2,
        floats(20),
        None if mask is None else ints(mask),
        None,
        floats(1, 2, 4, 4),
    ]
    attrs = {"unidirectional": unidirectional, "mask_filter_value": filter_value, "scale": 0.4}
    check(tmp_path, "Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 4], **attrs)


def test_the_masks_that_onnx_runtime_has_only_on_gpus(tmp_path):
    inputs, square = [floats(2, 3, 6), floats(6, 12), floats(12)], ints(floats(2, 1, 5, 5) > 0)
    for mask, alike in [(square, square[:, 0, :3, :3]), (ints([2, 3, 0, 3, 6, 0, 2, 5]), ints([2, 3]))]:
        expected = run_onnxruntime(*microsoft("Attention", [*inputs, alike], num_heads=2))
        assert_same(result(tmp_path, "Attention", [*inputs, mask], num_heads=2), expected, atol=1e-3)


def test_attention_turns_halves_from_the_end_of_its_past(tmp_path):
    x, weights, past = floats(1, 3, 6), floats(6, 24) / 2, floats(2, 1, 2, 2, 4)
    q, k, v = (x @ weights).reshape(1, 3, 3, 2, 4).transpose(2, 0, 3, 1, 4)
    turns = np.exp(1j * np.arange(2, 5)[:, None] * np.array([1, 0.01]))
    q, k = (np.concatenate([z.real, z.imag], -1) for z in ((y[..., :2] + 1j * y[..., 2:]) * turns for y in (q, k)))
    k, v = np.concatenate([past, [k, v]], 3)
    expected = (softmax(q @ k.swapaxes(2, 3) / 2) @ v).swapaxes(1, 2).reshape(1, 3, 8).astype("float32")
    assert_same(result(tmp_path, "Attention", [x, weights, None, None, past], num_heads=2, do_rotary=1), [expected])


Q, K, V = floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 8, seed=1)
PAST = [floats(2, 2, 4, 4), floats(2, 2, 4, 4, seed=1)]


@pytest.mark.parametrize(
    ("inputs", "outputs", "attrs"),
    [
        ([Q, K, floats(2, 5, 12), floats(28), ints([5, 2])], 1, {"scale": 0.3}),
        ([Q, K, V, None, ints(floats(2, 3, 5) > 0), floats(2, 1, 3, 5)], 1, {"mask_filter_value": -2.0}),
        ([Q, *PAST, floats(24)], 1, {}),
        ([Q[:, :1], K, V], 1, {"unidirectional": 1}),
        ([Q, K[:, :3], V[:, :3], floats(24), ints(floats(2, 7) > -1), None, *PAST], 3, {"unidirectional": 1}),
        ([Q, K, V, None, None, floats(1, 2, 3, 9), *PAST], 4, {}),
    ],
)
def test_multi_head_attention(tmp_path, compiles, inputs, outputs, attrs):
    check(tmp_path, "MultiHeadAttention", inputs, outputs, num_heads=2, **attrs)


def test_multi_head_attention_takes_packed_inputs(tmp_path):
    for query, parts in [([], [K, V, K * V]), ([Q], [K, V])]:
        expected = run_onnxruntime(*microsoft("MultiHeadAttention", query + parts, num_heads=2))
        together = np.stack([x.reshape(2, 5, 2, 4) for x in parts], 3)
        assert_same(result(tmp_path, "MultiHeadAttention", [*query, together], num_heads=2), expected)


@pytest.mark.parametrize(
    "attrs",
    [
        {"local_window_size": 2, "rotary_interleaved": 1},
        {"softcap": 1.5, "scale": 0.4, "do_rotary": 0},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
)
def test_group_query_attention(tmp_path, compiles, attrs):
    model, inputs = grouped(3, 4, **attrs)
    agrees(model, tmp_path, inputs, grouped(4, 0, batch=2)[1], atol=1e-4)


def cache(lengths, capacity, seed):
    return floats(2, 1, capacity, 16, seed=seed) * (np.arange(capacity)[:, None] < np.reshape(lengths, (2, 1, 1, 1)))


TABLES = [np.cos(floats(16, 8)), np.sin(floats(16, 8))]
STEP = [floats(2, 1, 64), None, None, cache([4, 2], 8, 0), cache([4, 2], 8, 1), ints([4, 2]), ints(5), *TABLES]
PROMPT = [floats(2, 4, 64), None, None, None, None, ints([3, 1]), ints(4), *TABLES]


@pytest.mark.parametrize(
    ("inputs", "attrs"),
    [
        (STEP, {}),
        (PROMPT, {}),
        (PROMPT, {"local_window_size": 2}),
        ([*STEP, np.int64([[7], [1]]), floats(2, 1, 1, 5), floats(2)], {}),
        ([*PROMPT, np.int64([[2, 3, 4, 5], [1, 1, 0, 9]])], {}),
        ([*STEP, None, floats(1, 2, 1, 5)], {"qk_output": 1, "softcap": 2.0}),
        (PROMPT, {"qk_output": 1}),
        (STEP, {"qk_output": 2}),
    ],
)
def test_group_query_attention_on_samples_of_several_lengths(tmp_path, compiles, inputs, attrs):
    outputs = 4 if "qk_output" in attrs else 3
    check(tmp_path, "GroupQueryAttention", inputs, outputs, num_heads=2, kv_num_heads=1, do_rotary=1, **attrs)


def test_group_query_attention_is_one_step_of_one_program(tmp_path):
    text = """g (float[b, s, 64] x, float[b, 1, p, 16] keys, float[b, 1, p, 16] values, int32[b, t] mask) => (y, k, v) {
        axis = Constant<value = int64[1] {1}>()
        one = Constant<value = int32 {1}>()
        lengths = ReduceSum<keepdims = 0>(mask, axis)
        last = Sub(lengths, one)
        width = Shape<start = 1>(mask)
        total = Cast<to = 6>(width)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
            x, "", "", keys, values, last, total, cos, sin)
    }"""
    steps = [(4, 0), (1, 4)]
    calls = [[floats(1, s, 64), floats(1, 1, p, 16), -floats(1, 1, p, 16), ints([[1] * (p + s)])] for s, p in steps]
    steps_run = explained(agrees(parsed(text, cos=TABLES[0], sin=TABLES[1]), tmp_path, *calls), calls[1])
    assert "attention [b 1 2 " in steps_run and "stage" not in steps_run


def test_unidirectional_needs_a_key_for_each_query(tmp_path):
    with pytest.raises(MXNetError, match="unidirectional"):
        result(tmp_path, "MultiHeadAttention", [Q, K, V], num_heads=2, unidirectional=1)


def test_a_full_cache_is_refused(tmp_path):
    with pytest.raises(IndexError, match="capacity 8 cannot hold 9"):
        result(tmp_path, "GroupQueryAttention", [*STEP[:5], ints([8, 2]), ints(5)], num_heads=2, kv_num_heads=1)
    model, inputs = one_node("TensorScatter", [floats(2, 4, 3), floats(2, 2, 3), np.int64([0, 3])], opset=24)
    with pytest.raises(IndexError, match="capacity 4 cannot hold 5"):
        run(loaded(model, tmp_path), inputs)


@pytest.mark.parametrize(
    ("kind", "attrs"),
    [
        ("Attention", {"past_present_share_buffer": 1}),
        ("GroupQueryAttention", {"kv_num_heads": 1, "k_quant_type": "PER_TENSOR"}),
        ("RotaryEmbedding", {"is_packed_batching": 1}),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, kind, attrs):
    with pytest.raises(MXNetError, match=list(attrs)[-1]):
        loaded(microsoft(kind, [Q, Q, Q, Q], num_heads=2, **attrs)[0], tmp_path)


X, ROW = floats(2, 3, 8, seed=2), floats(8)
IMAGE, KERNEL = floats(1, 4, 5, 5), floats(6, 2, 3, 3)
IDS = ints([[1, 4, 0], [2, 2, 3]])
EMBEDDINGS = [floats(5, 8), floats(4, 8), floats(2, 8), ROW, -ROW]


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "attrs"),
    [
        ("Gelu", [X], 1, {}),
        ("BiasGelu", [X, ROW], 1, {}),
        ("FastGelu", [X, ROW], 1, {}),
        ("QuickGelu", [X], 1, {}),
        ("SkipLayerNormalization", [X, Q[0], ROW, -ROW, ROW * ROW], 4, {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, Q, ROW, -ROW], 4, {}),
        ("EmbedLayerNormalization", [IDS, IDS % 2, *EMBEDDINGS, ints([[1, 1, 0], [0, 1, 0]])], 3, {}),
        ("EmbedLayerNormalization", [IDS, None, *EMBEDDINGS[:2], None, ROW, ROW, None, ints([[3, 0, 1]])], 2, {}),
        ("RotaryEmbedding", [X, np.int64([2]), floats(6, 2), floats(6, 2, seed=1)], 1, {}),
        (
            "RotaryEmbedding",
            [floats(2, 2, 3, 4), IDS.astype("int64"), floats(6, 2), floats(6, 2, seed=1)],
            1,
            {"interleaved": 1},
        ),
        (
            "RotaryEmbedding",
            [X, IDS.astype("int64"), floats(6, 1), floats(6, 1, seed=1)],
            1,
            {"num_heads": 2, "rotary_embedding_dim": 2},
        ),
        ("FusedMatMul", [X, K], 1, {"alpha": 0.5, "transB": 1}),
        (
            "FusedMatMul",
            [floats(4, 2, 3, 5), floats(6, 2, 3, 4)],
            1,
            {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1},
        ),
        ("FusedGemm", [X[0], K[0], floats(5)], 1, {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2}),
        (
            "FusedGemm",
            [X[0], K[0]],
            1,
            {"transB": 1, "activation": "Selu", "activation_alpha": 0.2, "activation_gamma": 2.0},
        ),
        (
            "FusedGemm",
            [X[0], K[0]],
            1,
            {"transB": 1, "activation": "ScaledTanh", "activation_alpha": 0.2, "activation_beta": 2.0},
        ),
        ("FusedConv", [IMAGE, KERNEL, floats(6), floats(1, 6, 3, 3)], 1, {"group": 2, "activation": "Relu"}),
        (
            "FusedConv",
            [IMAGE, KERNEL],
            1,
            {"group": 2, "strides": [2, 1], "activation": "Clip", "activation_params": [0.0, 1.0]},
        ),
    ],
)
def test_fused_layers(tmp_path, compiles, kind, inputs, outputs, attrs):
    check(tmp_path, kind, inputs, outputs, **attrs)


def test_fused_layers_that_onnx_runtime_has_only_on_gpus(tmp_path, compiles):
    assert_same(result(tmp_path, "BiasAdd", [X, ROW, Q]), [X + ROW + Q])
    assert_same(result(tmp_path, "BiasSplitGelu", [X, ROW]), [(X + ROW)[..., :4] * gelu((X + ROW)[..., 4:])])
    expected = run_onnxruntime(*microsoft("FastGelu", [X @ K[0].T, floats(5)]))
    assert_same(result(tmp_path, "GemmFastGelu", [X, K[0].T, floats(5)]), expected)
    for bias, inner in [(floats(2, 1, 8), 1), (floats(3, 8), 0)]:
        assert_same(result(tmp_path, "BiasSoftmax", [X, bias], axis=2, is_inner_broadcast=inner), [softmax(X + bias)])
    attrs = {"group": 2, "pads": [1, 0, 0, 1]}
    (expected,) = run_onnxruntime(*one_node("Conv", [IMAGE, KERNEL, floats(6)], **attrs))
    found = result(tmp_path, "NhwcConv", [*(np.moveaxis(x, 1, 3) for x in (IMAGE, KERNEL)), floats(6)], **attrs)
    assert_same(found, [np.moveaxis(expected, 1, 3)])


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norms(tmp_path, compiles, channels_last):
    gamma, beta, skip, bias = floats(4), floats(4, seed=1), floats(1, 4), floats(4, seed=2)
    total = IMAGE + (skip + bias)[..., None, None]
    (normal,) = run_onnxruntime(*one_node("GroupNormalization", [total, gamma, beta], num_groups=2))
    image, total, normal = (np.moveaxis(x, 1, 3 if channels_last else 1) for x in (IMAGE, total, normal))
    attrs = {"groups": 2, "channels_last": channels_last}
    assert_same(result(tmp_path, "GroupNorm", [total, gamma, beta], activation=0, **attrs), [normal])
    found = result(tmp_path, "SkipGroupNorm", [image, gamma, beta, skip, bias], 2, activation=1, **attrs)
    assert_same(found, [normal / (1 + np.exp(-normal)), total])


def test_relative_positions_fall_into_t5s_buckets(tmp_path):
    table = np.arange(64, dtype="float32").reshape(32, 2)
    inputs, attrs = [table, np.int64([200]), np.int64([200])], {"max_distance": 128}
    (both,) = result(tmp_path, "RelativePositionBias", inputs, is_bidirectional=1, **attrs)
    starts = np.flatnonzero(np.diff(both[0, 0, :, 0])) + 1
    assert starts.tolist() == [*range(1, 9), 12, 16, 23, 32, 46, 64, 91]
    assert_same([both[0, 1, 0, 1:]], [both[0, 0, 1:, 0] + 16 + 32])
    (behind,) = result(tmp_path, "RelativePositionBias", inputs, **attrs)
    assert behind[0, 0, [0, 15, 16, 19, 199], 0].tolist() == [0, 15, 16, 17, 31] and not behind[0, 0, 0].any()


def test_gated_relative_position_bias(tmp_path):
    positions, weight, bias, eco = floats(1, 2, 3, 3), floats(4, 6), floats(6), floats(1, 2, 1, 1)
    gates = 1 / (
        1 + np.exp(-((X + ROW).reshape(2, 3, 2, 4).swapaxes(1, 2) @ weight + bias).reshape(2, 2, 3, 2, 3).sum(-1))
    )
    found = result(tmp_path, "GatedRelativePositionBias", [X, ROW, positions, weight, bias, eco], num_heads=2)
    assert_same(found, [(gates[..., :1] * (gates[..., 1:] * eco - 1) + 2) * positions])

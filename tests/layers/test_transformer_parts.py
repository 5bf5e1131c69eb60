"""Rotary embedding, RMSNorm, GELU's tanh form, GroupNorm by channel and `@`: dtypes, sizes, errors and export."""

import json
import pickle

import numpy as np
import pytest

import hybrid as mx
import operator_references as ref
from graph_helpers import Function, assert_same, sample
from hybrid import autograd, gluon, nd, sym
from hybrid._ops import OPERATORS
from hybrid.gluon import nn

RANDOM = mx.init.Uniform(2)
AFFINE = {"gamma_initializer": RANDOM, "beta_initializer": RANDOM}


def calling(function):
    return lambda: Function(function, hybridized=False)


def product(left, right):
    return calling(lambda F, a, b: a @ b), left, right


# A block and the shapes of its inputs, with a batch `n` and a length `t`. A list is the shape of whole numbers.
BLOCKS = {
    "rotary": (nn.RotaryEmbedding, "n, 3, t, 8"),
    "rotary from offsets": (lambda: nn.RotaryEmbedding(500, interleaved=True), "n, 3, t, 8", "[n]"),
    "rotary of a part": (lambda: nn.RotaryEmbedding(features=4, interleaved=True, axis=0), "t, n, 7", "[n]"),
    "rotary of all": (lambda: nn.RotaryEmbedding(features=8), "t, 8", "[1]"),
    "rotary at positions": (calling(lambda F, x, p: F.contrib.rotary_embedding(x, p, features=2)), "n, t, 6", "[t]"),
    "rotary by sample": (calling(lambda F, x, p: F.contrib.rotary_embedding(x, p, axis=1)), "n, t, 3, 4", "[n, t]"),
    "rotary time first": (calling(lambda F, x, p: F.contrib.rotary_embedding(x, p, axis=0)), "t, n, 4", "[n, t]"),
    "rotary after a past": (
        calling(lambda F, x, past: F.contrib.rotary_embedding(x, offset=past.shape[1]) + past.sum()),
        "n, 2, 4",
        "n, t, 4",
    ),
    "rms": (lambda: nn.RMSNorm(gamma_initializer=RANDOM), "n, t, 6"),
    "rms of channels": (lambda: nn.RMSNorm(1, 0.1, gamma_initializer=RANDOM), "n, 6, t, 2"),
    "gelu": (lambda: nn.GELU(approximation="tanh"), "n, t"),
    "groups": (lambda: nn.GroupNorm(2, per_channel=True, **AFFINE), "n, 6, t, 3"),
    "groups of a matrix": (lambda: nn.GroupNorm(2, per_channel=True, **AFFINE), "n, 12"),
    "vectors": product("t,", "t,"),
    "batch @ vector": product("n, 3, t", "t,"),
    "vector @ matrix": product("t,", "t, n"),
    "vector @ batch": product("t,", "n, 2, t, 3"),
    "batch @ matrix": product("n, t, 4", "4, 3"),
    "matrix @ batch": product("3, t", "n, t, 4"),
    "batches": product("n, 1, t, 4", "3, 4, t"),
}


def inputs_for(shapes, n, t, dtype="float32"):
    rng = np.random.default_rng(n + t)
    return [
        nd.array(rng.integers(0, 50_000, shape), dtype="int32")
        if isinstance(shape, list)
        else nd.array(rng.uniform(-2, 2, shape), dtype=dtype)
        for shape in (eval(text, {"n": n, "t": t}) for text in shapes)
    ]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", BLOCKS)
def test_hybridized_and_exported_are_eager_at_other_sizes(name, dtype, tmp_path):
    (make, *shapes), sizes = BLOCKS[name], [(2, 5), (3, 7), (1, 1)]
    block = make()
    block.cast(dtype)
    block.initialize()
    calls = [inputs_for(shapes, n, t, dtype) for n, t in sizes]
    wanted = [block(*inputs).asnumpy() for inputs in calls]
    block.hybridize()
    block(*calls[0])
    graph, weights = block.export(str(tmp_path / "net"))
    nodes = json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]
    assert not any(OPERATORS[node["op"]].written_as for node in nodes if node["op"] != "null")
    names = ["data"] if len(shapes) == 1 else ["data0", "data1"]
    imported = gluon.SymbolBlock.imports(graph, names, weights)
    tolerance = 30 * np.finfo(dtype).resolution if dtype != "float64" else 1e-9
    for inputs, expected in zip(calls, wanted, strict=True):
        assert expected.dtype == dtype
        for other in block, imported:
            np.testing.assert_allclose(other(*inputs).asnumpy(), expected, atol=tolerance, strict=True)


@pytest.mark.parametrize("hybridized", [False, True])
def test_rotary_is_accurate_at_large_positions(hybridized):
    layer, x, offsets = nn.RotaryEmbedding(), sample(2, 3, 64), np.array([2**24 + 1, 10**6])
    layer.hybridize(hybridized)
    wanted = ref.rotated(x.asnumpy(), offsets[:, None] + np.arange(3))
    np.testing.assert_allclose(layer(x, nd.array(offsets, dtype="int64")).asnumpy(), wanted, atol=1e-6)
    np.testing.assert_allclose(layer(x, 10**6)[1].asnumpy(), wanted[1], atol=1e-6)
    assert_same(layer(x, None, nd.array(offsets[:, None] + np.arange(3), dtype="int32")), wanted)


def test_squares_that_float16_cannot_hold_do_no_harm():
    x = nd.array([[3000, -3000]], dtype="float16")
    assert nd.contrib.RMSNorm(x, nd.array([1, 2])).asnumpy().tolist() == [[1, -2]]
    assert nd.contrib.gelu_tanh(x).asnumpy().tolist() == [[3000, 0]]


def test_group_norm_scales_by_group_unless_told():
    by_group, by_channel = nn.GroupNorm(2), nn.GroupNorm(2, per_channel=True)
    for layer in by_group, by_channel:
        layer.initialize()
    assert_same(by_channel(sample(3, 6, 4)), by_group(sample(3, 6, 4)))
    assert (by_group.gamma.shape, by_channel.gamma.shape) == ((2,), (6,))
    assert "in_channels=6, per_channel=True" in repr(by_channel)


def test_layers_pickled_before_their_new_arguments_still_run():
    for layer, field in (nn.GELU("old_"), "_approximation"), (nn.GroupNorm(2), "_per_channel"):
        layer.initialize()
        wanted = layer(sample(1, 4, 3))
        del vars(layer)[field]
        assert_same(pickle.loads(pickle.dumps(layer))(sample(1, 4, 3)), wanted)


class Projection(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(0, 96), allow_deferred_init=True)

    def hybrid_forward(self, F, x, weight):
        return x @ weight


def test_a_weight_on_the_right_is_deferred_and_runs_as_a_dense_layers():
    x, ours, dense = sample(4, 16, 64), Projection(), nn.Dense(96, flatten=False, use_bias=False)
    for block in ours, dense:
        block.initialize()
        block.hybridize()
        block(x)
    dense.weight.set_data(ours.weight.data().T)
    assert_same(ours(x), dense(x))
    assert len(mx.profile(ours, x).kernels) == len(mx.profile(dense, x).kernels)
    with autograd.record():
        y = ours(x)
    y.backward()
    assert_same(ours.weight.grad()[:, 0], x.asnumpy().sum((0, 1)))


def test_integers_multiply_exactly():
    a = nd.array([[2**40 + 1, 1]], dtype="int64")
    assert (a @ nd.array([2**20, 1], dtype="int64")).asnumpy().tolist() == [2**60 + 2**20 + 1]


X = nd.ones((2, 3, 6))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: X @ X, mx.MXNetError, r"\(2, 3, 6\) and \(2, 3, 6\).*6 elements.*have 3"),
        (lambda: X @ nd.ones((3, 6, 1)), mx.MXNetError, "broadcast"),
        (lambda: X @ nd.ones(6, dtype="float64"), mx.MXNetError, "dtypes differ"),
        (lambda: X @ 2, TypeError, "rhs must be of type NDArray"),
        (lambda: np.ones(3) @ X, TypeError, "lhs must be of type NDArray"),
        (lambda: (sym.var("a") @ sym.var("b")).tojson(), mx.MXNetError, "give the variables shapes"),
        (lambda: nn.RotaryEmbedding()(X[..., :5]), mx.MXNetError, "even, not 5"),
        (lambda: nn.RotaryEmbedding(features=8)(X), mx.MXNetError, "only 6"),
        (lambda: nn.RotaryEmbedding(axis=-1)(X), mx.MXNetError, "holds the features"),
        (lambda: nn.RotaryEmbedding(base=0), mx.MXNetError, "base"),
        (lambda: nn.RotaryEmbedding()(X.astype("int32")), mx.MXNetError, "floats"),
        (lambda: nn.RotaryEmbedding()(X, nd.ones(3)), mx.MXNetError, r"offset must have the shape \(1,\) or \(2,\)"),
        (lambda: nn.RotaryEmbedding()(X, None, nd.ones(2)), mx.MXNetError, r"positions must .* \(3,\) or \(2, 3\)"),
        (lambda: nn.RotaryEmbedding()(X, 1, nd.ones(3)), TypeError, "not both"),
        (lambda: nd.contrib.rotary_embedding(X, offset=[1, 2]), TypeError, "must be of type NDArray, not list"),
        (lambda: nn.GELU(approximation="fast"), ValueError, "'erf' or 'tanh'"),
        (lambda: nn.GroupNorm(2, in_channels=4), ValueError, "per_channel=True"),
        (lambda: nn.GroupNorm(3, per_channel=True, in_channels=4), ValueError, "do not divide"),
    ],
)
def test_misuse_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_an_approximation_given_as_the_prefix_is_pointed_out():
    with pytest.warns(UserWarning, match="approximation='tanh'"):
        nn.GELU("tanh")

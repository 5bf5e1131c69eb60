"""Shape arithmetic, sizes that depend on data, and the kernels that exporters' spellings get."""

import re

import numpy as np
import pytest

import hybrid as mx
from compiling import normal
from hybrid import MXNetError, autograd, gluon
from onnx_helpers import agrees, loaded, one_node, parsed, run

NUMBERS = {
    name: np.array(value)
    for name, value in {"zero": 0, "one": 1, "two": 2, "first": [0], "second": [1], "last": [-1]}.items()
}


def steps(block, *inputs):
    text = mx.explain(block, *(mx.nd.array(x, dtype=x.dtype) for x in inputs))
    return re.findall(r"(?:\d\.|\+) ([a-z]+) \[", re.sub("in blocks of.*", "", text.split("each call")[1]))


CHAINS = {
    "split heads": """s = Shape(x)  n = Gather(s, zero)  row = Unsqueeze(n, first)
        pair = Constant<value_ints=[2, -1]>()  new = Concat<axis=0>(row, pair)  y = Reshape(x, new)""",
    "expand": """s = Shape(x)  new = Concat<axis=0>(second, s)  open = Equal(new, last)
        whole = Where(open, second, new)  y = Expand(x, whole)""",
    "through floats": """s = Shape<end=1>(x)  f = Cast<to=1>(s)  factor = Constant<value_float=0.75>()
        scaled = Mul(f, factor)  down = Floor(scaled)  end = Cast<to=7>(down)  y = Slice(x, first, end, first)""",
    "product": "s = Shape(x)  total = ReduceProd(s)  y = Reshape(x, total)",
    "remainder": """s = Shape<end=1>(x)  rest = Mod(s, two)  pads = Concat<axis=0>(first, first, rest, first)
        y = Pad(x, pads)""",
    "to the end": "end = Constant<value_ints=[9223372036854775807]>()  y = Slice(x, second, end, first)",
}


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_shape_arithmetic_is_folded_for_all_sizes(tmp_path, compiles, chain):
    model = parsed(f"g (float[n, 6] x) => (y) {{ {chain} }}", **NUMBERS)
    agrees(model, tmp_path, *([normal(n, 6)] for n in (5, 1, 2, 8, 101)))
    assert len(compiles) == 1
    assert all(result.dtype == "float32" for node in compiles[0].nodes for result in node.results)


def test_arithmetic_that_floats_round_gives_what_they_give(tmp_path):
    text = """g (float[n] x) => (y) {
        s = Shape(x)  f = Cast<to=1>(s)  factor = Constant<value_float=0.7>()  scaled = Mul(f, factor)
        end = Cast<to=7>(scaled)  y = Slice(x, first, end)
    }"""
    agrees(parsed(text, **NUMBERS), tmp_path, *([normal(n)] for n in (10, 20, 30, 7, 0)))


SELECTION = """g (float[n, 4] x) => (y, count) {
    scaled = Mul(x, gain)  sums = ReduceSum<keepdims=0>(scaled, second)  kept = Greater(sums, threshold)
    places = NonZero(kept)  rows = Squeeze(places, first)  chosen = Gather(scaled, rows)
    large = Greater(chosen, threshold)  flat = Reshape(large, last)  y = Compress(chosen, flat)  count = Size(y)
}"""


def selection():
    return parsed(SELECTION, gain=normal(4), threshold=np.float32(0.1), **NUMBERS)


def test_each_stage_compiles_once_for_all_the_sizes_that_data_gives(tmp_path, compiles):
    agrees(selection(), tmp_path, *([normal(n, 4)] for n in (9, 30, 31, 100, 12)))
    assert len(compiles) == 3


def test_sizes_that_depend_on_data_may_be_zero(tmp_path):
    agrees(selection(), tmp_path, [normal(20, 4)], [np.zeros((3, 4), "float32")], [normal(0, 4)], [normal(5, 4)])


@pytest.mark.parametrize("dynamic", [None, False])
def test_gradients_pass_through_stages_inside_another_block(tmp_path, dynamic):
    class Outer(gluon.HybridBlock):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def hybrid_forward(self, F, x):
            return self.inner(x * 2)[0].sum()

    net, gain = Outer(loaded(selection(), tmp_path)), normal(4)
    net.hybridize(dynamic=dynamic)
    for rows in 12, 17:
        x = 2 * normal(rows, 4)
        with autograd.record():
            total = net(mx.nd.array(x / 2))
        total.backward()
        kept = (x * gain > 0.1) & ((x * gain).sum(1, keepdims=True) > 0.1)
        np.testing.assert_allclose(net.inner.params["gain"].grad().asnumpy(), (x * kept).sum(0), 1e-5)


def test_random_numbers_are_drawn_once_for_all_stages(tmp_path):
    text = """g (float[n] x) => (y) {
        noise = RandomNormalLike(x)  positive = Greater(noise, x)  y = Compress(noise, positive)
    }"""
    (found,) = run(loaded(parsed(text), tmp_path), [np.zeros(200, "float32")])
    assert 60 < len(found) < 140 and found.min() > 0


def test_a_shape_that_is_an_input_may_change_in_every_way(tmp_path):
    model, _ = one_node("Reshape", [normal(4, 6), np.array([0, 0, 0])])
    shapes = [2, 3, 4], [4, 3, 2], [0, -1, 2], [-1, 1, 1], [0, 0, 1], [1, 24, 1]
    block = agrees(model, tmp_path, *([normal(4, 6), np.array(shape)] for shape in shapes))
    with pytest.raises(MXNetError, match="cannot reshape"):
        run(block, [normal(4, 6), np.array([5, 5, 1])])


def test_an_index_out_of_range_raises(tmp_path):
    model, (table, _) = one_node("Gather", [normal(4, 6), np.array([0, 0])])
    block = agrees(model, tmp_path, [table, np.array([-4, 3])])
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        run(block, [table, np.array([0, 4])])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_agrees_for_all_sizes(tmp_path, mode):
    for pads in [0, 2, 1, 1], [1, -1, 0, 2]:
        model, _ = one_node("Pad", [normal(3, 5), np.array(pads)], fixed=[1], named={0: {1: "n"}}, mode=mode)
        agrees(model, tmp_path, [normal(3, 5)], [normal(3, 9)])


def test_slices_agree_for_all_bounds_and_sizes(tmp_path, compiles):
    bounds, rng = [-(2**63), -(2**31), -9, -3, -1, 0, 1, 4, 9, 2**31 - 1, 2**63 - 1], np.random.default_rng(0)
    for _ in range(60):
        start, end, step = rng.choice(bounds), rng.choice(bounds[:-2]), rng.choice([-2, -1, 1, 3])
        given = [normal(6), *(np.array([x]) for x in (start, end, 0, step))]
        model, _ = one_node("Slice", given, fixed=[1, 2, 3, 4], named={0: {0: "n"}})
        agrees(model, tmp_path, *([normal(n)] for n in (6, 2, 12)))


LAYER = """g (float[batch, length, 32] x, float[batch, 1, 1, length] mask) => (y) {
    mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Pow(centred, power)
    variance = ReduceMean(square, last)  padded = Add(variance, epsilon)  deviation = Sqrt(padded)
    normed = Div(centred, deviation)
    s = Shape<end=2>(x)  heads = Constant<value_ints=[2, 16]>()  split = Concat<axis=0>(s, heads)  whole = Shape(x)
    q0 = MatMul(normed, wq)  q1 = Add(bias, q0)  q2 = Reshape(q1, split)  q3 = Transpose<perm=[0, 2, 1, 3]>(q2)
    k0 = MatMul(normed, wk)  k1 = Reshape(k0, split)  k2 = Transpose<perm=[0, 2, 1, 3]>(k1)
    v0 = MatMul(normed, wv)  v1 = Reshape(v0, split)  v = Transpose<perm=[0, 2, 1, 3]>(v1)
    ATTENTION
    mixed = MatMul(p, v)  joined = Transpose<perm=[0, 2, 1, 3]>(mixed)  rows = Reshape(joined, whole)
    h0 = MatMul(rows, wq)  h = Add(h0, bias)
    e0 = Div(h, root)  e1 = Erf(e0)  e2 = Add(e1, unit)  e3 = Mul(h, e2)  gelu = Mul(e3, half)  y = Add(gelu, normed)
}"""
ATTENTIONS = {
    "scaled scores": """k = Transpose<perm=[0, 1, 3, 2]>(k2)  scores = MatMul(q3, k)  scaled = Mul(scores, half)
        masked = Add(scaled, mask)  p = Softmax(masked)""",
    "scaled_dot_product_attention": """ks = Shape(k2)  n = Slice(ks, two_, three)  d = Shape<start=3>(k2)
        b = Shape<end=2>(k2)  flat = Concat<axis=0>(last, n, d)  apart = Concat<axis=0>(b, d, n)
        k3 = Reshape(k2, flat)  k4 = Transpose<perm=[0, 2, 1]>(k3)  k5 = Reshape(k4, apart)
        k = Mul(k5, half)  q = Mul(q3, half)  scores = MatMul(q, k)  masked = Add(scores, mask)  p0 = Softmax(masked)
        undefined = IsNaN(p0)  p = Where(undefined, nothing, p0)""",
}


@pytest.mark.parametrize("attention", ATTENTIONS.values(), ids=ATTENTIONS)
def test_a_spelled_out_layer_is_products_with_epilogues_and_fused_attention(tmp_path, attention):
    floats = {"power": 2, "epsilon": 1e-5, "root": 2**0.5, "unit": 1, "half": 0.5, "nothing": 0}
    weights = {name: normal(32, 32 + at)[:, :32] / 6 for at, name in enumerate(["wq", "wk", "wv"])}
    numbers = {**NUMBERS, "two_": [2], "three": [3], **{name: np.float32(x) for name, x in floats.items()}}
    model = parsed(LAYER.replace("ATTENTION", attention), bias=normal(32), **weights, **numbers)

    def call(batch, length):
        mask = np.where(np.arange(length) < np.array([length, length // 2, 0])[:batch, None], 0, -np.inf)
        return normal(batch, length, 32), mask[:, None, None].astype("float32")

    block = agrees(model, tmp_path, call(2, 50), call(1, 1), call(3, 110))
    found = steps(block, *call(2, 50))
    after_norm = [kind for kind in found[found.index("matmul") :] if kind != "reduce"]  # those bound the keys
    assert after_norm == ["matmul", "matmul", "matmul", "attention", "matmul"]

"""Integers stay exact, float16 never holds a long sum or a position, and an index comes in a dtype that holds it."""

import math

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function
from hybrid import autograd, gluon, nd
from operator_checks import arrays_of

BIG = 2**61 - 1


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    def call(function, *values, gradient=False):
        """The outputs, or with `gradient` that of their sum for the first input."""
        block = Function(lambda *arguments: list(function(*arguments)), request.param == "compiled")
        inputs = arrays_of(values)
        if not gradient:
            return [result.asnumpy() for result in block(*inputs)]
        inputs[0].attach_grad()
        with autograd.record():
            outputs = block(*inputs)
        autograd.backward(outputs)
        return inputs[0].grad.asnumpy()

    return call


def listed(results):
    return [result.tolist() for result in results]


def longs(*values):
    return np.array(values, "int64")


def halves(shape, value=1):
    return np.full(shape, value, "float16")


def wrapped(value, bits=64):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def with_numbers(F, x):
    return [x + BIG, BIG - x, x % BIG, BIG % x, x / BIG, x == BIG, x > BIG, F.minimum(x, BIG), F.clip(x, 3, BIG)]


def expected_with_numbers(x):
    return [x + BIG, BIG - x, x % BIG, BIG % x, x // BIG, x == BIG, x > BIG, np.minimum(x, BIG), x.clip(3, BIG)]


def test_a_large_number_keeps_its_bits(run):
    x = longs(1, BIG - 1, BIG, BIG + 1)
    assert listed(run(with_numbers, x)) == listed(expected_with_numbers(x))
    golden = 0x9E3779B97F4A7C15
    assert listed(run(lambda F, x: [x * golden], x)) == [[wrapped(value * golden) for value in x.tolist()]]


def test_a_large_number_survives_export(tmp_path):
    x, block = longs(1, BIG - 1, BIG, BIG + 1), Function(with_numbers)
    block(*arrays_of([x]))
    loaded = gluon.SymbolBlock.imports(block.export(tmp_path / "net")[0], "data")
    assert [y.asnumpy().tolist() for y in loaded(*arrays_of([x]))] == listed(expected_with_numbers(x))


def test_neighbouring_large_numbers_are_told_apart_on_large_arrays():
    x = nd.zeros(1 << 20, dtype="int64")
    for number in 2.0**61, 2**61, BIG, np.int64(BIG + 2):
        assert int((x + number)[-1].asscalar()) == int(number)


def test_a_number_outside_the_dtype_is_not_wrapped_into_it(run):
    x = np.array([0, 44, 255], "uint8")
    found = run(lambda F, x: [x < 256, x == 300, x > -1, x % 256, x / 300, F.maximum(x, -1), x + 300], x)
    assert listed(found) == [[1] * 3, [0] * 3, [1] * 3, [0, 44, 255], [0] * 3, [0, 44, 255], [44, 88, 43]]
    assert {y.dtype for y in found} == {x.dtype}
    x = longs(-(2**63), 2**63 - 1)
    found = run(lambda F, x: [x < 2**63, x > -math.inf, x == math.nan, F.minimum(x, math.inf)], x)
    assert listed(found) == [[1, 1], [1, 1], [0, 0], x.tolist()]
    with pytest.raises(mx.MXNetError, match="fits no integer"):
        run(lambda F, x: [x % 2**70], x)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_powers_are_exact_and_wrap(run, dtype):
    base, exponent = [3, -3, 7, 0, 5, 2, -1, 1, 0], [39, 19, 100, 0, 1, -1, -3, -2, -1]
    bits = 8 * np.dtype(dtype).itemsize
    found = run(lambda F, a, b: [a**b, a**7, 3 ** abs(b)], np.array(base, dtype), np.array(exponent, dtype))
    assert listed(found) == [
        [wrapped(a**b, bits) for a, b in zip(base[:5], exponent[:5], strict=True)] + [0, -1, 1, 0],
        [wrapped(a**7, bits) for a in base],
        [wrapped(3 ** abs(b), bits) for b in exponent],
    ]


def test_large_fills_and_ranges_are_exact(run):
    def make(F, x):
        return [
            F.full((1,), BIG, dtype="int64"),
            F.arange(BIG - 1, BIG + 4, 2, dtype="int64"),
            F.linspace(BIG, BIG + 5, 3, dtype="int64"),
            F.linspace(0, -10, 4, dtype="int32"),
            F.contrib.arange_like(x, start=BIG),
            F.one_hot(x, 2, BIG, -BIG, "int64")[0],
            F.pad(x, "constant", (1, 0), BIG),
            F.SequenceMask(x.reshape((2, 1)), x[1:], True, BIG),
            F.random.randint(BIG, BIG + 1, dtype="int64"),
        ]

    assert listed(run(make, longs(0, 1))) == [
        [BIG],
        [BIG - 1, BIG + 1, BIG + 3],
        [BIG, BIG + 2, BIG + 5],
        [0, -3, -6, -10],
        [BIG, BIG + 1],
        [BIG, -BIG],
        [BIG, 0, 1],
        [[0], [BIG]],
        [BIG],
    ]


def test_arrays_of_python_integers_are_exact():
    assert nd.array([[BIG, 2.0]], dtype="int64").asnumpy().tolist() == [[BIG, 2]]
    assert nd.array([BIG, -BIG], dtype="int64").asnumpy().tolist() == [BIG, -BIG]
    counts, edges = nd.histogram(*arrays_of([longs(BIG, BIG + 1), longs(BIG, BIG + 1, BIG + 2)]))
    assert counts.asnumpy().tolist() == [1, 1] and edges.asnumpy().tolist() == [BIG, BIG + 1, BIG + 2]


def test_summaries_of_large_integers_are_exact(run):
    def summarize(F, x, edges):
        return [
            F.sum(x),
            F.norm(-x, ord=1),
            F.cumsum(x)[1:2],
            F.dot(x, F.ones_like(x)),
            F.sort(x),
            F.topk(x, ret_typ="value"),
            F.argmin(x),
            *F.moments(x),
            F.LinearRegressionOutput(F.contrib.round_ste(x), x)[:1],
            F.contrib.allclose(x, x + 1, rtol=0),
            F.Pooling(x.reshape((1, 1, 3)), pool_type="avg", global_pool=True).reshape(-1),
            F._internal._histogram(x, edges)[0],
        ]

    total = [3 * BIG + 9]
    assert listed(run(summarize, longs(BIG + 3, BIG, BIG + 6), longs(BIG, BIG + 1, BIG + 9))) == [
        *(total, total, [2 * BIG + 3], total, [BIG, BIG + 3, BIG + 6], [BIG + 6], [1]),
        *([BIG + 3], [6], [BIG + 3], [0], [BIG + 3], [1, 2]),
    ]


def test_an_integer_mean_does_not_overflow(run):
    rows = [[BIG] * 8 + [BIG + 9], [-BIG] * 8 + [1], [18, -1] + [0] * 7, [-18, 1] + [0] * 7]
    assert listed(run(lambda F, x: [F.mean(x, axis=1)], longs(*rows))) == [[BIG + 1, -((8 * BIG - 1) // 9), 1, -1]]


def test_float16_meets_a_number_outside_its_range(run):
    found = run(lambda F, x: [x / 100_000, x * -1e9, x * 1e-8], np.array([0, 50_000], "float16"))
    np.testing.assert_allclose(found, [[0, 0.5], [0, -np.inf], [0, 5e-4]], rtol=1e-3)
    assert {y.dtype.name for y in found} == {"float16"}


def test_float16_sums_neither_stall_nor_overflow_on_the_way(run):
    def summarize(F, x):
        image = x.reshape((1, 1, 300, 300))
        return [
            F.mean(x),
            F.norm(x) / 300,
            F.cumsum(x)[4999:5000] / 5000,
            F.moments(x)[0],
            F.softmax(x)[:1] * 90_000,
            F.Pooling(image, pool_type="avg", global_pool=True).reshape(-1),
            (F.add_n(x[:1] * 2048, *[x[:1]] * 16) - 2048) / 16,
            F.prod(F.concat(x[:2] * 1024, x[:2] / 1024, dim=0)),
            F.Correlation(image[..., :3, :3] * 300, image[..., :3, :3] * 300, 3, 0, pad_size=1)[0, 0, 0, :1] / 40_000,
            F.linalg.gemm2(x.reshape((1, -1)), x.reshape((-1, 1)), alpha=1 / 90_000).reshape(-1),
            F.contrib.interleaved_matmul_selfatt_qk(x[:192].reshape((1, 1, -1)) * 40, heads=1).reshape(-1) / 12_800,
        ]

    found = run(summarize, halves(90_000))
    np.testing.assert_allclose(found, np.ones((11, 1)), rtol=5e-3)


def test_float16_losses_count_past_its_range(run):
    for normalization in "batch", "valid":

        def loss(F, x, normalization=normalization):
            return [F.MakeLoss(x, grad_scale=1000, normalization=normalization)]

        np.testing.assert_allclose(run(loss, halves(100_000), gradient=True), 0.01, rtol=1e-3)
    found = run(lambda F, x: [F.LinearRegressionOutput(x, x * 0, 1e-3)], halves((1, 100_000), 1e4), gradient=True)
    np.testing.assert_allclose(found, 1e-4, rtol=1e-3)


def test_the_float16_gradient_of_a_repeated_element_does_not_stall(run):
    def spread(F, x):
        return [F.tile(x, 5000), F.repeat(x, 5000), F.broadcast_to(x, (6000,))]

    assert run(spread, halves(1), gradient=True).tolist() == [16_000]


def test_the_float16_gradient_of_an_index_array_does_not_stall():
    x = nd.ones(2, dtype="float16")
    x.attach_grad()
    with autograd.record():
        y = x[nd.zeros(5000, dtype="int32")]
    y.backward()
    assert x.grad.asnumpy().tolist() == [5000, 0]


def test_clipping_scales_float16_by_a_tiny_factor():
    gradient = nd.full(10_000, 60_000, dtype="float16")
    assert gluon.utils.clip_global_norm([gradient], 0.1) == pytest.approx(6e6)
    np.testing.assert_allclose(gradient.asnumpy(), 1e-3, rtol=1e-3)


def test_metrics_add_up_in_float64():
    class Total(mx.metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += preds.sum()
            self.num_inst += 1

    for metric in Total("total"), mx.metric.np(lambda label, pred: (pred.sum(), pred.sum())):
        for _ in range(3000):
            metric.update(halves(1), halves(1))
        assert (metric.get()[1], metric.sum_metric, metric.num_inst) == (1, 3000, 3000)
        assert type(metric.get()[1]) is float
    best = mx.metric.TopKAccuracy(1)
    best.update(longs(0, 1), longs([BIG + 1, BIG], [BIG, BIG + 1]))
    assert best.get()[1] == 1


def test_float16_samplers_find_far_pixels(run):
    image = (np.arange(4100) % 2).reshape(1, 1, 1, -1).astype("float16")

    def sample(F, image, region, matrix):
        offsets = F.zeros((1, 2, 1, 4100), dtype="float16")
        one = F.ones((1, 1, 1, 1), dtype="float16")
        return [
            F.contrib.DeformableConvolution(image, offsets, one, kernel=(1, 1), num_filter=1, no_bias=True),
            F.SpatialTransformer(image, matrix, (1, 4100), "affine", "bilinear"),
            F.ROIPooling(image, region, (1, 5), 1),
            F.contrib.ROIAlign(image, region, (1, 4), 1, 1, aligned=True),
            F.contrib.PSROIPooling(image, region, 1, 1, 1),
        ]

    found = run(sample, image, np.array([[0, 4092, 0, 4096, 0]], "float16"), np.array([[1, 0, 0, 0, 1, 0]], "float16"))
    wanted = [image, image, [0, 1, 0, 1, 0], [0, 1, 0, 1], [0.4]]
    for got, values in zip(found, wanted, strict=True):
        assert got.dtype == "float16"
        np.testing.assert_allclose(got.ravel(), np.ravel(values), atol=2e-3)


@pytest.mark.parametrize(
    ("dtype", "length", "wanted"),
    [
        ("float16", 2049, "float16"),
        ("float16", 2050, "float32"),
        ("int8", 128, "int8"),
        ("int8", 129, "int32"),
        ("uint8", 256, "uint8"),
        ("uint8", 257, "int32"),
        ("bool", 3, "int32"),
    ],
)
def test_positions_widen_only_when_they_must(run, dtype, length, wanted):
    x = (np.arange(length) == length - 1).astype(dtype)[None]

    def positions(F, x):
        return [F.argmax(x), F.argmin(x == 0, axis=1), F.argmax_channel(x), F.contrib.arange_like(x, axis=1)[-1:]]

    assert [(y.dtype.name, y.tolist()) for y in run(positions, x)] == [(wanted, [length - 1])] * 4


def test_float32_positions_widen_past_its_whole_numbers():
    x = mx.sym.var("x", shape=(2**24 + 2,))
    shorter = x.slice_axis(0, 1, None)
    found = mx.sym.Group([x.argmax(), x.argsort(), x.topk(), shorter.argmax(), shorter.topk()]).infer_type(x="float32")
    assert found[1] == [np.float64] * 3 + [np.float32] * 2
    data = nd.zeros(2**24 + 2)
    data[-1] = 1
    assert data.argmax().asscalar() == 2**24 + 1


def test_a_named_dtype_that_is_too_narrow_is_refused(run):
    for function in (
        lambda F, x: [F.argsort(x, dtype="float16")],
        lambda F, x: [F.topk(x, dtype="uint8")],
        lambda F, x: [F.random.multinomial(x, dtype="int8")],
    ):
        with pytest.raises(mx.MXNetError, match="cannot hold every index from 0 to 2999"):
            run(function, halves(3000))
    assert listed(run(lambda F, x: [F.topk(x, ret_typ="value", dtype="uint8")], halves(3000))) == [[1]]


def test_flat_positions_and_coordinates_widen(run):
    def convert(F, at, flat):
        return [
            F.ravel_multi_index(at, (100, 100)),
            F.ravel_multi_index(at, (-1, 100)),
            F.unravel_index(flat, (2, 5001)),
        ]

    assert listed(run(convert, halves((2, 1), 99), halves(1, 8192))) == [[9999], [9999], [[1], [3191]]]
    corner = np.full((2, 1), 99_999, "int32")
    assert listed(run(lambda F, at: [F.ravel_multi_index(at, (10**5, 10**5))], corner)) == [[10**10 - 1]]


def test_detection_ids_widen(run):
    scores = halves((1, 3003), 0)
    scores[0, 3001] = 1

    def detect(F, x):
        anchor = F.ones((1, 1, 4), dtype="float16")
        found = F.contrib.MultiBoxDetection(x.expand_dims(2), anchor[0], anchor, background_id=3002)
        return [F.contrib.bipartite_matching(x, threshold=0.5)[0], found[0, 0, :1]]

    assert listed(run(detect, scores)) == [[3001], [3001]]
    unmatched = run(lambda F, x: F.contrib.bipartite_matching(x, threshold=5), np.ones((1, 1), "uint8"))
    assert listed(unmatched) == [[-1], [-1]]

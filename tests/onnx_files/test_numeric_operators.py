"""Bits, quantization, order, running totals, Einsum, losses and random numbers, beyond ONNX's own cases."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import hybrid as mx
from compiling import normal
from hybrid import MXNetError, autograd
from hybrid._onnx.ops import gguf
from onnx_helpers import agrees, assert_same, loaded, one_node, parsed, run


def whole(dtype, *shape, low=None, high=None):
    low, high = np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high
    return np.random.default_rng(sum(shape)).integers(low, high, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(np.random.default_rng(1).uniform(0.01, 0.02, shape), "float32")


def ties(*shape):
    return whole("int32", *shape, low=0, high=2)


def labels(*shape):
    return whole("int64", *shape, low=0, high=3)


U8, I8 = np.uint8(120), np.int8(-3)
# The operator, its inputs for a first axis of n, and the other arguments of `one_node`.
CASES = [
    ("BitShift", lambda n: [whole("uint64", n, 9), whole("uint64", 9, high=63)], {"direction": "RIGHT", "opset": 11}),
    ("BitShift", lambda n: [whole("uint32", n, 9), whole("uint32", 9, high=31)], {"direction": "LEFT"}),
    ("BitwiseNot", lambda n: [whole("uint16", n)], {}),
    ("QuantizeLinear", lambda n: [normal(n, 3), scales()], {"opset": 10}),
    ("QuantizeLinear", lambda n: [normal(n, 3), scales(3), whole("int16", 3)], {"axis": -1}),
    ("QuantizeLinear", lambda n: [normal(3, n).T, scales(1), I8[None]], {"opset": 13}),
    ("DequantizeLinear", lambda n: [whole("int32", n, 3), scales(3)], {"opset": 13}),
    ("DequantizeLinear", lambda n: [whole("uint16", n, 3), scales(), np.uint16(40000)], {}),
    ("DynamicQuantizeLinear", lambda n: [normal(n + 1, 3)], {"outputs": 3, "opset": 11}),
    ("MatMulInteger", lambda n: [whole("uint8", n, 2, 70), whole("uint8", 70, 19), U8, whole("uint8", 19)], {}),
    (
        "QLinearMatMul",
        lambda n: [whole("int8", n, 9), scales(), I8, whole("int8", 9, 5), scales(5), I8.repeat(5), scales() * 9, I8],
        {"opset": 10},
    ),
    ("ConvInteger", lambda n: [whole("uint8", n + 1, 32, 16, 16), whole("uint8", 32, 32, 3, 3), U8], {"pads": [1] * 4}),
    (
        "QLinearConv",
        lambda n: [
            *(whole("uint8", n + 1, 4, 9), scales(), U8),
            *(whole("uint8", 6, 2, 3), scales(6), U8.repeat(6)),
            *(scales() * 9, U8, whole("int32", 6, low=-999, high=999)),
        ],
        {"group": 2, "strides": [2], "auto_pad": "SAME_LOWER"},
    ),
    ("ArgMax", lambda n: [ties(n + 1, 4)], {"select_last_index": 1, "keepdims": 0}),
    ("ArgMin", lambda n: [ties(n + 1, 4)], {"axis": 1, "opset": 9}),
    ("Hardmax", lambda n: [ties(n, 2, 3).astype("float32")], {"opset": 9}),
    ("Hardmax", lambda n: [ties(n, 2).astype("float32")], {"axis": 0}),
    ("TopK", lambda n: [normal(n + 2, 3)], {"k": 2, "axis": 0, "opset": 9, "outputs": 2}),
    ("TopK", lambda n: [ties(n, 40), np.array([n])], {"largest": 0, "outputs": 2}),
    ("Unique", lambda n: [labels(n, 3)], {"outputs": 4, "sorted": 0}),
    ("Unique", lambda n: [labels(n + 1, 2) // 2], {"outputs": 4, "axis": 0}),
    ("Unique", lambda n: [labels(n + 1, 9) // 2], {"outputs": 4, "axis": 1, "sorted": 0}),
    ("CumSum", lambda n: [normal(n, 3), np.int32(0)], {"exclusive": 1, "reverse": 1, "opset": 11}),
    ("CumProd", lambda n: [normal(n, 3), np.int64(0)], {"exclusive": 1, "opset": 26}),
    ("CumProd", lambda n: [labels(n, 3), np.int64(-1)], {"reverse": 1, "opset": 26}),
    ("Det", lambda n: [normal(n, 3, 3)], {"opset": 11}),
    ("NegativeLogLikelihoodLoss", lambda n: [normal(n + 1, 4), labels(n + 1), scales(4)], {"reduction": "sum"}),
    ("SoftmaxCrossEntropyLoss", lambda n: [normal(n + 1, 4, 6), labels(n + 1, 6)], {"ignore_index": 2, "outputs": 2}),
    ("Dropout", lambda n: [normal(n, 3)], {"ratio": 0.3, "opset": 9}),
]


def with_open_axes(kind, inputs, **options):
    """A model in which each axis that differs between two sizes has a name."""
    named = {
        at: {axis: f"n{a}" for axis, (a, b) in enumerate(zip(x.shape, y.shape, strict=True)) if a != b}
        for at, (x, y) in enumerate(zip(inputs(5), inputs(6), strict=True))
    }
    return one_node(kind, inputs(5), named=named, **options)[0]


@pytest.mark.parametrize(("kind", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_agrees_with_onnxruntime_at_every_size(tmp_path, compiles, kind, inputs, options):
    block = agrees(with_open_axes(kind, inputs, **options), tmp_path, inputs(5))
    programs = len(compiles)
    for n in (8, 3):
        run(block, inputs(n))
    assert len(compiles) == programs or kind == "Unique"
    agrees(with_open_axes(kind, inputs, **options), tmp_path, *(inputs(n) for n in (8, 1, 0)))


@pytest.mark.parametrize("kind", ["ConvInteger", "QLinearMatMul", "TopK", "Unique", "CumProd"])
def test_compiled_code_agrees_too(tmp_path, kind):
    _, inputs, options = [case for case in CASES if case[0] == kind][-1]
    agrees(with_open_axes(kind, inputs, **options), tmp_path, inputs(5), inputs(2), inputs(0))


def test_quantizing_divides_exactly_and_rounds_ties_to_even(tmp_path):
    scale = np.float32(0.0137)
    halves = (np.arange(-140, 140, dtype="float32") + 0.5) * scale
    x = np.concatenate([halves, np.nextafter(halves, 9), np.nextafter(halves, -9), np.float32([np.inf, -np.inf])])
    model, inputs = one_node("QuantizeLinear", [x, scale, I8], fixed=[1, 2])
    assert_same(run(loaded(model, tmp_path), inputs), [(np.rint(x / scale) + I8).clip(-128, 127).astype("int8")])


def test_blocks_of_scales_may_end_short(tmp_path, compiles):
    inputs = [whole("int8", 2, 7), scales(2, 3), whole("int8", 2, 3)]
    agrees(one_node("DequantizeLinear", inputs, block_size=3)[0], tmp_path, inputs)
    with pytest.raises(MXNetError, match="must have the shape"):
        run(loaded(one_node("DequantizeLinear", inputs, block_size=2)[0], tmp_path), inputs)


def test_a_zero_point_for_each_row(tmp_path, compiles):
    a, b, zeros = whole("uint8", 3, 3), whole("int8", 3, 2), whole("uint8", 3)
    model, inputs = one_node("MatMulInteger", [a, b, zeros])
    assert_same(run(loaded(model, tmp_path), inputs), [(a.astype("int32") - zeros[:, None]) @ b])


def agrees_with_the_reference(model, folder, *calls, **tolerances):
    """For operators that ONNX Runtime lacks."""
    block = loaded(model, folder)
    for inputs in calls:
        feeds = {x.name: array for x, array in zip(model.graph.input, inputs, strict=True)}
        with np.errstate(all="ignore"):
            assert_same(run(block, inputs), ReferenceEvaluator(model).run(None, feeds), **tolerances)


def packed(name):
    layout = gguf._LAYOUTS[name]
    data = whole("uint8", 6 * sum(layout.fields))
    return one_node("DequantizePacked", [data], opset=29, format=f"gguf:{name}", shape=[3, 2 * layout.elements])


@pytest.mark.parametrize("name", gguf._LAYOUTS)
def test_each_packed_format(tmp_path, compiles, name):
    model, inputs = packed(name)
    agrees_with_the_reference(model, tmp_path, inputs, rtol=0, atol=0)


def test_a_packed_format_compiles(tmp_path):
    model, inputs = packed("q5_k")
    agrees_with_the_reference(model, tmp_path, inputs)


def test_a_format_with_a_codebook_is_refused(tmp_path):
    model, _ = one_node("DequantizePacked", [whole("uint8", 66)], opset=29, format="gguf:iq2_xxs", shape=[256])
    with pytest.raises(MXNetError, match=r"not supported.*iq2_xxs"):
        loaded(model, tmp_path)


def test_packing_serves_sizes_that_vary(tmp_path, compiles):
    model = parsed(
        "g (uint8[n] x) => (y) { p = Pack<bits=3>(x)  count = Size(x)  y = Unpack<bits=3>(p, count) }", opset=29
    )
    block = loaded(model, tmp_path)
    for x in (whole("uint8", n, high=7) for n in (11, 8, 30)):
        assert_same(run(block, [x]), [x])


def test_grouped_products_at_every_size_and_balance(tmp_path):
    def inputs(n, high=3):
        return [normal(n, 5), normal(4, 5, 3), whole("int64", n, 2, low=0, high=high), normal(4, 3)]

    calls = [inputs(9), inputs(1), inputs(0), inputs(2), inputs(40), inputs(40, high=0)]
    agrees_with_the_reference(with_open_axes("GroupedMatMul", inputs, opset=29), tmp_path, *calls)


EINSUMS = {
    "ij,jk": [(2, 3), (3, 4)],
    "Ba,aA": [(2, 3), (3, 4)],
    "i,j->ji": [(2,), (3,)],
    ",i->i": [(), (3,)],
    "->": [()],
    "iii->i": [(3, 3, 3)],
    "ijji": [(2, 3, 3, 2)],
    "iji,jk->ki": [(2, 3, 2), (3, 4)],
    "ij,ij->": [(2, 3), (2, 3)],
    "ij,ij->i": [(2, 1), (1, 3)],
    "ab,bc,cd,de->ea": [(2, 9), (9, 3), (3, 8), (8, 2)],
    "bi,bj,bk->bk": [(2, 3), (2, 4), (2, 5)],
    "...ij, ...jk -> ...ik": [(5, 1, 2, 3), (4, 3, 2)],
    "a...b,b...": [(2, 4, 3), (3, 4)],
    "abcd,dcef->feab": [(2, 3, 4, 5), (5, 4, 2, 3)],
    "ij,jk->ik": [(2, 0), (0, 3)],
}


@pytest.mark.parametrize("equation", EINSUMS)
def test_einsum_gives_what_numpy_does(tmp_path, compiles, equation):
    arrays = [whole("int64", *shape, low=-9, high=9) for shape in EINSUMS[equation]]
    model, inputs = one_node("Einsum", arrays, equation=equation)
    assert_same(run(loaded(model, tmp_path), inputs), [np.einsum(equation, *arrays)])


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ii", "ij->k", "ij->ii", "i.j", "...i...", "ijk...", "ij->i->j"])
def test_a_wrong_equation_is_refused(tmp_path, compiles, equation):
    model, inputs = one_node("Einsum", [normal(2, 3)], equation=equation)
    with pytest.raises(MXNetError, match="Einsum"):
        run(loaded(model, tmp_path), inputs)


def test_attention_in_einsums_is_fused_for_all_lengths(tmp_path):
    model = parsed("""g (float[2, n, 3, 16] q, float[2, m, 3, 16] k, float[2, m, 3, 16] v) => (y) {
        scores = Einsum<equation="bkhd,bqhd->bhqk">(k, q)  weights = Softmax(scores)
        y = Einsum<equation="bhqk,bkhd->bqhd">(weights, v)
    }""")
    calls = [[normal(2, n, 3, 16), normal(2, m, 3, 16), -normal(2, m, 3, 16)] for n, m in ((40, 50), (7, 9))]
    block = agrees(model, tmp_path, *calls)
    assert "attention" in mx.explain(block, *map(mx.nd.array, calls[0]))


GRADIENTS = [
    ("CumProd", [np.array([[2.0, 0, 3, 0.5]]), np.int64(1)], {"opset": 26}),
    ("CumSum", [normal(2, 3), np.int64(1)], {"exclusive": 1}),
    ("LogCumSumExp", [np.array([1.0, 1, -np.inf, 800, 799])], {"opset": 29}),
    ("TopK", [normal(2, 5), np.array([2])], {"outputs": 2}),
    ("Det", [normal(2, 3, 3)], {}),
    ("Einsum", [normal(3, 3, 2), normal(2, 4).astype("float64")], {"equation": "iij,jk->ki"}),
    ("GroupedMatMul", [normal(3, 2), normal(4, 2, 3).astype("float64"), labels(3, 2)], {"opset": 29}),
    ("SoftmaxCrossEntropyLoss", [normal(5, 4), labels(5)], {"ignore_index": 1}),
    ("Dropout", [normal(9), np.float32(0.4), np.True_], {"seed": 1}),
]


@pytest.mark.parametrize(("kind", "inputs", "options"), GRADIENTS, ids=[case[0] for case in GRADIENTS])
def test_gradients_match_differences(tmp_path, compiles, kind, inputs, options):
    model, (x,) = one_node(kind, [inputs[0].astype("float64"), *inputs[1:]], fixed=range(1, len(inputs)), **options)
    block, data = loaded(model, tmp_path), mx.nd.array(x, dtype="float64")
    data.attach_grad()
    with autograd.record():
        outputs = block(data)
    result = outputs[0] if isinstance(outputs, list) else outputs
    seed, step = normal(*result.shape).astype("float64"), np.random.default_rng(5).normal(0, 1e-6, x.shape)
    result.backward(mx.nd.array(seed, dtype="float64"))
    change = (run(block, [x + step])[0] - run(block, [x - step])[0]) / 2
    np.testing.assert_allclose((data.grad.asnumpy() * step).sum(), (change * seed).sum(), 1e-5)


MANY = 4000
# The operator, its inputs and attributes, and the mean and the deviation of what it draws.
DRAWS = [
    ("RandomNormal", [], {"shape": [MANY], "mean": 3.0, "scale": 2.0}, 3, 2),
    ("RandomUniform", [], {"shape": [MANY], "low": -1.0, "high": 5.0, "dtype": onnx.TensorProto.DOUBLE}, 2, 3**0.5),
    ("RandomNormalLike", [np.zeros(MANY, "int32")], {"dtype": onnx.TensorProto.FLOAT16}, 0, 1),
    ("RandomUniformLike", [np.zeros(MANY, "float16")], {}, 0.5, 12**-0.5),
    ("Bernoulli", [np.full(MANY, 0.2, "float32")], {"dtype": onnx.TensorProto.BOOL}, 0.2, 0.4),
    ("Multinomial", [np.float32([[500, -np.inf, 500 + np.log(4)]])], {"sample_size": MANY}, 1.6, 0.8),
    ("Dropout", [np.ones(MANY, "float32"), np.float32(0.2), np.True_], {}, 1, 0.5),
]


@pytest.mark.parametrize(("kind", "inputs", "attrs", "mean", "deviation"), DRAWS, ids=[case[0] for case in DRAWS])
def test_random_numbers_follow_their_distribution_and_seeds(tmp_path, compiles, kind, inputs, attrs, mean, deviation):
    def draws(global_seed, **seed):
        block = loaded(one_node(kind, inputs, **attrs, **seed)[0], tmp_path)
        mx.random.seed(global_seed)
        return [run(block, inputs)[0].astype("float64") for _ in range(2)]

    first, second = draws(0)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.08 * deviation)
    assert (first != second).any() and (draws(0)[0] == first).all() and (draws(1)[0] != first).any()
    one, two = (1, 2) if kind == "Dropout" else (1.0, 1.5)
    assert (draws(0, seed=one)[0] == draws(1, seed=one)[1]).all()
    assert (draws(0, seed=one)[0] != draws(0, seed=two)[0]).any()


def test_dropout_of_old_opsets_follows_autograds_mode(tmp_path, compiles):
    model, inputs = one_node("Dropout", [np.ones(99, "float32")], outputs=2, opset=10, ratio=0.75)
    block = loaded(model, tmp_path)
    assert_same(run(block, inputs), [inputs[0], np.ones(99, "bool")])
    with autograd.train_mode():
        result, mask = run(block, inputs)
    assert 0 < mask.sum() < 50 and (result == 4 * mask).all()

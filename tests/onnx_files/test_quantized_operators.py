"""Quantized operators one by one, and the types that NDArrays lack."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from compiling import normal
from hybrid import MXNetError
from onnx_helpers import agrees, assert_same, loaded, one_node, parsed, run, run_onnxruntime

MICROSOFT = "com.microsoft"


def codes(dtype, *shape, bits=8):
    low = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    whole = np.random.default_rng(sum(shape)).integers(low, low + 2**bits, shape)
    return whole.astype(getattr(ml_dtypes, dtype, dtype))


def scales(*shape):
    return np.asarray(np.random.default_rng(1).uniform(0.01, 0.02, shape), "float32")


def step(size, zero_point, dtype="uint8"):
    return [np.float32(size), None if zero_point is None else np.array(zero_point, dtype)]


def weight(*shape):
    """Of 7 bits, since ONNX Runtime's sums saturate on AVX2."""
    return codes("int8", *shape, bits=7)


X, Y = [codes("uint8", 2, 3, 5, 4), *step(0.031, 120)], [codes("uint8", 3, 1, 4), *step(0.017, 31)]
SIGNED = [codes("int8", 2, 3, 5, 4), *step(0.031, None)]
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
CASES = [
    ("QLinearAdd", [*X, *Y, *step(0.043, 90)], {}),
    ("QLinearAdd", [*SIGNED[:2], np.int8(0), np.int8(7), *step(0.11, -3, "int8"), *step(0.0413, 5, "int8")], {}),
    ("QLinearMul", [*Y, *X, *step(0.09, 128)], {}),
    ("QLinearWhere", [normal(5, 1) > 0, *X, *Y, *step(0.029, 100)], {}),
    ("QLinearConcat", [*step(0.031, 120), *X, codes("uint8", 2, 3, 5, 1), *Y[1:]], {"axis": -1}),
    ("QLinearSigmoid", [*SIGNED, *step(1 / 256, -128, "int8")], {}),
    ("QLinearLeakyRelu", [*X, *step(0.019, 20)], {"alpha": 0.13}),
    ("QLinearGlobalAveragePool", [*X, *step(0.007, 120)], {"channels_last": 1}),
    ("QLinearAveragePool", [*X, *step(0.023, 110)], {**POOL, "count_include_pad": 1}),
    ("QLinearAveragePool", [*X, *step(0.023, 110)], {**POOL, "channels_last": 1, "ceil_mode": 1}),
    ("QuantizeLinear", [normal(3, 4), scales(4), codes("int16", 4)], {"axis": 1}),
    ("DequantizeLinear", [codes("int8", 3, 4), scales(3), codes("int8", 3)], {"axis": 0}),
    ("DynamicQuantizeMatMul", [normal(2, 3, 9), weight(9, 5), scales(5), weight(5), normal(5)], {}),
    ("DynamicQuantizeMatMul", [np.zeros((2, 9), "float32"), codes("uint8", 9, 5), scales()], {}),
    ("MatMulIntegerToFloat", [X[0], weight(3, 4, 6), X[1], scales(), X[2], None, normal(6)], {}),
    ("QGemm", [codes("uint8", 9, 3), *X[1:], weight(5, 9), scales(5), weight(5)], {"transA": 1, "transB": 1}),
    (
        "QGemm",
        [codes("uint8", 3, 9), *X[1:], codes("uint8", 9, 5), *Y[1:], codes("int32", 3, 1, bits=14), *step(0.7, 99)],
        {"alpha": 1.5},
    ),
]


@pytest.mark.parametrize(("kind", "inputs", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_agrees_with_onnxruntime(tmp_path, compiles, kind, inputs, attrs):
    model, given = one_node(kind, inputs, domain=MICROSOFT, **attrs)
    agrees(model, tmp_path, given)


@pytest.mark.parametrize("opset", [12, 13])
def test_a_softmax_follows_the_opset_in_its_attribute(tmp_path, compiles, opset):
    model, given = one_node("QLinearSoftmax", [*X, *step(1 / 256, 0)], domain=MICROSOFT, axis=2)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    agrees(model, tmp_path, given)


def test_padding_that_varies_is_the_zero_point(tmp_path, compiles):
    def inputs(width):
        return [codes("uint8", 1, 2, width), codes("uint8", 3, 2, 4), np.uint8(77), np.uint8(5)]

    model, _ = one_node("ConvInteger", inputs(7), named={0: {2: "width"}}, auto_pad="SAME_UPPER", strides=[3])
    agrees(model, tmp_path, inputs(7), inputs(9), inputs(8))


def test_no_scale_is_trained(tmp_path):
    vectors = [np.float32([0.1]), np.uint8([3]), X[0], np.float32([0.2]), np.uint8([4])]
    model, _ = one_node("QLinearConcat", vectors, domain=MICROSOFT, fixed=[0, 1, 3, 4], axis=0)
    assert not loaded(model, tmp_path).collect_params().keys()


def test_a_missing_input_between_optional_ones_is_named(tmp_path):
    with pytest.raises(MXNetError, match="QLinearAdd takes the inputs"):
        loaded(one_node("QLinearAdd", [*X, None, *Y[1:], *X[1:]], domain=MICROSOFT)[0], tmp_path)


@pytest.mark.parametrize(
    ("bits", "others"),
    [
        (4, []),
        (4, [codes("uint8", 5, 2), None, normal(5)]),
        (4, [normal(5, 3) + 8]),
        (4, [None, np.arange(40, dtype="int32") % 3]),
        (8, [codes("uint8", 5, 3)]),
        (2, []),
    ],
)
def test_a_product_with_weights_in_blocks(tmp_path, compiles, bits, others):
    inputs = [normal(2, 3, 40), codes("uint8", 5, 3, 2 * bits), scales(5, 3), *others]
    fixed = [at for at, x in enumerate(inputs) if at and x is not None]
    model, given = one_node("MatMulNBits", inputs, domain=MICROSOFT, fixed=fixed, K=40, N=5, bits=bits, block_size=16)
    assert set(agrees(model, tmp_path, given).collect_params()) <= {"x5"}  # the bias


@pytest.mark.parametrize(
    ("data", "others", "attrs"),
    [
        (codes("int4", 7, 40, bits=4), [scales(7, 3)], {}),
        (codes("uint4", 7, 40, bits=4), [scales(7, 3)], {}),
        (codes("uint4", 40, 7, bits=4), [scales(3, 7), codes("uint4", 3, 7, bits=4)], {"quantize_axis": 0}),
        (codes("int4", 40, 7, bits=4), [scales(3, 7)], {"quantize_axis": 0, "gather_axis": 1}),
        (codes("uint8", 7, 24), [scales(7, 3)], {}),
        (codes("uint8", 7, 24), [scales(7, 3), codes("uint8", 7, 2)], {}),
        (codes("uint8", 7, 48), [scales(7, 3)], {"bits": 8}),
    ],
)
def test_a_lookup_in_blocks(tmp_path, compiles, data, others, attrs):
    inputs = [data, np.array([[6, 0, -2], [1, 1, 3]]), *others]
    fixed = [0, *range(2, len(inputs))]
    model, given = one_node("GatherBlockQuantized", inputs, domain=MICROSOFT, fixed=fixed, block_size=16, **attrs)
    agrees(model, tmp_path, given)


@pytest.mark.parametrize("rows", [3, 701], ids=["in the message", "read from the file"])
@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_a_weight_of_four_bits_in_blocks(tmp_path, compiles, dtype, rows):
    text = """g (float[2, 7] x) => (y) {
        w = DequantizeLinear <block_size = 4> (packed, scale, zero)  t = Transpose(w)  y = MatMul(x, t) }"""
    parts = {"packed": codes(dtype, rows, 7, bits=4), "scale": scales(rows, 2), "zero": codes(dtype, rows, 2, bits=4)}
    agrees(parsed(text, **parts), tmp_path, [normal(2, 7)])


@pytest.mark.parametrize(
    ("quantizing", "zero"),
    [
        ("(x, scale, zero)", np.array(2, ml_dtypes.int4)),
        ("<output_dtype = 21> (x, scale)", np.array(0, ml_dtypes.uint4)),
    ],
)
def test_codes_of_four_bits_saturate_at_their_own_limits(tmp_path, compiles, quantizing, zero):
    text = f"g (float[9, 4] x) => (y) {{ q = QuantizeLinear {quantizing}  y = DequantizeLinear(q, scale, zero) }}"
    agrees(parsed(text, scale=np.float32(0.1), zero=zero), tmp_path, [normal(9, 4)])


def test_narrow_tensors_that_are_listed_as_numbers(tmp_path, compiles):
    model = parsed("g () => (a, b) { a = Cast <to = 1> (small)  b = Cast <to = 1> (short) }")
    model.graph.initializer.append(helper.make_tensor("small", TensorProto.INT4, [3], [-8, 7, -1]))
    model.graph.initializer.append(helper.make_tensor("short", TensorProto.BFLOAT16, [2], [1.5, -3e38]))
    expected = [np.float32([-8, 7, -1]), np.array([1.5, -3e38], ml_dtypes.bfloat16).astype("float32")]
    assert_same(run(loaded(model, tmp_path), []), expected, 0, 0)


def test_bfloat16_between_casts(tmp_path, compiles):
    text = """g (float[2, 40] x) => (y) {
        short = Cast <to = 16> (x)  a = Cast <to = 1> (short)
        t = Transpose(w)  b = Cast <to = 1> (t)  y = MatMul(a, b) }"""
    model, x = parsed(text, w=normal(30, 40).astype(ml_dtypes.bfloat16)), [normal(2, 40)]
    assert_same(run(loaded(model, tmp_path), x), run_onnxruntime(model, x))


def test_arithmetic_in_a_narrow_type_is_refused(tmp_path):
    model = parsed(
        "g () => (y, z) { t = Transpose(w)  y = Add(t, t)  z = Identity(q) }",
        w=normal(2, 2).astype(ml_dtypes.bfloat16),
        q=codes("int4", 2, bits=4),
    )
    with pytest.raises(MXNetError, match="BFLOAT16 as an input of Add; the type INT4 as a graph's output"):
        loaded(model, tmp_path)

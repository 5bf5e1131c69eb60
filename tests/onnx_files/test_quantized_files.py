"""What ONNX Runtime's quantizers write: the numbers, the kernels that products get, and both exports."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import hybrid as mx
import hybrid_ir as ir
from compiling import normal
from export_checks import operators_in, runner
from onnx_helpers import loaded, parsed, run, run_onnxruntime

U8, I8 = QuantType.QUInt8, QuantType.QInt8


def convolutional():
    text = """g (float[n, 3, 8, 8] x) => (float[n, 5] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first, first_bias)
        b = Relu(a)
        c = Conv <pads = [1, 1, 1, 1], group = 8> (b, depthwise)
        d = Clip(c, zero, six)
        e = Add(b, d)
        f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
        gate = Sigmoid(f)
        h = Mul(f, gate)
        i = Conv <auto_pad = "SAME_UPPER"> (h, second)
        j = LeakyRelu <alpha = 0.2> (i)
        k = Concat <axis = 1> (h, j)
        l = AveragePool <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (k)
        m = GlobalAveragePool(l)
        o = Flatten(m)
        p = Gemm <transB = 1> (o, dense, dense_bias)
        y = MatMul(p, last) }"""
    shapes = {"first": (8, 3, 3, 3), "first_bias": (8,), "depthwise": (8, 1, 3, 3), "second": (4, 8, 2, 2)}
    shapes |= {"dense": (7, 12), "dense_bias": (7,), "last": (7, 5)}
    weights = {name: normal(*shape) * 0.3 for name, shape in shapes.items()}
    return parsed(text, 17, **weights, zero=np.float32(0), six=np.float32(6))


def encoder():
    """With the operators of ONNX Runtime's transformer optimizer."""
    text = """g (int32[n, t] ids, int32[n, t] segments, int32[n, t] mask) => (float[n, t, 16] y) {
        x, lengths = com.microsoft.EmbedLayerNormalization(ids, segments, words, places, kinds, gamma, beta, mask)
        a = com.microsoft.Attention <num_heads = 2> (x, projection, bias, lengths)
        b = MatMul(a, dense)
        y = com.microsoft.SkipLayerNormalization(b, x, gain, shift) }"""
    shapes = {"words": (300, 16), "places": (9, 16), "kinds": (2, 16), "projection": (16, 48), "dense": (16, 16)}
    shapes |= {"bias": (48,), **dict.fromkeys(["gamma", "beta", "gain", "shift"], (16,))}
    return parsed(text, 17, **{name: normal(*shape) * 0.5 for name, shape in shapes.items()})


def sentences(count, length):
    ids = np.random.default_rng(count).integers(0, 300, (count, length), "int32")
    return [ids, ids % 2, (np.arange(length) < length - np.arange(count)[:, None]).astype("int32")]


def recurrent():
    text = """g (float[t, n, 6] x) => (float[t, 2, n, 5] y) {
        y = LSTM <hidden_size = 5, direction = "bidirectional"> (x, w, r, b) }"""
    return parsed(text, 17, w=normal(2, 20, 6) * 0.5, r=normal(2, 20, 5) * 0.5, b=normal(2, 40))


class Batches(quantization.CalibrationDataReader):
    def __init__(self, *batches):
        self.batches = ({"x": batch} for batch in batches)

    def get_next(self):
        return next(self.batches, None)


@pytest.fixture
def folder(tmp_path, compiles):
    logging.disable(logging.WARNING)  # of quantizers that advise more preparation
    yield tmp_path
    logging.disable(logging.NOTSET)


def static(folder, **options):
    onnx.save(convolutional(), folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Batches(normal(9, 3, 8, 8)), **options)
    return onnx.load(folder / "int8.onnx")


def dynamic(folder, model, **options):
    """With weights of 7 bits, since ONNX Runtime's sums saturate on AVX2."""
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(model, folder / "int8.onnx", reduce_range=True, extra_options=extra, **options)
    return onnx.load(folder / "int8.onnx")


def kinds_in(model):
    return {node.op_type for node in model.graph.node}


def precisions(graph):
    return [ir.precision_of(node) for node in ir.simplify(graph).nodes if isinstance(node.primitive, ir.Product)]


def assert_near(found, expected):
    """A last bit of a float may move a code by a step, but few do."""
    for ours, theirs in zip(found, expected, strict=True):
        errors = abs(ours - theirs) / abs(theirs).max()
        assert ours.shape == theirs.shape and errors.max() < 0.02 and np.median(errors) < 1e-5


def through_both_exports(block, folder, calls):
    names = list(onnx.load(folder / "model.onnx").graph.input)
    axes = {
        x.name: {at: d.dim_param for at, d in enumerate(x.type.tensor_type.shape.dim) if d.dim_param} for x in names
    }
    mx.onnx.export(block, tuple(calls[0]), folder / "again.onnx", axes)
    symbol, parameters = block.export(folder / "net")
    in_mxnets, in_onnxs = mx.gluon.SymbolBlock.imports(symbol, list(axes), parameters), runner(folder / "again.onnx")
    for inputs in calls:
        expected = run(block, inputs)
        assert_near(in_onnxs(*inputs), expected)
        assert_near(run(in_mxnets, inputs), expected)
    return operators_in(folder / "again.onnx")


@pytest.mark.parametrize(
    "options",
    [
        {"activation_type": U8, "weight_type": I8, "per_channel": True},
        {"activation_type": I8, "weight_type": I8, "extra_options": {"ActivationSymmetric": True}},
        {"activation_type": U8, "weight_type": U8, "extra_options": {"UseQDQContribOps": True}},
        {"activation_type": I8, "per_channel": True, "extra_options": {"AddQDQPairToWeight": True}},
    ],
    ids=["per channel", "signed", "unsigned", "weights as floats"],
)
def test_every_product_of_a_qdq_file_runs_on_codes(folder, compiles, options):
    model, x = static(folder, quant_format=QuantFormat.QDQ, **options), [normal(3, 3, 8, 8)]
    assert_near(run(loaded(model, folder), x), run_onnxruntime(model, x))
    assert set(precisions(compiles[-1])) == {"int8"}


@pytest.mark.parametrize("types", [(U8, I8), (U8, U8), (I8, I8)], ids=str)
def test_a_file_of_quantized_operators(folder, compiles, types):
    options = {"activation_type": types[0], "weight_type": types[1], "per_channel": types[1] == I8}
    model, x = static(folder, quant_format=QuantFormat.QOperator, reduce_range=True, **options), [normal(3, 3, 8, 8)]
    assert {"QLinearAdd", "QLinearConcat", "QLinearAveragePool", "QGemm"} <= kinds_in(model)
    block = loaded(model, folder)
    assert_near(run(block, x), run_onnxruntime(model, x))
    assert set(precisions(compiles[-1])) == {"int8"}
    assert all(parameter.grad_req == "null" for parameter in block.collect_params().values())


@pytest.mark.parametrize(("form", "codes"), [(QuantFormat.QDQ, U8), (QuantFormat.QOperator, I8)], ids=str)
def test_a_static_file_exports(folder, form, codes):
    block = loaded(static(folder, quant_format=form, activation_type=codes, per_channel=True), folder)
    counts = through_both_exports(block, folder, [[normal(2, 3, 8, 8)], [normal(5, 3, 8, 8)]])
    assert [counts[op] for op in ("ConvInteger", "MatMulInteger", "MaxPool", "Conv", "BitwiseXor")] == [3, 2, 1, 0, 0]


@pytest.mark.parametrize(("weight_type", "per_channel"), [(I8, True), (U8, False)])
def test_a_dynamic_file_and_its_scales(folder, compiles, weight_type, per_channel):
    model = dynamic(folder, convolutional(), weight_type=weight_type, per_channel=per_channel)
    block, x = loaded(model, folder), [normal(3, 3, 8, 8)]
    assert_near(run(block, x), run_onnxruntime(model, x))
    assert set(precisions(compiles[-1])) == {"int8"}
    assert {name for name, x in block.collect_params().items() if x.grad_req != "null"} == {"first_bias", "dense_bias"}


@pytest.mark.parametrize(("weight_type", "per_channel"), [(I8, True), (U8, False)])
def test_a_dynamic_encoder(folder, compiles, weight_type, per_channel):
    model = dynamic(folder, encoder(), weight_type=weight_type, per_channel=per_channel)
    assert {"QAttention", "QEmbedLayerNormalization"} <= kinds_in(model)
    block, calls = loaded(model, folder), [sentences(3, 7), sentences(2, 4)]
    for inputs in calls:
        assert_near(run(block, inputs), run_onnxruntime(model, inputs))
    assert precisions(compiles[-1]) == ["int8", None, None, "int8"]
    assert through_both_exports(block, folder, calls)["MatMulInteger"] == 2


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm(folder, per_channel):
    model, x = dynamic(folder, recurrent(), per_channel=per_channel), [normal(4, 3, 6)]
    assert kinds_in(model) == {"DynamicQuantizeLSTM"}
    assert_near(run(loaded(model, folder), x), run_onnxruntime(model, x))

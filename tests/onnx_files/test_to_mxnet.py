"""ONNX models as MXNet's symbols and files."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import hybrid as mx
from hybrid._ops import OPERATORS
from hybrid.contrib.onnx import get_model_metadata, import_model, import_to_gluon
from onnx_helpers import assert_same, loaded, parsed, run, run_onnxruntime


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def imported(files, names):
    """The block in a pair of files, and how often it has each operator. They must all be MXNet's."""
    nodes = json.loads(Path(files[0]).read_text())["nodes"]
    counts = Counter(node["op"] for node in nodes if node["op"] != "null")
    assert not any(OPERATORS[name].written_as for name in counts)
    assert len({node["name"] for node in nodes}) == len(nodes)
    return mx.gluon.SymbolBlock.imports(files[0], names, files[1]), counts


def converts(model, folder, *calls):
    """Exports it without a call, and checks the files against ONNX Runtime."""
    block, counts = imported(loaded(model, folder).export(folder / "net"), [x.name for x in model.graph.input])
    for inputs in calls:
        assert_same(run(block, inputs), run_onnxruntime(model, inputs))
    return block, counts


def classifier():
    text = """g (float[n, 2, h, w] x) => (float[n, 3] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, filters, bias)
        r = Relu(c)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0, 1, 1]> (r)
        a = GlobalAveragePool(p)
        f = Flatten(a)
        d = Gemm <transB = 1> (f, matrix, shift)
        y = Softmax(d) }"""
    return parsed(text, filters=normal(4, 2, 3, 3), bias=normal(4), matrix=normal(3, 4), shift=normal(3))


def test_a_classifier_becomes_ordinary_layers_for_any_batch_and_picture(tmp_path):
    _, counts = converts(classifier(), tmp_path, [normal(1, 2, 1, 5)], [normal(3, 2, 6, 7)])
    layers = {"Convolution": 1, "Activation": 1, "Pooling": 2, "FullyConnected": 1, "softmax": 1}
    assert {name: counts[name] for name in layers} == layers and not counts["broadcast_add"]


def test_a_transformer_keeps_its_batch_and_length_free(tmp_path):
    text = """g (int64[n, t] ids, bool[n, t] mask) => (y) {
        e = Gather(table, ids)
        length = Shape <start = 1> (ids)
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        places = Slice(positions, zero, length, zero)
        x = Add(e, places)
        h = LayerNormalization(x, gain, shift)
        m = MatMul(h, matrix)
        q = Gelu(m)
        k = Transpose <perm = [0, 2, 1]> (q)
        s = MatMul(q, k)
        keys = Unsqueeze(mask, one)
        low = Constant <value_float = -10000.0> ()
        masked = Where(keys, s, low)
        p = Softmax(masked)
        y = MatMul(p, h) }"""
    weights = {"table": normal(9, 4), "positions": normal(70, 4), "matrix": normal(4, 4)}
    model = parsed(text, **weights, gain=normal(4), shift=normal(4) + 1)
    calls = [
        [np.arange(n * t).reshape(n, t) % 9 - 2, np.arange(n * t).reshape(n, t) % 3 < 2] for n, t in [(1, 1), (2, 5)]
    ]
    _, counts = converts(model, tmp_path, *calls)
    assert [counts[name] for name in ("LayerNorm", "FullyConnected", "batch_dot", "LeakyReLU")] == [1, 1, 2, 1]


HALVES = np.array([[-2.5, -1.5, -0.5, 0.5], [1.5, 2.5, 0.4, 7.0], [3.0, -7.0, 0.0, 1.0]], "float32")
BODIES = {
    "halves": "y = Round(x)",
    "remainder": "d = Constant <value_floats = [2.0, -2.0, 0.0, 0.75]> () y = Mod <fmod = 1> (x, d)",
    "booleans": "z = Constant <value_float = 0.0> () a = Less(x, z) b = Cast <to = 9> (x) y = Xor(a, b)",
    "backwards": "s = Constant <value_ints = [-1]> () e = Constant <value_ints = [-9223372036854775807]> () "
    "a = Constant <value_ints = [0]> () t = Constant <value_ints = [-2]> () y = Slice(x, s, e, a, t)",
    "padding": "p = Constant <value_ints = [1, 0, 2, 1]> () v = Constant <value_float = 3.0> () y = Pad(x, p, v)",
    "sizes": "s = Shape(x) f = Cast <to = 1> (s) n = ReduceProd <keepdims = 0> (f) y = Div(x, n)",
    "elements": "i = ArgMax <axis = 1> (x) y = GatherElements <axis = 1> (x, i)",
    "running": "a = Constant <value_int = 0> () y = CumSum(x, a)",
    "branch": "m = ReduceSum <keepdims = 0> (x) z = Constant <value_float = 0.0> () c = Greater(m, z) "
    "y = If (c) <then_branch = a () => (float[n, 4] p) { p = Exp(x) }, "
    "else_branch = b () => (float[n, 4] q) { q = Neg(x) }>",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_steps_that_mxnet_spells_otherwise(body, tmp_path):
    converts(parsed(f"g (float[n, 4] x) => (y) {{ {body} }}"), tmp_path, [HALVES], [HALVES[:1]])


def test_a_recurrent_layer_becomes_a_loop_of_any_length(tmp_path):
    text = 'g (float[t, n, 2] x) => (y, h) { y, h = RNN <hidden_size = 3, direction = "reverse"> (x, w, r) }'
    _, counts = converts(parsed(text, w=normal(1, 3, 2), r=normal(1, 3, 3)), tmp_path, [normal(4, 2, 2)])
    assert counts["_foreach"] == 1


def test_a_branch_on_a_size_fixes_it_with_a_warning(tmp_path):
    text = """g (float[n, t] x) => (y) {
        t = Shape <start = 1> (x)
        four = Constant <value_ints = [4]> ()
        long = Greater(t, four)
        y = If (long) <then_branch = a () => (float[n, t] p) { p = Exp(x) },
                       else_branch = b () => (float[n, t] q) { q = Neg(x) }> }"""
    with pytest.warns(UserWarning, match=r"only for x of shape \(any, 64\)"):
        block, _ = converts(parsed(text), tmp_path, [normal(3, 64)])
    with pytest.raises(mx.MXNetError, match="was exported for x"):
        run(block, [normal(3, 2)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[n] x) => (y) { y = NonZero(x) }", "no shapes that depend on data, as at node y"),
        ("g (int32[n] x) => (y) { y = BitwiseAnd(x, x) }", "the bits of integers, which node y"),
        ("g (uint16[n] x) => (y) { y = Add(x, x) }", "the type uint16"),
        ("g (float[n] x) => (y) { y = RandomNormalLike(x) }", "random numbers that node y"),
        ("g (float[] x) => (y) { y = Relu(x) }", "the shape of 'x' is unknown"),
    ],
)
def test_what_mxnet_cannot_say_is_refused_by_name(text, message, tmp_path):
    with pytest.raises(mx.MXNetError, match=message):
        loaded(parsed(text), tmp_path).export(tmp_path / "net")
    assert not list(tmp_path.glob("net*"))


def test_a_block_that_contains_a_model_exports_for_other_sizes(tmp_path):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Activation("tanh"), loaded(classifier(), tmp_path), mx.gluon.nn.Dense(2))
    net[2].initialize()
    net.hybridize()
    run(net, [normal(1, 2, 4, 4)])
    block, _ = imported(net.export(tmp_path / "net"), "data")
    assert_same(run(block, [normal(3, 2, 5, 6)]), run(net, [normal(3, 2, 5, 6)]))


def test_import_model_binds_and_saves_with_new_layers(tmp_path):
    model, path, x = classifier(), tmp_path / "model.onnx", normal(2, 2, 4, 4)
    onnx.save(model, path)
    sym, args, states = import_model(path)
    assert (set(sym.list_arguments()) - set(args), states) == ({"x"}, {})
    (expected,) = run_onnxruntime(model, [x])

    module = mx.mod.Module(sym, data_names=["x"], label_names=None)
    module.bind([("x", x.shape)], for_training=False)
    module.set_params(args, states)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    executor = sym.simple_bind(mx.cpu(), x=x.shape)
    executor.copy_params_from(args, states)
    outputs = module.get_outputs()[0], executor.forward(x=mx.nd.array(x))[0]
    assert_same([output.asnumpy() for output in outputs], [expected] * 2)
    assert_same(run(import_to_gluon(path, mx.cpu()), [x]), [expected])

    args["head_weight"] = mx.nd.array(normal(5, 3))
    head = mx.sym.FullyConnected(sym, num_hidden=5, no_bias=True, name="head")
    mx.model.save_checkpoint(tmp_path / "net", 0, head, args, states)
    block, _ = imported([tmp_path / "net-symbol.json", tmp_path / "net-0000.params"], "x")
    assert_same(run(block, [x]), [expected @ normal(5, 3).T])


def test_import_model_takes_a_model_whose_shapes_depend_on_data(tmp_path):
    onnx.save(parsed("g (float[n] x) => (y) { y = NonZero(x) }"), tmp_path / "model.onnx")
    block = mx.gluon.SymbolBlock(import_model(tmp_path / "model.onnx")[0], mx.sym.var("x"))
    assert run(block, [np.float32([0, 2, 0, 1])])[0].tolist() == [[1, 3]]


def test_metadata_needs_no_supported_operator(tmp_path):
    onnx.save(parsed("g (float[n, 3] x) => (float[2] y) { y = local.Odd(x, w) }", w=normal(3)), tmp_path / "model.onnx")
    expected = {"input_tensor_data": [("x", (0, 3))], "output_tensor_data": [("y", (2,))]}
    assert get_model_metadata(tmp_path / "model.onnx") == expected


def test_pooling_refuses_data_with_too_few_axes_as_inference_of_dtypes_expects():
    with pytest.raises(mx.MXNetError, match="data for the kernel"):
        mx.nd.Pooling(mx.nd.ones((2, 2, 2)), kernel=(2, 2))

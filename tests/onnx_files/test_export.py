"""`onnx.export` of blocks: the numbers, the operators that a reader sees, names, state and files."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import hybrid as mx
from export_checks import assert_agree, check_block, leaves, operators_in, runner
from hybrid import gluon, nd
from hybrid._onnx.write import saving
from hybrid.gluon import nn, rnn

BATCH = {"data": {0: "batch"}}
SEQUENCES = {0: "batch", 1: "length"}


@pytest.fixture
def path(tmp_path, compiles):
    mx.random.seed(0)
    return tmp_path / "model.onnx"


def normal(*shape):
    return nd.random.normal(shape=shape) if all(shape) else nd.array(np.zeros(shape, "float32"))


def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def randomized(net, *arguments):
    """Biases and statistics too, whose first values would hide a mistake."""
    net.initialize()
    net(*arguments)
    for name, parameter in net.collect_params().items():
        values = normal(*parameter.shape) * 0.3
        parameter.set_data(abs(values) + 0.5 if name.endswith(("var", "gamma")) else values)
    return net


class Function(gluon.HybridBlock):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, chain(*layers)

    def hybrid_forward(self, F, *inputs):
        return self.function(F, *self.layers, *inputs)


def test_a_convolutional_network_has_one_node_for_each_layer(path):
    layers = [nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)]
    layers += [nn.Conv2DTranspose(6, 3, 2, 1, 1, groups=2), nn.InstanceNorm(), nn.LeakyReLU(0.1), nn.AvgPool2D()]
    net = randomized(
        chain(*layers, nn.PReLU(in_channels=6), nn.ELU(), nn.GlobalAvgPool2D(), nn.Dense(3)), normal(1, 3, 8, 8)
    )
    calls = [(normal(*shape),) for shape in [(2, 3, 12, 10), (1, 3, 7, 15)]]
    check_block(path, net, calls, {"data": {0: "batch", 2: "height", 3: "width"}})
    graph = onnx.load(path).graph
    expected = "Conv BatchNormalization Relu MaxPool ConvTranspose InstanceNormalization LeakyRelu AveragePool"
    expected += " Reshape PRelu Elu GlobalAveragePool Squeeze Gemm"
    assert [node.op_type.replace("Unsqueeze", "Reshape") for node in graph.node] == expected.split()
    assert [node.name for node in graph.node[:2]] == [f"{layer.name}_fwd" for layer in layers[:2]]
    assert {tensor.name for tensor in graph.initializer} >= set(net.collect_params())
    assert [axis.dim_param or axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        3,
        "height",
        "width",
    ]


@pytest.mark.parametrize("dynamic", [None, {"data": {0: "batch", 2: "height", 3: "width"}}])
def test_pooling_never_spells_out_its_windows(path, dynamic):
    options = [
        {"pool_type": kind, "pooling_convention": convention, "count_include_pad": counts, "pad": (pad, 1)}
        for kind, counts in (("max", None), ("avg", True), ("avg", False), ("sum", None))
        for convention in ("valid", "full")
        for pad in (0, 2)
    ]

    def pools(F, x):
        return [F.Pooling(x, (3, 2), stride=(2, 3), **option) for option in options] + [F.Pooling(x, global_pool=True)]

    calls = [(normal(2, 3, 8, 9),), *[(normal(1, 3, 5, 4),), (normal(3, 3, 9, 10),)] * bool(dynamic)]
    mx.onnx.export(pools_block := Function(pools), calls[0], path, dynamic)
    run = runner(path)
    for call in calls:
        # A window that holds only padding has no maximum, for which runtimes give the least finite number.
        assert_agree(*([np.maximum(y, -1e30) for y in x] for x in (run(*leaves(call)), leaves(pools_block(*call)))))
    assert "Transpose" not in operators_in(path) and operators_in(path)["GlobalMaxPool"] == (not dynamic)


def test_activations_have_their_own_operators(path):
    def activations(F, x):
        return (
            F.sigmoid(x),
            F.Activation(x, "softrelu"),
            F.softsign(x),
            F.hard_sigmoid(x),
            F.clip(x, 0, 6),
            F.log_softmax(x),
        )

    found = check_block(path, Function(activations), [(normal(3, 20) * 5,)])
    assert list(found) == ["Sigmoid", "Softplus", "Softsign", "HardSigmoid", "Clip", "LogSoftmax"]


def test_a_model_of_the_zoo(path):
    net = gluon.model_zoo.vision.mobilenet0_25(classes=5)
    net.initialize(mx.init.Xavier(magnitude=6))
    net.hybridize()
    found = check_block(path, net, [(normal(2, 3, 33, 33),)], BATCH)
    assert found.keys() == {"Conv", "BatchNormalization", "Relu", "GlobalAveragePool", "Squeeze", "Gemm"}


@pytest.mark.parametrize(
    ("kind", "options", "op", "has_lengths"),
    [
        (rnn.LSTM, {}, "LSTM", False),
        (rnn.LSTM, {}, "LSTM", True),
        (rnn.GRU, {}, "GRU", False),
        (rnn.RNN, {"activation": "relu"}, "RNN", True),
        (rnn.RNN, {"activation": "tanh"}, "RNN", False),
        (rnn.LSTM, {"projection_size": 3}, "Loop", True),
        (rnn.LSTM, {"state_clip_min": -0.1, "state_clip_max": 0.2}, "Loop", False),
    ],
)
def test_recurrent_layers_for_any_length_and_batch(path, kind, options, op, has_lengths):
    net = kind(5, 2, bidirectional=True, use_sequence_length=has_lengths, **options)

    def call(steps, batch):
        lengths = [nd.array(np.arange(batch) * 2 % (steps + 1), dtype="int32")] * has_lengths
        return normal(steps, batch, 4), [normal(*state["shape"]) for state in net.state_info(batch)], *lengths

    states = ["h", "c"][: len(net.state_info(1))]
    dynamic = {"x": {0: "steps", 1: "batch"}} | {name: {1: "batch"} for name in states}
    dynamic |= {"lengths": {0: "batch"}} if has_lengths else {}
    calls = [call(*sizes) for sizes in [(6, 3), (1, 1), (0, 2), (3, 0)]]
    assert check_block(path, randomized(net, *calls[0]), calls, dynamic, input_names=list(dynamic))[op] == 4


def test_unrolled_cells(path):
    cell = rnn.HybridSequentialRNNCell()
    cell.add(rnn.LSTMCell(4))
    cell.add(rnn.ResidualCell(rnn.GRUCell(4)))
    both = rnn.BidirectionalCell(cell, rnn.RNNCell(3))
    net = Function(lambda F, cell, x: cell.unroll(3, x, merge_outputs=True), both)
    check_block(path, randomized(net, normal(2, 3, 5)), [(normal(2, 3, 5),), (normal(4, 3, 5),)], BATCH)


@pytest.mark.parametrize(
    ("opset", "operators"), [(13, ["Erf"]), (18, ["LayerNormalization"]), (23, ["Gelu", "RMSNormalization"])]
)
def test_a_transformer_with_masks(path, opset, operators):
    def encode(F, embedding, norm, attention, dense, gelu, rms, tokens, mask, lengths):
        x = embedding(tokens)
        return rms(gelu(dense(x + attention(norm(x), mask=mask, valid_length=lengths))))

    def call(batch, length):
        tokens = nd.random.randint(-2, 13, (batch, length))
        return tokens, normal(batch, length, length) > -0.5, nd.arange(batch) * 3

    attention = nn.MultiHeadAttention(8, 4, num_kv_heads=2, causal=True, rotary=True)
    layers = nn.Embedding(10, 8), nn.LayerNorm(), attention, nn.Dense(6, flatten=False), nn.GELU(), nn.RMSNorm()
    dynamic = {"data0": SEQUENCES, "data1": SEQUENCES | {2: "length"}, "data2": {0: "batch"}}
    calls = [call(3, 5), call(1, 1), call(2, 9)][: 1 if opset == 13 else None]
    net = randomized(Function(encode, *layers), *calls[0])
    found = check_block(path, net, calls, None if opset == 13 else dynamic, opset=opset)
    assert {"Softmax", *operators} <= found.keys() and found["MatMul"] == 7


def test_a_cache_is_an_input_and_an_output(path):
    attention = randomized(nn.MultiHeadAttention(8, 2, causal=True, rotary=True), normal(2, 3, 8))
    net, cache = Function(lambda F, layer, x, cache: layer(x, cache=cache), attention), attention.begin_cache(2, 6)
    names = ["x", "keys", "values", "length"]
    mx.onnx.export(net, (normal(2, 3, 8), cache), path, {"x": {1: "steps"}}, input_names=names, output_names=["y"])
    assert [output.name for output in onnx.load(path).graph.output] == ["y", "keys_new", "values_new", "length_new"]
    run, state = runner(path), leaves(cache)
    for steps in 3, 1, 2:
        x = normal(2, steps, 8)
        y, *state = run(x.asnumpy(), *state)
        assert_agree([y, *state], leaves([net(x, cache), cache]))
    with pytest.raises(Exception, match="out of data bounds"):
        run(x.asnumpy(), *state)


def test_the_detector_of_the_examples(path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "ssd.py")
    images = [example["pictures"](np.random.default_rng(count), count)[0] for count in (2, 1)]
    detector = example["Detector"](example["SSD"]())
    detector.initialize(mx.init.Xavier(magnitude=8))
    found = check_block(path, detector, [(x,) for x in images], BATCH)
    assert found["NonMaxSuppression"] == 1 and (detector(images[0])[:, :, 0] >= 0).sum() > 2


def test_control_flow(path):
    def flows(F, dense, x):
        rows, total = F.contrib.foreach(lambda row, total: (dense(row) + total, total + row), x, F.zeros_like(x[0]))
        halves, (rest,) = F.contrib.while_loop(lambda y: y.abs().sum() > 1, lambda y: (y, [y / 2]), [total], 12)
        return rows, halves, F.contrib.cond(x.sum() > 0, lambda: dense(rest), lambda: rest * 2)

    net = randomized(Function(flows, nn.Dense(3, in_units=3)), normal(4, 2, 3))
    calls = [(abs(normal(4, 2, 3)),), (-abs(normal(2, 5, 3)),), (normal(1, 1, 3) / 100,)]
    mx.onnx.export(net, calls[0], path, {"data": {0: "steps", 1: "batch"}})
    net.hybridize()
    for call in calls:
        assert_agree(runner(path)(*leaves(call)), leaves(net(*call)))
    assert (operators_in(path)["Loop"], operators_in(path)["If"]) == (2, 2)


def test_outputs_may_be_inputs_parameters_constants_and_each_other(path):
    net = Function(lambda F, dense, x, unused: (x, y := dense(x), y, F.ones((2,)), F.identity(y)), nn.Dense(2))
    check_block(path, randomized(net, normal(1, 3), normal(1)), [(normal(2, 3), normal(1))])


def test_dicts_name_the_inputs_and_the_outputs(path):
    mx.onnx.export(lambda a, b: {"sum": a + b}, {"a": np.ones(2, "int32"), "b": np.ones(2, "int32")}, path)
    graph = onnx.load(path).graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["a", "b", "sum"]


def test_each_run_draws_new_numbers(path):
    mx.onnx.export(Function(lambda F, x: F.Dropout(x, 0.25, mode="always")), nd.ones(4000), path)
    run = runner(path)
    (first,), (second,) = (run(np.ones(4000, "float32")) for _ in range(2))
    assert abs((first == 0).mean() - 0.25) < 0.05 and (first != second).any()


def test_a_file_loads_again_and_exports_again(path):
    layers = nn.Conv1D(4, 3), nn.BatchNorm(), nn.MaxPool1D(), rnn.GRU(3, layout="NTC"), nn.LayerNorm(), nn.Dense(2)
    net, calls = randomized(chain(*layers), normal(1, 2, 9)), [(normal(2, 2, 9),), (normal(3, 2, 9),)]
    check_block(path, net, calls, BATCH)
    loaded = mx.onnx.load(path)
    assert_agree(leaves(loaded(*calls[1])), leaves(net(*calls[1])))
    assert check_block(path, loaded, calls, BATCH).keys() >= {"Conv", "MaxPool", "Gemm"}


def test_large_weights_get_a_file_of_their_own(path, monkeypatch):
    monkeypatch.setattr(saving, "_MAX_FILE_BYTES", 5000)
    check_block(path, randomized(chain(nn.Dense(40), nn.Dense(30)), normal(1, 20)), [(normal(2, 20),)])
    assert path.stat().st_size < 1500 and sorted(x.name for x in path.parent.iterdir()) == [
        path.name,
        "model.onnx.data",
    ]


def test_a_pinned_size_is_refused_and_a_limit_is_told(path):
    with pytest.raises(mx.MXNetError, match="would hold only for width == 3"):
        mx.onnx.export(randomized(nn.Dense(2), normal(1, 3)), normal(1, 3), path, {"data": {1: "width"}})
    with pytest.warns(UserWarning, match="right only for sizes for which") as caught:
        mx.onnx.export(Function(lambda F, x: x * 2 if x.shape[0] < 5 else x), normal(3), path, BATCH)
    assert caught[0].filename == __file__ and "batch" in onnx.load(path).doc_string


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": 12}, "opset must be an integer from 13"),
        ({"opset": 1000}, "opset must be an integer from 13"),
        ({"output_names": ["data"]}, "cannot both be named 'data'"),
        ({"input_names": [""]}, "empty name"),
        ({"input_names": ["a", "b"]}, "input_names must be 1 different names"),
    ],
)
def test_wrong_arguments_leave_the_old_file(path, options, message):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        mx.onnx.export(nn.Activation("relu"), normal(2), path, **options)
    assert path.read_text() == "old"


def test_a_custom_operator_is_refused_by_name(path):
    @mx.operator.register("not_for_onnx")
    class Described(mx.operator.CustomOpProp):
        pass

    with pytest.raises(mx.MXNetError, match=r"Custom.* at node .*mine"):
        mx.onnx.export(Function(lambda F, x: F.Custom(x, op_type="not_for_onnx", name="mine")), normal(2), path)


def test_without_the_package_the_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(mx.MXNetError, match="`onnx` extra"):
        mx.onnx.export(nn.Activation("relu"), normal(2), path)

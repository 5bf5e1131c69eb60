"""`verify` finds faults that are put into the compiler, and takes no rounding for one."""

import itertools
import json
import re
import secrets

import numpy as np
import pytest

import hybrid as mx
import hybrid_ir as ir
from deploying import exported, lenet, randomised, refusal, succeeds, tools
from graph_helpers import Function, chain, sample
from hybrid._exec import rng
from hybrid.gluon import nn, rnn
from hybrid_codegen import cache, module
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import Load

GRAPH, WEIGHTS, INPUT = "lenet-symbol.json", "lenet-0000.params", "--input=data:2,1,32,32"


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


@pytest.fixture
def change_compiler(monkeypatch, tmp_path):
    """A function to call with each fault that is planted, since no source file shows it to the cache."""
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path / "cache"))

    def change():
        digest = secrets.token_bytes()
        monkeypatch.setattr(cache, "_compiler_digest", lambda: digest)

    return change


@pytest.fixture
def miscompile(monkeypatch, change_compiler):
    """Makes the compiler, but not the interpreter, pass the result of each node that `matches` through `change`."""
    first_pass = module.unfold_small_convolutions

    def install(matches, change, only_with_packed_weights=False):
        def faulty_pass(graph, constant, costs):
            if only_with_packed_weights and not constant:
                return first_pass(graph, constant, costs)
            copies = {x: x for x in graph.inputs}
            for node in graph.nodes:
                results = ir.Node(node.primitive, [copies[x] for x in node.operands], node.label).results
                copies.update(zip(node.results, map(change, results) if matches(node) else results, strict=True))
            updates = {at: copies[x] for at, x in graph.updates.items()}
            return first_pass(ir.Graph(graph.inputs, [copies[x] for x in graph.outputs], updates), constant, costs)

        monkeypatch.setattr(module, "unfold_small_convolutions", faulty_pass)
        change_compiler()

    return install


def node_of(layer, primitive):
    return lambda node: node.label.startswith(layer) and isinstance(node.primitive, primitive)


def operation(op):
    return lambda node: node.primitive == ir.Elementwise(op)


def one_element(position, change):
    return lambda x: ir.where(ir.equal(ir.iota(x.shape), position), change(x), x)


def difference(net, *inputs, **options):
    with pytest.raises(AssertionError, match="first differs") as caught:
        mx.verify(net, *inputs, **options)
    return str(caught.value)


def initialized(net, dtype="float32"):
    net.initialize(mx.init.Xavier())
    net.cast(dtype)
    return net


def convolutions(channels=8):
    layers = []
    for number in range(3):
        layers += nn.Conv2D(channels, 3, padding=1, prefix=f"conv{number}_"), nn.BatchNorm(), nn.Activation("relu")
    return chain(*layers, nn.MaxPool2D(), nn.Dropout(0.3), nn.Dense(5, prefix="dense_"))


class Attention(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed, self.project, self.norm = nn.Embedding(20, 16), nn.Dense(48, flatten=False), nn.LayerNorm()

    def hybrid_forward(self, F, tokens, mask):
        x = self.embed(tokens)
        query, key, value = F.split(self.project(x), 3, axis=2)
        weights = F.softmax(F.batch_dot(query, key, transpose_b=True) + mask)
        y = self.norm(x + F.LeakyReLU(F.batch_dot(weights, value), act_type="gelu"))
        return y, F.argmax(y, axis=2), F.topk(y, k=3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_healthy_networks_pass(dtype):
    tokens, mask = (abs(sample(2, 6)) * 19).floor(), (sample(2, 6, 6) > 0) * -1e4
    assert mx.verify(initialized(Attention(), dtype), tokens.astype(dtype), mask.astype(dtype)) is True
    assert mx.verify(initialized(convolutions(), dtype), sample(2, 3, 8, 8).astype(dtype))


def test_a_recurrent_layer_passes_with_nested_and_numpy_inputs():
    states = [sample(1, 3, 16), sample(1, 3, 16).asnumpy()]
    assert mx.verify(initialized(rnn.LSTM(16)), sample(5, 3, 8), states)


def test_an_ill_conditioned_network_passes_and_one_wrong_element_in_it_is_found(miscompile):
    """Each BatchNorm sees two values, and amplifies rounding."""
    layers = [(nn.Dense(32, prefix=f"dense{number}_"), nn.BatchNorm(), nn.Activation("relu")) for number in range(12)]
    net, data = initialized(chain(*itertools.chain(*layers))), sample(2, 32)
    assert mx.verify(net, data)
    miscompile(node_of("dense0_fwd gradient", ir.Transpose), lambda x: x * 1.05)
    assert "layer dense0_fwd (FullyConnected), in the gradients" in difference(net, data)


def test_a_flat_image_passes(every_width):
    """The gradients are sums of thousands of equal terms, which cancel. How they are grouped depends on the target."""
    layers = nn.Conv2D(8, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(8, 3), nn.GlobalAvgPool2D()
    assert mx.verify(initialized(chain(*layers)), mx.nd.full((4, 3, 128, 128), 0.3))


def test_a_long_sum_of_ordinary_terms_gets_less_room_than_a_flat_one(miscompile):
    miscompile(node_of("dense_", ir.MatMul), one_element(3, lambda x: x + 1e-3))
    net = initialized(nn.Dense(64, prefix="dense_"))
    assert "layer dense_fwd" in difference(net, sample(8, 4096), training=False)


def test_the_rounding_of_equal_values_may_add_up(miscompile):
    net, data = Function(lambda F, x: F.sum(F.sin(x))), mx.nd.array([0.5] * 50_000 + [-0.5] * 50_000)
    miscompile(operation("sin"), lambda x: x + 2**-25)
    assert mx.verify(net, data, training=False)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e8])
def test_winograd_may_spread_an_outlier_but_other_samples_are_checked(value, miscompile):
    net = initialized(chain(nn.Conv2D(64, 3, padding=1, activation="relu", prefix="conv_"), nn.MaxPool2D()))
    data = sample(2, 64, 28, 28)
    data[0, 0, 9, 9] = value
    assert mx.verify(net, data)
    miscompile(node_of("conv_fwd", ir.Conv), one_element(70_000, lambda x: x + 1e4))
    assert "layer conv_fwd (Convolution)" in difference(net, data)


@pytest.mark.parametrize(
    "decide",
    [
        lambda F, y: F.relu(y - 1),
        lambda F, y: F.argmax(y, axis=1),
        lambda F, y: F.topk(y, k=2),
        lambda F, y: F.ceil(y),
        lambda F, y: F.Pooling(y.reshape((1, 1, 2, 4)), kernel=(2, 2), stride=(2, 2)),
    ],
    ids=["relu", "argmax", "topk", "ceil", "pool"],
)
def test_a_tie_may_fall_either_way_but_not_by_more_than_rounding(decide, miscompile):
    net, data = Function(lambda F, x: decide(F, F.exp(x, name="grow"))), mx.nd.zeros((2, 4))
    miscompile(operation("exp"), one_element(5, lambda x: x + 2**-23))
    assert mx.verify(net, data)
    miscompile(operation("exp"), one_element(5, lambda x: x + 0.01))
    assert re.search(r"layer \w*grow \(exp\)", difference(net, data))


@pytest.mark.parametrize("layer", ["conv0_fwd", "conv1_fwd", "conv2_fwd"])
def test_one_wrong_value_is_traced_to_its_layer(layer, miscompile):
    miscompile(node_of(layer, ir.Conv), one_element(70, lambda x: x + 5), only_with_packed_weights=True)
    report = difference(initialized(convolutions()), sample(2, 3, 8, 8))
    assert f"layer {layer} (Convolution), in the values of inference" in report
    assert f"the output of {layer}, of shape (2, 8, 8, 8), differs in 1 of its elements: at (0, 1, 0, 6)" in report
    assert "in the end output 0" in report


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_code_may_round_either_way_but_a_narrow_product_may_not_be_wrong(precision, miscompile):
    """Showing the values inside attention unfuses it, so that the copy's codes are not all the program's."""
    data = sample(16, 64, 32)
    net = mx.optimize(randomised(nn.MultiHeadAttention(32, 1, prefix="attention_"), data), precision)
    assert mx.verify(net, data, training=False)
    if precision == "bfloat16":  # searching one layer takes less time
        net = mx.optimize(randomised(nn.Dense(8, prefix="attention_output_"), data), precision)
    wrong = one_element(3, lambda x: x + x / 100 if x.dtype.kind == "f" else x + 20)
    miscompile(node_of("attention_output_fwd", ir.MatMul), wrong)
    assert "layer attention_output_fwd (FullyConnected), in the values" in difference(net, data, training=False)


def test_gradients_are_searched_from_the_last_layer(miscompile):
    miscompile(node_of(("conv0_fwd", "conv1_fwd"), ir.ConvDataGrad), one_element(70, lambda x: x + 1))
    net, data = initialized(convolutions()), sample(2, 3, 8, 8)
    assert "layer conv1_fwd (Convolution), in the gradients of training" in difference(net, data)
    assert mx.verify(net, data, training=False)


@pytest.mark.parametrize(("primitive", "kind"), [(ir.Conv, "values of inference"), (ir.ConvDataGrad, "gradients")])
def test_a_fault_is_found_in_the_version_that_runs(miscompile, primitive, kind):
    miscompile(
        lambda node: node_of("conv1_fwd", primitive)(node) and ir.sizes_of(node.results[0].type), lambda x: x + 1
    )
    net = initialized(convolutions())
    net.hybridize()
    net(sample(2, 3, 8, 8))
    assert mx.verify(net, sample(2, 3, 8, 8))
    with mx.autograd.record():
        net(sample(2, 3, 8, 8))
    assert f"layer conv1_fwd (Convolution), in the {kind}" in difference(net, sample(3, 3, 8, 8))


def test_a_version_that_does_not_compile_is_inspected_as_the_static_program_that_stands_in(miscompile):
    miscompile(operation("exp"), lambda x: x + 0 * int(x.shape[0]))
    net = Function(lambda F, x: F.exp(x))
    net.hybridize(dynamic={"data": {0: "rows"}})
    with pytest.warns(UserWarning, match="program for one shape"):
        assert "building it for every size raised\n  UndecidedError" in mx.explain(net, sample(3))
        assert mx.verify(net, sample(3)) and mx.profile(net, sample(3), repeats=1).kernels


def test_the_gradient_of_an_input_is_checked(miscompile):
    miscompile(node_of("conv0_fwd", ir.ConvDataGrad), one_element(70, lambda x: x + 1))
    assert "the gradient of data, of shape (2, 3, 8, 8)" in difference(initialized(convolutions()), sample(2, 3, 8, 8))


def test_running_statistics_are_checked(miscompile):
    miscompile(lambda node: node.primitive == ir.constant(0.9, "float32").node.primitive, lambda x: x / 2)
    net = initialized(chain(nn.Dense(4), nn.BatchNorm(prefix="norm_"), nn.Dense(2)))
    report = difference(net, sample(5, 3))
    assert "layer norm_fwd (BatchNorm), in the values of training" in report
    assert "the new value of norm_running_var" in report


def test_a_fault_that_needs_fusion_is_found_with_the_line_that_made_it(monkeypatch, change_compiler):
    lower = maths.elementwise

    def wrong_when_fused(op, operands):
        return lower("cos" if op == "sin" and not isinstance(operands[0], Load) else op, operands)

    monkeypatch.setattr(maths, "elementwise", wrong_when_fused)
    change_compiler()
    assert mx.verify(Function(lambda F, x: F.sin(x)), sample(9), training=False)
    report = difference(Function(lambda F, x: F.tanh(F.sin(x * 3)) + 1), sample(9))
    assert "(sin), in the values" in report
    assert "F.tanh(F.sin(x * 3))" in report


def test_a_fault_in_a_loop_names_the_loop(miscompile):
    miscompile(lambda node: isinstance(node.primitive, ir.Scan), lambda x: x * 2)
    net = Function(lambda F, x: F.contrib.foreach(lambda row, total: (total + row, total + row), -x, x[0])[0] + 1)
    assert "(_foreach)" in difference(net, sample(4, 3))


@pytest.mark.parametrize("change", [lambda x: x * np.nan, lambda x: x + 0.01], ids=["nan", "small"])
def test_neither_nan_nor_huge_values_hide_a_wrong_element(change, miscompile):
    data = mx.nd.array([np.nan, np.inf, 1.5, 60.5, 61.5, 62.5, 63.5])
    miscompile(operation("exp"), one_element(2, change))
    assert "differs in 1 of its elements: at (2,)" in difference(Function(lambda F, x: F.exp(x)), data)


def test_integers_must_be_equal(miscompile):
    miscompile(operation("neg"), lambda x: x + 1)
    report = difference(Function(lambda F, x: F.negative(x)), np.array([2**60]), rtol=0.5)
    assert f"{1 - 2**60} compiled and {-(2**60)} interpreted" in report


def test_tolerances(miscompile):
    net, data = Function(lambda F, x: F.exp(x)), sample(9)
    miscompile(operation("exp"), lambda x: x * 1.001)
    difference(net, data)
    assert mx.verify(net, data, rtol=0.002)
    assert mx.verify(net, data, atol=0.02)
    miscompile(operation("exp"), lambda x: x * 1.00005)
    assert mx.verify(net, data)
    difference(net, data, rtol=0)
    for options in {"rtol": -1}, {"atol": np.nan}:
        with pytest.raises(ValueError, match="tol must be"):
            mx.verify(net, data, **options)


@pytest.mark.parametrize("hybridized", [False, True])
def test_nothing_changes(hybridized):
    net, data = initialized(convolutions()), sample(2, 3, 8, 8)
    net.hybridize(hybridized)
    data.attach_grad()
    with mx.autograd.record():
        net(data).backward()

    def state():
        arrays = [data, *(parameter.data() for parameter in net.collect_params().values())]
        arrays += [array.grad for array in arrays if array.grad is not None]
        return [array.asnumpy().tobytes() for array in arrays], rng.get_state(), net._active

    before = state()
    assert mx.verify(net, data)
    assert state() == before


def test_a_custom_operator_may_draw_random_numbers():
    class Noise(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.scale = mx.nd.random.uniform(shape=in_data[0].shape)
            self.assign(out_data[0], req[0], in_data[0] * self.scale)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.scale)

    @mx.operator.register("verified_noise")
    class NoiseProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Noise()

    before = rng.get_state()
    assert mx.verify(Function(lambda F, x: F.relu(F.Custom(F.tanh(x), op_type="verified_noise"))), sample(50), rtol=0)
    assert rng.get_state() == before


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported(lenet(), "lenet", sample(1, 1, 32, 32))


def test_the_command_passes_with_real_or_made_up_weights(files):
    assert "agrees with the interpreter in inference and training" in succeeds("verify", GRAPH, WEIGHTS, INPUT)
    assert json.loads(succeeds("verify", GRAPH, INPUT, "--json")) == {"difference": None}


def test_the_command_reports_a_difference(files, miscompile):
    miscompile(node_of("conv1_fwd", ir.ConvWeightGrad), one_element(3, lambda x: x + 1))
    status, out, _ = tools("verify", GRAPH, WEIGHTS, INPUT)
    assert (status, "layer conv1_fwd (Convolution), in the gradients of training" in out) == (1, True)
    found = json.loads(tools("verify", GRAPH, WEIGHTS, INPUT, "--json").out)["difference"]
    assert (found["result"], found["wrong"], found["position"]) == ("the gradient of conv1_weight", 1, [0, 0, 0, 3])
    assert found["compiled"] - found["interpreted"] == pytest.approx(1, 1e-3)
    succeeds("verify", GRAPH, WEIGHTS, INPUT, "--no-training")
    succeeds("verify", GRAPH, WEIGHTS, INPUT, "--atol=2")


def test_the_command_takes_real_data(files, miscompile):
    miscompile(node_of("conv0_fwd", ir.Conv), lambda x: ir.minimum(x, 50))
    np.savez("bright.npz", data=sample(2, 1, 32, 32).asnumpy() * 255)
    succeeds("verify", GRAPH, WEIGHTS, INPUT, "--no-training")
    assert tools("verify", GRAPH, WEIGHTS, "--data", "bright.npz").status == 1


def test_the_command_makes_up_a_label_that_only_training_reads(files):
    mx.sym.SoftmaxOutput(mx.sym.BatchNorm(mx.sym.var("data"), name="norm"), name="softmax").save("old-symbol.json")
    names = "arg:norm_gamma", "arg:norm_beta", "aux:norm_moving_mean", "aux:norm_moving_var"
    mx.nd.save("old.params", {name: abs(sample(3)) for name in names})
    assert "agrees" in succeeds("verify", "old-symbol.json", "old.params", "--input=data:4,3")


@pytest.mark.parametrize(
    ("arrays", "options", "reason"),
    [
        ({"arr_0": np.ones(1)}, [], "data.npz must hold arrays that are named"),
        ({"image": np.ones(1)}, [], "has no input 'image'"),
        ({"data": np.ones(1, "longdouble")}, [], "data.npz: 'data' is float128"),
        ({"data": np.ones((1, 1, 32, 32), "float32")}, [INPUT], "unlike its --input"),
        ({"data": np.ones((1, 1, 32, 32), "float32")}, ["--rtol=nan"], "rtol must be"),
    ],
)
def test_the_command_refuses(files, arrays, options, reason):
    np.savez("data.npz", **arrays)
    assert reason in refusal("verify", GRAPH, WEIGHTS, "--data", "data.npz", *options)


def test_the_command_refuses_an_index_out_of_range(files):
    mx.sym.gather_nd(mx.sym.var("table"), mx.sym.var("index")).save("pick-symbol.json")
    np.savez("data.npz", index=np.array([[7]]))
    assert "index 7 is out of bounds" in refusal("verify", "pick-symbol.json", "--input=table:3", "--data=data.npz")

"""What `hybrid.optimize` finds in a block, and what the copy does."""

import copy

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, sym
from hybrid.gluon import nn, rnn
from hybrid.gluon._optimize import optimized_symbol
from onnx_helpers import loaded, parsed
from optimizing import (
    PRECISIONS,
    TOLERANCES,
    Language,
    Residual,
    batches,
    dense_net,
    error,
    normal,
    notes,
    parts,
    precisions,
    products,
    ready,
    same,
    stack,
    tokens,
)

pytestmark = pytest.mark.usefixtures("compiles")
X = normal(6, 32)


class WithWeight(gluon.HybridBlock):
    def __init__(self, function, shape, **options):
        super().__init__()
        self.function, self.weight = function, self.params.get("weight", shape=shape, **options)

    def hybrid_forward(self, F, x, weight):
        return self.function(F, x, weight)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_product_is_narrow_and_the_original_stays_as_it_was(precision, compiles):
    net, calls = ready(dense_net(), X), []
    net.hybridize(dynamic={"data": {0: "batch"}})
    net.register_forward_hook(lambda *_: calls.append(1))
    with autograd.record():
        net(X).backward()
    exact, grad = net(X), net[0].weight.grad().copy()
    small = mx.optimize(net, precision, batches(6, 32))
    assert len(calls) == 2 and type(small) is type(net) and net.precision_report is None
    assert products(small, X) == precisions(small) == [precision] * 3
    assert 0 < error(small(X), exact) < TOLERANCES[precision]
    for parameter in small.collect_params().values():
        parameter.data()[:] = 1
    compiles.clear()
    assert same(net(X), exact) and same(net[0].weight.grad(), grad)
    assert small(X[:3]).shape == (3, 10) and not compiles


def test_float32_gives_a_plain_copy_of_any_block():
    net = ready(dense_net(), X)
    assert error(mx.optimize(net, "float32", [X])(X), net(X)) < 1e-6
    assert error(mx.optimize(mx.optimize(net, "bfloat16"), "float32")(X), net(X)) < 1e-6
    small = mx.optimize(net, "int8")
    plain = mx.optimize(small, "float32")
    assert products(plain, X) == ["float32"] * 3 and same(plain[0].weight.data(), small[0].weight.data())
    assert plain[0].weight.grad().shape == (64, 32) and list(plain.collect_params()) == list(net.collect_params())


def test_only_bfloat16_can_be_optimized_again():
    net = ready(dense_net(), X)
    assert same(mx.optimize(mx.optimize(net, "bfloat16"), "int8")(X), mx.optimize(net, "int8")(X))
    with pytest.raises(mx.MXNetError, match="weight is int8 already"):
        mx.optimize(mx.optimize(net, "int8"), "int4")


def test_layers_keep_their_precision_in_python():
    net = ready(dense_net(nn.Sequential), X)
    small = mx.optimize(net, "int8", batches(6, 32))
    result = small(X)
    small.hybridize(False)
    assert same(small(X), result) and error(result, mx.optimize(small, "float32")(X)) > 1e-4
    small.summary(X)


LAYERS = {
    "dot": (lambda F, x, w: F.dot(x, w), (32, 64)),
    "dot, transposed": (lambda F, x, w: F.dot(x, w, transpose_b=True), (64, 32)),
    "on the left": (lambda F, x, w: F.dot(w, x, transpose_b=True), (64, 32)),
    "matmul of a view": (lambda F, x, w: x @ F.identity(w).transpose(), (64, 32)),
    "reads a shape": (lambda F, x, w: F.dot(x.reshape((2, x.shape[0] // 2, 32)), w), (32, 64)),
}


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("name", LAYERS)
def test_each_spelling_of_a_product_is_a_layer(name, precision):
    net = ready(WithWeight(*LAYERS[name]), X)
    small = mx.optimize(net, precision, batches(6, 32))
    assert products(small, X) == [precision] and error(small(X), net(X)) < TOLERANCES[precision]


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2D(6, 3, layout="NHWC", groups=2), (2, 5, 5, 4)),
        (lambda: nn.Conv1D(6, 3), (2, 3, 9)),
        (lambda: nn.Conv2DTranspose(6, 2), (2, 4, 3, 3)),
        (lambda: nn.Conv2DTranspose(6, 2, groups=2), (2, 4, 3, 3)),
        (lambda: rnn.LSTM(8), (3, 2, 8)),
        (lambda: rnn.GRU(8, bidirectional=True), (3, 2, 8)),
    ],
)
@pytest.mark.filterwarnings("ignore:.* is mostly convolutions")
def test_other_layers_need_no_hybridized_call(make, shape, precision):
    x = normal(*shape)
    net = ready(make(), x)
    for calibration in None, [x]:
        small = mx.optimize(net, precision, calibration)
        assert set(precisions(small)) == {precision} and 0 < error(small(x), net(x)) < TOLERANCES[precision]
    assert set(products(small, x)) == {precision} or (precision == "int8" and isinstance(net, nn.Conv2DTranspose))


def test_a_layer_in_a_loop_is_narrowed():
    def loop(F, x, w):
        return F.contrib.foreach(lambda row, _: (F.dot(row, w), []), x, [])[0]

    net = ready(WithWeight(loop, (32, 8)), X)
    small = mx.optimize(net, "int8", [X])
    assert 0 < error(small(X), net(X)) < 0.05 and small.precision_report.layers[0].error > 0


def test_a_flat_vector_of_recurrent_weights_takes_only_bfloat16():
    data, x = sym.var("data"), normal(3, 2, 4)
    graph = sym.RNN(data, sym.var("flat_parameters"), sym.zeros((1, 2, 8)), state_size=8, num_layers=1, mode="gru")
    net = gluon.SymbolBlock(graph, data)
    net.load_dict({"flat_parameters": normal(336) / 4})
    assert products(mx.optimize(net, "bfloat16", [x]), x) == ["bfloat16"]
    with pytest.raises(mx.MXNetError, match="flat_parameters: several matrices and biases in one vector"):
        mx.optimize(net, "int8")


def test_an_onnx_branch_that_was_not_taken_has_no_error(tmp_path):
    text = """g (float[n, 32] x, bool first) => (y) { y = If(first) <
        then_branch = one () => (float[n, 8] a) { a = MatMul(x, taken) },
        else_branch = other () => (float[n, 8] b) { b = MatMul(x, idle) }> }"""
    net = loaded(parsed(text, taken=normal(32, 8).asnumpy(), idle=normal(32, 8).asnumpy()), tmp_path)
    taken, idle = mx.optimize(net, "int8", [(X, np.array([True]))]).precision_report.layers
    assert taken.error > 0 and (idle.precision, idle.error) == ("int8", None) and "not measured" in idle.note


def test_a_block_that_reads_shapes_is_found_from_its_latest_call():
    net = ready(WithWeight(*LAYERS["reads a shape"]), X)
    with pytest.raises(mx.MXNetError, match=r"no layer that can run in int8\n.*only on calibration data"):
        mx.optimize(net, "int8")
    net.hybridize()
    net(X)
    assert precisions(mx.optimize(net, "int8")) == ["int8"]


def test_int4_leaves_to_int8_what_has_no_groups():
    x = normal(2, 3, 4, 4)
    small = mx.optimize(ready(stack(nn.Conv2D(8, 3), nn.Dense(20), nn.Dense(4)), x), "int4")
    assert products(small, x) == precisions(small) == ["int8", "int4", "int8"]
    assert notes(small) == ["int4 is for matrices", "", "its 20 channels do not divide into groups of 32"]


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (WithWeight(lambda F, x, w: x + w, (1, 32)), "not the weight of a product"),
        (WithWeight(lambda F, x, w: F.dot(F.dot(x, w), w.transpose()), (32, 8)), "sum over different axes"),
        (WithWeight(lambda F, x, w: (x @ w).sum(0), (2, 32, 32)), "a stack of matrices"),
        (WithWeight(lambda F, x, w: F.take(w, x).sum(2), (9, 2)), "short rows"),
        (WithWeight(lambda F, x, w: x @ w, (32, 32), init=mx.init.Constant(np.inf)), "NaN or infinity"),
    ],
)
def test_what_stays_in_float32_is_listed(other, reason, capsys):
    small = mx.optimize(ready(stack(nn.Dense(32), copy.deepcopy(other)), X), "int8")
    assert precisions(small) == ["int8", "float32"] and reason in notes(small)[1] and reason in capsys.readouterr().out


def test_a_sparse_table_keeps_its_gradient_in_bfloat16():
    net = ready(stack(nn.Embedding(48, 32, sparse_grad=True), nn.Dense(4)), tokens(2, 3))
    assert precisions(mx.optimize(net, "bfloat16")) == ["float32", "bfloat16"]
    assert error(mx.optimize(net, "int8")(tokens(2, 3)), net(tokens(2, 3))) < 0.05


def test_a_norms_gain_smooths_a_tied_head_without_data():
    net, x = ready(Language(), tokens(2, 5)), tokens(2, 5)
    net.table.weight.data()[:, 0] *= 0.02
    small = mx.optimize(net, "int8")
    assert len(parts(small, "codes")) == 5 and len(parts(small, "input_scale")) == 1
    assert error(small(x), net(x)) < 0.03


def test_layers_that_read_one_tensor_share_its_scales():
    net = ready(Language(), tokens(2, 5))
    assert len(parts(mx.optimize(net, "int8", [tokens(2, 5)]), "input_scale")) == 3
    net = ready(Residual(), normal(2, 4, 6, 6))
    assert len(parts(mx.optimize(net, "int8", batches(2, 4, 6, 6)), "input_zero_point")) == 3


@pytest.mark.parametrize("name", ["1", "1.weight", "second", "second_weight", "second_fwd"])
def test_exclude_takes_any_name_of_a_layer(name):
    net = ready(stack(nn.Dense(32), nn.Dense(4, prefix="second_")), X)
    small = mx.optimize(net, "int8", exclude=[name])
    assert products(small, X) == ["int8", "float32"] and notes(small) == ["", "excluded"]


def test_a_quantized_weight_reads_as_floats_and_refuses_changes():
    net = ready(dense_net(), X)
    small = mx.optimize(net, "int4")
    weight, before = small[0].weight, small(X)
    assert weight.shape == (64, 32) and error(weight.data(), net[0].weight.data()) < 0.1
    assert {x.grad_req for x in parts(small, "codes")} == {weight.grad_req} == {"null"}
    assert parts(small, "codes")[0].data().shape == (64, 16) and weight.name not in small.collect_params()
    with pytest.raises((mx.MXNetError, ValueError), match=r"read-only|not writable"):
        weight.data()[:] = 0
    with pytest.raises(mx.MXNetError, match="is int4, and takes no floats"):
        weight.set_data(net[0].weight.data())
    with pytest.raises(mx.MXNetError, match="is int4, and takes no floats"):
        gluon.weights.load(small, {name: x.data() for name, x in net._collect_params_with_prefix().items()})
    with pytest.raises(mx.MXNetError, match="is int4, and takes no floats"):
        small.initialize(force_reinit=True)
    with pytest.raises(mx.MXNetError, match="cannot be cast to float16"):
        small.cast("float16")
    small.infer_type(X)
    assert same(small(X), before)


@pytest.mark.parametrize("compiled_step", [False, True])
def test_bfloat16_trains_its_float32_masters(compiled_step):
    net = dense_net()
    net.initialize(mx.init.Xavier())
    net, loss, label = mx.optimize(net, "bfloat16"), gluon.loss.L2Loss(), normal(6, 10)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5})

    def plain_step(data, label):
        with autograd.record():
            losses = loss(net(data), label)
        losses.backward()
        trainer.step(len(data))
        return losses

    step = gluon.TrainStep(net, loss, trainer) if compiled_step else plain_step
    losses = [step(X, label).mean().asscalar() for _ in range(15)]
    assert losses[-1] < losses[0] / 4 and products(net, X) == ["bfloat16"] * 3
    assert (net[0].weight.data().asnumpy().view("uint32") & 0xFFFF).any()


def test_a_float_head_trains_on_a_quantized_body():
    small = mx.optimize(ready(dense_net(), X), "int8", exclude="2")
    step = gluon.TrainStep(small, gluon.loss.L2Loss(), gluon.Trainer(small.collect_params(), "sgd"))
    first, second = (step(X, normal(6, 10)).sum().asscalar() for _ in range(2))
    assert second < first


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_onnx_model_in_stages(precision, tmp_path):
    text = """g (int64[n] ids) => (y) {
        rows = Gather(table, ids)
        turned = Transpose(first)
        hidden = MatMul(rows, turned)
        places = NonZero(ids)
        kept = Gather(hidden, places)
        flat = Flatten<axis = 2>(kept)
        y = Gemm<transB = 1>(flat, second)
    }"""
    shapes = {"table": (48, 32), "first": (64, 32), "second": (8, 64)}
    net = loaded(parsed(text, **{name: normal(*shape).asnumpy() for name, shape in shapes.items()}), tmp_path)
    small = mx.optimize(net, precision, [np.arange(9, dtype="int32"), {"ids": np.arange(20, 48)}])
    ids = nd.array([3, 0, 7], dtype="int64")
    assert precisions(small) == [precision] * 3 and 0 < error(small(ids), net(ids)) < TOLERANCES[precision]
    assert all(layer.error > 0 for layer in small.precision_report.layers)


def test_a_symbol_with_its_arrays():
    graph = sym.SoftmaxOutput(sym.FullyConnected(sym.var("data"), num_hidden=8, name="fc"), name="softmax")
    arrays = {"fc_weight": normal(8, 32) / 4, "fc_bias": normal(8)}
    small, narrow, _ = optimized_symbol(graph, arrays, ["data"], "int8")
    assert sorted(narrow) == ["fc_bias", "fc_weight__codes", "fc_weight__scale"]
    given = {"data": X, "softmax_label": nd.zeros(6)}
    assert 0 < error(small.eval(**given, **narrow)[0], graph.eval(**given, **arrays)[0]) < 0.05


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_symbol_block_can_be_cut_from_an_optimized_block(precision):
    small, data = mx.optimize(ready(dense_net(), X), precision), sym.var("data")
    features = gluon.SymbolBlock(small[:2](data), data, small.collect_params())
    assert products(features, X) == [precision] * 2 and same(features(X), small[:2](X))


def test_bad_arguments_are_refused_by_name():
    net, deferred = ready(dense_net(), X), dense_net()
    deferred.initialize()
    closed = stack(net[0], nn.HybridLambda(lambda F, x: net[1](x)))
    closed.second = net[1]
    for kind, message, block, arguments in [
        (TypeError, "takes a Block, not Symbol", sym.var("x"), {}),
        (ValueError, "precision must be one of", net, {"precision": "float16"}),
        (ValueError, "max_error needs calibration", net, {"max_error": 0.1}),
        (ValueError, "max_error must be a number", net, {"max_error": np.nan, "calibration": [X]}),
        (ValueError, "no layer or weight 'typo'", net, {"exclude": ["typo"]}),
        (TypeError, "exclude must hold the names", net, {"exclude": [net[0]]}),
        (mx.MXNetError, "has no layer that can run in int8", nn.Activation("relu"), {}),
        (mx.MXNetError, "has no values yet", deferred, {}),
        (mx.MXNetError, "has no values yet", deferred, {"precision": "bfloat16", "calibration": [X]}),
        (mx.MXNetError, "still reads the original's", closed, {}),
    ]:
        with pytest.raises(kind, match=message):
            mx.optimize(block, **{"precision": "int8", **arguments})


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x, weight: F.linalg.gemm2(x, weight, transpose_b=True, alpha=2),
        lambda F, x, weight: F.linalg.gemm(weight, x, F.ones((8, 6)), transpose_b=True),
    ],
)
def test_the_products_of_linalg_are_layers(function):
    net = ready(WithWeight(function, (8, 32)), X)
    small = mx.optimize(net, "int8")
    assert products(small, X) == ["int8"] and error(small(X), net(X)) < 0.03


def test_a_quantized_weight_is_shared_or_refused():
    small = mx.optimize(ready(nn.Dense(8), X), "int8")
    assert same(nn.Dense(8, params=small.params)(X), small(X))
    with pytest.raises(mx.MXNetError, match="share its layer's own `params`"):
        nn.Dense(8, params=small.collect_params())

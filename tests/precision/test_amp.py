"""`contrib.amp`, against NumPy's products of numbers that were rounded to bfloat16."""

import math
import pickle
import threading
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import hybrid as mx
from hybrid import autograd, gluon, nd, sym
from hybrid.contrib import amp
from hybrid.gluon import nn


@pytest.fixture(autouse=True)
def _undone():
    mx.random.seed(0)
    yield
    amp._switch(None)


def rounded(x):
    return np.asarray(x).astype(ml_dtypes.bfloat16).astype("float32")


def rand(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).standard_normal(shape))


def dense(units=5, width=8):
    layer = nn.Dense(units, in_units=width, bias_initializer=mx.init.Normal(1))
    layer.initialize(mx.init.Normal(1))
    return layer


def expected(layer, x, cast=rounded):
    return cast(x.asnumpy()) @ cast(layer.weight.data().asnumpy()).T + layer.bias.data().asnumpy()


def assert_close(found, wanted):
    """Rounding to bfloat16 changes a hundred times as much."""
    np.testing.assert_allclose(np.asarray(found), np.asarray(wanted), rtol=1e-5, atol=2e-5)


def module_of(graph, args, x):
    module = mx.mod.Module(graph, label_names=None)
    module.bind([("data", x.shape)], for_training=False)
    module.set_params(args, {})
    return module


def arrays_of(net):
    return {name: parameter.data() for name, parameter in net.collect_params().items()}


def caller(way, layer, x):
    if way == "module":
        return module_of(layer(sym.var("data")), arrays_of(layer), x).predict
    layer.hybridize(way == "hybridized")
    return layer


@pytest.mark.parametrize(("way", "size"), [("eager", 8), ("eager", 256), ("hybridized", 8), ("module", 8)])
def test_the_switch_reaches_programs_that_ran_before_it(compiles, way, size):
    layer, x = dense(size, size), rand(size, size) / size
    call = caller(way, layer, x)
    before = [call(x).asnumpy() for _ in range(2)][-1]
    amp.init("bfloat16")
    assert call(x).dtype == np.float32
    assert_close(call(x), expected(layer, x))
    assert np.abs(call(x).asnumpy() - before).max() > 2e-4
    amp._switch(None)
    np.testing.assert_array_equal(call(x).asnumpy(), before)


def test_it_holds_in_other_threads():
    layer, x, found = dense(), rand(3, 8), []
    amp.init("bfloat16")
    thread = threading.Thread(target=lambda: found.append(layer(x)))
    thread.start()
    thread.join()
    assert_close(found[0], expected(layer, x))


def test_explain_shows_it():
    layer, x = dense(), rand(3, 8)
    layer.hybridize()
    layer(x)
    assert "bfloat16" not in mx.explain(layer, x)
    amp.init("bfloat16")
    assert "bfloat16" in mx.explain(layer, x)


def test_float16_runs_as_bfloat16_and_says_so_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        amp.init()
        amp.init(np.float16)
    assert ["as bfloat16" in str(warning.message) for warning in caught] == [True]
    assert caught[0].filename == __file__
    layer, x = dense(), rand(3, 8)
    assert_close(layer(x), expected(layer, x))


@pytest.mark.parametrize("way", ["eager", "hybridized", "step"])
def test_training_rounds_the_products_and_keeps_float32_weights(compiles, way):
    layer, x, slope = dense(), rand(3, 8), rand(3, 5, seed=1)
    layer.hybridize(way != "eager")
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1})
    fused = gluon.TrainStep(layer, lambda out, label: out * label, trainer)

    def step():
        if way == "step":
            return fused(x, slope)
        with autograd.record():
            loss = layer(x) * slope
        loss.backward()
        return trainer.step(3)

    step()
    amp.init("bfloat16")
    before = layer.weight.data().asnumpy()
    step()
    assert_close(layer.weight.data(), before - rounded(slope.asnumpy()).T @ rounded(x.asnumpy()) / 3)


def test_every_listed_operator_is_narrowed_and_no_other():
    x, image, kernel, state = rand(4, 4), rand(1, 2, 4, 4), rand(2, 2, 3, 3, seed=1), nd.zeros((1, 2, 4))
    options = {"kernel": (3, 3), "num_filter": 2, "no_bias": True}
    calls = {
        "Convolution": lambda cast: nd.Convolution(cast(image), cast(kernel), **options),
        "Deconvolution": lambda cast: nd.Deconvolution(cast(image), cast(kernel), **options),
        "FullyConnected": lambda cast: nd.FullyConnected(cast(x), cast(x), num_hidden=4, no_bias=True),
        "RNN": lambda cast: nd.RNN(
            cast(rand(1, 2, 4)), cast(rand(40)), state, state_size=4, num_layers=1, mode="rnn_relu"
        ),
        "dot": lambda cast: nd.dot(cast(x), cast(x)),
        "Embedding": lambda cast: nd.Embedding(nd.arange(4), cast(x), input_dim=4, output_dim=4),
    }
    narrow = amp.list_lp16_ops("bfloat16")
    assert set(calls) - set(narrow) == set(calls) & set(amp.list_fp32_ops("float16")) == {"dot", "Embedding"}
    assert set(amp.list_lp16_use_fp32_params("bfloat16")) == set(narrow) <= set(calls)
    assert amp.list_lp16_use_fp32_params("bfloat16")["Convolution"] == ["", "", "bias"]
    wanted = {
        name: call((lambda x: nd.array(rounded(x))) if name in narrow else nd.identity) for name, call in calls.items()
    }
    amp.init("bfloat16")
    for name, call in calls.items():
        assert_close(call(nd.identity), wanted[name])


@pytest.mark.parametrize(
    ("choice", "is_narrow"),
    [
        ({"target_precision_ops": ["Convolution"]}, False),
        ({"target_precision_ops": ["FullyConnected"]}, True),
        ({"fp32_ops": ["FullyConnected"]}, False),
        ({"fp32_ops": amp.list_fp32_ops("bfloat16")}, True),
        ({"conditional_fp32_ops": [("FullyConnected", "num_hidden", ["4", "5"])]}, False),
        ({"conditional_fp32_ops": [("FullyConnected", "flatten", ["True"])]}, False),
        ({"conditional_fp32_ops": [("FullyConnected", "num_hidden", ["4"]), ("LeakyReLU", "act_type", ["elu"])]}, True),
    ],
)
def test_the_lists_choose_the_operators(choice, is_narrow):
    layer, x = dense(), rand(3, 8)
    amp.init("bfloat16", **choice)
    assert_close(layer(x), expected(layer, x, rounded if is_narrow else np.asarray))


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"target_dtype": "int8"}, "target_dtype must be"),
        ({"target_precision_ops": ["batch_dot"]}, "batch_dot cannot run in bfloat16"),
        ({"fp32_ops": ["Convolutoin"]}, "fp32_ops: there is no operator 'Convolutoin'"),
        ({"fp32_ops": "RNN"}, "fp32_ops must be a list"),
        ({"fp32_ops": ["RNN"], "target_precision_ops": ["RNN"]}, "RNN is both in"),
        ({"conditional_fp32_ops": [("RNN", "mode", ["lsmt"])]}, "RNN has no attribute 'mode' with"),
        ({"conditional_fp32_ops": ["RNN"]}, "conditional_fp32_ops must hold"),
    ],
)
def test_a_refused_choice_switches_nothing(choice, message):
    with pytest.raises(ValueError, match=message):
        amp.init(**choice)
    layer, x = dense(), rand(3, 8)
    assert_close(layer(x), expected(layer, x, np.asarray))


def test_optimize_measures_against_float32_and_its_layers_keep_their_precision(compiles):
    layer, x = dense(), rand(3, 8)
    in_int8 = mx.optimize(layer, "int8")
    before, error = in_int8(x).asnumpy(), mx.optimize(layer, "bfloat16", [x]).precision_report.output_error
    amp.init("bfloat16")
    np.testing.assert_array_equal(in_int8(x).asnumpy(), before)
    assert mx.optimize(layer, "bfloat16", [x]).precision_report.output_error == error > 0


def test_files_hold_the_float32_model(compiles, tmp_path):
    layer, x = dense(), rand(3, 8)
    layer.hybridize()
    amp.init("bfloat16")
    layer(x)
    files = layer.export(tmp_path / "net")
    mx.onnx.export(layer, x, tmp_path / "net.onnx")
    from_onnx = mx.onnx.load(tmp_path / "net.onnx")
    assert_close(from_onnx(x), expected(layer, x))
    again = from_onnx.export(tmp_path / "again")
    amp._switch(None)
    loaded = [gluon.SymbolBlock.imports(graph, "data", arrays) for graph, arrays in (files, again)]
    for block in from_onnx, *loaded:
        assert_close(block(x), expected(layer, x, np.asarray))


def test_an_onnx_product_is_narrowed_only_if_it_has_a_weight(compiles, tmp_path):
    x, weight = rand(4, 4), rand(4, 4, seed=1).asnumpy()
    nodes = [helper.make_node("MatMul", ["w", "x"], ["layer"]), helper.make_node("MatMul", ["x", "x"], ["square"])]
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, (4, 4)) for name in ("x", "layer", "square")]
    graph = helper.make_graph(nodes, "products", ports[:1], ports[1:], [numpy_helper.from_array(weight, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), tmp_path / "net.onnx")
    net = mx.onnx.load(tmp_path / "net.onnx")
    converted = amp.convert_hybrid_block(net, "bfloat16")(x)
    amp.init("bfloat16")
    for layer, square in converted, net(x):
        assert_close(layer, rounded(weight) @ rounded(x))
        assert_close(square, x.asnumpy() @ x.asnumpy())


def backward(net, x, trainer, factor=1.0):
    with autograd.record(), amp.scale_loss([net(x).astype("float32") * factor], trainer) as scaled:
        autograd.backward(scaled)


@pytest.mark.parametrize("limit", [None, 1e6])
def test_a_step_that_overflows_is_skipped(compiles, limit):
    layer, x = dense(), rand(3, 8)
    amp.init("bfloat16")
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1}, clip_global_norm=limit)
    amp.init_trainer(trainer)
    before = layer.bias.data().asnumpy()
    backward(layer, x, trainer, math.inf)
    with pytest.warns(UserWarning, match="skips this step"):
        trainer.step(3)
    with pytest.warns(UserWarning, match="skips this step"):
        gluon.TrainStep(layer, lambda out: out * math.inf, trainer)(x)
    np.testing.assert_array_equal(layer.bias.data().asnumpy(), before)
    backward(layer, x, trainer)
    assert layer.bias.grad().asnumpy().tolist() == [3] * 5
    trainer.step(3)
    assert_close(layer.bias.data(), before - 1)
    assert trainer.clip_global_norm == (limit or math.inf)


@pytest.mark.parametrize("unscales", [False, True])
@pytest.mark.parametrize("hybridized", [False, True])
def test_weights_in_float16_take_float32_data_and_a_loss_scale_that_adapts(compiles, hybridized, unscales):
    layer, x = nn.Dense(2), nd.ones((4, 3))
    layer.cast("float16")
    layer.initialize(mx.init.Zero())
    layer.hybridize(hybridized)
    amp.init("bfloat16")
    options = {"learning_rate": 1, "rescale_grad": 0.5, "multi_precision": True}
    amp.init_trainer(trainer := gluon.Trainer(layer.collect_params(), "sgd", options))
    trainer._amp_loss_scaler._scale_seq_len, scales = 2, []
    with pytest.warns(UserWarning, match="skips this step"):
        for _ in range(5):
            backward(layer, x, trainer)
            if unscales:
                amp.unscale(trainer)
                assert layer.bias.grad().asnumpy()[0] in (2, math.inf)
            trainer.step(4)
            scales.append(trainer._amp_loss_scaler.loss_scale)
    # A gradient is four times the scale, and 2**16 overflows.
    assert scales == [2**15, 2**14, 2**13, 2**13, 2**14]
    assert layer.bias.data().asnumpy().tolist() == [-1, -1]
    assert pickle.loads(pickle.dumps(trainer))._amp_loss_scaler.loss_scale == 2**14


def test_a_trainer_must_be_readied_in_order():
    trainer = gluon.Trainer(dense().collect_params(), "sgd")
    with pytest.raises(RuntimeError, match=r"call amp.init\(\)"):
        amp.init_trainer(trainer)
    amp.init("bfloat16")
    with pytest.raises(RuntimeError, match=r"call amp\.init_trainer"):
        amp.unscale(trainer)
    with pytest.raises(TypeError, match="must be a Trainer"):
        amp.init_trainer(trainer.optimizer)


def two_layers():
    net = nn.HybridSequential()
    net.add(dense(8), dense())
    return net


def in_two_precisions(net, x):
    return expected(net[1], nd.array(expected(net[0], x)), np.asarray)


@pytest.mark.parametrize("cast", [False, True])
def test_a_converted_model_needs_no_switch_and_survives_a_checkpoint(compiles, tmp_path, cast):
    net, x = two_layers(), rand(3, 8)
    plain, arrays = net(sym.var("data")), arrays_of(net)
    model = amp.convert_model(plain, arrays, {}, "bfloat16", excluded_sym_names=[plain.name], cast_optional_params=cast)
    assert model[0].list_arguments() == plain.list_arguments()
    mx.model.save_checkpoint(tmp_path / "net", 0, *model)
    for graph, args, _ in model, mx.model.load_checkpoint(tmp_path / "net", 0):
        assert_close(module_of(graph, args, x).predict(x), in_two_precisions(net, x))
    assert_close(module_of(plain, arrays, x).predict(x), net(x))
    assert amp.convert_symbol(model[0], "bfloat16").tojson().count("amp_cast") == 2


@pytest.mark.parametrize("cast", [False, True])
def test_float16_gets_mxnets_casts(compiles, cast):
    net, x = two_layers(), rand(3, 8)
    net.hybridize()
    net(x)
    converted = amp.convert_hybrid_block(net, excluded_sym_names=[f"{net[1].name}_fwd"], cast_optional_params=cast)
    narrow = {name for name, parameter in converted.params.items() if np.dtype(parameter.dtype) == "float16"}
    assert narrow == (set(net[0].params) if cast else set())
    net[0].cast("float16")
    np.testing.assert_array_equal(
        converted(x).asnumpy(), net[1](net[0](x.astype("float16")).astype("float32")).asnumpy()
    )


def test_a_converted_block_is_a_symbol_block_with_its_own_weights(compiles, tmp_path):
    net, x = two_layers(), rand(3, 8)
    net.hybridize()
    with pytest.raises(RuntimeError, match=r"call hybridize\(\), and then"):
        amp.convert_hybrid_block(net, "bfloat16")
    net(x)
    with pytest.warns(UserWarning, match="excluded_sym_names: there is no node named conv0"):
        converted = amp.convert_hybrid_block(net, "bfloat16", excluded_sym_names=[f"{net[1].name}_fwd", "conv0"])
    wanted = in_two_precisions(net, x)
    net[0].weight.data()[:] = 0
    graph, arrays = converted.export(tmp_path / "net", remove_amp_cast=False)
    assert isinstance(converted, gluon.SymbolBlock)
    for block in converted, gluon.SymbolBlock.imports(graph, "data", arrays):
        assert_close(block(x), wanted)

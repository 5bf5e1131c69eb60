"""`contrib.quantization`, called as MXNet's scripts call it."""

import json
import logging
import subprocess
import sys

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd, sym
from hybrid.contrib.quantization import quantize_model, quantize_model_mkldnn, quantize_net, quantize_net_v2
from hybrid.gluon import nn

IMAGES = np.random.default_rng(0).standard_normal((12, 4, 6, 6)).astype("float32")
LABELS = np.arange(12, dtype="int32") % 5
SHAPES = [mx.io.DataDesc("data", (4, 4, 6, 6))]


@pytest.fixture
def net():
    mx.random.seed(0)
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(8, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Flatten(), nn.Dense(5))
    net.initialize(mx.init.Xavier())
    return net


@pytest.fixture
def model(net):
    net(nd.array(IMAGES[:1]))
    graph = sym.SoftmaxOutput(net(sym.var("data")), name="softmax")
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    states = {name: arrays.pop(name) for name in graph.list_auxiliary_states()}
    return graph, arrays, states


def loader():
    return gluon.data.DataLoader(gluon.data.ArrayDataset(IMAGES, LABELS), batch_size=4)


def iterator(labels=LABELS):
    return mx.io.NDArrayIter(IMAGES, labels, batch_size=4)


def assert_near(found, exact):
    """As near as int8 comes, and no nearer."""
    assert 1e-5 < np.linalg.norm(found.asnumpy() - exact.asnumpy()) / np.linalg.norm(exact.asnumpy()) < 0.03


def float_weights(names):
    return {name for name in names if name.endswith("_weight")}


def predict(graph, args, states):
    module = mx.mod.Module(graph, context=mx.cpu())
    module.bind(iterator().provide_data, iterator().provide_label, for_training=False)
    module.set_params(args, states)
    return module.predict(iterator())


def test_a_quantized_model_binds_saves_and_loads_onto_the_int8_kernels(model, tmp_path, caplog):
    graph, args, states = model
    before = {name: array.asnumpy() for name, array in args.items()}
    with caplog.at_level(logging.INFO):
        fused = graph.get_backend_symbol("MKLDNN_QUANTIZE")
        quantized = quantize_model(fused, args, states, ctx=mx.cpu(), calib_data=iterator(), logger=logging)
    assert "net_conv0_weight" in caplog.text and "error of the output" in caplog.text
    assert args.keys() == before.keys() and all(np.array_equal(args[name].asnumpy(), before[name]) for name in args)
    assert quantized[2].keys() == states.keys() and not float_weights(quantized[1])
    assert_near(found := predict(*quantized), predict(*model))

    mx.model.save_checkpoint(tmp_path / "net", 0, quantized[0].get_backend_symbol("MKLDNN_QUANTIZE"), *quantized[1:])
    loaded = mx.model.load_checkpoint(tmp_path / "net", 0)
    np.testing.assert_array_equal(predict(*loaded).asnumpy(), found.asnumpy())
    executor = loaded[0].simple_bind(mx.cpu(), grad_req="null", data=(4, 4, 6, 6))
    executor.copy_params_from(*loaded[1:])
    np.testing.assert_array_equal(executor.forward(data=IMAGES[:4])[0].asnumpy(), found[:4].asnumpy())
    files = tmp_path / "net-symbol.json", ["data", "softmax_label"], tmp_path / "net-0000.params"
    assert "int8" in mx.explain(gluon.SymbolBlock.imports(*files), IMAGES[:4], nd.zeros(4))


@pytest.mark.parametrize(
    "options",
    [
        {"calib_mode": "none"},
        {"calib_mode": "naive", "calib_data": None, "label_names": None, "quantized_dtype": "auto"},
    ],
)
def test_a_model_needs_neither_labels_nor_calibration(compiles, model, options):
    options = options | {"calib_data": iterator(None)} if "calib_data" in options else options
    assert_near(predict(*quantize_model_mkldnn(*model, **options)), predict(*model))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"excluded_sym_names": ["net_conv0_fwd", "net_flatten0_flatten0"]}, {"net_conv0_weight"}),
        ({"excluded_op_names": ["FullyConnected", "Pooling"]}, {"net_dense0_weight"}),
        ({"excluded_op_names": ["_sg_mkldnn_conv"]}, {"net_conv0_weight"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.* is mostly convolutions")
def test_a_model_keeps_what_is_excluded(compiles, model, options, kept):
    assert float_weights(quantize_model(*model, calib_mode="none", **options)[1]) == kept


def test_an_exclusion_that_finds_nothing_warns(compiles, model):
    with pytest.warns(UserWarning, match="excluded_sym_names: there is no node named conv0"):
        quantize_model(*model, calib_mode="none", excluded_sym_names=["conv0"])
    with pytest.warns(UserWarning, match="excluded_op_names: there is no operator named Conv2D"):
        quantize_model(*model, calib_mode="none", excluded_op_names=["Conv2D"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calib_data": None}, "calib_mode='entropy' needs calib_data"),
        ({"calib_mode": "customize"}, "calib_mode must be one of"),
        ({"quantized_dtype": "int4"}, "quantized_dtype must be one of"),
        ({"quantize_mode": "fast"}, "quantize_mode must be one of"),
        ({"quantize_granularity": "row"}, "quantize_granularity must be one of"),
        ({"num_calib_examples": 0}, "num_calib_examples must be"),
        ({"excluded_sym_names": "net_conv0_fwd"}, "excluded_sym_names must be a list"),
        ({"data_names": ["image"]}, "the graph has no input 'image'"),
        ({"aux_params": {}}, "'net_batchnorm0_running_mean' is in neither"),
        ({"calib_data": mx.io.NDArrayIter({"image": IMAGES})}, r"calib_data provides \['image'\]"),
        ({"calib_data": []}, "calib_data holds no batch"),
    ],
)
def test_bad_arguments_are_refused_by_name(model, options, message):
    given = dict(zip(("sym", "arg_params", "aux_params"), model, strict=True), calib_data=iterator())
    with pytest.raises(ValueError, match=message):
        quantize_model(**given | options)


@pytest.mark.parametrize("source", [loader, iterator])
def test_a_quantized_net_is_what_optimize_gives_and_exports_at_once(compiles, net, source, tmp_path):
    quantized = quantize_net(net, calib_data=source(), calib_mode="naive", ctx=mx.cpu())
    assert isinstance(quantized, gluon.SymbolBlock)
    graph, arrays = quantized.export(tmp_path / "net", epoch=0)
    quantized.hybridize(static_alloc=True, static_shape=True)
    x = nd.array(IMAGES[:7])
    assert_near(quantized(x), net(x))
    for other in gluon.SymbolBlock.imports(graph, ["data"], arrays), mx.optimize(net, "int8", loader()):
        np.testing.assert_array_equal(other(x).asnumpy(), quantized(x).asnumpy())


@pytest.mark.parametrize(("limit", "batches"), [(4, 1), (5, 2), (None, 3)])
def test_calibration_stops_at_the_batch_that_completes_the_examples(compiles, net, limit, batches):
    source = iter(loader())
    quantize_net_v2(net, calib_data=source, calib_mode="entropy", num_calib_examples=limit)
    assert len(list(source)) == 3 - batches


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, set()),
        ({"exclude_layers": ["net_dense0_fwd"]}, {"net_dense0_weight"}),
        ({"exclude_layers_match": ["conv", "concat"]}, {"net_conv0_weight"}),
        ({"exclude_operators": ["Convolution"], "quantize_granularity": "channel-wise"}, {"net_conv0_weight"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.* is mostly convolutions")
def test_a_net_keeps_what_is_excluded(compiles, net, options, kept):
    quantized = quantize_net_v2(net, data_shapes=SHAPES, **options)
    assert float_weights(quantized.collect_params()) == kept
    assert_near(quantized(nd.array(IMAGES)), net(nd.array(IMAGES)))


class Pair(nn.Dense):
    def hybrid_forward(self, F, x, y, weight, bias):
        return super().hybrid_forward(F, x + y, weight, bias)


class Detector(gluon.HybridBlock):
    """As GluonCV's, it takes its targets only in training."""

    def __init__(self):
        super().__init__()
        self.head = nn.Dense(3)

    def hybrid_forward(self, F, x, *targets):
        if targets:
            raise TypeError("inference takes one input")
        return self.head(x)


@pytest.mark.parametrize(("make", "count"), [(lambda: Pair(3), 2), (Detector, 1)])
def test_a_loaders_labels_are_no_inputs(compiles, make, count):
    mx.random.seed(0)
    (net := make()).initialize()
    inputs = [nd.array(IMAGES), nd.array(IMAGES[::-1] * 2, dtype="int32")][:count]
    quantized = quantize_net(net, calib_data=[(*inputs, LABELS)], calib_mode="naive")
    inputs = [x.astype("float32") for x in inputs]
    assert_near(quantized(*inputs), net(*inputs))


def test_a_recurrent_layer_is_quantized(compiles):
    mx.random.seed(0)
    net, x = nn.HybridSequential(), nd.array(IMAGES[0])
    net.add(gluon.rnn.LSTM(8))
    net.initialize()
    quantized = quantize_net(net, data_shapes=[("data", x.shape)])
    assert not float_weights(quantized.collect_params())
    assert_near(quantized(x), net(x))


def test_the_clips_of_a_video_are_samples(compiles, net):
    x = nd.array(IMAGES)
    assert_near(quantize_net(net, calib_data=[(x.reshape(6, 2, 4, 6, 6), LABELS[:6])], calib_mode="naive")(x), net(x))


def test_a_net_refuses_what_it_cannot_honour(net):
    with pytest.raises(ValueError, match="give data_shapes or calib_data"):
        quantize_net(net)
    with pytest.raises(ValueError, match="LayerOutputCollector is not supported"):
        quantize_net_v2(net, data_shapes=SHAPES, LayerOutputCollector=object())
    with pytest.raises(ValueError, match="data_shapes must be a list of"):
        quantize_net(net, data_shapes=[(4, 4, 6, 6)])
    with pytest.raises(mx.MXNetError, match="gpu"):
        quantize_net(net, data_shapes=SHAPES, ctx=mx.gpu())
    with pytest.raises(mx.MXNetError, match="no backend 'TensorRT'"):
        sym.var("data").get_backend_symbol("TensorRT")


@pytest.mark.parametrize("operator", ["_contrib_quantize_v2", "_sg_mkldnn_conv"])
def test_a_graph_that_mxnet_quantized_points_to_optimize(operator):
    graph = json.loads(sym.relu(sym.var("data")).tojson())
    graph["nodes"][1]["op"] = operator
    with pytest.raises(mx.MXNetError, match=f"{operator}.*float32 model.*hybrid.optimize"):
        sym.load_json(json.dumps(graph))


def test_scripts_import_both_modules_as_mxnets():
    script = (
        "import hybrid.compat; hybrid.compat.install()\n"
        "from mxnet.contrib import amp\n"
        "from mxnet.contrib.quantization import *\n"
        "assert amp.init and quantize_net and os.path and logging.info"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

"""`onnx.export` of blocks in bfloat16, int8 and int4: the same numbers, from weights that stay narrow."""

import numpy as np
import onnx
import pytest

import hybrid as mx
import hybrid_ir as ir
from compiling import normal
from export_checks import assert_agree, check_block, graph_runner, interpreted, leaves
from hybrid import nd
from hybrid._onnx.write import saving
from hybrid.gluon import nn
from onnx_helpers import run


@pytest.fixture
def path(tmp_path, compiles):
    mx.random.seed(0)
    return tmp_path / "model.onnx"


def built(example, *layers):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.Xavier())
    net(example)
    return net


def images(count, side=8):
    return nd.array(normal(count, 16, side, side))


def tokens(count, length):
    return nd.array(np.random.default_rng(count).integers(0, 90, (count, length)), dtype="int32")


def convolutional():
    first = [nn.Conv2D(32, 3, padding=1, activation="relu"), nn.MaxPool2D(3, 2, 1)]
    grouped = [nn.Conv2D(32, 3, padding=1, groups=32), nn.Conv2D(64, 1, groups=2), nn.Conv2DTranspose(32, 2, 2)]
    return built(images(1), *first, *grouped, nn.GlobalAvgPool2D(), nn.Dense(64))


def textual():
    dense = [nn.Dense(128, "relu", flatten=False), nn.Dense(64, flatten=False)]
    return built(tokens(1, 2), nn.Embedding(90, 64), *dense)


def bits_of_each_weight(path, net):
    stored = sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)
    return 8 * stored / sum(parameter.data().size for parameter in net.collect_params().values())


@pytest.mark.parametrize(
    ("precision", "calibration", "bits"), [("bfloat16", None, 17), ("int8", None, 11), ("int8", [images(4)], 11)]
)
def test_a_convolutional_network(path, precision, calibration, bits):
    net = convolutional()
    narrow, calls = mx.optimize(net, precision, calibration=calibration), [(images(2),), (images(3, 5),)]
    counts = check_block(path, narrow, calls, {"data": {0: "batch", 2: "side", 3: "side"}}, opset=13)
    assert bits_of_each_weight(path, net) < bits
    assert counts["Conv" if precision == "bfloat16" else "ConvInteger"] == 3 and counts["MaxPool"] == 1
    assert_agree(run(mx.onnx.load(path), leaves(calls[1])), leaves(narrow(*calls[1])))


@pytest.mark.parametrize(("precision", "bits", "products"), [("bfloat16", 17, 0), ("int8", 11, 2), ("int4", 8, 4)])
def test_a_network_for_text(path, precision, bits, products):
    net = textual()
    calls = [(tokens(2, 3),), (tokens(1, 5),)]
    counts = check_block(path, mx.optimize(net, precision), calls, {"data": {0: "batch", 1: "length"}})
    assert bits_of_each_weight(path, net) < bits
    assert counts["MatMulInteger"] == products


def test_weights_in_bfloat16_as_external_data(path, monkeypatch):
    monkeypatch.setattr(saving, "_MAX_FILE_BYTES", 0)
    check_block(path, mx.optimize(built(images(1), nn.Dense(8)), "bfloat16"), [(images(2),)])
    assert path.with_suffix(".onnx.data").stat().st_size == 2 * 8 * 1024


def test_a_weight_that_is_also_read_whole_stays_in_float32(path):
    class Both(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(8, 8), init="normal")

        def hybrid_forward(self, F, x, weight):
            return F.dot(x, F._internal._bfloat16_weight(weight)), weight.transpose() * 1000

    net = Both()
    net.initialize()
    net.hybridize()
    check_block(path, net, [(nd.array(normal(2, 8)),)])


def test_the_largest_codes_do_not_saturate(path):
    a, b = ir.placeholder((3, 64), "uint8"), ir.placeholder((64, 5), "int8")
    codes, multipliers = ir.placeholder((64, 256), "int8"), ir.placeholder((2, 256), "int8")
    products = [ir.integer_product(ir.MatMul(), a, b), ir.GroupedMatMul()(a, codes, multipliers)]
    graph = ir.Graph([a, b, codes, multipliers], products)
    every = np.tile(np.arange(-128, 128, dtype="int8"), (2, 1))
    arrays = [np.full(a.shape, 255, "uint8"), np.full(b.shape, -128, "int8"), np.full(codes.shape, -8, "int8"), every]
    assert_agree(graph_runner(path, graph)(*arrays), interpreted(graph, arrays))

"""Optimized blocks in files: parameters, exported graphs, checkpoints and pickles."""

import copy
import functools
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd
from hybrid.gluon import nn, rnn
from onnx_helpers import loaded, parsed
from optimizing import (
    PRECISIONS,
    Language,
    Residual,
    dense_net,
    error,
    normal,
    parts,
    products,
    ready,
    same,
    stack,
    tokens,
)

pytestmark = pytest.mark.usefixtures("compiles")
X = normal(6, 32)
NETS = {
    "residual": (Residual, normal(2, 4, 6, 6)),
    "language": (Language, tokens(2, 5)),
    "recurrent": (lambda: stack(rnn.LSTM(8), nn.Dense(3), kind=nn.Sequential), normal(3, 2, 32)),
}


CASES = [("residual", "bfloat16"), ("residual", "int8"), ("language", "int8"), ("language", "int4")]


@functools.cache
def optimized(name, precision):
    make, x = NETS[name]
    return mx.optimize(ready(make(), x), precision, [x]), make, x


@pytest.mark.parametrize(("name", "precision"), [*CASES, ("recurrent", "int4")])
def test_parameters_bring_their_precision_to_a_fresh_block(name, precision, tmp_path):
    small, make, x = optimized(name, precision)
    for file, deduplicate in ("net.params", False), ("net.safetensors", True):
        small.save_parameters(tmp_path / file, deduplicate)
        fresh = make()
        fresh.load_parameters(tmp_path / file)
        assert same(fresh(x), small(x)) and len(fresh.collect_params().keys()) == len(small.collect_params().keys())
    for twin in copy.deepcopy(small), pickle.loads(pickle.dumps(small)):
        assert same(twin(x), small(x)) and twin.precision_report == small.precision_report


@pytest.mark.parametrize(("precision", "share"), [("bfloat16", 0.51), ("int8", 0.27), ("int4", 0.15)])
def test_files_are_small(precision, share, tmp_path):
    net, x = stack(nn.Embedding(300, 256), nn.Dense(256, flatten=False)), tokens(1, 2)
    ready(net, x).save_parameters(tmp_path / "float")
    small = mx.optimize(net, precision)
    small(x)
    small.save_parameters(tmp_path / "small")
    graph, arrays = small.export(tmp_path / "net")
    gluon.SymbolBlock.imports(graph, "data", arrays).save_parameters(tmp_path / "imported")
    for file in tmp_path / "small", arrays, tmp_path / "imported":
        assert os.path.getsize(file) < share * os.path.getsize(tmp_path / "float")


def test_a_file_decides_the_precision_of_a_block_that_has_run(tmp_path):
    net = ready(dense_net(), X)
    parent = stack(mx.optimize(net, "int4"))
    parent.hybridize()
    for precision, exclude in ("int8", "1"), ("bfloat16", "0"), ("int4", ()):
        parent(X)
        saved = mx.optimize(net, precision, exclude=exclude)
        saved.save(tmp_path / "net")
        parent[0].load_parameters(tmp_path / "net-model.params")
        assert same(parent(X), saved(X)) and parent[0].precision_report is None
    fresh = dense_net()
    fresh.load(tmp_path / "net")
    assert same(fresh(X), saved(X))


def test_a_float32_file_gives_masters_but_no_codes(tmp_path):
    net = ready(dense_net(), X)
    net.save_parameters(tmp_path / "net")
    rounded = mx.optimize(dense_net(), "bfloat16")
    rounded.load_parameters(tmp_path / "net")
    assert same(rounded(X), mx.optimize(net, "bfloat16")(X))
    with pytest.raises(mx.MXNetError, match="is int8, and takes no floats"):
        mx.optimize(net, "int8").load_parameters(tmp_path / "net")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("2.weight__precision", lambda x: x + 1, "marked in version 2"),
        ("2.weight__precision", lambda x: x[:2], "mark of its precision is damaged"),
        ("2.weight__precision", lambda x: nd.array([1, 8, 0, 5], dtype="int32"), "must be two axes"),
        ("2.weight__precision", lambda x: nd.array([1, 4, 0, 1], dtype="int32"), "needs the parts"),
        ("2.weight__precision", None, "it lacks '2.weight'"),
        ("2.weight__scale", None, "needs the parts codes, scale"),
        ("2.weight__scale", lambda x: x[:3], "scale of a quantized weight must be"),
        ("2.weight__scale", lambda x: x * np.nan, "positive and finite"),
        ("2.weight__input_scale", lambda x: x.tile(2), "its input_scale has 64 channels"),
        ("2.weight__codes", lambda x: x.astype("float32"), "codes of a quantized weight must be int8"),
        ("2.weight__codes", lambda x: x * 0 + 127, "its codes are too large"),
        ("2.bias", lambda x: x[:3], "does not fit"),
    ],
)
def test_a_damaged_file_changes_nothing(name, change, message, tmp_path):
    net = ready(dense_net(), X)
    mx.optimize(net, "int8", [X]).save_parameters(tmp_path / "net")
    arrays, before = nd.load(tmp_path / "net"), net(X)
    old = arrays.pop(name)
    nd.save(tmp_path / "net", arrays | ({name: change(old)} if change else {}))
    with pytest.raises(mx.MXNetError, match=f"cannot load .*net: .*{message}"):
        net.load_parameters(tmp_path / "net")
    assert same(net(X), before)


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_an_exported_graph_is_narrow_here_and_float32_in_mxnet(name, precision, tmp_path):
    small, make, x = optimized(name, precision)
    result, (graph, arrays) = small(x), small.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(graph, "data", arrays)
    assert same(imported(x), result) and products(imported, x) == products(small, x)
    assert {part.grad_req for part in parts(imported, "scale")} <= {"null"}
    # MXNet ignores the marks.
    content = json.loads(Path(graph).read_text())
    for node in content["nodes"]:
        node.get("attrs", {}).pop("__stands_for__", None)
    Path(graph).write_text(json.dumps(content))
    small.save_parameters(tmp_path / "rounded")
    rounded = make()
    rounded.load_parameters(tmp_path / "rounded")
    assert error(gluon.SymbolBlock.imports(graph, "data", arrays)(x), mx.optimize(rounded, "float32")(x)) < 1e-5


def test_an_exported_file_whose_codes_could_saturate_is_refused(compiles, tmp_path):
    small = mx.optimize(ready(dense_net(), X), "int8")
    small(X)
    graph, path = small.export(tmp_path / "net")
    arrays = mx.nd.load(path)
    next(array for name, array in arrays.items() if name.endswith("__codes"))[:] = 127
    mx.nd.save(path, arrays)
    with pytest.raises(mx.MXNetError, match=r"net-0000\.params: .*__codes: .* might saturate"):
        gluon.SymbolBlock.imports(graph, "data", path)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_onnx_block_saves_and_exports_without_a_call(precision, tmp_path):
    text = "g (float[n, 32] x) => (y) { h = MatMul(x, first) \n r = Relu(h) \n y = Gemm<transB = 1>(r, second) }"
    model = parsed(text, first=normal(32, 64).asnumpy(), second=normal(8, 64).asnumpy())
    small, fresh = mx.optimize(loaded(model, tmp_path), precision, [X]), loaded(model, tmp_path)
    graph, arrays = small.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(graph, "x", arrays)
    assert products(imported, X) == [precision] * 2 and same(imported(X), small(X))
    small.save_parameters(tmp_path / "net")
    fresh.load_parameters(tmp_path / "net")
    assert same(fresh(X), small(X))
    if precision != "bfloat16":
        with pytest.raises(mx.MXNetError, match="optimized already"):
            mx.optimize(imported, "int8")


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_checkpoint_keeps_masters_and_codes(precision, tmp_path):
    net = ready(dense_net(), X)
    small = mx.optimize(net, precision)
    mx.checkpoint.save(tmp_path / "run", small, gluon.Trainer(small.collect_params(), "adam"))
    net.initialize(force_reinit=True)
    other = mx.optimize(net, precision)
    mx.checkpoint.load(tmp_path / "run", other, gluon.Trainer(other.collect_params(), "adam"))
    assert same(other[0].weight.data(), small[0].weight.data()) and same(other(X), small(X))


def test_a_file_of_version_1_still_loads():
    """It has a static and a dynamic convolution, a smoothed matrix in int4, and one in bfloat16."""
    net = stack(nn.Conv2D(4, 3), nn.Conv2D(8, 1), nn.Dense(4), nn.Dense(2))
    net.load_parameters(Path(__file__).with_name("version_1.params"))
    x = nd.arange(48).sin().reshape((1, 3, 4, 4))
    assert products(net, x) == ["int8", "int8", "int4", "bfloat16"]
    assert net(x).asnumpy()[0] == pytest.approx([0.0005, 0.9563], abs=2e-3)

"""`--precision` and `--calibration`, and what `inspect` says of narrow weights."""

import json
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from deploying import exported, randomised, refusal, succeeds, tools
from graph_helpers import assert_same, chain, sample
from hybrid.gluon import nn
from hybrid_tools.calibration import read_calls
from hybrid_tools.inputs import parse_one_signature

FILES = "net-symbol.json", "net-0000.params", "--input=data:2,32"
TWO_INPUTS = parse_one_signature(["ids:2,length:int32", "mask:2,length"])


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block = randomised(chain(nn.Dense(32, prefix="first_"), nn.Dense(32, prefix="second_")), sample(2, 32))
    exported(block, "net", sample(2, 32))
    np.savez("data.npz", sample(4, 32).asnumpy())
    return block


def calls_in(folder, arrays, inputs=TWO_INPUTS):
    np.savez(folder / "data.npz", **arrays)
    return read_calls(folder / "data.npz", inputs)


def test_compile_gives_what_optimize_does(net):
    status, out, _ = tools("compile", *FILES, "--precision=int8", "--calibration=data.npz", "-o", "net.so")
    narrow = mx.optimize(net, "int8", [sample(4, 32)[:2], sample(4, 32)[2:]])
    assert (status, out.strip()) == (0, str(narrow.precision_report))
    assert_same(mx.deploy.load("net.so")(sample(2, 32)), narrow(sample(2, 32)))


def test_max_error_keeps_layers_in_a_higher_precision(net):
    options = "--precision=int8", "--calibration=data.npz", "--max-error=0"
    assert tools("compile", *FILES, *options, "-o", "net.so").status == 0
    assert_same(mx.deploy.load("net.so")(sample(2, 32)), net(sample(2, 32)))


def test_an_onnx_file_is_converted_explained_and_verified(net):
    pytest.importorskip("onnx")
    succeeds("convert", "net-symbol.json", "net.onnx", "--input=data:batch,32")
    options = "--input=data:2,32", "--precision=int8"
    assert "matmul in int8 (" in succeeds("explain", "net.onnx", *options)
    assert "agrees" in succeeds("verify", "net.onnx", *options, "--no-training")
    succeeds("convert", "net.onnx", "small-symbol.json", *options)
    assert "precision: 2 weights in int8" in succeeds("inspect", "small-symbol.json")


def test_a_label_that_only_training_reads_needs_no_calibration_data(net):
    mx.sym.SoftmaxOutput(mx.sym.load(FILES[0]), name="softmax").save(FILES[0])
    status, out, err = tools("profile", *FILES, "--precision=int8", "--calibration=data.npz", "--json", "--repeats=1")
    assert (status, "error of the output" in err) == (0, True)
    assert any("in int8" in kernel["name"] for kernel in json.loads(out)["kernels"])


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_inspect_shows_narrow_weights(net, precision):
    succeeds("convert", FILES[0], "small-symbol.json", FILES[2], "--precision", precision, "--exclude=first_weight")
    mx.optimize(net, precision).save_parameters("saved.params")
    assert f"precision: 2 weights in {precision}" in succeeds("inspect", "saved.params")
    plain, small = (json.loads(succeeds("inspect", x, FILES[2], "--json")) for x in (FILES[0], "small-symbol.json"))
    assert small["narrow_weights"] == {"second_weight": precision}
    for key in "parameters", "flops", "output_bytes":
        assert small["totals"][key] == plain["totals"][key]
    assert small["totals"]["parameter_bytes"] < 0.8 * plain["totals"]["parameter_bytes"]


def test_samples_are_cut_into_the_inputs_batches(tmp_path):
    ids = np.arange(9).reshape(3, 3)
    calls = calls_in(tmp_path, {"mask": ids > 1, "ids": ids})
    assert [call["ids"][:, 0].tolist() for call in calls] == [[0, 3], [6, 0]]
    assert [(name, array.dtype) for name, array in calls[0].items()] == [("ids", "int32"), ("mask", "float32")]
    whole = calls_in(tmp_path, {"any name": np.ones((4, 5, 3))}, parse_one_signature(["x:batch,3"]))
    assert [call["x"].shape for call in whole] == [(5, 3)] * 4


def test_calls_may_differ_in_shape(tmp_path):
    short, long = np.ones((1, 2)), np.ones((3, 5))
    calls = calls_in(tmp_path, {"10.mask": long, "10.ids": long, "9.0": short, "9.1": 0 * short})
    assert [(call["ids"].sum(), call["mask"].sum()) for call in calls] == [(2, 0), (15, 15)]


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ({}, "it holds no array"),
        ({"ids": (2, 3)}, "it holds 'ids', but needs an array of samples for each of the inputs 'ids', 'mask'"),
        ({"ids": (2, 3), "mask": (3, 3)}, "as many samples"),
        ({"ids": (0, 3), "mask": (0, 3)}, "no sample of 'ids'"),
        ({"ids": (2,), "mask": (2, 3)}, "'ids' has 2 axes"),
        ({"0.0": (2, 3)}, "call 0 lacks the input 'mask'"),
        ({"0.0": (2, 3), "0.ids": (2, 3)}, "'ids' twice"),
        ({"0.2": (2, 3)}, "'0.2' gives neither the name nor the position"),
    ],
)
def test_arrays_that_are_no_calls_are_refused(tmp_path, shapes, reason):
    with pytest.raises(mx.MXNetError, match=f"cannot calibrate on .*data.npz: .*{reason}"):
        calls_in(tmp_path, {name: np.ones(shape) for name, shape in shapes.items()})


def test_fractions_are_no_tokens(tmp_path):
    with pytest.raises(mx.MXNetError, match="'ids' is int32, which cannot hold its float64 values"):
        calls_in(tmp_path, {"ids": np.full((2, 3), 0.5), "mask": np.ones((2, 3))})


@pytest.mark.parametrize(
    ("array", "reason"),
    [(np.array([{}]), "not real numbers"), (np.full((2, 32), np.nan), "NaN"), (np.ones((2, 31)), "31")],
)
def test_bad_calibration_data_leave_no_model(net, array, reason):
    np.savez("bad.npz", array)
    status, _, err = tools("compile", *FILES, "--precision=int8", "--calibration=bad.npz", "-o", "net.so")
    last = err.splitlines()[-1]
    assert (status, "bad.npz" in last, reason in last, Path("net.so").exists()) == (2, True, True, False), err


def test_options_that_mean_nothing_are_refused(net):
    assert "--calibration needs --precision" in refusal("explain", *FILES, "--calibration=data.npz")
    assert "--max-error needs --calibration" in refusal("bench", *FILES, "--precision=int8", "--max-error=1")
    assert "needs the weights" in refusal("explain", FILES[0], FILES[2], "--precision=int8")
    assert "third" in refusal("explain", *FILES, "--precision=int8", "--exclude=third")
    assert "are for a graph" in refusal("convert", FILES[1], "net.npz", "--precision=int8")
    assert "overwrite" in refusal("convert", FILES[0], FILES[0], "--precision=int8")
    assert "overwrite" in refusal("compile", *FILES, "--precision=int8", "--calibration=data.npz", "-o", "data.npz")

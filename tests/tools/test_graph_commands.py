"""`inspect`, `compile`, `explain` and `profile` on graphs, and the last two from Python."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from deploying import SAMPLE, VARYING_SAMPLE, exported, lenet, refusal, succeeds
from graph_helpers import assert_same, sample
from hybrid_tools.inputs import parse_one_signature

INPUT = "--input", "data:1,1,32,32"
FILES = GRAPH, WEIGHTS = "lenet-symbol.json", "lenet-0000.params"


@pytest.fixture(scope="module")
def net():
    return lenet()


@pytest.fixture(autouse=True)
def folder(net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported(net, "lenet", sample(1, 1, 32, 32))


def test_inspect_lists_layers():
    rows = [line.split() for line in succeeds("inspect", GRAPH).splitlines()]
    assert rows[1] == ["conv0_fwd", "Convolution", "data,", "conv0_weight,", "conv0_bias"]
    assert rows[-1][:3] == ["total:", "11", "layers,"]


def test_inspect_gives_shapes_flops_and_memory():
    report = json.loads(succeeds("inspect", GRAPH, "--input", "data:2,1,32,32", "--json"))
    first, totals, outputs = report["layers"][0], report["totals"], 2 * 6 * 28 * 28
    assert (first["shapes"], first["parameters"]) == ([[2, 6, 28, 28]], 6 * 25 + 6)
    assert (first["flops"], first["output_bytes"]) == (outputs * (2 * 25 + 1), outputs * 4)
    assert (totals["parameters"], totals["parameter_bytes"]) == (61_706, 4 * 61_706)
    assert 0 < totals["arena_bytes"] < totals["output_bytes"]
    assert "61,706 parameters, 852 kFLOP" in succeeds("inspect", GRAPH, *INPUT)


def test_inspect_describes_a_compiled_model():
    report = json.loads(succeeds("inspect", SAMPLE, "--json"))
    assert (report["format"], report["target"], len(report["signatures"])) == (1, "x86-64-v2", 2)
    assert report["signatures"][1]["inputs"] == [
        {"name": "data", "shape": [4096, 3], "dtype": "float32"},
        {"name": "shift", "shape": [1], "dtype": "int32"},
    ]
    assert ["output", "order", "1x3", "int64"] in [line.split() for line in succeeds("inspect", SAMPLE).splitlines()]


def test_inspect_shows_the_names_of_sizes():
    report = json.loads(succeeds("inspect", VARYING_SAMPLE, "--json"))
    varying, fixed = report["signatures"]
    assert (report["format"], varying["sizes"], fixed["sizes"]) == (2, {"rows": 1}, {})
    assert varying["outputs"][0]["shape"] == ["rows", 2]
    assert re.search(r"at rows=1\n.*data +rows, 3 .*needs rows <= 100000", succeeds("inspect", VARYING_SAMPLE), re.S)


def test_compile_takes_names_and_says_what_limits_them(net):
    said = succeeds("compile", *FILES, "--input", "data:batch=40,1,height,32", "-o", "lenet.so")
    assert re.fullmatch(r"lenet.so takes only sizes for which .*height.*, at dense0_fwd\n", said)
    [signature] = json.loads(succeeds("inspect", "lenet.so", "--json"))["signatures"]
    assert signature["sizes"] == {"batch": 40, "height": 32}
    model = mx.deploy.load("lenet.so")
    for data in sample(1, 1, 32, 32), sample(7, 1, 35, 32):
        assert_same(model(data), net(data))
    with pytest.raises(mx.MXNetError, match="cannot take batch=1, height=36: it needs"):
        model(sample(1, 1, 36, 32))


def test_explain_and_profile_take_names():
    text = succeeds("explain", GRAPH, "--input", "data:batch=20,1,32,32", "--view", "ir")
    assert "batch = 20" in text and "float32[batch, 6, 28, 28]" in text
    report = json.loads(succeeds("profile", GRAPH, "--input", "data:batch,1,32,32", "--repeats", "1", "--json"))
    assert sum(kernel["flops"] for kernel in report["kernels"]) > 8 * 800_000
    for command in "inspect", "verify":
        assert "take names of sizes" in refusal(command, GRAPH, "--input", "data:batch,1,32,32")


@pytest.mark.parametrize(
    ("option", "name", "shape", "names"),
    [
        ("a:b:1x3x2:int32", "a:b", (1, 3, 2), ()),
        ("x:0:(5,)", "x:0", (5,), ()),
        ("x:max:int32", "x", (0,), ((0, "max"),)),
        ("x:(x1x2, 3, h=7)", "x", (0, 3, 7), ((0, "x1x2"), (2, "h"))),
    ],
)
def test_the_spellings_of_an_input(option, name, shape, names):
    [(found, given)] = parse_one_signature([option]).items()
    assert (found, given.shape, given.names) == (name, shape, names)


def test_compile_takes_several_shapes_and_weights_in_any_format(net):
    succeeds("convert", WEIGHTS, "lenet.safetensors")
    succeeds("compile", GRAPH, "lenet.safetensors", *INPUT, "--input", "data:3x1x32x32", "-o", "lenet.so")
    model = mx.deploy.load("lenet.so")
    for rows in 3, 1:
        assert_same(model(sample(rows, 1, 32, 32)), net(sample(rows, 1, 32, 32)))


def test_compile_takes_integer_inputs_and_needs_no_label():
    rows = mx.sym.Embedding(mx.sym.var("tokens"), input_dim=5, output_dim=3, name="table")
    mx.sym.SoftmaxOutput(rows + mx.sym.var("shift"), name="softmax").save("old-symbol.json")
    table, shift, tokens = sample(5, 3), sample(2, 3), mx.nd.array([4, 1], dtype="int32")
    mx.nd.save("old.params", {"arg:table_weight": table})
    succeeds("compile", "old-symbol.json", "old.params", "--input=tokens:2:int32", "--input=shift:2,3", "-o", "old.so")
    assert_same(mx.deploy.load("old.so")(tokens=tokens, shift=shift), (table.take(tokens) + shift).softmax())


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ([*FILES], "the shape of 'data' is unknown; give --input data:SHAPE\n"),
        ([*FILES, "--input", "image:1,1,32,32"], "no input 'image'; it has 'data'\n"),
        ([*FILES, "--input", "data:1,3,32,32"], "(6, 3, 5, 5), not (6, 1, 5, 5), at node conv0_fwd\n"),
        ([*FILES, "--input", "data:1,1,32,32:int32"], "dtypes differ"),
        ([*FILES, "--input", "data:1,1,32,32:text"], "the dtype must be one of"),
        ([*FILES, "--input", "data:0,1,32,32"], "none is 0"),
        ([*FILES, "--input", "data"], "--input must be like"),
        ([*FILES, "--input", "data:float32"], "a dtype goes after the shape"),
        ([*FILES, "--input", "data:n=0,1,32,32"], "none is 0"),
        ([*FILES, "--input", "data:1,1,side=32,side=33"], "side is one size, but it is 32"),
        ([*FILES, "--input", "data:1,colours=1,32,32"], "only for colours == 1. Give that axis a number"),
        ([*FILES, "--input", "data:batch,3,32,32"], "at node conv0_fwd (taking batch=8;"),
        ([*FILES, *INPUT, *INPUT], "given twice"),
        ([*FILES, *INPUT, "--target", "sparc"], "unknown target 'sparc'"),
        ([*FILES, *INPUT, "--cc", "no-such-compiler"], "needs the C compiler"),
        ([*FILES, *INPUT, "-o", WEIGHTS], "would overwrite"),
        ([GRAPH, *INPUT], "reads 'conv0_weight'"),
        ([WEIGHTS, GRAPH, *INPUT], WEIGHTS),
        (["missing.json", WEIGHTS, *INPUT], "missing.json"),
    ],
)
def test_compile_explains_mistakes(words, text):
    assert text in refusal("compile", "-o", "lenet.so", *words)
    assert not Path("lenet.so").exists()


def test_a_cut_graph_gets_one_line():
    Path(GRAPH).write_text(Path(GRAPH).read_text()[:500])
    assert GRAPH in refusal("inspect", GRAPH)


def test_explain_shows_what_fused(net):
    text = succeeds("explain", GRAPH, *INPUT)
    assert text.strip() == mx.explain(net, sample(1, 1, 32, 32))
    assert re.search(r"matmul .* <- dense1_fwd, dense1_relu_fwd$", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["--view", "ir"], "float32[1, 6, 28, 28] = Conv("),
        (["--view", "llvm", "--target", "x86-64-v3"], "<8 x float>"),
        (["--view", "asm", "--target", "aarch64-linux-gnu"], "fmla"),
    ],
)
def test_explain_shows_code(options, text):
    assert text in succeeds("explain", *FILES, *INPUT, *options)


def test_profile_lists_each_kernel():
    report = json.loads(succeeds("profile", *FILES, *INPUT, "--repeats", "2", "--json"))
    last = next(kernel for kernel in report["kernels"] if "dense2_fwd" in kernel["layers"])
    assert last["flops"] >= 2 * 84 * 10
    assert last["gflops"] * last["seconds"] == pytest.approx(last["flops"] / 1e9)
    assert report["seconds"] == pytest.approx(sum(kernel["seconds"] for kernel in report["kernels"]))
    header, *_, total = succeeds("profile", GRAPH, *INPUT).splitlines()
    assert ("GFLOP/s" in header, total.split()[0]) == (True, "total")


def test_profile_and_explain_take_a_block(net):
    data = np.zeros((1, 1, 32, 32), "float32")
    profile = mx.profile(net, data, repeats=1)
    assert {"conv0_fwd", "pool1_fwd", "dense2_fwd"} <= {layer for kernel in profile.kernels for layer in kernel.layers}
    assert len(str(profile).splitlines()) == len(profile.kernels) + 2
    assert "define " in mx.explain(net, data, view="llvm")
    with pytest.raises(ValueError, match="view must be one of"):
        mx.explain(net, data, view="c")
    with pytest.raises(ValueError, match="repeats must be at least 1"):
        mx.profile(net, data, repeats=0)


def test_profile_estimates_other_thread_counts():
    options = ["profile", GRAPH, "--input", "data:64,1,32,32", "--repeats", "2"]
    report = json.loads(succeeds(*options, "--threads", "16", "--json"))
    estimate = report["estimate"]
    assert [kernel["layers"] for kernel in estimate["kernels"]] == [kernel["layers"] for kernel in report["kernels"]]
    assert max(kernel["threads"] for kernel in estimate["kernels"]) == estimate["threads"] == 16
    assert estimate["speedup"] == pytest.approx(estimate["one_thread_seconds"] / estimate["seconds"])
    assert estimate["speedup"] <= 16 and "memory bandwidth" in estimate["ignores"]
    *_, result, caveat = succeeds(*options, "--threads", "1").splitlines()
    assert result.startswith("estimated speed-up on 1 thread: 1.00x") and "shared caches" in caveat
    assert "threads must be a whole number of at least 1, not 0" in refusal(*options, "--threads", "0")


def test_only_compile_takes_several_shapes():
    assert "only `compile`" in refusal("profile", GRAPH, *INPUT, "--input", "data:2,1,32,32")

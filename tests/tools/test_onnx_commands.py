"""`hybrid-tools` on ONNX files, and `bench`."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import hybrid as mx
from deploying import refusal, succeeds, tools
from hybrid_tools.calls import made_up_inputs
from hybrid_tools.engines import _difference, compare_engines
from hybrid_tools.graphs import GraphFile
from hybrid_tools.inputs import parse_one_signature
from onnx_helpers import assert_same, parsed, run, run_onnxruntime

TABLE = np.arange(20, dtype="float32").reshape(5, 4)
DECODER = """g (int64[batch, fresh] ids, int64[batch, {total}] attention_mask, float[batch, {past}, 4] keys)
    => (float[batch, any, 4] scores) {{
    rows = Gather(table, ids)
    joined = Concat <axis = 1> (keys, rows)
    last = Constant <value_ints = [2]> ()
    column = Unsqueeze(attention_mask, last)
    weights = Cast <to = 1> (column)
    scores = Mul(joined, weights) }}"""
STAGED = "g (float[n] x) => (y) { at = NonZero(x) found = Gather(x, at) y = Exp(found) }"


def saved(text, name="model.onnx", **initializers):
    model = parsed(text, **initializers)
    model.producer_name = "tests"
    Path(name).write_bytes(model.SerializeToString())
    return model


@pytest.fixture(autouse=True)
def decoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(DECODER.format(total="total", past="past"), "decoder.bin", table=TABLE)


def call(batch, fresh, past):
    ids, mask = np.arange(batch * fresh).reshape(batch, fresh) % 5, np.ones((batch, past + fresh), "int64")
    return {"ids": ids, "attention_mask": mask, "keys": np.ones((batch, past, 4), "float32")}


def signature(path):
    return json.loads(succeeds("inspect", path, "--json"))["signatures"][0]


def test_inspect_describes_a_file_whatever_its_suffix():
    report = json.loads(succeeds("inspect", "decoder.bin", "--json"))
    assert (report["kind"], report["producer"], report["opsets"]["ai.onnx"]) == ("onnx", "tests", 21)
    assert report["inputs"][2] == {"name": "keys", "shape": ["batch", "past", 4], "dtype": "float32"}
    assert (report["operators"]["Gather"], report["parameters"], report["unsupported"]) == (1, 20, [])
    shapes = "--input", "ids:2,3", "--input", "keys:2,1,4", "--input", "attention_mask:2,4"
    layers = json.loads(succeeds("inspect", "decoder.bin", *shapes, "--json"))["layers"]
    assert [(x["shapes"], x["flops"]) for x in layers if x["operator"] == "Mul"] == [([[2, 4, 4]], 32)]
    assert "still has a size that varies" in refusal("inspect", "decoder.bin", *shapes[:2])


def test_inspect_lists_what_is_unsupported():
    saved("g (float[2] x) => (y) { a = local.Odd(x) b = local.Odd(a) y = local.Even(b) }")
    assert succeeds("inspect", "model.onnx").endswith("not supported:\n  local.Odd\n  local.Even\n")
    assert "local.Odd; local.Even" in refusal("explain", "model.onnx")


def test_compile_keeps_the_files_names_and_sizes(decoder):
    succeeds("compile", "decoder.bin", "-o", "model.so")
    found = signature("model.so")
    assert [x["name"] for x in found["inputs"] + found["outputs"]] == ["ids", "attention_mask", "keys", "scores"]
    model = mx.deploy.Model("model.so")
    for inputs in call(1, 3, 0), call(2, 1, 5):
        assert_same([model(**inputs).asnumpy()], run_onnxruntime(decoder, inputs.values()))


def test_an_option_holds_for_all_axes_of_that_name():
    file = GraphFile(Path("decoder.bin"))
    inputs = file.lower(parse_one_signature(["ids:1,tokens=3"]), {}).inputs
    assert [x.shape for x in inputs.values()] == [(1, 3), (1, 67), (1, 64, 4)]
    assert [dict(x.names) for x in inputs.values()] == [{1: "tokens"}, {1: "total"}, {1: "past"}]
    assert "there is no input 'data'" in refusal("explain", "decoder.bin", "--input", "data:1,3")
    assert "holds its own weights" in refusal("explain", "decoder.bin", "weights.params")


def test_sizes_are_guessed_without_telling_names_or_else_asked_for():
    saved(DECODER.format(total="a", past="b"), table=TABLE)
    assert "a = 128" in succeeds("explain", "model.onnx", "--view", "ir")
    saved("g (float[n, t] x) => (y) { y = MatMul(x, w) }", w=np.ones((7, 3), "float32"))
    assert "pass --input x:n=8,t=64 with values that do" in refusal("compile", "model.onnx", "-o", "model.so")
    saved("g (float[] x) => (y) { y = Relu(x) }")
    assert "give --input x:SHAPE" in refusal("explain", "model.onnx")


def test_a_named_axis_that_the_graph_fixes_becomes_a_number():
    saved("g (float[n, t] x) => (y) { y = MatMul(x, w) }", w=np.ones((64, 3), "float32"))
    assert "takes only sizes for which t == 64" in succeeds("compile", "model.onnx", "-o", "model.so")
    with pytest.warns(UserWarning, match="t == 64"):
        mx.deploy.compile(mx.onnx.load("model.onnx"), np.ones((1, 64), "float32"), "other.so")
    assert signature("model.so")["inputs"] == signature("other.so")["inputs"]
    assert signature("other.so")["inputs"][0]["shape"] == ["n", 64]


def test_made_up_inputs_suit_tokens_and_masks():
    arrays = made_up_inputs(GraphFile(Path("decoder.bin")).lower({}, {}))
    assert set(arrays["ids"].flat) == set(range(5)) and arrays["attention_mask"].all()


def test_profile_and_verify_take_made_up_or_real_inputs():
    np.savez("empty.npz", **call(1, 2, 0))
    np.savez("bad.npz", **call(1, 2, 1) | {"ids": np.array([[0, 5]])})
    assert json.loads(succeeds("profile", "decoder.bin", "--repeats", 1, "--json"))["kernels"]
    assert "agrees" in succeeds("verify", "decoder.bin", "--no-training", "--data", "empty.npz")
    assert "index 5 is out of bounds" in refusal("profile", "decoder.bin", "--data", "bad.npz")


def test_each_stage_is_covered():
    saved(STAGED)
    text = succeeds("explain", "model.onnx")
    assert text.index("stage 1 of 2") < text.index("stage 2 of 2") < text.rindex("<- ")
    assert "agrees" in succeeds("verify", "model.onnx")
    block, x = mx.onnx.load("model.onnx"), mx.nd.array([0, 2, 0, 1])
    assert {kernel.name[:7] for kernel in mx.profile(block, x, repeats=1).kernels} == {"stage 1", "stage 2"}
    succeeds("compile", "model.onnx", "-o", "model.so")
    assert_same(run(mx.deploy.load("model.so"), [x.asnumpy()]), run(block, [x.asnumpy()]))


def test_convert_goes_both_ways(decoder):
    succeeds("convert", "decoder.bin", "net-symbol.json")
    inputs = call(2, 3, 1)
    expected = run_onnxruntime(decoder, inputs.values())
    assert_same(
        run(mx.gluon.SymbolBlock.imports("net-symbol.json", list(inputs), "net-0000.params"), inputs.values()), expected
    )
    shapes = "ids:n,fresh=3", "attention_mask:n,total=5", "keys:n,past=2,4"
    status, _, err = tools("convert", "net-symbol.json", "back.onnx", *(f"--input={shape}" for shape in shapes))
    assert status == 0 and "only for sizes for which total == fresh + past" in err
    assert_same(run_onnxruntime(onnx.load("back.onnx"), inputs.values()), expected)
    assert "must end in -symbol.json" in refusal("convert", "decoder.bin", "net.params")
    assert "are for a graph" in refusal("convert", "net-0000.params", "net.npz", "--input", "x:1")


def test_bench_compares_engines_and_leaves_the_cache_alone(monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", "own-cache")
    first, second = (list(x.values()) for x in (call(1, 2, 0), call(1, 1, 2)))
    engines = "hybrid", "onnxruntime"
    ours, peer = compare_engines("decoder.bin", [first, second[:2]], threads=1, engines=engines, round_seconds=0)
    assert (ours.status, peer.status, peer.agrees) == ("ok", "ok", True) and not os.path.exists("own-cache")
    assert all(x.cold_seconds > 0 < x.warm_seconds and x.latency_seconds > 0 < x.peak_bytes for x in (ours, peer))


def test_bench_reports_engines_that_fail_or_are_missing():
    saved("g (float[n] x) => (y) { y = local.Odd(x) }")
    Path("python").write_text(
        '#!/bin/sh\ngrep -q \'"engine": "openvino"\' "$2" && echo \'{"missing": true}\' || exit 3\n'
    )
    Path("python").chmod(0o755)
    status, out, err = tools("bench", "model.onnx", "--peers-python", "python")
    ours, crashed, missing = out.splitlines()[2:]
    assert ours.startswith("hybrid failed") and "local.Odd" in ours and (status, err.count("\n")) == (2, 1)
    assert crashed == "onnxruntime failed: it exited with status 3" and missing.startswith("openvino is not installed")
    assert "at least 1" in refusal("bench", "model.onnx", "--threads", 0, "--peers-python", sys.executable)


def test_outputs_differ_by_their_share_of_the_largest():
    a = np.float32([100, np.nan, 1])
    assert _difference(a, np.float32([100, np.nan, 2])) == 0.01
    assert (
        _difference(a, np.float32([100, 0, 1]))
        == _difference(a, a[:2])
        == _difference(*np.int64([[9999], [9998]]))
        == np.inf
    )

"""Compiled models whose shapes depend on data."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hybrid_runtime
import numpy as np
import onnx
import pytest

import hybrid as mx
from deploying import refusal, succeeds
from onnx_helpers import assert_same, loaded, parsed, run, run_onnxruntime

POSITIVE = "zero = Constant <value_float = 0.0> () is_positive = Greater(x, zero) kept = Compress(x, is_positive)"
CHAIN = f"""g (float[n] x) => (y, at) {{ {POSITIVE}
    whole = Floor(kept) at = NonZero(whole) large = Gather(kept, at) total = ReduceSum(x) y = Add(large, total) }}"""
DETECTOR = """g (float[1, anchors, 8] x) => (found, confidence) {
    boxes = MatMul(x, to_boxes) logits = MatMul(x, to_scores) scores = Transpose <perm = [0, 2, 1]> (logits)
    selected = NonMaxSuppression(boxes, scores, most, overlap, least)
    two = Constant <value_int = 2> () anchor = Gather <axis = 1> (selected, two)
    found = Gather <axis = 1> (boxes, anchor) confidence = GatherND(scores, selected) }"""
X = np.float32([3, -1, 0.5, 2, 0, 7])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compiled(model, *example, **options):
    mx.deploy.compile(loaded(model, Path()), example, "model.so", **options)
    return mx.deploy.load("model.so")


def check(deployed, model, *inputs):
    assert_same(run(deployed, inputs), run_onnxruntime(model, inputs))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def test_a_chain_takes_any_data_on_any_thread():
    model = parsed(CHAIN)
    deployed = compiled(model, X)
    assert [x.shape for x in deployed.signatures[0].outputs] == [(1, "found1_")] * 2
    calls = [X, 3 * normal(500), X[:1], -abs(X), X / 10, X[:0], normal(40)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda x: check(deployed, model, x), calls))


def test_a_detector_finds_many_boxes_or_none():
    limits = {"most": np.int64([20]), "overlap": np.float32([0.5]), "least": np.float32([1])}
    model = parsed(DETECTOR, to_boxes=normal(8, 4, seed=1), to_scores=normal(8, 3, seed=2), **limits)
    onnx.save(model, "model.onnx")
    np.savez("example.npz", x=normal(1, 30, 8))
    assert succeeds("compile", "model.onnx", "--data", "example.npz", "-o", "model.so") == ""
    deployed = mx.deploy.load("model.so")
    for x in normal(1, 200, 8, seed=3), np.zeros((1, 30, 8), "float32"), normal(1, 2, 8):
        check(deployed, model, x)
    text = succeeds("inspect", "model.so")
    assert "format 4" in text and "in 3 stages" in text and "finds [found1_] for the node 'selected'" in text
    stages = json.loads(succeeds("inspect", "model.so", "--json"))["signatures"][0]["stages"]
    assert [len(stage["finds"]) for stage in stages] == [1, 1, 0]


def test_stages_share_their_weights():
    text = """g (float[n, 64] x) => (y) { first = MatMul(x, w) sums = Einsum <equation = "ij->i"> (first)
        zero = Constant <value_float = 0.0> () good = Greater(sums, zero)
        rows = Compress <axis = 0> (first, good) y = MatMul(rows, w) }"""
    model = parsed(text, w=normal(64, 64) / 8)
    check(compiled(model, normal(20, 64)), model, normal(9, 64, seed=1))
    assert sum(hybrid_runtime.describe_model(b"model.so").block_bytes) < 1.5 * 64 * 64 * 4


def test_random_numbers_are_those_of_the_block():
    text = """g (float[n] data) => (y) { noise = RandomNormalLike(data) x = Add(data, noise)"""
    model = parsed(f"{text} {POSITIVE} more = RandomUniformLike(kept) y = Add(kept, more) }}")
    results = []
    for function in compiled(model, X), loaded(model, Path()):
        mx.random.seed(5)
        results.append([*run(function, [X]), *run(function, [X])])
    assert_same(*results)


@pytest.mark.parametrize(
    ("text", "example", "other", "spelled"),
    [
        ("g (float[2, 3] x, int32[1] a) => (y) { y = CumSum(x, a) }", np.int32([-1]), np.int32([0]), r"\[-1\]"),
        ("g (float[2, 3] x, int64[2] a) => (y) { y = Reshape(x, a) }", np.int64([-1, 6]), np.int64([3, 2]), r"\[-1, "),
        ("g (float[2, 3] x, int64[1] a) => (y) { y = Reshape(x, a) }", np.int64([6]), np.int64([5]), r"\[6\]"),
        (
            'g (float[2, 3] x, float[2] a) => (y) { y = Resize(x, "", a) }',
            np.float32([1, 2]),
            np.float32([1, 3]),
            r"\[1.0, 2.0\]",
        ),
    ],
    ids=["axis", "negative", "pinned", "scale"],
)
def test_a_plain_number_must_be_the_examples(text, example, other, spelled):
    model, x = parsed(text), X.reshape(2, 3)
    with pytest.warns(UserWarning, match="takes only data for which") as caught:
        deployed = compiled(model, x, example)
    assert "the node 'y' is given" in str(caught[0].message)
    with pytest.raises(mx.MXNetError, match=f"compiled for data that gives the node 'y' {spelled}"):
        deployed(x, other)
    check(deployed, model, 2 * x, example)


def test_a_position_may_have_any_value_of_its_examples_sign():
    model = parsed("g (float[n] x, int64[1] start) => (y) { y = Slice(x, start, end) }", end=np.int64([2**62]))
    deployed = compiled(model, X, np.int64([-3]))
    for start in -1, -5, -100:
        check(deployed, model, X, np.int64([start]))
    with pytest.raises(mx.MXNetError, match=r"gives the node 'y' the signs \[-\]"):
        deployed(X, np.int64([2]))


def test_a_guard_on_a_found_size_names_its_node():
    model = parsed(f"g (float[n] x) => (y) {{ {POSITIVE} y = ArgMax(kept) }}")
    deployed = compiled(model, X)
    with pytest.raises(mx.MXNetError, match="needs found0_ >= 1; found0_ comes from the data at node 'kept'"):
        deployed(-abs(X))
    check(deployed, model, -X)


def test_a_guard_holds_in_a_stage_whose_arrays_have_fixed_shapes():
    text = f"""g (float[6] x) => (y) {{ {POSITIVE} count = Size(kept) two = Constant <value_int = 2> ()
        many = Greater(count, two) y = If(many) <
        then_branch = a () => (up) {{ up = Exp(x) }}, else_branch = b () => (down) {{ down = Neg(x) }}> }}"""
    model = parsed(text)
    deployed = compiled(model, X)
    check(deployed, model, abs(X))
    with pytest.raises(mx.MXNetError, match="needs found0_ >= 3"):
        deployed(-X)


def test_an_example_that_finds_too_little_is_refused():
    onnx.save(parsed(f"g (float[n] x) => (y) {{ {POSITIVE} y = Squeeze(kept) }}"), "model.onnx")
    message = refusal("compile", "model.onnx", "--input", "x:n=1", "-o", "model.so")
    assert "'kept' finds a size of 1" in message and "--data" in message


def test_what_a_later_stage_needs_of_the_inputs_is_known_from_the_start():
    text = "g (float[n] x, float[m] other) => (y) { at = NonZero(x) sums = Gather(x, at) s = ReduceSum(sums)"
    model = parsed(f"{text} wide = Add(s, other) y = MatMul(wide, w) }}", w=normal(6, 2))
    with pytest.warns(UserWarning, match="takes only sizes for which m == 6"):
        deployed = compiled(model, X, X)
    assert [x.shape for x in deployed.signatures[0].inputs] == [("n",), (6,)]
    check(deployed, model, normal(9), -X)
    assert "m == 6" in succeeds("compile", "model.onnx", "--input", "x:n", "--data", saved(other=X), "-o", "model.so")
    with pytest.raises(mx.MXNetError, match="would hold only for m == 6"):
        compiled(model, X, X, dynamic={"other": {0: "m"}})


def saved(**arrays):
    np.savez("example.npz", **arrays)
    return "example.npz"


def test_signatures_with_and_without_stages_share_a_file():
    class Either(mx.gluon.HybridBlock):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def hybrid_forward(self, F, x):
            return self.inner(x) if x.shape[0] > 2 else 2 * x

    net = Either(loaded(parsed(f"g (float[n] x) => (kept) {{ {POSITIVE} }}"), Path()))
    mx.deploy.compile(net, [(X[:2],), (X,)], "model.so")
    deployed = mx.deploy.load("model.so")
    assert [deployed(x).asnumpy().tolist() for x in (X[:2], -X)] == [[6, -2], [1]]
    mx.deploy.compile(net, X, "any.so", dynamic={"data": {0: "n"}})
    deployed = mx.deploy.load("any.so")
    assert deployed(mx.nd.array([1, -2, 3, 4, -5])).asnumpy().tolist() == [1, 3, 4]
    with pytest.raises(mx.MXNetError, match=r"at least 3|>= 3"):
        deployed(X[:2])


def test_data_gives_shapes_to_a_model_without_stages():
    onnx.save(parsed("g (float[n] x) => (y) { y = Relu(x) }"), "model.onnx")
    succeeds("compile", "model.onnx", "--data", saved(x=X), "-o", "model.so")
    assert "format 2" in (text := succeeds("inspect", "model.so")) and "at n=6" in text
    assert "once for each" in refusal("compile", "model.onnx", *["--data", "example.npz"] * 2, "-o", "model.so")

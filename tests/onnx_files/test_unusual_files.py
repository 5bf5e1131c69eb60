"""Files and calls off the common path: each gives the right numbers, or soon says what is wrong."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import hybrid as mx
from compiling import normal
from hybrid import MXNetError
from onnx_helpers import agrees, assert_same, loaded, one_node, parsed, run

SCALED = "g (float[n] x) => (y) { y = Mul(x, gain) }"


@pytest.mark.parametrize("name", ["model.textproto", "model.json", "model.onnxtxt"])
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_model_as_text_is_named(tmp_path, name):
    onnx.save(parsed(SCALED, gain=normal(1)), tmp_path / name)
    with pytest.raises(MXNetError, match="an ONNX model as text"):
        mx.onnx.load(tmp_path / name)


def test_an_ort_file_and_content_in_place_of_a_path_are_named(tmp_path):
    (tmp_path / "model.ort").write_bytes(b"\x18\0\0\0ORTM" + bytes(64))
    with pytest.raises(MXNetError, match=r"own \.ort format"):
        mx.onnx.load(tmp_path / "model.ort")
    with pytest.raises(TypeError, match="not its content"):
        mx.onnx.load(parsed(SCALED, gain=normal(1)).SerializeToString())


def test_no_input_need_be_used(tmp_path, compiles):
    agrees(parsed("g (float[n] x) => (y) { y = Neg(gain) }", gain=normal(2)), tmp_path, [normal(3)])


def test_a_cast_is_refused_and_leaves_the_block_as_it_was(tmp_path, compiles):
    block = loaded(parsed(SCALED, gain=np.float32([2])), tmp_path)
    block.cast("float32")
    with pytest.raises(MXNetError, match="cannot be cast to float16"):
        block.cast("float16")
    assert_same(run(block, [normal(3)]), [2 * normal(3)])


@pytest.mark.parametrize(("count", "message"), [(100, "more than 32 axes"), (2**28, "the limit is 1,024")])
@pytest.mark.parametrize("kind", ["Reshape", "Expand"])
def test_a_huge_rank_is_refused_at_once(tmp_path, kind, count, message):
    text = f"g (float[1] x) => (y) {{ ones = ConstantOfShape<value = int64[1] {{1}}>(count)  y = {kind}(x, ones) }}"
    with pytest.raises(MXNetError, match=message):
        run(loaded(parsed(text, count=[count]), tmp_path), [normal(1)])


def test_a_range_that_stands_still_is_refused(tmp_path):
    model, _ = one_node("Range", np.float32([0, 2, 0]), fixed=(0, 1, 2))
    with pytest.raises(MXNetError, match="delta must not be 0"):
        run(loaded(model, tmp_path), [])


@pytest.mark.parametrize(
    "steps",
    [
        "a = Mul(n, large)  b = Cast<to = 6>(a)  c = Cast<to = 7>(b)  y = Div(c, large)",
        "a = Mul(n, large)  b = Mul(a, large)  c = Mul(b, large)  y = Div(c, large)",
        "a = Add(n, large)  b = Cast<to = 1>(a)  c = Cast<to = 7>(b)  y = Sub(c, large)",
        "v0 = Add(n, large) " + " ".join(f"v{at + 1} = Mul(v{at}, v{at})" for at in range(40)) + " y = Neg(v40)",
    ],
    ids=["int32", "int64", "float32", "squares"],
)
def test_arithmetic_on_sizes_wraps_and_rounds_as_its_dtype_does(tmp_path, compiles, steps):
    model = parsed(f"g (float[n] x) => (y) {{ n = Shape(x)  {steps} }}", large=[2**30 + 1])
    agrees(model, tmp_path, *([normal(n)] for n in (1, 6, 10)))


def test_a_size_that_is_clipped_to_no_limit_needs_no_stage(tmp_path, compiles):
    text = "g (float[n] x) => (y) { n = Shape(x)  end = Min(n, endless)  y = Reshape(x, end) }"
    agrees(parsed(text, endless=[2**63 - 1]), tmp_path, [normal(3)], [normal(5)])
    assert len(compiles) == 1


def test_a_schema_body_pins_only_the_sizes_that_it_needs(tmp_path, compiles):
    named = {0: {0: "batch", 1: "channels", 2: "length"}, 1: {0: "channels", 2: "width"}}
    model, _ = one_node("CausalConvWithState", [normal(2, 4, 5), normal(4, 1, 3)], 2, opset=29, named=named)
    block, judge = loaded(model, tmp_path), ReferenceEvaluator(model)
    for batch, channels, length, width, programs in (2, 4, 5, 3, 1), (3, 4, 7, 3, 1), (2, 6, 5, 2, 2):
        x, weight = normal(batch, channels, length), normal(channels, 1, width)
        assert_same(run(block, [x, weight]), judge.run(None, {"x0": x, "x1": weight}))
        assert len(compiles) == programs


def test_one_program_serves_all_positions_from_the_end(tmp_path, compiles):
    model = parsed("g (float[n] x, int64[1] first) => (y) { y = Slice(x, first, endless) }", endless=[2**63 - 1])
    block = agrees(model, tmp_path, *([normal(30), [-count]] for count in range(2, 9)))
    assert len(compiles) == 2
    for first, count in (-(2**63), 30), (-40, 30), (-1, 1), (0, 30), (29, 1), (2**40, 0):
        assert_same(run(block, [normal(30), [first]]), [normal(30)[30 - count :]])


@pytest.mark.parametrize("step", [2**63 - 1, -(2**63)])
@pytest.mark.filterwarnings("error")
def test_a_step_beyond_any_axis_takes_one_element(tmp_path, step):
    text = "g (float[n] x) => (y) { y = Slice(x, first, step, axis, step) }"
    block = loaded(parsed(text, first=[2], axis=[0], step=[step]), tmp_path)
    for x in map(normal, (30, 3, 1, 0)):
        assert_same(run(block, [x]), [x[2:step:step]])


@pytest.mark.parametrize("package", ["onnx", "google"])
def test_a_missing_package_is_named(tmp_path, package):
    onnx.save(parsed(SCALED, gain=normal(1)), tmp_path / "model.onnx")
    program = f"import sys; sys.modules[{package!r}] = None; import hybrid; hybrid.onnx.load('model.onnx')"
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "need the `onnx` extra" in ended.stderr

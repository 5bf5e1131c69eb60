"""Compiled models in bfloat16, int8 and int4, and what they ask of a processor. test_cpp.py runs other targets."""

import dataclasses
import json
import struct

import hybrid_runtime
import numpy as np
import pytest

import hybrid as mx
import hybrid_ir as ir
from deploying import randomised, refusal, small_classifier, succeeds
from graph_helpers import assert_same, sample
from hybrid.gluon import nn
from hybrid_codegen import NARROW_TARGET_NAMES, current_target, find_target, precisions_in, runs_here, target


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.so"


def described(path):
    return hybrid_runtime.describe_model(bytes(path))


def dense(precision):
    return mx.optimize(randomised(nn.Dense(16, prefix="dense_"), sample(1, 32)), precision)


@pytest.mark.parametrize(("precision", "share"), [("bfloat16", 0.55), ("int8", 0.36), ("int4", 0.26)])
def test_a_model_is_small_and_takes_any_size(precision, share, path):
    """Beside the weights are a bias, a scale and a sum for each output, which show in so shallow a layer."""
    net = mx.optimize(small_classifier(), precision)
    mx.deploy.compile(net, sample(2, 8, 7, 7), path, dynamic={"data": {0: "batch", 3: "width"}})
    model, info = mx.deploy.load(path), described(path)
    assert sum(info.block_bytes) < share * 4 * (32 * 8 * 9 + 32 + 1000 * 33)
    assert (info.format, info.precisions[-1]) == (2, precision)
    assert_same(model(data := sample(2, 8, 7, 7)), net(data))
    assert model(sample(3, 8, 7, 20)).shape == (3, 1000)


def test_filters_in_bfloat16_are_not_kept_as_winograds_floats(path):
    data = sample(1, 64, 24, 24)
    net = mx.optimize(randomised(nn.Conv2D(64, 3, use_bias=False), data), "bfloat16")
    mx.deploy.compile(net, data, path)
    assert sum(described(path).block_bytes) == 2 * 64 * 64 * 9
    np.testing.assert_allclose(mx.deploy.load(path)(data).asnumpy(), net(data).asnumpy(), atol=1e-3)


@pytest.mark.parametrize(
    ("precision", "asked", "named", "added"),
    [
        ("int8", "x86-64-v3-vnni", "x86-64-v3-vnni", ["avxvnni"]),
        ("int4", "x86-64-v4-bf16", "x86-64-v4-vnni", ["avx512vnni"]),
        ("bfloat16", "x86-64-v4-bf16", "x86-64-v4-bf16", ["avx512bf16"]),
        ("bfloat16", "x86-64-v3-vnni", "x86-64-v3", []),
    ],
)
@pytest.mark.skipif("sse2" not in current_target().features, reason="needs a linker for x86-64")
def test_a_model_needs_only_the_instructions_of_its_precision(precision, asked, named, added, path):
    mx.deploy.compile(dense(precision), sample(1, 32), path, target=asked)
    found = json.loads(succeeds("inspect", path, "--json"))
    assert (found["target"], found["precisions"]) == (named, [precision])
    assert found["features"] == [*find_target(asked[:9]).features, *added]
    assert f"precision: products in {precision}" in succeeds("inspect", path)
    if runs_here(find_target(named)):
        assert_same(mx.deploy.load(path)(sample(1, 32)), dense(precision)(sample(1, 32)))
    elif added:
        with pytest.raises(mx.MXNetError, match=f"this CPU lacks .*'{added[0]}'"):
            mx.deploy.load(path)


@pytest.mark.parametrize("name", NARROW_TARGET_NAMES)
def test_float32_is_compiled_as_for_the_plain_target(name):
    x = ir.placeholder((4, 4), "float32")
    assert find_target(name).for_graphs(ir.Graph([x], [x @ x])) == find_target(name.rpartition("-")[0])


def test_a_product_in_a_loop_counts():
    a, b = ir.placeholder((4, 4), "uint8"), ir.placeholder((4, 4), "int8")

    @dataclasses.dataclass(frozen=True)
    class Looping(ir.Primitive):
        body: ir.Graph

        def infer(self, x):
            return x

    loop = Looping(ir.Graph([a, b], [ir.integer_product(ir.MatMul(), a, b)]))
    assert precisions_in(ir.Graph([a], [loop(a)])) == ["int8"]


@pytest.mark.parametrize(
    ("level", "present", "expected"),
    [
        ("x86-64-v3", {"avxvnni"}, "x86-64-v3-vnni"),
        ("x86-64-v4", {"avx512vnni"}, "x86-64-v4-vnni"),
        ("x86-64-v4", {"avxvnni", "avx512vnni", "avx512bf16"}, "x86-64-v4-bf16"),
        ("aarch64-linux-gnu", {"dotprod"}, "aarch64-linux-gnu-dotprod"),
    ],
)
def test_native_has_the_instructions_of_its_own_level(level, present, expected, monkeypatch):
    plain, wanted = find_target(level), find_target(expected)
    monkeypatch.setattr(target, "_host_features", lambda: plain.features)
    monkeypatch.setattr(target, "_host_narrow_features", lambda: present)
    monkeypatch.setenv("HYBRID_TARGET", expected)
    native = find_target.__wrapped__("native")
    assert (native.features, native.portable_name) == (wanted.features, expected)
    assert level != "x86-64-v3" or native.costs is plain.costs
    assert current_target() == wanted


def test_the_precisions_are_a_note_that_comes_before_the_descriptor(path):
    """Runtimes from before that note take the last one for the descriptor."""
    mx.deploy.compile(dense("int8"), sample(1, 32), path)
    content, note = path.read_bytes(), struct.pack("<3I8sq8s", 7, 16, 2, b"hybrid", 4, b"int8")
    following = content[content.index(note) + len(note) :]
    assert following[8:28] == struct.pack("<I8sq", 1, b"hybrid", 1)
    path.write_bytes(content.replace(note, note[:20] + struct.pack("<q8s", 9, b"int8")))
    assert "checksum" in refusal("inspect", path)
    hybrid_runtime.seal_model(bytes(path))
    assert "is damaged: the data ends" in refusal("inspect", path)


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_a_profile_names_the_precision_and_counts_two_for_a_multiply_add(precision):
    data = sample(2, 256)
    net = mx.optimize(randomised(nn.Dense(32), data), precision)
    (product,) = (
        x for x in mx.profile(net, data, repeats=1, threads=2).kernels if f"matmul in {precision} (" in x.name
    )
    assert product.flops == pytest.approx(2 * 2 * 256 * 32, rel=0.2)

"""A known graph lowers nothing, and whatever else is on disk can only cost a recompile."""

import dataclasses
import os
import pty
import shutil
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import hybrid_codegen
import hybrid_ir as ir
from compiling import assert_same, normal, trace
from graph_helpers import chain, sample
from hybrid import autograd, gluon
from hybrid.gluon import nn
from hybrid_codegen import cache, compiled, current_target, pipeline
from hybrid_codegen.compiled import Compiled


@pytest.fixture
def lowerings(tmp_path, monkeypatch):
    """Counts what a function lowers, in a process that has only the disk to go by."""
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path / "cache"))
    lowered, lower = [], pipeline.Module
    monkeypatch.setattr(pipeline, "Module", lambda *arguments: lowered.append(None) or lower(*arguments))

    def count(function, *arguments):
        lowered.clear()
        monkeypatch.setattr(cache, "_recent", OrderedDict())
        function(*arguments)
        return len(lowered)

    return count


def check(function, arrays=None, weights=0):
    arrays = arrays or [normal(6, 20), normal(20, 20)]
    graph = trace(function, arrays)
    assert_same(Compiled(graph, weights)(arrays), ir.Interpreted(graph)(arrays))


def layer(x, w):
    return ir.tanh(x @ w).sum(0) * ir.constant(np.arange(20), "float32")


def looped(change):
    return lambda x, w: ir.scan(lambda state, row: ([change(state[0], row[0])], []), [w[0]], [x], 6)[0]


def called_back(first, second):
    def function(x, w):
        calls = {f: ir.Callback(lambda value, f=f: [f(value)], (x.type,)) for f in (first, second)}
        return calls[first].apply(x)[0] - calls[second].apply(x * 2)[0]

    return function


def test_another_copy_of_a_network_lowers_nothing_to_infer_or_train(lowerings):
    results = []

    def use():
        net = chain(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Dense(4))
        net.initialize()
        net.hybridize()
        x = sample(2, 3, 9, 9)
        net(x)
        for parameter in net.collect_params().values():
            parameter.set_data(abs(sample(*parameter.shape)))
        with autograd.record():
            net(x).backward()
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        gluon.TrainStep(net, gluon.loss.L2Loss(), trainer)(x, sample(2, 4))
        results.append(net(x).asnumpy())

    assert lowerings(use) >= 3
    assert lowerings(use) == 0
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x, w: ir.tanh(x @ w), lambda x, w: ir.exp(x @ w)),
        (lambda x, w: w.sum(0), lambda x, w: w.sum(1)),
        (lambda x, w: x * 2, lambda x, w: x * 3),
        (lambda x, w: 1 / (abs(x) * 0.0), lambda x, w: 1 / (abs(x) * -0.0)),
        (lambda x, w: x - w[:6], lambda x, w: w[:6] - x),
        (lambda x, w: w[:6], lambda x, w: w[1:7]),
        (lambda x, w: x.astype("int32"), lambda x, w: x.astype("int64")),
        (lambda x, w: [x + 1, x * 2], lambda x, w: [x * 2, x + 1]),
        (layer, lambda x, w: ir.tanh(x @ w).sum(0) * ir.constant(np.arange(20)[::-1], "float32")),
        (looped(lambda a, b: a + b), looped(lambda a, b: a * b)),
        (called_back(np.sin, np.cos), called_back(np.sin, np.sin)),
    ],
)
def test_a_changed_operator_attribute_or_constant_is_another_plan(lowerings, before, after):
    assert [lowerings(check, function) for function in (before, after, before, after)] == [1, 1, 0, 0]


def test_other_types_weights_or_updates_are_another_plan(lowerings):
    assert lowerings(check, layer) == 1
    assert lowerings(check, layer, [normal(7, 20), normal(20, 20)]) == 1
    assert lowerings(check, layer, None, 1) == 1
    x, y = (ir.placeholder((3,), "float32") for _ in range(2))
    assert [lowerings(Compiled, ir.Graph([x, y], [], {at: x + y})) for at in (0, 1, 0)] == [1, 1, 0]


def test_a_known_plan_calls_the_callbacks_of_its_own_graph(lowerings):
    assert [lowerings(check, called_back(*pair)) for pair in ((np.sin, np.cos), (np.exp, np.abs))] == [1, 0]


def test_an_index_check_names_its_own_layer(lowerings):
    for name in "first", "second":
        index = ir.placeholder((1,), "int64")
        checked = ir.CheckIndex(3, 0)(index)
        checked.node.label = name
        with pytest.raises(IndexError, match=name):
            Compiled(ir.Graph([index], [checked]))([np.array([5])])


@pytest.mark.parametrize("field", ["features", "cache_bytes", "costs"])
def test_another_target_is_another_plan(lowerings, monkeypatch, field):
    target = current_target()
    changes = {
        "features": target.features[:1],
        "cache_bytes": 4096,
        "costs": dataclasses.replace(target.costs, latency=2),
    }
    if changes[field] == getattr(target, field):
        pytest.skip("this processor has one target")
    assert lowerings(check, layer) == 1
    monkeypatch.setattr(compiled, "current_target", lambda: dataclasses.replace(target, **{field: changes[field]}))
    assert [lowerings(check, layer), lowerings(check, layer)] == [1, 0]


def test_another_setting_is_another_plan(lowerings, monkeypatch):
    assert lowerings(check, layer) == 1
    monkeypatch.setenv("HYBRID_WINOGRAD", "0")
    assert [lowerings(check, layer), lowerings(check, layer)] == [1, 0]


@pytest.mark.parametrize(
    ("file", "old", "new", "result"),
    [
        ("hybrid_codegen/kernel/maths.py", '"tanh": _tanh', '"tanh": _exp', "1.0"),
        ("hybrid_ir/simplify.py", "source.evaluate() == 1", "source.evaluate() == -3", "0.0"),
    ],
)
def test_an_edited_compiler_does_not_use_the_old_plans(tmp_path, file, old, new, result):
    for package in hybrid_codegen, ir:
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
    code = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
import numpy as np, hybrid_ir as ir, hybrid_codegen
x = ir.placeholder((1,), "float32")
print(hybrid_codegen.Compiled(ir.Graph([x], [ir.tanh(x * -3)]))([np.zeros(1, "float32")])[0][0])
"""

    def run():
        environment = {**os.environ, "HYBRID_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, env=environment, text=True)

    assert run() == "-0.0\n"
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert run() == f"{result}\n"


@pytest.mark.parametrize("damage", ["remove", "empty", "cut", "flip", "swap"])
def test_damage_to_any_entry_costs_one_recompile(lowerings, tmp_path, damage):
    lowerings(check, layer, None, 1)
    entries = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(entries) >= 3
    for entry, other in zip(entries, entries[1:] + entries[:1], strict=True):
        old = entry.read_bytes()
        entry.unlink()
        contents = {"empty": b"", "cut": old[:-9], "flip": old[:-1] + bytes([old[-1] ^ 1]), "swap": other.read_bytes()}
        if damage in contents:
            entry.write_bytes(contents[damage])
        assert [lowerings(check, layer, None, 1), lowerings(check, layer, None, 1)] == [1, 0]


@pytest.mark.parametrize(("on_terminal", "delay", "shown"), [(True, 0, True), (True, 1000, False), (False, 0, False)])
def test_a_long_compile_shows_a_bar_on_a_terminal(tmp_path, on_terminal, delay, shown):
    code = f"""
import hybrid_ir as ir, hybrid_codegen.progress
hybrid_codegen.progress.DELAY_SECONDS = {delay}
x = ir.placeholder((9, 5), "float32")
hybrid_codegen.Compiled(ir.Graph([x], [x.sum(0)]))
"""
    reading, writing = pty.openpty() if on_terminal else os.pipe()
    environment = {
        **os.environ,
        "HYBRID_CACHE_DIR": str(tmp_path),
        "TQDM_MININTERVAL": "0",
        "TQDM_NCOLS": "80",
        "TQDM_NROWS": "24",
    }
    subprocess.run([sys.executable, "-c", code], stderr=writing, env=environment, check=True)
    os.write(writing, b"end")
    text = b""
    while not text.endswith(b"end"):
        text += os.read(reading, 4096)
    os.close(reading)
    os.close(writing)
    assert (b"hybrid: compiling kernels: 100%" in text) if shown else text == b"end"

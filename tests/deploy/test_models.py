"""`hybrid.deploy` from Python."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hybrid as mx
from deploying import lenet, randomised
from graph_helpers import Function, assert_same, sample
from hybrid.gluon import nn
from hybrid_codegen import TARGET_NAMES, find_target, runs_here


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.so"


def deployed(net, examples, path, **options):
    mx.deploy.compile(net, examples, path, **options)
    return mx.deploy.load(path)


@pytest.mark.parametrize("target", [name for name in TARGET_NAMES if runs_here(find_target(name))])
def test_every_target_that_runs_here(target, path, monkeypatch):
    # Weights are packed by this machine's code, whose vectors need not be the target's.
    monkeypatch.setenv("HYBRID_TARGET", "x86-64-v2" if runs_here(find_target("x86-64-v2")) else "native")
    net, data = lenet(), sample(1, 1, 32, 32)
    model = deployed(net, data, path, target=target)
    assert find_target(model.target).features == find_target(target).features
    assert_same(model(data), net(data))


def test_signatures_share_their_weights(path):
    net = randomised(nn.Dense(256), sample(1, 512))
    model = deployed(net, [(sample(rows, 512),) for rows in (24, 48, 96)], path, output_names=["y"])
    assert [(entry.inputs[0].shape[0], entry.outputs[0][:2]) for entry in model.signatures] == [
        (rows, ("y", (rows, 256))) for rows in (24, 48, 96)
    ]
    assert path.stat().st_size < 1.5 * 4 * net.weight.data().size
    for rows in 96, 24, 48:
        assert_same(model(sample(rows, 512)), net(sample(rows, 512)))


def test_inputs_go_by_position_or_name_and_mistakes_are_explained(path):
    a, b = sample(2, 3), sample(2, 3, seed=1)
    model = deployed(Function(lambda F, a, b: (a - b, a * 2)), (a, b.asnumpy()), path, input_names=["a", "b"])
    strided = np.asfortranarray(b.asnumpy())
    for difference, double in model(a, b), model(b=strided, a=a), model(a, b=b):
        assert_same(difference, a - b)
        assert_same(double, a * 2)
    with pytest.raises(mx.MXNetError, match=r"takes the inputs \['a', 'b'\]"):
        model(a, c=b)
    with pytest.raises(mx.MXNetError, match=r"not compiled for .*'b' float32\[3, 2\], only for .*'b' float32\[2, 3\]"):
        model(a, b.T)
    with pytest.raises(mx.MXNetError, match=r"not compiled for 'a' float64"):
        model(a.astype("float64"), b)
    with pytest.raises(TypeError, match="'b' must be an NDArray or a NumPy array"):
        model(a, [1, 2])


def test_the_model_is_the_inference_pass_with_the_weights_of_that_moment(path):
    net, data = nn.HybridSequential(), sample(4, 3)
    net.add(nn.Dense(5), nn.BatchNorm(), nn.Dropout(0.5))
    wanted = randomised(net, data)(data)
    with mx.autograd.record():
        first = deployed(net, data, path)
    net[0].weight.data()[:] = 0
    second = deployed(net, data, path)
    assert_same(first(data), wanted)
    assert_same(second(data), net(data))


def test_random_numbers_follow_the_seed(path):
    net, data = Function(lambda F, x: x + F.random.uniform(shape=(4,))), sample(4)
    model, runs = deployed(net, data, path), []
    for function in net, model:
        mx.random.seed(3)
        runs.append([function(data).asnumpy() for _ in range(2)])
    assert_same(*runs)
    assert (runs[1][0] != runs[1][1]).all()


def test_threads_share_a_model(path):
    net, batches = lenet(), [sample(1, 1, 32, 32, seed=seed) for seed in range(4)]
    model, wanted = deployed(net, batches[0], path), [net(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(model, batches * 25), wanted * 25, strict=True):
            assert_same(got, expected)


def test_running_a_model_loads_no_llvm(path):
    mx.deploy.compile(Function(lambda F, x: x + 1), sample(1), path)
    script = "import sys, numpy, hybrid; print(hybrid.deploy.load(sys.argv[1])(numpy.ones(1, 'f')).asscalar())"
    script += "; print('llvmlite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == ["2.0", "False"]


def test_names_and_paths_are_only_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, path = '"\n.incbin "missing"; $(touch made) `touch made` \\ é', "-o $(touch made) 'x'.so"
    net = randomised(nn.Dense(2, prefix=name), sample(1, 3))
    model = deployed(net, sample(1, 3), path, input_names=[name])
    assert model.signatures[0].outputs[0].name.startswith(name)
    assert_same(model(**{name: sample(1, 3)}), net(sample(1, 3)))
    assert os.listdir() == [path]


@pytest.mark.parametrize(
    ("examples", "options", "error", "text"),
    [
        ([(sample(2),), (sample(2),)], {}, mx.MXNetError, "given twice"),
        ([(sample(2),), (sample(2), sample(2))], {}, mx.MXNetError, "same inputs and outputs"),
        ((1, 3), {}, TypeError, r"must hold an NDArray or a NumPy array, not only \(1, 3\)"),
        (sample(2), {"target": "sparc"}, ValueError, "unknown target 'sparc'"),
        (sample(2), {"cc": "no-such-compiler"}, mx.MXNetError, "needs the C compiler 'no-such-compiler'"),
        (sample(2), {"cc": "false"}, mx.MXNetError, "could not link"),
        (sample(2), {"input_names": ["a", "b"]}, ValueError, "1 different names"),
        (sample(2), {"output_names": "y"}, TypeError, "a list of strings"),
        (sample(2), {"input_names": ["a\0"]}, mx.MXNetError, "NUL"),
    ],
)
def test_a_failed_compile_says_why_and_keeps_the_old_file(examples, options, error, text, path):
    path.write_text("old")
    with pytest.raises(error, match=text):
        mx.deploy.compile(Function(lambda F, x, *others: x + 1), examples, path, **options)
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["old"]

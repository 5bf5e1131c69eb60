"""Compiled models whose sizes vary, from Python."""

import warnings

import hybrid_runtime
import numpy as np
import pytest

import hybrid as mx
from deploying import every_kind_of_step, lenet, randomised
from graph_helpers import Function, assert_same, chain, sample
from hybrid.gluon import nn, rnn

BATCH = {"data": {0: "batch"}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.so"


def deployed(net, examples, path, dynamic, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mx.deploy.compile(net, examples, path, dynamic=dynamic, **options)
    return mx.deploy.load(path)


@pytest.mark.parametrize("example", [1, 8])
def test_any_example_gives_every_batch(example, path):
    net = lenet()
    model = deployed(net, sample(example, 1, 32, 32), path, BATCH)
    assert [spec.shape for side in model.signatures[0] for spec in side] == [("batch", 1, 32, 32), ("batch", 10)]
    assert "'data' float32[batch, 1, 32, 32]" in repr(model)
    for rows in 1, 2, 37:
        assert_same(model(sample(rows, 1, 32, 32)), net(sample(rows, 1, 32, 32)))
    assert model(np.ones((0, 1, 32, 32), "float32")).shape == (0, 10)


def test_wrong_inputs_are_explained(path):
    net = randomised(chain(nn.Conv2D(4, 5), nn.MaxPool2D()), sample(1, 2, 9, 9))
    model = deployed(net, sample(1, 2, 9, 9), path, {"data": {2: "side", -1: "side"}})
    assert "side" in model.signatures[0].outputs[0].shape[2]
    assert_same(model(sample(1, 2, 6, 6)), net(sample(1, 2, 6, 6)))
    for data, text in [
        (sample(1, 2, 5, 5), "cannot take side=5: it needs side >= 6"),
        (sample(1, 2, 9, 8), r"it needs 'data' \(1, 2, side, side\) to be \(1, 2, 9, 9\), not \(1, 2, 9, 8\)"),
        (sample(2, 2, 9, 9), r"only for 'data' float32\[1, 2, side, side\]"),
        (sample(1, 2, 9, 9).astype("int32"), "not compiled for 'data' int32"),
    ]:
        with pytest.raises(mx.MXNetError, match=text):
            model(data)


def test_a_recurrent_layer_takes_any_length(path):
    net = randomised(rnn.LSTM(6, bidirectional=True), sample(4, 2, 3))
    model = deployed(net, sample(4, 2, 3), path, {"words": {0: "length", 1: "batch"}}, input_names=["words"])
    for data in sample(1, 1, 3), sample(19, 5, 3):
        assert_same(model(words=data), net(data))


def test_checks_and_random_numbers_follow_the_sizes(path):
    net = Function(lambda F, x, rows: every_kind_of_step(F, x + F.random.uniform_like(x), rows))
    model = deployed(net, (sample(64, 256), mx.nd.array([63, 2])), path, {"data0": {0: "n"}, "data1": {0: "picked"}})
    x, rows, results = sample(9, 256), mx.nd.array([8, 0, 3]), []
    for function in net, model:
        mx.random.seed(1)
        results.append(function(x, rows))
    assert_same(*results)
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 9"):
        model(x, rows + 1)


def test_fixed_and_varying_signatures_mix(path):
    net, examples = Function(lambda F, x: x * 2), [(sample(4, 3),), (sample(4, 5),)]
    model = deployed(net, examples, path, [BATCH, None])
    for data in sample(9, 3), sample(4, 5):
        assert_same(model(data), data * 2)
    assert hybrid_runtime.describe_model(bytes(path)).format == 2
    deployed(net, examples, path, None)
    assert hybrid_runtime.describe_model(bytes(path)).format == 1


def test_a_branch_is_warned_of_and_a_second_example_covers_it(path):
    net = Function(lambda F, x: x + 1 if x.shape[0] <= 4 else x - 1, hybridized=False)
    with pytest.warns(UserWarning, match=r"(?s)takes only sizes for which batch <= 4.*if x.shape\[0\] <= 4"):
        mx.deploy.compile(net, [(sample(3),), (sample(9),)], path, dynamic=BATCH)
    for rows in 4, 5:
        assert_same(mx.deploy.load(path)(sample(rows)), net(sample(rows)))


def test_an_extent_that_a_guard_has_rewritten_still_gives_its_size(path):
    net = Function(lambda F, x: x + x[::2].repeat(2, axis=0))
    with pytest.warns(UserWarning, match="takes only sizes for which"):
        mx.deploy.compile(net, sample(6, 2), path, dynamic=BATCH)
    model = mx.deploy.load(path)
    assert_same(model(sample(10, 2)), net(sample(10, 2)))
    with pytest.raises(mx.MXNetError, match="cannot take batch=7: it needs"):
        model(sample(7, 2))


@pytest.mark.parametrize("dynamic", [BATCH, {"data": {0: "batch", 1: "length"}}])
def test_a_pinned_axis_is_an_error_that_names_its_line(dynamic, path):
    net = Function(lambda F, x: sum(x * step for step in range(x.shape[0])))
    with pytest.raises(mx.MXNetError, match=r"(?s)axis 0 of 'data' is named batch.*batch == 3.*range\(x.shape\[0\]\)"):
        mx.deploy.compile(net, sample(3, 2), path, dynamic=dynamic)
    assert not path.exists()


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"dynamic": True}, TypeError, "dynamic must name the axes"),
        ({"dynamic": [BATCH, None]}, ValueError, "one item for each of the 1 signatures"),
        ({"dynamic": {"image": {0: "n"}}}, mx.MXNetError, "no input 'image'"),
        ({"dynamic": {"image": {0: "n"}}, "input_names": ["pixels"]}, mx.MXNetError, "no input 'image'.*pixels"),
        ({"dynamic": {"data": {1: "n"}}}, mx.MXNetError, "no axis 1"),
    ],
)
def test_a_wrong_dynamic_is_explained(options, error, text, path):
    with pytest.raises(error, match=text):
        mx.deploy.compile(Function(lambda F, x: x + 1), sample(2), path, **options)

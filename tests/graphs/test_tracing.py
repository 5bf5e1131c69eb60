import copy
import gc
import pickle
import threading
import time
import warnings
import weakref

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, chain, dense, sample
from hybrid import autograd, gluon, nd
from hybrid._jit import cache
from hybrid._jit.recording import trace
from hybrid.gluon import nn

BOTH = pytest.mark.parametrize("hybridized", [False, True])


class Holder(gluon.HybridBlock):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def hybrid_forward(self, F, x):
        return self.inner(x)


@pytest.mark.parametrize(
    ("function", "runs"),
    [
        (lambda F, x: x[0] * (x > x[:, :1]) + x[-1, ::-1], 1),
        (lambda F, x: F.split(x, 2, axis=0)[1] - x.detach()[0], 1),
        (lambda F, x: x / F.concat(x, x).shape[1], 3),
        (lambda F, x: F.add_n(*x) / len(x), 3),
        (lambda F, x: x + F.ones(1, dtype=x.dtype), 1),
        (lambda F, x: x * (2 if autograd.is_training() else 3), 2),
    ],
)
def test_python_means_the_same_and_runs_only_for_what_it_read(function, runs):
    net = Function(function)
    for shape in (2, 3), (4, 5), (2, 3):
        for mode in autograd.predict_mode, autograd.train_mode:
            with mode():
                assert_same(net(sample(*shape)), function(nd, sample(*shape)))
    assert net.runs == runs


def test_a_split_into_one_part_is_an_array():
    with pytest.warns(UserWarning, match="one part"):
        assert_same(Function(lambda F, x: F.split(x, 1)[0])(sample(2, 3)), sample(2, 3)[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: x if x.sum() > 0 else -x,
        lambda F, x: x * x.asnumpy().sum(),
        lambda F, x: x * float(x.sum()),
        lambda F, x: x + nd.ones(2),
        lambda F, x: nd.ones(2) + x,
        lambda F, x: nd.relu(x),
        lambda F, x: F.array([1, 2]) * x,
        lambda F, x: F.dot(x, nd.ones(2)),
    ],
)
def test_what_cannot_be_traced_shows_the_line_and_a_way_out(function):
    with pytest.raises(
        mx.MXNetError, match=rf"(?s)cannot be traced.*gluon.Block.*line {function.__code__.co_firstlineno}"
    ):
        Function(function)(sample(2))


@BOTH
def test_a_shape_error_names_block_operator_shapes_and_line(hybridized):
    net = Holder(chain(dense(sample(3, 4), prefix="inner_")))
    net.hybridize(hybridized)
    net(sample(2, 4))
    with pytest.raises(mx.MXNetError) as caught:
        net(sample(2, 5))
    for part in "inner (Dense)", "FullyConnected", "(2, 5)", "(3, 4)", "return self.inner(x)":
        assert str(caught.value).count(part) >= 1


def test_arguments_and_results_nest():
    net = Function(lambda F, x, pair, scale, absent: (x * scale, [pair[0] + pair[1], absent]))
    x = sample(2)
    for scale in 2, 3:
        scaled, (total, absent) = net(x, [x, x], scale, None)
        assert_same(scaled + total, x * (scale + 2))
        assert absent is None


def test_draws_agree_with_eager_in_the_order_of_the_code():
    def noisy(F, x):
        first, second = F.random.uniform(shape=4), F.random.uniform(shape=4)
        return second * x - first

    results = []
    for hybridized in False, True:
        mx.random.seed(1)
        net = Function(noisy, hybridized)
        results.append(nd.stack(net(sample(4)), net(sample(4))))
    assert_same(*results)
    assert not np.allclose(*results[1].asnumpy())


def test_every_change_reaches_the_next_call():
    x, net = sample(2, 3), Holder(Holder(chain(dense(sample(3, 3)))))
    net.hybridize()

    def check():
        wanted = x.asnumpy()
        for layer in net.inner.inner:
            wanted = wanted @ layer.weight.data().asnumpy().T
        assert_same(net(x.astype(layer.weight.dtype)), wanted)

    for change in [
        lambda: None,
        lambda: net.inner.inner[0].weight.set_data(sample(3, 3, seed=1)),
        lambda: net.inner.inner[0].weight.data()[1].__imul__(3),
        lambda: net.initialize(mx.init.One(), force_reinit=True),
        lambda: setattr(net.inner, "inner", chain(dense(sample(3, 3, seed=2)))),
        lambda: net.inner.inner.add(dense(sample(3, 3, seed=3)), dense(sample(3, 3, seed=4))),
        lambda: net.inner.inner._children.popitem(),
        lambda: setattr(net.inner.inner[0], "weight", net.inner.inner[1].weight),
        lambda: net.collect_params().setattr("dtype", "float64"),
        lambda: net.inner.cast("float32"),
    ]:
        change()
        check()


def test_a_traced_function_knows_when_it_is_stale():
    net, x = nn.Dense(3), sample(2, 4)
    net.initialize()
    traced = trace(lambda x: {0: net(x)}[0].sum(), [x], training=True).version
    assert traced.parameters == [net.weight, net.bias]
    assert any(node.label == f"{net.prefix}fwd" for node in traced.graph.nodes)
    net.weight.set_data(sample(3, 4))
    nn.Dense(1).hybridize()
    assert traced.is_current()
    net.cast("float64")
    assert not traced.is_current()


def test_the_cache_is_bounded_and_warns_once(monkeypatch):
    monkeypatch.setattr(cache, "MAX_PROGRAMS", 4)
    monkeypatch.setattr(cache, "WARN_AFTER", 5)
    net = Function(lambda F, x: x + len(x))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(1, 12):
            net(nd.ones(size))
    assert [("pad inputs" in str(warning.message), warning.filename) for warning in caught] == [(True, __file__)]
    assert len(net._cache.programs) == 4


def test_dropping_a_block_frees_its_program_without_the_collector():
    net = Holder(dense(sample(3, 4)))
    net.hybridize()
    net(sample(2, 4))
    gc.disable()
    try:
        run = weakref.ref(next(iter(net._cache.programs.values())).run)
        del net
        assert run() is None
    finally:
        gc.enable()


@BOTH
def test_threads_share_a_block_from_its_first_call(hybridized):
    pause = Function(lambda F, x: time.sleep(0.02) or x)
    net, results = chain(pause, nn.Dense(3)), []
    net.initialize()
    net.hybridize(hybridized)
    threads = [threading.Thread(target=lambda: results.append(net(sample(2, 4)))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pause.runs == (1 if hybridized else 4)
    assert_same(nd.stack(*results), nd.stack(*[net(sample(2, 4))] * 4))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent_and_trains(clone):
    x, net = sample(2, 4), chain(dense(sample(3, 4)))
    net.hybridize()
    before = net(x)
    twin = clone(net)
    twin[0].weight.set_data(-sample(3, 4))
    with autograd.record():
        y = twin(x)
    y.backward()
    assert_same(y, -before)
    assert_same(net(x), before)
    assert_same(twin[0].weight.grad()[0], x.sum(0))
    assert not net[0].weight.grad().asnumpy().any()


def test_thirty_thousand_operators_trace_and_lower():
    def deep(x):
        for _ in range(15_000):
            x = x.sin() * x.shape[0]
        return x

    assert len(trace(deep, [sample(2)], training=False).version.graph.nodes) >= 30_000

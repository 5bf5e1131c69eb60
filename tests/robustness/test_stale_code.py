"""Whatever changes after a block was compiled reaches its next call."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, chain, sample
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

X = sample(2, 3, 4, 4)


def make(seed=0):
    """Compiling packs its weights, and folds its BatchNorm into the convolution."""
    mx.random.seed(seed)
    net = chain(chain(nn.Conv2D(4, 3, in_channels=3), nn.BatchNorm(in_channels=4)), nn.Dense(2, in_units=16))
    net.initialize(mx.init.Normal(0.5))
    return net


def by_numpy(net):
    (conv, norm), head = net

    def values(*parameters):
        return [parameter.data().asnumpy().astype("float64") for parameter in parameters]

    weight, bias = values(conv.weight, conv.bias)
    windows = np.lib.stride_tricks.sliding_window_view(X.asnumpy(), (3, 3), (2, 3))
    y = np.einsum("nchwij,ocij->nhwo", windows, weight) + bias
    gamma, beta, mean, variance = values(norm.gamma, norm.beta, norm.running_mean, norm.running_var)
    y = (y - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    weight, bias = values(head.weight, head.bias)
    return y.transpose(0, 3, 1, 2).reshape(2, -1) @ weight.T + bias


def kernel(net):
    return net[0][0].weight.data()


def step(net, optimizer):
    with autograd.record(train_mode=False):
        loss = net(X).square()
    loss.backward()
    gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1}).step(2)


def new_statistics(net):
    with autograd.train_mode():
        net(X * 3)


def load_parameters(net):
    make(1).save_parameters("other.params")
    net.load_parameters("other.params")


def load_checkpoint(net):
    mx.checkpoint.save("other.checkpoint", make(1))
    mx.checkpoint.load("other.checkpoint", net)


def replace_a_grandchild(net):
    net[0].register_child(make(1)[0][0], "0")


def write_as_a_gradient(net):
    leaf = nd.ones_like(kernel(net))
    autograd.mark_variables([leaf], [kernel(net).detach()])
    with autograd.record():
        y = leaf * 0.25
    y.backward()


ROUTES = {
    "view": lambda net: kernel(net)[1].reshape(-1).__setitem__(slice(None, None, 2), 1),
    "detached": lambda net: kernel(net).detach().__imul__(2),
    "index list": lambda net: kernel(net).__setitem__([0, 2], 0),
    "out": lambda net: nd.random.normal(out=kernel(net)),
    "copyto": lambda net: kernel(make(1)).copyto(kernel(net)),
    "update operator": lambda net: nd.sgd_update(kernel(net), kernel(make(1)), lr=1, out=kernel(net)),
    "initializer": lambda net: mx.init.Xavier()(mx.init.InitDesc("a_weight"), kernel(net)),
    "clipping": lambda net: gluon.utils.clip_global_norm([kernel(net)], 0.5),
    "gradient": write_as_a_gradient,
    "set_data": lambda net: net[0][1].running_var.set_data(nd.full(4, 9)),
    "load_parameters": load_parameters,
    "checkpoint": load_checkpoint,
    "dlpack": lambda net: np.from_dlpack(kernel(net)).fill(0.5),
    "dlpack capsule": lambda net: nd.from_dlpack(kernel(net).to_dlpack_for_write()).__iadd__(1),
    "force_reinit": lambda net: net.initialize(mx.init.Uniform(1), force_reinit=True),
    "statistics": new_statistics,
    "trainer": lambda net: step(net, "adam"),
    "TrainStep": lambda net: gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "sgd"))(X),
    "child": replace_a_grandchild,
}


@pytest.mark.parametrize("route", ROUTES)
def test_new_weights_by_any_route(route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = make()
    net.hybridize()
    before = net(X)
    assert_same(net(X), by_numpy(net))
    ROUTES[route](net)
    assert_same(net(X), by_numpy(net))
    assert not np.allclose(net(X).asnumpy(), before.asnumpy())


def test_a_lent_weight_may_change_between_any_two_calls():
    net = make()
    net.hybridize()
    shared = np.from_dlpack(kernel(net))
    for _ in range(3):
        net(X)
        shared *= 2
        assert_same(net(X), by_numpy(net))
    shared += 1
    del shared
    assert_same(net(X), by_numpy(net))


def test_a_cast_changes_the_precision():
    net = make()
    net.hybridize()
    net(X)
    net.cast("float64")
    np.testing.assert_allclose(net(X.astype("float64")).asnumpy(), by_numpy(net), rtol=1e-9)


def test_every_block_that_shares_a_parameter_sees_it_change():
    net = make()
    twin = chain(*net)
    for block in net, twin:
        block.hybridize()
        block(X)
    step(net, "sgd")
    assert_same(twin(X), by_numpy(net))


@pytest.mark.parametrize("route", ["view", "load_parameters", "force_reinit", "dlpack"])
def test_a_train_step_sees_new_weights(route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = make()
    train = gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "sgd"))
    train(X)
    ROUTES[route](net)
    with autograd.train_mode():
        wanted, before = net(X), net[1].bias.data().copy()
    assert_same(train(X), wanted)
    assert_same(net[1].bias.data(), before - 0.01)


@pytest.mark.parametrize(
    "draw",
    [
        lambda F, x: F.random.uniform(shape=64),
        lambda F, x: F.random.normal_like(x),
        lambda F, x: F.Dropout(x, 0.5, mode="always"),
        lambda F, x: F.shuffle(F.arange(64)),
    ],
)
def test_random_operators_are_neither_frozen_nor_merged(draw):
    net = Function(lambda F, x: [draw(F, x), draw(F, x)])
    assert len({y.asnumpy().tobytes() for _ in range(3) for y in net(nd.ones(64))}) == 6


def test_noise_on_a_weight_is_drawn_at_each_call():
    layer = nn.Dense(8, in_units=8, use_bias=False)
    layer.initialize()
    net = Function(lambda F, x: F.dot(x, F.Dropout(layer.weight.var(), 0.5, mode="always")))
    assert len({net(sample(2, 8)).asnumpy().tobytes() for _ in range(3)}) == 3

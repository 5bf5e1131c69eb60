"""A small model and its training loop, for the tests of training."""

import numpy as np

import hybrid as mx
from hybrid import gluon
from hybrid.gluon import nn


def make_net(seed=0, noisy=False):
    """Its first layer's shape is deferred. A noisy one draws random numbers and keeps running statistics."""
    mx.random.seed(seed)
    np.random.seed(seed)
    net = nn.HybridSequential()
    net.add(nn.Dense(4, activation="tanh"), *([nn.BatchNorm(), nn.Dropout(0.3)] if noisy else []))
    net.add(nn.Dense(3, in_units=4))
    net.initialize(mx.init.Xavier())
    return net


def batch(seed, size=6):
    random = np.random.RandomState(seed)
    return mx.nd.array(random.randn(size, 5)), mx.nd.array(random.randn(size, 3))


def backward(net, data, label):
    with mx.autograd.record():
        loss = gluon.loss.L2Loss()(net(data), label)
    loss.backward()
    return loss


def train(net, trainer, seeds):
    for seed in seeds:
        backward(net, *batch(seed))
        trainer.step(6)
    return weights(net)


def weights(net):
    return np.concatenate([parameter.data().asnumpy().ravel() for parameter in net.collect_params().values()])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)

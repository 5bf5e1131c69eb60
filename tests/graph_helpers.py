"""Small builders for the tests of symbols and blocks."""

import numpy as np

from hybrid import autograd, gluon, nd
from hybrid.gluon import nn


class Function(gluon.HybridBlock):
    """Runs `function(F, *inputs)`, and counts how often its Python ran."""

    def __init__(self, function, hybridized=True):
        super().__init__()
        self.function, self.runs = function, 0
        self.hybridize(hybridized)

    def hybrid_forward(self, F, *inputs):
        self.runs += 1
        return self.function(F, *inputs)


def sample(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).uniform(-1, 1, shape))


def dense(weight, **options):
    layer = nn.Dense(weight.shape[0], in_units=weight.shape[1], use_bias=False, **options)
    layer.initialize()
    layer.weight.set_data(weight)
    return layer


def chain(*layers, **options):
    net = nn.HybridSequential(**options)
    net.add(*layers)
    return net


def assert_same(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def variable(values, dtype="float32"):
    x = nd.array(values, dtype=dtype)
    x.attach_grad()
    return x


def gradients(function, hybridized, *inputs):
    """Of the sum of `function(F, *inputs)`, as lists. Inputs that are no NDArrays become variables."""
    inputs = [x if isinstance(x, nd.NDArray) else variable(x) for x in inputs]
    with autograd.record():
        result = Function(function, hybridized)(*inputs)
    result.backward()
    return [x.grad.asnumpy().tolist() for x in inputs if x.grad is not None]

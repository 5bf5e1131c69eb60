"""Softmax regression as a symbol, and its training in NumPy."""

import numpy as np

import hybrid as mx
from hybrid import nd, sym

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 4)).astype("float32"), RANDOM.integers(0, 3, 12).astype("float32")
WEIGHT, BIAS = RANDOM.normal(size=(3, 4)).astype("float32"), RANDOM.normal(size=3).astype("float32")
SETTINGS = {"learning_rate": 0.3, "momentum": 0.9, "wd": 0.1}


def scores():
    return sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc")


def classifier():
    return sym.SoftmaxOutput(scores(), name="softmax")


def start():
    return {"fc_weight": nd.array(WEIGHT), "fc_bias": nd.array(BIAS)}


def batches(size=4):
    return mx.io.NDArrayIter(X, Y, size)


def probabilities(x, weight=WEIGHT, bias=BIAS):
    exponentials = np.exp(x @ weight.T + bias)
    return exponentials / exponentials.sum(1, keepdims=True)


def descended(rows, batch_size=4):
    """The parameters after a step with `SETTINGS` on each slice of the data. A bias does not decay."""
    params, momenta = [WEIGHT, BIAS], [0, 0]
    for part in rows:
        error = (probabilities(X[part], *params) - np.eye(3)[Y[part].astype(int)]) / batch_size
        for at, grad in enumerate([error.T @ X[part] + 0.1 * params[0], error.sum(0)]):
            momenta[at] = 0.9 * momenta[at] - 0.3 * grad
            params[at] = params[at] + momenta[at]
    return dict(zip(("fc_weight", "fc_bias"), params, strict=True))


EPOCH = [slice(0, 4), slice(4, 8), slice(8, 12)]


def assert_params(found, wanted):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(np.asarray(found[name]), np.asarray(wanted[name]), rtol=1e-4, atol=1e-5)


def fitted(module, data=None, num_epoch=2, **options):
    options = {"arg_params": start(), "optimizer_params": SETTINGS, **options}
    module.fit(data or batches(), num_epoch=num_epoch, **options)
    return module.get_params()[0]

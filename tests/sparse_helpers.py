"""Inputs for the tests of sparse arrays."""

import numpy as np

from hybrid import autograd, nd

HUGE = 10**6


def holes(*shape, seed=0):
    """About half of the values are zero, and so is every third row."""
    random = np.random.RandomState(seed)
    values = np.where(random.uniform(size=shape) < 0.5, random.uniform(-2, 2, shape), 0)
    values[1::3] = 0
    return values.astype("float32")


def normal(*shape, seed=1):
    return nd.array(np.random.RandomState(seed).normal(size=shape))


def huge_matrix():
    """Dense, it would take 4 TB."""
    return nd.sparse.csr_matrix(([1, 2, 3], ([0, 0, HUGE - 1], [5, HUGE - 1, 5])), shape=(HUGE, HUGE))


def close(got, wanted):
    assert np.shape(got) == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def with_gradient(function, weight, stype=None):
    """`function(weight)`, and the gradient of a sum of its squares."""
    weight = weight.copy()
    weight.attach_grad(stype=stype)
    with autograd.record():
        result = function(weight)
    result.backward(nd.array(2 * result.asnumpy()))
    return result, weight.grad

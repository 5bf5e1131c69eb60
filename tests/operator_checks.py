"""Runs a function of `F` and arrays, eagerly or compiled, with its gradients."""

import numpy as np

from graph_helpers import Function
from hybrid import autograd, nd


def arrays_of(values):
    return [nd.array(value, dtype=value.dtype) for value in values]


def weights_like(array, seed):
    return np.random.default_rng(seed).uniform(0.5, 1.5, array.shape).astype(array.dtype)


def values_and_gradients(block, values, varying):
    """The outputs in training, then the gradient of their weighted sum for the inputs at `varying`."""
    inputs = arrays_of(values)
    for position in varying:
        inputs[position].attach_grad()
    with autograd.record():
        outputs = block(*inputs)
    if varying:
        autograd.backward(outputs, arrays_of([weights_like(y, seed) for seed, y in enumerate(outputs)]))
    return [array.asnumpy() for array in (*outputs, *(inputs[position].grad for position in varying))]


def eager_and_compiled(function):
    return Function(function, hybridized=False), Function(function)

"""Each call owns its outputs and what it saved for the backward pass."""

import itertools

import numpy as np
import pytest

from graph_helpers import Function, assert_same, chain, dense, sample
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

BOTH = pytest.mark.parametrize("hybridized", [False, True])
W = sample(8, 8, seed=9)


def make(hybridized):
    net = chain(dense(W), nn.Activation("tanh"), dense(W), nn.Activation("tanh"))
    net.hybridize(hybridized, static_alloc=True, static_shape=True)
    return net


def input_gradient(x):
    weight = W.asnumpy()
    hidden = np.tanh(x.asnumpy() @ weight.T)
    return ((1 - np.tanh(hidden @ weight.T) ** 2) @ weight * (1 - hidden**2)) @ weight


@BOTH
def test_outputs_share_memory_with_nothing(hybridized):
    net = Function(lambda F, x: [F.identity(x), F.reshape(x, -1), x * 1, x.exp(), x.exp(), F.ones(3)], hybridized)
    x = sample(2, 3)
    arrays = [np.from_dlpack(array) for array in (x, *net(x), *net(x))]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_an_input_or_a_weight_that_is_returned_is_a_copy():
    layer, x = dense(W), sample(3)
    for output in Function(lambda F, x: [x, layer.weight.var()])(x):
        output[:] = 0
    assert_same(x, sample(3))
    assert_same(layer.weight.data(), W)


def test_writing_to_a_constant_output_does_not_change_the_next():
    for net in Function(lambda F, x: F.arange(3), False), Function(lambda F, x: F.arange(3)):
        net(W)[:] = 7
        assert_same(net(W), [0, 1, 2])


@BOTH
def test_calls_in_flight_keep_their_own_activations(hybridized):
    net, inputs = make(hybridized), [sample(4, 8, seed=seed) for seed in range(3)]
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        joined, alone = net(inputs[0]) + net(inputs[1]), net(inputs[2])
    net(W[:4])
    for _ in range(2):
        alone.backward(retain_graph=True)
        joined.backward(retain_graph=True)
        for x in inputs:
            assert_same(x.grad, input_gradient(x))


@BOTH
@pytest.mark.parametrize("victim", ["input", "view", "lent input", "weight", "output"])
def test_overwriting_before_backward_does_no_harm(hybridized, victim):
    net, x = make(hybridized), sample(4, 8)
    x.attach_grad()
    lent = np.from_dlpack(x) if victim == "lent input" else None
    with autograd.record():
        y = net(x)
    {"input": x, "view": x[1], "lent input": lent, "weight": net[2].weight.data(), "output": y}[victim][:] = 5
    y.backward()
    assert_same(x.grad, input_gradient(sample(4, 8)))
    reference = make(False)
    with autograd.record():
        y = reference(sample(4, 8))
    y.backward()
    assert_same(net[0].weight.grad(), reference[0].weight.grad())


def test_the_results_of_a_train_step_outlive_the_next():
    net = make(False)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    step = gluon.TrainStep(net, gluon.loss.L2Loss(), trainer, return_outputs=True, return_gradients=True)
    loss, output, gradients = step(W, W)
    results = [loss, output, *gradients.values()]
    copies = [array.asnumpy() for array in results]
    step(-W, W)
    for array, copy in zip(results, copies, strict=True):
        np.testing.assert_array_equal(array.asnumpy(), copy)


def test_an_operand_may_overlap_the_destination():
    values = np.arange(1 << 20, dtype="float32")
    x = nd.array(values)
    x[1:] += x[:-1]
    assert_same(x[1:], values[1:] + values[:-1])
    square = W.copy()
    nd.dot(square, square, out=square)
    assert_same(square, W.asnumpy() @ W.asnumpy())

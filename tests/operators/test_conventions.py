"""Gradients that are not derivatives, options with state, and the places where hybrid departs from MXNet."""

import operator

import numpy as np
import pytest

import hybrid as mx
import operator_references as ref
from graph_helpers import Function, assert_same
from hybrid import autograd, nd

pytestmark = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "compiled"])
X = np.array([[0.5, -1, 2], [0, 3, 3]])
LABELS, HOT = [2, 0], np.eye(3)[[2, 0]]


def call(hybridized, function, *values):
    return Function(function, hybridized)(*map(nd.array, values))


def gradient(hybridized, function, *values):
    inputs = [nd.array(value) for value in values]
    inputs[0].attach_grad()
    with autograd.record():
        result = Function(function, hybridized)(*inputs)
    result.backward(nd.full(result.shape, 2))
    return inputs[0].grad


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda F, x, y: F.SoftmaxOutput(x, y), ref.softmax(X) - HOT),
        (lambda F, x, y: F.SoftmaxOutput(x, y, normalization="batch", grad_scale=3), (ref.softmax(X) - HOT) * 1.5),
        (lambda F, x, y: F.SoftmaxOutput(x, y, use_ignore=True, ignore_label=0), (ref.softmax(X) - HOT) * [[1], [0]]),
        (lambda F, x, y: F.SVMOutput(x, y, use_linear=True), [[1, 0, 0], [-1, 1, 1]]),
        (lambda F, x, y: F.LinearRegressionOutput(x, F.ones_like(x)), (X - 1) / 3),
        (lambda F, x, y: F.MAERegressionOutput(x, F.ones_like(x)), np.sign(X - 1) / 3),
        (lambda F, x, y: F.LogisticRegressionOutput(x, F.ones_like(x)), (ref.sigmoid(X) - 1) / 3),
        (lambda F, x, y: F.MakeLoss(x, normalization="valid"), X * 0 + 0.25),
        (lambda F, x, y: F.BlockGrad(x) * x, 2 * X),
        (lambda F, x, y: F.contrib.gradientmultiplier(x, -3) + F.contrib.round_ste(x), X * 0 - 4),
        (lambda F, x, y: F.max(x, axis=1), [[0, 0, 2], [0, 2, 2]]),
        (lambda F, x, y: F.Pooling(x.reshape((2, 1, 3)), (3,)), [[0, 0, 2], [0, 2, 0]]),
        (lambda F, x, y: F.prod(x, axis=1), [[-4, 2, -1], [18, 0, 0]]),
        (lambda F, x, y: F.norm(x * 0), X * 0),
        (lambda F, x, y: F.scatter_nd(x, F.zeros((1, 2)), (1, 3)), [[0, 0, 0], [2, 2, 2]]),
    ],
)
def test_gradients_by_convention(hybridized, function, wanted):
    assert_same(gradient(hybridized, function, X, LABELS), wanted)


def test_box_nms_converts_every_kept_box_and_its_gradient(hybridized):
    rows = [[0, 0.5, -1, -1, 1, 3], [0, 0.9, 4, 4, 6, 6], [0, 0.7, 4, 4, 6, 6.1]]

    def nms(F, x):
        return F.contrib.box_nms(x, out_format="center")

    assert_same(call(hybridized, nms, rows), [[0, 0.9, 5, 5, 2, 2], [0, 0.5, 0, 1, 2, 4], [-1] * 6])
    assert_same(gradient(hybridized, nms, rows), [[2, 2, -1, -1, 3, 3]] * 2 + [[0] * 6])


def test_hard_negatives_reach_their_minimum(hybridized):
    anchors = [[[n, 0, n + 1, 1] for n in range(5)]]
    scores = [[[0, 3, 1, 4, 2], [0] * 5]]

    def classes(F, *inputs):
        return F.contrib.MultiBoxTarget(*inputs, negative_mining_ratio=1, minimum_negative_samples=2)[2]

    assert_same(call(hybridized, classes, anchors, [[[0, 0, 0, 1, 1]]], scores), [[1, -1, 0, -1, 0]])


def test_any_class_may_be_the_background(hybridized):
    def detect(F, *inputs):
        return F.contrib.MultiBoxDetection(*inputs, background_id=2)

    found = call(hybridized, detect, [[[0.3], [0.1], [0.6]]], [[0] * 4], [[[0, 0, 1, 1]]])
    assert_same(found, [[[0, 0.3, 0, 0, 1, 1]]])


def test_each_image_of_a_batch_draws_alone(hybridized):
    brightened = call(hybridized, lambda F, x: F.image.random_brightness(x, 0.5, 1.5), np.ones((8, 2, 2, 3))).asnumpy()
    assert len(set(brightened.flat)) == 8 and not np.ptp(brightened, (1, 2, 3)).any()


def test_the_branch_not_taken_leaves_no_nan_in_the_gradient(hybridized):
    def choose(F, x):
        return F.contrib.cond(x.min() > 0, lambda: F.sqrt(x), lambda: x * 3)

    assert_same(gradient(hybridized, choose, X), X * 0 + 6)


def test_steps_past_the_end_of_a_loop_leave_no_nan_in_the_gradient(hybridized):
    def shrink(F, x):
        return F.contrib.while_loop(lambda x: x > 0, lambda x: (None, [F.sqrt(x) - 3]), [x], 4)[1][0]

    assert_same(gradient(hybridized, shrink, [4]), [0.5])


def test_each_step_of_a_loop_draws_anew(hybridized):
    def noise(F, x):
        return F.contrib.foreach(lambda row, state: (row + F.random.uniform(shape=3), state), x, [])[0]

    assert len(set(call(hybridized, noise, np.zeros((4, 3))).asnumpy().flat)) == 12


@pytest.mark.parametrize("name", ["BatchNorm", "contrib.BatchNormWithReLU"])
def test_statistics_move_in_the_forward_pass_of_training_alone(hybridized, name):
    block = Function(lambda F, *inputs: operator.attrgetter(name)(F)(*inputs, momentum=0.75), hybridized)
    inputs = nd.array(X), nd.ones(3), nd.zeros(3), nd.zeros(3), nd.ones(3)
    block(*inputs)
    with autograd.train_mode():
        block(*inputs)
    assert_same(inputs[3], X.mean(0) / 4)
    assert_same(inputs[4], 0.75 + X.var(0) / 4)


def test_batch_norm_has_a_second_derivative(hybridized):
    block = Function(lambda F, x: F.BatchNorm(x, F.ones(1), F.zeros(1), F.zeros(1), F.ones(1), eps=1)[0], hybridized)
    x = nd.array([[1], [-1]])
    x.attach_grad()
    with autograd.record():
        slope = autograd.grad(block(x), x, create_graph=True)[0]
    slope.backward()
    # The result is d / sqrt(d * d + 1), where d is half the difference of the two samples.
    assert_same(x.grad, np.array([[-1], [1]]) * 3 / 4 / 2**2.5)


def test_a_recurrent_layer_stops_at_each_sequences_length(hybridized):
    rng = np.random.default_rng(0)
    data, flat, state = rng.normal(size=(4, 2, 4)), rng.normal(size=162), rng.normal(size=(2, 2, 3))
    options = {"mode": "gru", "state_size": 3, "num_layers": 1, "bidirectional": True, "state_outputs": True}

    def layer(F, x, flat, state, lengths):
        return list(F.RNN(x, flat, state, sequence_length=lengths, use_sequence_length=True, **options))

    outputs, last = call(hybridized, layer, data, flat, state, [4, 2])
    wanted, final = ref.recurrent("gru", data[:2, 1:], flat, state[:, 1:], directions=2)
    assert_same(outputs[:, 1:], np.concatenate([wanted, wanted * 0]))
    assert_same(last[:, 1:], final)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda F, x: F.sum(x, axes=0), "no argument 'axes'; it takes data, axis, keepdims"),
        (lambda F, x: F.Activation(x, "rleu"), "one of 'relu', 'sigmoid'"),
        (lambda F, x: F.Dropout(x, 1.5), "from 0 to 1"),
        (lambda F, x: F.cast_storage(x, "coo"), "one of 'default'"),
        (lambda F, x: F.ones_like(F.zeros_like(x, dtype=x.dtype), dtype="int8"), "ones_like.* must be the input's"),
        (lambda F, x: F.dot(x, x), r"dot on \(2, 3\) and \(2, 3\)"),
        (lambda F, x: F._internal._slice_assign(x, x, (0,), (1,)), r"rhs must have the shape \(1, 3\)"),
    ],
)
def test_errors_say_what_is_allowed(hybridized, function, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(hybridized, function, X)

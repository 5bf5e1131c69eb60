import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, nd


def variable(values, grad_req="write"):
    x = nd.array(values, dtype="float64")
    x.attach_grad(grad_req)
    return x


def test_modes_nest_and_belong_to_a_thread():
    seen = []

    def look():
        seen.append((autograd.is_recording(), autograd.is_training()))

    with autograd.record():
        with autograd.pause():
            look()
        with autograd.predict_mode():
            look()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        look()
    look()
    assert seen == [(False, False), (True, False), (False, False), (True, True), (False, False)]


def test_grad_req_and_freshness():
    written, added, ignored = (variable([1, 2], request) for request in ("write", "add", "null"))
    for _ in range(2):
        with autograd.record():
            y = written * added * ignored + written
        y.backward()
    assert_array_equal([written.grad, added.grad], [[2, 5], [2, 8]])
    assert ignored.grad is None
    assert [x._fresh_grad for x in (written, added, ignored)] == [True, True, False]
    with pytest.raises(ValueError, match="'write', 'add', 'null'"):
        written.attach_grad("sum")


def test_one_head_given_twice_counts_twice():
    x = variable([3])
    with autograd.record():
        y = x * x
    autograd.backward([y, y], [None, nd.array([10])])
    assert x.grad == 66


def test_a_gradient_may_feed_the_pass_that_overwrites_it():
    x, w = variable([1, 2]), variable([3, 4])
    x.grad[:] = 5
    with autograd.record():
        y = (w * x.grad) * x
    y.backward(x.grad)
    assert_array_equal([x.grad, w.grad], [[75, 100], [25, 50]])


def test_a_value_that_backward_does_not_read_may_be_overwritten():
    x = variable([1, 2])
    with autograd.record():
        y = x * 3
    x[:] = y[:] = 0
    y.backward()
    assert_array_equal(x.grad, [3, 3])


def test_misuse_is_explained():
    x = variable([1, 2])
    with autograd.record():
        trunk = x * 2
        first, second = trunk + 1, trunk + 2
        with pytest.raises(mx.MXNetError, match="in place"):
            trunk += 1
    with pytest.raises(mx.MXNetError, match="shape"):
        first.backward(nd.ones(3))
    with pytest.raises(mx.MXNetError, match="variable 1"):
        autograd.grad(first, [x, variable([1])])
    first.backward()
    for head in first, second:
        with pytest.raises(mx.MXNetError, match="retain_graph"):
            head.backward()
    with pytest.raises(mx.MXNetError, match=r"autograd\.record"):
        (x * 2).backward()


def test_state_carried_past_a_backward_pass_is_a_constant():
    w, state = variable([2]), nd.ones(1, dtype="float64")
    for expected in 1, 2, 4:
        with autograd.record():
            state = state * w
        state.backward()
        assert w.grad == expected


def test_gradients_flow_into_an_array_that_was_not_recorded():
    x = variable([1, 2])
    total, table = nd.zeros(2, dtype="float64"), nd.zeros((3, 2))
    with autograd.record():
        total += x * x
        table[1:] = total
    table.backward(nd.array([[100, 100], [1, 2], [3, 4]]))
    assert_array_equal(x.grad, [8, 24])


def test_mark_variables():
    x, buffer = nd.ones(2), nd.ones(2)
    autograd.mark_variables([x], [buffer], "add")
    with autograd.record():
        y = x * 4
    y.backward()
    assert_array_equal(buffer, [5, 5])
    with pytest.raises(mx.MXNetError, match="shape"):
        autograd.mark_variables(x, nd.ones(3))


def test_grad_of_an_intermediate_leaves_attached_gradients_alone():
    x = variable([3])
    with autograd.record():
        middle = x * 2
        y = middle * middle
    assert_array_equal(autograd.grad(y, [x, middle]), [[24], [12]])
    assert x.grad == 0


def test_derivatives_of_every_order():
    x = variable([[0, 2]])
    with autograd.record():
        y = x.reshape(-1)[[1]]
        y = y * y * y
        found = []
        for _ in range(4):
            y = autograd.grad(y, x, create_graph=True)[0, 1]
            found.append(y.asscalar())
    assert found == [12, 12, 6, 0]


def test_a_gradient_penalty_matches_finite_differences():
    rng = np.random.default_rng(0)
    data, weight, direction = rng.normal(size=(3, 4)), rng.normal(size=(2, 4)), rng.normal(size=(2, 4))

    def penalty(w):
        mx.random.seed(1)
        x = variable(data)
        with autograd.record():
            y = nd.Dropout(nd.FullyConnected(x, w, num_hidden=2, no_bias=True), p=0.3).tanh()
            return autograd.grad(y, x, create_graph=True).square().sum()

    w = variable(weight)
    penalty(w).backward()
    up, down = (penalty(variable(weight + step * direction)).asscalar() for step in (1e-6, -1e-6))
    assert_allclose((w.grad.asnumpy() * direction).sum(), (up - down) / 2e-6, rtol=1e-5)


class Reversed(autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x

    def backward(self, seed):
        seed *= -1
        return seed


def test_function():
    x, function = variable([1, 2]), Reversed()
    with autograd.record():
        y = function(x) * 3 + x
    y.backward(retain_graph=True)
    assert_array_equal(x.grad, [-2, -2])
    x[:] = 0
    y.backward()
    assert_array_equal(function.saved_tensors[0], [1, 2])
    with pytest.raises(mx.MXNetError, match="new one"):
        function(x)


def test_function_must_return_a_gradient_of_the_right_shape():
    class Short(Reversed):
        def backward(self, seed):
            return seed[:1]

    with autograd.record():
        y = Short()(variable([1, 2]))
    with pytest.raises(mx.MXNetError, match=r"Short\.backward must be float64 of shape \(2,\)"):
        y.backward()


def test_a_long_tape_is_walked_and_dropped_without_recursion():
    x = variable([0])
    with autograd.record():
        y = x
        for _ in range(10_000):
            y = y + x
    y.backward(retain_graph=True)
    del y
    assert x.grad == 10_001


def test_backward_frees_activations_without_the_collector():
    x = variable([1, 2])
    gc.disable()
    try:
        with autograd.record():
            hidden = x.exp()
            y = hidden * hidden
        memory = weakref.ref(hidden._data)
        del hidden
        assert memory() is not None
        y.backward()
        assert memory() is None
    finally:
        gc.enable()


def test_a_large_gradient_starts_as_zeros_that_can_be_added_to():
    x = nd.ones((600, 600))
    x.attach_grad("add")
    assert not x.grad.asnumpy().any()
    with autograd.record():
        y = x * 3
    y.backward()
    assert (pickle.loads(pickle.dumps(x.grad)).asnumpy() == 3).all()

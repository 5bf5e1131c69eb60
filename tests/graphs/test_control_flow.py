"""Loops and branches run only what eager mode runs, and only that reaches a gradient."""

import contextlib

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, gradients, sample, variable
from hybrid import autograd, gluon, nd

pytestmark = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "compiled"])
CALLS = []


class Noise(mx.operator.CustomOp):
    """Multiplies by a number that differs at each call, and notes it."""

    def forward(self, is_train, req, in_data, out_data, aux):
        self.factor = len(CALLS) + 2
        CALLS.append(self.factor)
        self.assign(out_data[0], req[0], in_data[0] * self.factor)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.factor)


@mx.operator.register("tests_noise")
class NoiseProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Noise()


@pytest.fixture(autouse=True)
def no_calls_yet():
    CALLS.clear()


def noisy(F, x):
    return F.Custom(x, op_type="tests_noise")


def test_a_while_loop_stops_when_its_condition_fails(hybridized):
    def count(F, x):
        return F.contrib.while_loop(lambda v: v < 20, lambda v: (None, [noisy(F, v)]), [x], 10**15)[1][0]

    assert Function(count, hybridized)(nd.ones(1)).asscalar() == 24
    assert CALLS == [2, 3, 4]


def test_the_rows_past_a_loops_end_are_zeros_at_every_call(hybridized):
    def rows(F, x, limit):
        return F.contrib.while_loop(lambda v: v < limit, lambda v: (v * 2, [v + 1]), [x], 4)[0]

    block = Function(rows, hybridized)
    for limit, wanted in (9, [2, 4, 6, 8]), (3, [2, 4, 0, 0]):
        assert block(nd.ones(1), nd.array([limit])).asnumpy().ravel().tolist() == wanted


def test_the_condition_is_not_asked_after_the_last_step_allowed(hybridized):
    def length(F, table, at):
        return F.contrib.while_loop(lambda i: table[i] > 0, lambda i: (None, [i + 1]), [at], 3)[1][0]

    assert Function(length, hybridized)(nd.ones(3), nd.zeros(1)).asscalar() == 3


def test_the_gradient_of_a_loop_costs_only_the_steps_that_it_took(hybridized):
    def grow(F, x, w):
        return F.contrib.while_loop(lambda v: v < 20, lambda v: (None, [v * w]), [x], 10**8)[1][0]

    assert gradients(grow, hybridized, [1], [3]) == [[27], [27]]


def test_a_limit_too_high_for_a_gradient_is_explained(hybridized):
    def grow(F, x):
        return F.contrib.while_loop(lambda v: v < 20, lambda v: (None, [v * v]), [x], 10**15)[1][0]

    with pytest.raises(ValueError, match="max_iterations") if hybridized else contextlib.nullcontext():
        assert gradients(grow, hybridized, [5]) == [[10]]


def test_only_one_branch_runs(hybridized):
    def choose(F, p, x, at):
        return F.contrib.cond(p, lambda: noisy(F, x), lambda: x[at])

    block = Function(choose, hybridized)
    assert block(nd.ones(1), nd.ones(1), nd.array([7])).asscalar() == 2
    assert block(nd.zeros(1), nd.ones(1), nd.array([0])).asscalar() == 1
    assert CALLS == [2]


def test_a_branch_keeps_its_products_to_itself(hybridized):
    def choose(F, p, x):
        return F.contrib.cond(p, lambda: F.dot(x, x), lambda: x)

    x = sample(8, 8)
    assert_same(Function(choose, hybridized)(nd.ones(1), x), x.asnumpy() @ x.asnumpy())
    steps = mx.explain(Function(choose), nd.ones(1), x).splitlines()
    assert all(line.startswith("    ") for line in steps if "matmul" in line)


def test_only_the_branch_that_runs_moves_its_statistics(hybridized):
    class Gated(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm = gluon.nn.BatchNorm(momentum=0.5, in_channels=1)

        def hybrid_forward(self, F, p, x):
            return F.contrib.cond(p, lambda: self.norm(x), lambda: x)

    net = Gated()
    net.initialize()
    net.hybridize(hybridized)
    for taken, mean in (0, 0), (1, 2), (0, 2):
        with autograd.record():
            net(nd.array([taken]), nd.array([[3], [5]]))
        assert net.norm.running_mean.data().asscalar() == mean


def test_python_code_in_a_loop_runs_once_in_each_step(hybridized):
    def total(F, rows, w):
        return F.contrib.foreach(lambda row, state: (row * noisy(F, w), state), rows, [])[0]

    assert gradients(total, hybridized, [[1], [1], [1]], [1]) == [[[2], [3], [4]], [9]]
    assert CALLS == [2, 3, 4]


def test_a_recorded_gradient_is_that_of_the_forward_pass(hybridized):
    x = variable([1])
    with autograd.record():
        slope = autograd.grad(Function(noisy, hybridized)(x), x, create_graph=True)
    assert slope.asscalar() == 2
    with pytest.raises(mx.MXNetError, match="cannot be differentiated"):
        slope.backward()


def test_an_executor_does_not_run_python_code_again_for_a_gradient(hybridized):
    executor = noisy(mx.sym, mx.sym.var("x")).simple_bind(mx.cpu(), x=(1,))
    executor.forward(is_train=hybridized, x=nd.ones(1))
    executor.backward()
    assert executor.grad_dict["x"].asscalar() == 2 and CALLS == [2]


def test_the_gradient_of_a_loop_sees_the_random_numbers_of_each_step(hybridized):
    def dropped(F, rows):
        return F.contrib.foreach(lambda row, state: (F.Dropout(row, p=0.5), state), rows, [])[0]

    rows = variable(np.ones((5, 40)))
    with autograd.record():
        result = Function(dropped, hybridized)(rows)
    result.backward()
    assert_same(rows.grad, result)
    assert len(np.unique(result.asnumpy(), axis=0)) == 5


def test_a_loop_of_no_steps_adds_nothing_to_a_gradient(hybridized):
    def model(F, n, w):
        root = F.sqrt(w - 2)
        return F.contrib.while_loop(lambda n: n > 0, lambda n: (None, [n - w / n + root]), [n], 3)[1][0] + w

    assert gradients(model, hybridized, [0], [2]) == [[1], [1]]


def test_a_branch_that_is_not_taken_adds_nothing_to_a_gradient(hybridized):
    def model(F, p, x, w):
        root = F.sqrt(x)
        return F.contrib.cond(p, lambda: F.dot(F.log(x), w) + root, lambda: x * 3)

    assert gradients(model, hybridized, nd.zeros(1), [[0, 4]], np.eye(2)) == [[[3, 3]], [[0, 0], [0, 0]]]


def test_nor_does_what_was_computed_for_it_before_the_block(hybridized):
    x = variable([0, 4])
    block = Function(lambda F, p, a, b: F.contrib.cond(p, lambda: a + 1, lambda: b + 1), hybridized)
    for taken, wanted in (0, [2, 2]), (1, [np.inf, 0.25]):
        with autograd.record():
            result = block(nd.array([taken]), x.sqrt(), x * 2)
        result.backward()
        assert x.grad.asnumpy().tolist() == wanted


def test_a_last_state_that_nothing_reads_adds_nothing_to_a_gradient(hybridized):
    def model(F, rows, start):
        return F.contrib.foreach(lambda row, state: (state * row, F.sqrt(state * row)), rows, start)[0]

    assert gradients(model, hybridized, [[4], [0]], [1]) == [[[1], [2]], [4]]


def test_steps_whose_outputs_the_loss_ignores_add_nothing_to_a_gradient(hybridized):
    def model(F, rows, w):
        return F.contrib.foreach(lambda row, state: (F.dot(row + state, w), row + state), rows, rows[0] * 0)[0][:2]

    rows = nd.array([[[1, 2]], [[3, 4]], [[np.nan, np.inf]]])
    assert gradients(model, hybridized, rows, np.eye(2)) == [[[5, 5], [8, 8]]]


def test_second_derivatives_pass_through_loops_and_branches(hybridized):
    def model(F, x):
        root = F.sqrt(x - 2)

        def step(v):
            return v, [F.contrib.cond(v < 100, lambda: v * x, lambda: root)]

        outputs, (last,) = F.contrib.while_loop(lambda v: v < 5, step, [x], 6)
        return last + F.sum((outputs - x) ** 2)

    # x**3 + (x**2 - x)**2 + 4 * x**2. The first output is exactly x, so its gradient is zero but not constant.
    x = variable([2])
    with autograd.record():
        slope = autograd.grad(Function(model, hybridized)(x), x, create_graph=True)
    slope.backward()
    assert (slope.asscalar(), x.grad.asscalar()) == (40, 46)


def test_an_unused_state_adds_nothing_to_a_recorded_gradient(hybridized):
    def model(F, rows, w):
        _, (_, count) = F.contrib.foreach(lambda row, s: ([], [s[0] * F.sqrt(w), s[1] + 1]), rows, [w, rows[0]])
        return count * w * w

    w = variable([0, 2])
    with autograd.record():
        slope = autograd.grad(Function(model, hybridized)(nd.zeros((2, 2)), w), w, create_graph=True)
    assert slope.asnumpy().tolist() == [0, 8]


def test_an_inner_loop_does_not_run_for_an_outer_one_that_takes_no_step(hybridized):
    def model(F, x, start):
        def step(v):
            return None, [v + F.contrib.while_loop(lambda u: u > 1, lambda u: (None, [u / 2]), [x], 10**12)[1][0]]

        return F.contrib.while_loop(lambda v: v > 0, step, [start], 5)[1][0]

    assert Function(model, hybridized)(nd.array([np.inf]), nd.zeros(1)).asscalar() == 0


def test_nested_loops_do_not_reserve_the_product_of_their_limits(hybridized):
    def twice(F, step, v, zero):
        return F.contrib.while_loop(lambda i, v: i < 2, lambda i, v: (None, [i + 1, step(i, v)]), [zero, v], 10**6)[1][
            1
        ]

    def model(F, x, zero):
        return twice(F, lambda i, v: twice(F, lambda j, u: u * x[j], v, zero), x[:1], zero)

    assert gradients(model, hybridized, [2, 3], nd.zeros(1)) == [[108, 48]]


def test_a_long_chain_of_branches_compiles(hybridized):
    def chosen(F, x, arm=0):
        return x if arm == 30 else F.contrib.cond(x == arm, lambda: x * arm, lambda: chosen(F, x, arm + 1))

    assert Function(chosen, hybridized)(nd.array([17])).asscalar() == 17 * 17


@pytest.mark.parametrize("inner", ["cond", "while_loop"])
def test_a_gradient_follows_the_decisions_of_the_forward_pass(inner, hybridized):
    """The threshold is within rounding of the sum, which the backward pass might add in another order."""

    def model(F, rows, weight, threshold, w):
        def step(row, state):
            total = F.Convolution(row, weight, kernel=(3, 3), num_filter=16, no_bias=True).sum()
            if inner == "cond":
                return [F.contrib.cond(total > threshold, lambda: w * 2, lambda: w * 4), total], state
            grow = F.contrib.while_loop(
                lambda t, v: t > threshold, lambda t, v: (None, [t * 0.5, v * 2]), [total * 2, w], 3
            )
            return [grow[1][1], total], state

        return F.contrib.foreach(step, rows, [])[0]

    block, weight = Function(model, hybridized), abs(sample(16, 16, 3, 3))
    for seed in range(10):
        rows, w = abs(sample(1, 1, 16, 9, 9, seed=seed)), variable([1])
        with autograd.record():
            total = block(rows, weight, nd.zeros(1), w)[1].asscalar()
        for threshold in np.nextafter(total, np.float32(0)), total:
            with autograd.record():
                result = block(rows, weight, nd.array([threshold]), w)[0]
            result.backward()
            assert w.grad.asscalar() == result.asscalar()

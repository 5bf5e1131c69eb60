"""What does and does not reach a gradient: unused outputs, integers, float16, and writes after the forward pass."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, chain, dense, gradients, sample, variable
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

both_ways = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "compiled"])


@both_ways
def test_an_unused_output_adds_nothing_to_a_gradient(hybridized):
    block = Function(lambda F, x: (x * 2, F.sqrt(x), F.log(x)), hybridized)
    x = variable([0, 4])
    for used, wanted in ([0], [2, 2]), ([1], [np.inf, 0.25]), ([0, 1], [np.inf, 2.25]), ([0], [2, 2]):
        with autograd.record():
            outputs = block(x)
        autograd.backward([outputs[at] for at in used])
        assert x.grad.asnumpy().tolist() == wanted


@both_ways
def test_nor_does_what_only_that_output_was_computed_from(hybridized):
    x = variable([0, 4])
    with autograd.record():
        used, _ = Function(lambda F, a, b: (a * 2, b + 1), hybridized)(x, x.sqrt())
        slope = autograd.grad(used * x, x, create_graph=True)
    slope.backward()
    assert slope.asnumpy().tolist() == [0, 16] and x.grad.asnumpy().tolist() == [4, 4]


def test_a_weight_that_only_an_unused_output_reads_gets_zeros():
    heads = dense(sample(2, 2)), dense(sample(2, 2))
    block = Function(lambda F, x: (heads[0](x), F.log(heads[1](x * 0))))
    heads[1].weight.grad()[:] = 7
    with autograd.record():
        used, _ = block(nd.ones((1, 2)))
    used.backward()
    assert [head.weight.grad().asnumpy().tolist() for head in heads] == [[[1, 1], [1, 1]], [[0, 0], [0, 0]]]


@both_ways
@pytest.mark.parametrize("stop", ["BlockGrad", "round", "zeros_like"])
def test_nothing_flows_back_through_an_operator_without_a_gradient(stop, hybridized):
    assert gradients(lambda F, x: x + getattr(F, stop)(F.sqrt(x)), hybridized, [0, 4]) == [[1, 1]]


@both_ways
@pytest.mark.parametrize("used", ["outputs", "hidden", "cell"])
def test_a_recurrent_layer_serves_whichever_results_are_used(used, hybridized):
    layer, cell = gluon.rnn.LSTM(3, input_size=2, prefix="a_"), gluon.rnn.LSTMCell(3, input_size=2)
    layer.initialize(mx.init.Uniform(1))
    cell.initialize()
    for name, parameter in cell.collect_params().items():
        parameter.set_data(layer.collect_params()[name.replace(cell.prefix, "a_l0_")].data())
    layer.hybridize(hybridized)
    x, first = variable(sample(4, 2, 2)), [variable(sample(2, 3, seed=seed)) for seed in (1, 2)]
    found = []
    for run, weight in (
        (lambda: layer(x, [state[None] for state in first]), layer.l0_h2h_weight),
        (lambda: cell.unroll(4, x, first, "TNC", merge_outputs=True), cell.h2h_weight),
    ):
        with autograd.record():
            outputs, (hidden, memory) = run()
        {"outputs": outputs, "hidden": hidden, "cell": memory}[used].backward()
        found.append([grad.asnumpy() for grad in (x.grad, first[0].grad, first[1].grad, weight.grad())])
    for ours, by_steps in zip(*found, strict=True):
        assert_same(ours, by_steps)


@both_ways
def test_a_gradient_passes_through_integers_and_is_an_integer_there(hybridized):
    def quantized(F, x, scale):
        return (F.clip(x.astype("int32"), 0, 5) * 2).astype("float32") * scale

    assert gradients(quantized, hybridized, [1.5, 2.5, 9], nd.array([3, 1.75, 3])) == [[6, 2, 0]]


@both_ways
def test_an_index_gets_no_gradient(hybridized):
    def lookup(F, table, at):
        return F.take(table, at.astype("int32")) + F.argsort(at, dtype="int32").astype("float32")

    assert gradients(lookup, hybridized, [3, 5], [1, 1]) == [[0, 2], [0, 0]]


@both_ways
def test_powers_have_finite_gradients_at_zero(hybridized):
    assert gradients(lambda F, x: x**0 + x**2 + x**5, hybridized, [0, 1]) == [[0, 7]]
    assert gradients(lambda F, x, n: x**n, hybridized, [0, 0, 0], [0, 1, 2]) == [[0, 1, 0], [0, 0, 0]]


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        lambda F, x, ones: F.Embedding(ones - 1, x, input_dim=1, output_dim=1),
        lambda F, x, ones: x[ones - 1],
        lambda F, x, ones: F.contrib.foreach(lambda one, state: (x * one, state), ones, [])[0],
        lambda F, x, ones: F.contrib.while_loop(lambda v: v > 0, lambda v: (v * x, [v]), [ones[:1]], 3000)[0],
        lambda F, x, ones: F.Convolution(ones.reshape(-1, 1, 1), x[None], kernel=1, num_filter=1, no_bias=True),
    ],
    ids=["embedding", "indexing", "foreach", "while_loop", "convolution"],
)
def test_float16_gradients_do_not_stall_at_2048(function, hybridized):
    assert gradients(function, hybridized, variable([[1]], "float16"), nd.ones(3000, dtype="float16")) == [[[3000]]]


@both_ways
def test_float16_gradients_of_many_uses_add_up(hybridized):
    assert gradients(lambda F, x: sum([x] * 4) + x * 2048, hybridized, variable([1], "float16")) == [[2052]]


@pytest.mark.parametrize("victim", ["input", "view", "output", "shared"])
@pytest.mark.parametrize("order", [1, 2])
@both_ways
def test_backward_sees_arrays_as_they_were_in_the_forward_pass(victim, order, hybridized):
    x = variable([0, 1])
    with autograd.record():
        y = Function(lambda F, x: (x * x).exp(), hybridized)(x)
    {"input": lambda: x, "view": lambda: x[1:], "output": lambda: y, "shared": lambda: np.from_dlpack(x)}[victim]()[
        :
    ] = 5
    if order == 2:
        y = autograd.grad(y, x, create_graph=True)
    y.backward()
    assert_same(x.grad, [0, 2 * np.e] if order == 1 else [2, 6 * np.e])


def test_rows_of_a_rollout_buffer_may_be_written_between_uses():
    x, buffer, total = variable([1, 1]), nd.zeros((2, 2)), 0
    with autograd.record():
        for step in range(5):
            buffer[step % 2] = step
            total = total + x * buffer[step % 2]
    total.backward()
    assert x.grad.asnumpy().tolist() == [10, 10]


def test_a_buffer_may_be_filled_with_recorded_rows():
    w, rows, actions = variable([1, 2]), nd.zeros((3, 2)), nd.zeros(3)
    with autograd.record():
        for step in range(3):
            rows[step], actions[step] = w * w * (step + 1), w.argmax()
        first = rows * 1
    rows[1] = 0
    with autograd.record():
        slope = autograd.grad(first + rows * 10, w, create_graph=True)
    slope.backward()
    assert [x.asnumpy().tolist() for x in (actions, slope, w.grad)] == [[1, 1, 1], [92, 184], [92, 92]]


def test_an_array_whose_values_no_gradient_reads_is_not_copied():
    table = variable(np.ones((3, 2)))
    with autograd.record():
        rows = nd.take(table, nd.array([1]))
    memory = table._data
    table[:] = 5
    assert rows._port[0].inputs.values[0] is memory


def test_a_function_may_return_its_gradient_in_a_buffer_that_it_uses_again():
    buffer, x = nd.zeros(1), variable([1])

    class Copy(autograd.Function):
        def forward(self, x):
            return x.copy()

        def backward(self, seed):
            return seed.copyto(buffer)

    with autograd.record():
        y = Copy()(x) * 3 + Copy()(x) * 10
    y.backward()
    assert x.grad.asscalar() == 13


def test_a_function_that_writes_to_a_saved_array_spoils_no_other_gradient():
    x, factor = variable([1]), nd.array([3])

    class Scale(autograd.Function):
        def forward(self, x):
            self.save_for_backward(factor)
            return x * factor

        def backward(self, seed):
            (saved,) = self.saved_tensors
            saved *= seed
            return saved

    with autograd.record():
        y = x * factor + Scale()(x) * 10
    factor[:] = 0
    y.backward()
    assert x.grad.asscalar() == 33


@both_ways
def test_statistics_may_move_before_backward(hybridized):
    net = nn.BatchNorm(in_channels=2, epsilon=0)
    net.initialize()
    net.hybridize(hybridized)
    x = variable([[1, 2], [3, 5]])
    with autograd.record(train_mode=False):
        y = net(x) ** 2
    with autograd.record():
        net(nd.array([[0, 9], [4, -7]]))
    y.backward()
    assert_same(x.grad, 2 * x.asnumpy())


@both_ways
@pytest.mark.parametrize("writer", ["set_data", "trainer", "train_step"])
def test_a_parameter_may_be_written_before_backward(writer, hybridized):
    net = chain(dense(nd.array([[2, 3]])))
    net.hybridize(hybridized)
    trainer, x = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}), variable([[1, 1]])
    with autograd.record():
        first, second = net(x), net(x)
    first.backward()
    {
        "set_data": lambda: net[0].weight.set_data(nd.array([[1, 2]])),
        "trainer": lambda: trainer.step(1),
        "train_step": lambda: gluon.TrainStep(net, None, trainer)(nd.ones((1, 2))),
    }[writer]()
    second.backward()
    assert x.grad.asnumpy().tolist() == [[2, 3]] and net[0].weight.data().asnumpy().tolist() == [[1, 2]]


def test_an_executor_differentiates_the_prediction_that_it_made():
    x, w = mx.sym.var("x"), mx.sym.var("w")
    executor = (mx.sym.Dropout(x, p=0.5, mode="always") * w).simple_bind(mx.cpu(), x=(64,), w=(64,))
    (output,) = executor.forward(is_train=False, x=nd.ones(64), w=nd.ones(64))
    executor.arg_dict["w"][:] = 5
    executor.backward()
    assert_same(executor.grad_dict["x"], output)

"""Whatever a sequence's padding holds, it reaches neither a value nor a gradient."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same
from hybrid import autograd, gluon, nd
from hybrid.gluon import rnn

STEPS, WIDTH = 4, 3
LENGTHS = np.array([4, 2, 0, 1])
BATCH = len(LENGTHS)
PADDING = np.arange(STEPS)[:, None] >= LENGTHS
JUNK = [np.nan, np.inf, -np.inf, 3e38]
BOTH = pytest.mark.parametrize("hybridized", [False, True])


def padded(fill):
    data = np.random.default_rng(0).uniform(0.1, 1, (STEPS, BATCH, WIDTH))
    data[PADDING] = fill
    return nd.array(data)


def results(block, data, states=()):
    """The outputs, and then the gradients of the data, the states and the weights."""
    for array in data, *states:
        array.attach_grad()
    mx.random.seed(0)
    with autograd.record():
        outputs = block(data, nd.array(LENGTHS), *states)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        total = sum(((output + 1) ** 2).sum() for output in outputs)
    total.backward()
    weights = [parameter.data() for parameter in block.collect_params().values()]
    return [x.asnumpy() for x in (*outputs, *(array.grad for array in (data, *states, *weights)))]


def check(block, states=()):
    wanted = results(block, padded(0.5), states)
    assert all(np.isfinite(values).all() for values in wanted)
    for fill in JUNK:
        data = padded(fill)
        for got, expected in zip(results(block, data, states), wanted, strict=True):
            assert_same(got, expected)
        assert not data.grad.asnumpy()[PADDING].any()


def labels(F, lengths, fill):
    """Two labels each, of which the second is padding in a sequence shorter than 2."""
    ones = F.ones_like(lengths)
    return F.stack(ones, F.where(lengths > 2, ones, ones * fill), axis=1)


def masked(F, x, lengths):
    return F.SequenceMask(x, lengths, True)


def each_row(F, lengths):
    return F.broadcast_to(lengths.reshape(-1, 1), shape=(0, WIDTH))


OPERATORS = {
    "mask": masked,
    "mask of axis 1": lambda F, x, n: F.SequenceMask(x.swapaxes(0, 1), n, True, value=-2, axis=1),
    "last": lambda F, x, n: F.SequenceLast(x, n, True),
    "last of axis 1": lambda F, x, n: F.SequenceLast(x.swapaxes(0, 1), n, True, axis=1),
    "reverse": lambda F, x, n: masked(F, F.SequenceReverse(x, n, True), n),
    "softmax": lambda F, x, n: F.softmax(x, each_row(F, n), axis=0, use_length=True, temperature=0.5),
    "softmax of a mask": lambda F, x, n: F.softmax(F.SequenceMask(x, n, True, value=-1e18), axis=0),
    "ctc": lambda F, x, n: F.CTCLoss(x, labels(F, n, 0), n, use_data_lengths=True),
    "ctc with NaN labels": lambda F, x, n: F.CTCLoss(x, labels(F, n, np.nan), n, 1 + (n > 2), True, True),
    "ctc with huge labels": lambda F, x, n: F.CTCLoss(x, labels(F, n, np.inf), n, 1 + (n > 2), True, True, "last"),
    "ctc block": lambda F, x, n: gluon.loss.CTCLoss()(x.swapaxes(0, 1), labels(F, n, -1), n),
}


@BOTH
@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name, hybridized):
    check(Function(OPERATORS[name], hybridized))


@BOTH
@pytest.mark.parametrize("out_grad", [False, True])
def test_ignored_labels(out_grad, hybridized):
    def model(F, x, lengths):
        label = F.SequenceMask(F.ones((STEPS, BATCH)), lengths, True, value=-1)
        return F.SoftmaxOutput(x, label, use_ignore=True, preserve_shape=True, normalization="valid", out_grad=out_grad)

    block = Function(model, hybridized)
    wanted = results(block, padded(0.5))[1]
    assert not wanted[PADDING].any() and wanted[~PADDING].all()
    for fill in JUNK:
        assert_same(results(block, padded(fill))[1], wanted)


class Recurrent(gluon.HybridBlock):
    def __init__(self, inner, hybridized):
        super().__init__()
        self.inner = inner
        mx.random.seed(0)
        self.initialize(mx.init.Uniform(0.5))
        self.hybridize(hybridized)

    def hybrid_forward(self, F, x, lengths, *states):
        if isinstance(self.inner, rnn.RecurrentCell):
            outputs, last = self.inner.unroll(x.shape[0], x, list(states) or None, "TNC", True, lengths)
        else:
            outputs, last = self.inner(x, list(states), lengths)
        return [outputs, *last]


class LogCell(rnn.RNNCell):
    """Zeros are no better than NaN for it."""

    def hybrid_forward(self, F, inputs, states, **weights):
        return super().hybrid_forward(F, F.log(inputs), states, **weights)


def stacked(*cells):
    stack = rnn.HybridSequentialRNNCell()
    for cell in cells:
        stack.add(cell)
    return stack


SIZES = {"hidden_size": WIDTH, "input_size": WIDTH}
LAYER = {**SIZES, "use_sequence_length": True}
RECURRENT = {
    "relu layer": lambda: rnn.RNN(**LAYER),
    "tanh layers": lambda: rnn.RNN(num_layers=2, activation="tanh", dropout=0.3, **LAYER),
    "gru layer": lambda: rnn.GRU(bidirectional=True, **LAYER),
    "lstm layers": lambda: rnn.LSTM(num_layers=2, bidirectional=True, projection_size=2, **LAYER),
    "lstm cell": lambda: rnn.LSTMCell(**SIZES),
    "bidirectional": lambda: rnn.BidirectionalCell(rnn.GRUCell(**SIZES), rnn.RNNCell(**SIZES)),
    "zoneout": lambda: rnn.ZoneoutCell(rnn.RNNCell(**SIZES), 0.3, 0.3),
    "stack": lambda: stacked(rnn.DropoutCell(0.3), rnn.ResidualCell(rnn.RNNCell(**SIZES)), rnn.RNNCell(**SIZES)),
}


@BOTH
@pytest.mark.parametrize("name", RECURRENT)
def test_layers_and_cells(name, hybridized):
    block = Recurrent(RECURRENT[name](), hybridized)
    states = block.inner.begin_state(BATCH, func=nd.ones)
    check(block, states)
    for last in block(padded(np.nan), nd.array(LENGTHS), *states)[1:]:
        assert (last.asnumpy()[..., LENGTHS == 0, :] == ("layer" in name)).all()


@BOTH
def test_long_padding_neither_overflows_a_state_nor_feeds_a_cell_zeros(hybridized):
    cell = LogCell(1, "relu", input_size=1)
    block = Recurrent(cell, hybridized)
    cell.i2h_weight.set_data([[1]])
    cell.h2h_weight.set_data([[1e20]])
    with autograd.record():
        _, last = block(nd.array([np.e, 0, 0, 0, 0]).reshape(5, 1, 1), nd.array([1]))
    last.backward()
    assert_same(nd.concat(last, cell.i2h_weight.grad(), cell.h2h_weight.grad()), [[1, 1, 0]])


@BOTH
def test_one_first_state_serves_a_padded_batch(hybridized):
    block, lengths = Recurrent(rnn.RNNCell(**SIZES), hybridized), nd.array(LENGTHS)
    assert_same(
        block(padded(0), lengths, nd.ones((1, WIDTH)))[1], block(padded(0), lengths, nd.ones((BATCH, WIDTH)))[1]
    )


@BOTH
def test_a_cell_may_start_without_states_and_write_to_them(hybridized):
    class Total(rnn.HybridRecurrentCell):
        def state_info(self, batch_size=0):
            return []

        def hybrid_forward(self, F, x, states):
            total = states[0] if states else x * 0
            total += x
            return total * 1, [total]

    cell = Total()
    block = Function(lambda F, x, n: cell.unroll(3, x, [], "TNC", valid_length=n)[1], hybridized)
    assert_same(block(nd.ones((3, 3, 1)), nd.array([0, 1, 3]))[0], [[0], [1], [3]])


def test_the_shape_of_valid_length_is_inferred():
    _, states = rnn.LSTMCell(WIDTH).unroll(STEPS, mx.sym.var("data"), layout="TNC", valid_length=mx.sym.var("lengths"))
    shapes = states[1].infer_shape(data=(STEPS, 2, 5))[0]
    assert shapes[states[1].list_arguments().index("lengths")] == (2,)

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import rnn

STEPS, BATCH, INPUTS, HIDDEN = 4, 3, 5, 6
KINDS = [(rnn.RNN, lambda size: rnn.RNNCell(size, "relu")), (rnn.LSTM, rnn.LSTMCell), (rnn.GRU, rnn.GRUCell)]


def sequence(width=INPUTS):
    return nd.array(np.random.default_rng(0).normal(size=(STEPS, BATCH, width)))


def ready(block, hybridized=False):
    mx.random.seed(0)
    block.initialize(mx.init.Uniform(0.5))
    block.hybridize(hybridized)
    return block


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-4, atol=1e-5)


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self._unfused = cell

    def hybrid_forward(self, F, x, lengths=None):
        return self._unfused.unroll(STEPS, x, layout="TNC", merge_outputs=True, valid_length=lengths)


def test_an_lstm_follows_its_equations():
    layer, x = ready(rnn.LSTM(HIDDEN, i2h_bias_initializer="ones")), sequence()
    outputs, (last, memory) = layer(x, layer.begin_state(BATCH))
    fed, recurrent = layer.l0_i2h_weight.data().asnumpy(), layer.l0_h2h_weight.data().asnumpy()
    state = cell = np.zeros((BATCH, HIDDEN))
    for step, output in zip(x.asnumpy(), outputs, strict=True):
        gates = np.split(step @ fed.T + state @ recurrent.T + 1, 4, axis=1)
        admit, keep, _, emit = (1 / (1 + np.exp(-gate)) for gate in gates)
        cell = keep * cell + admit * np.tanh(gates[2])
        state = emit * np.tanh(cell)
        assert_close(output, state)
    assert_close(last[0], state)
    assert_close(memory[0], cell)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("make_layer", "make_cell"), KINDS, ids=["rnn", "lstm", "gru"])
def test_the_file_of_a_layer_makes_cells_compute_the_same(make_layer, make_cell, bidirectional, hybridized, tmp_path):
    layer, stack, x = (
        ready(make_layer(HIDDEN, 2, bidirectional=bidirectional)),
        rnn.HybridSequentialRNNCell(),
        sequence(),
    )
    for _ in range(2):
        stack.add(rnn.BidirectionalCell(make_cell(HIDDEN), make_cell(HIDDEN)) if bidirectional else make_cell(HIDDEN))
    layer.hybridize(hybridized)
    layer(x)
    layer.save_parameters(tmp_path / "layer.params")
    cells = Unrolled(stack)
    cells.load_parameters(tmp_path / "layer.params")
    with autograd.record():
        fused, unrolled = layer(x), cells(x)[0]
        total = (fused**2).sum() + (unrolled**2).sum()
    total.backward()
    assert_close(fused, unrolled)
    theirs = cells._collect_params_with_prefix()
    for name, parameter in layer._collect_params_with_prefix().items():
        assert_close(parameter.grad(), theirs[name].grad())


def test_structural_names_are_those_of_mxnet():
    net = gluon.nn.Sequential()
    net.add(rnn.GRU(2, 11), rnn.LSTM(2, bidirectional=True, projection_size=1))
    names = net._collect_params_with_prefix()
    assert {"0._unfused.0.i2h_weight", "0._unfused.10.h2h_bias", "1._unfused.0.r_cell.h2r_weight"} <= names.keys()
    assert len(names) == len(net.collect_params().keys())


@pytest.mark.parametrize("hybridized", [False, True])
def test_states_carry_a_sequence_on_in_either_layout(hybridized):
    layer, x = ready(rnn.LSTM(HIDDEN, 2), hybridized), sequence()
    first, states = layer(x[:1], layer.begin_state(BATCH))
    assert_close(nd.concat(first, layer(x[1:], states)[0], dim=0), layer(x))
    batch_first = rnn.LSTM(HIDDEN, 2, layout="NTC", params=layer.params)
    batch_first.hybridize(hybridized)
    assert_close(batch_first(x.swapaxes(0, 1)).swapaxes(0, 1), layer(x))


@pytest.mark.parametrize("hybridized", [False, True])
def test_padding_changes_neither_outputs_nor_states(hybridized):
    cell, x, lengths = rnn.BidirectionalCell(rnn.GRUCell(HIDDEN), rnn.LSTMCell(HIDDEN)), sequence(), [4, 1, 2]
    outputs, states = ready(Unrolled(cell), hybridized)(x, nd.array(lengths))
    for row, length in enumerate(lengths):
        alone, own_states = cell.unroll(length, x[:length, row : row + 1], layout="TNC", merge_outputs=True)
        assert_close(outputs[:length, row], alone[:, 0])
        assert not outputs.asnumpy()[length:, row].any()
        for state, own in zip(states, own_states, strict=True):
            assert_close(state[row], own[0])


@pytest.mark.parametrize("hybridized", [False, True])
def test_modifiers(hybridized):
    base, x = ready(rnn.GRUCell(HIDDEN)), sequence(HIDDEN)
    plain = Unrolled(base)(x)[0]
    residual, zoneout = Unrolled(rnn.ResidualCell(base)), Unrolled(rnn.ZoneoutCell(base, zoneout_outputs=0.5))
    residual.hybridize(hybridized)
    zoneout.hybridize(hybridized)
    assert_close(residual(x)[0], plain + x)
    assert_close(zoneout(x)[0], plain)
    with autograd.train_mode():
        noisy = zoneout(x)[0].asnumpy()
    fresh, kept = np.isclose(noisy, plain.asnumpy(), atol=1e-5)[1:], noisy[1:] == noisy[:-1]
    assert (fresh | kept).all() and fresh.any() and kept.any()


def test_an_exported_layer_takes_any_batch(tmp_path):
    net, x = gluon.nn.HybridSequential(), sequence()
    net.add(rnn.LSTM(HIDDEN, bidirectional=True))
    expected = ready(net, hybridized=True)(x)
    net.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    assert_close(loaded(x[:, :2]), expected[:, :2])


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="layout"):
        rnn.GRU(2, layout="CNT")
    with pytest.raises(ValueError, match="use_sequence_length"):
        ready(rnn.GRU(2))(sequence(), sequence_length=nd.ones(BATCH))
    with pytest.raises(ValueError, match="has 4 steps"):
        ready(rnn.GRUCell(2)).unroll(3, sequence(), layout="TNC")


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh"])
def test_inference_matches_training(mode):
    random, gates = np.random.default_rng(0), {"lstm": 4, "gru": 3, "rnn_tanh": 1}[mode]
    shapes = [(4, 3, 5), (2 * gates * 64 * (5 + 64 + 2),), *[(2, 3, 64)] * (1 + (mode == "lstm"))]
    arrays = [mx.nd.array(random.normal(0, 0.2, shape)) for shape in shapes]
    settings = {"state_size": 64, "num_layers": 1, "bidirectional": True, "state_outputs": True, "mode": mode}
    arrays[1].attach_grad()
    results = []
    for training in False, True:
        with mx.autograd.record(train_mode=training):
            outputs = mx.nd.RNN(*arrays, sequence_length=mx.nd.array([4, 1, 3]), use_sequence_length=True, **settings)
        mx.autograd.backward(outputs)
        results.append([array.asnumpy() for array in (*outputs, arrays[1].grad)])
    for inferred, trained in zip(*results, strict=True):
        np.testing.assert_allclose(inferred, trained, rtol=1e-4, atol=1e-5)

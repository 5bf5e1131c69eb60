"""`mx.rnn`: its cells against the fused operator and Gluon's, its checkpoints, and its sentences."""

import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd, rnn

pytestmark = pytest.mark.usefixtures("compiles")


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


def unrolled(cell, shape, layout="NTC"):
    """An executor of the merged outputs, with random arguments."""
    outputs, _ = cell.unroll(shape[layout.index("T")], mx.sym.var("x"), layout=layout, merge_outputs=True)
    executor = outputs.simple_bind(mx.cpu(), x=shape)
    for value in executor.arg_dict.values():
        value[:] = nd.random.normal(0, 0.5, value.shape)
    return executor


@pytest.mark.parametrize(
    ("mode", "bidirectional", "layout"),
    [("lstm", True, "NTC"), ("gru", True, "TNC"), ("rnn_relu", False, "NTC"), ("rnn_tanh", False, "TNC")],
)
def test_an_unfused_cell_computes_the_same_from_a_checkpoint(mode, bidirectional, layout, tmp_path):
    fused = rnn.FusedRNNCell(2, 2, mode, bidirectional)
    first, second = (unrolled(cell, (3, 2, 4), layout) for cell in (fused, fused.unfuse()))
    save = rnn.do_rnn_checkpoint(fused, tmp_path / "lm", period=2)
    for epoch in range(3):
        save(epoch, mx.sym.var("x"), first.arg_dict, {})
    assert [path.name for path in tmp_path.glob("*.params")] == ["lm-0002.params"]
    second.copy_params_from(rnn.load_rnn_checkpoint([fused.unfuse()], tmp_path / "lm", 2)[1])
    for executor in first, second:
        executor.forward(is_train=True)
        executor.backward(nd.ones_like(executor.outputs[0]))
    assert_allclose(first.outputs[0].asnumpy(), second.outputs[0].asnumpy(), atol=1e-5)
    gradients = fused.pack_weights(fused.unfuse().unpack_weights(second.grad_dict))
    for name, gradient in first.grad_dict.items():
        assert_allclose(gradients[name].asnumpy(), gradient.asnumpy(), atol=1e-4)


def test_unpacked_weights_have_mxnets_names_and_places():
    cell = rnn.FusedRNNCell(2, 2, "gru", bidirectional=True, prefix="p_")
    parts = cell.unpack_weights({"p_parameters": nd.arange(180)})
    starts = {"l0_i2h_z_weight": 6, "r0_h2h_o_weight": 56, "l1_i2h_r_weight": 60, "r1_h2h_r_bias": 174}
    assert {name: parts[f"p_{name}"].asnumpy().flat[0] for name in starts} == starts
    with pytest.raises(ValueError, match="p_parameters"):
        cell.unpack_weights({"p_parameters": nd.arange(181)})
    with pytest.raises(ValueError, match="p_r1_i2h_o_weight"):
        cell.pack_weights(parts | {"p_r1_i2h_o_weight": nd.zeros((4, 2))})
    with pytest.raises(KeyError, match="gru_l0_i2h_r_weight"):
        rnn.FusedRNNCell(2, mode="gru").pack_weights(parts)


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_conv_cells_are_gluons(kind):
    cell = getattr(rnn, f"Conv{kind}Cell")((1, 2, 4, 3), 2, h2h_dilate=(2, 1), prefix="p_")
    executor = unrolled(pickle.loads(pickle.dumps(cell)), (1, 2, 2, 4, 3))
    options = {"i2h_pad": 1, "h2h_dilate": (2, 1), "activation": mx.gluon.nn.LeakyReLU(0.2), "prefix": "p_"}
    twin = getattr(mx.gluon.contrib.rnn, f"Conv2D{kind}Cell")((2, 4, 3), 2, 3, 3, **options)
    twin.collect_params().load_dict(executor.arg_dict, ignore_extra=True)
    expected = twin.unroll(2, executor.arg_dict["x"], merge_outputs=True)[0]
    assert_allclose(executor.forward()[0].asnumpy(), expected.asnumpy(), atol=1e-5)


class Echo(rnn.BaseRNNCell):
    state_info = ()

    def __call__(self, inputs, states):
        return inputs, []


def test_modifiers_and_dropout_wrap_a_cell_of_ones_own():
    stack, x = rnn.SequentialRNNCell(), nd.ones((1, 2, 64)) * nd.array([[[1], [5]]])
    for cell in rnn.ResidualCell(Echo()), rnn.ZoneoutCell(Echo(), zoneout_outputs=0.5):
        stack.add(cell)
    executor = unrolled(stack, x.shape)
    assert_array_equal(executor.forward(x=x)[0].asnumpy(), 2 * x.asnumpy())
    steps = executor.forward(is_train=True)[0][0].asnumpy()
    assert set(zip(*steps, strict=True)) == {(0, 0), (0, 10), (2, 2), (2, 10)}
    assert set(unrolled(rnn.DropoutCell(0.5), x.shape).forward(True, x=x)[0].asnumpy().ravel()) == {0, 2, 10}


def test_cells_share_weights_through_params():
    shared = rnn.RNNParams("both_")
    cell = rnn.BidirectionalCell(rnn.GRUCell(2, "l_", shared), rnn.GRUCell(2, "r_", shared))
    arrays = unrolled(cell, (1, 2, 3)).arg_dict
    assert set(arrays) == {"x", "both_i2h_weight", "both_i2h_bias", "both_h2h_weight", "both_h2h_bias"}
    assert "both_h2h_z_bias" in cell.unpack_weights(arrays)
    assert cell.pack_weights(cell.unpack_weights(arrays)).keys() == arrays.keys()


def test_names_and_the_nesting_of_states_are_mxnets():
    cell = rnn.BidirectionalCell(rnn.GRUCell(2), rnn.ResidualCell(rnn.LSTMCell(3)))
    first = cell.begin_state(mx.sym.var)
    assert [state.name for state in first] == ["gru_begin_state_0", "lstm_begin_state_0", "lstm_begin_state_1"]
    for _ in range(2):
        outputs, first = cell.unroll(2, mx.sym.var("x"), first)
        assert [[state.name for state in side] for side in first] == [["gru_t1_out"], ["lstm_t1_out", "lstm_t1_state"]]
    inner = set(outputs[0].get_internals().list_outputs())
    assert {"gru_t0__i2h_output", "gru_t0__z_act_output", "lstm_t1_out_plus_residual_output", "bi_t0_output"} <= inner


@pytest.mark.parametrize("unfuse", [False, True])
def test_the_forget_gate_starts_at_forget_bias(unfuse):
    cell = rnn.FusedRNNCell(2, forget_bias=3)
    cell = cell.unfuse() if unfuse else cell
    module = mx.mod.Module(cell.unroll(2, mx.sym.var("data"), merge_outputs=True)[0], label_names=None)
    module.bind([("data", (1, 2, 3))])
    module.init_params(mx.init.Xavier())
    gates = cell.unpack_weights(module.get_params()[0])
    assert [gates[f"lstm_l0_i2h_{gate}_bias"][0].asscalar() for gate in "ifco"] == [0, 3, 0, 0]


def test_rnn_unroll_makes_its_inputs():
    with pytest.warns(UserWarning, match="deprecated"):
        outputs, _ = rnn.rnn_unroll(Echo(), 2, input_prefix="p_")
    assert [output.name for output in outputs] == ["p_t0_data", "p_t1_data"]


def test_what_a_cell_cannot_do_is_refused():
    with pytest.raises(ValueError, match="unfuse"):
        rnn.ZoneoutCell(rnn.FusedRNNCell(2))
    with pytest.raises(NotImplementedError, match="unroll"):
        rnn.FusedRNNCell(2)(mx.sym.var("x"), [])
    with pytest.raises(TypeError, match=r"gluon\.rnn"):
        rnn.GRUCell(2).unroll(2, nd.ones((1, 2, 3)))
    with pytest.raises(ValueError, match="length is 3"):
        rnn.FusedRNNCell(2).unroll(3, [mx.sym.var("x")])


def test_words_are_numbered_around_the_invalid_label_and_unknown_ones_alike():
    encoded, vocab = rnn.encode_sentences(["ab", "ca"], invalid_label=1)
    assert (encoded, vocab) == ([[0, 2], [3, 0]], {"\n": 1, "a": 0, "b": 2, "c": 3})
    with pytest.raises(ValueError, match="'x'"):
        rnn.encode_sentences(["x"], vocab)
    assert rnn.encode_sentences(["xay"], vocab, unknown_token="?")[0] == [[4, 0, 4]]
    assert vocab["?"] == 4


def test_batches_come_in_mxnets_order():
    random.seed(1)
    np.random.seed(1)
    sentences = [[number + 1] * (number % 4 + 1) for number in range(14)] + [[1] * 9]
    with pytest.warns(UserWarning, match="discarded 1 "):
        batches = rnn.BucketSentenceIter(sentences, 2, dtype="int32")
    assert (batches.buckets, batches.provide_data[0].shape) == ([1, 2, 3, 4], (2, 4))
    firsts = [batch.data[0][:, 0].asnumpy().tolist() for batch in batches]
    assert firsts == [[2, 10], [6, 14], [8, 12], [13, 9], [3, 11], [1, 5]]
    batches.reset()
    assert next(batches).label[0].asnumpy().tolist() == [[14, -1], [6, -1]]
    with pytest.raises(ValueError, match="give buckets"):
        rnn.BucketSentenceIter(sentences, 20)


def test_a_language_model_learns_from_buckets():
    random.seed(0)
    np.random.seed(0)
    cell = rnn.LSTMCell(8)

    def generate(length):
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=5, output_dim=4, name="embed")
        outputs = cell.unroll(length, words, layout="TNC", merge_outputs=True)[0].reshape((-1, 8))
        scores = mx.sym.FullyConnected(outputs, num_hidden=5, name="scores")
        return mx.sym.SoftmaxOutput(scores, mx.sym.var("softmax_label").reshape((-1,))), ["data"], ["softmax_label"]

    batches = rnn.BucketSentenceIter([[3, 4], [2, 3, 4], [1, 2, 3, 4]] * 4, 4, [2, 4], invalid_label=0, layout="TN")
    module = mx.mod.BucketingModule(generate, batches.default_bucket_key)
    options = {"optimizer": "adam", "optimizer_params": {"learning_rate": 0.1}, "initializer": mx.init.Xavier()}
    module.fit(batches, eval_metric=mx.metric.Perplexity(0), num_epoch=8, **options)
    assert module.score(batches, mx.metric.Perplexity(0))[0][1] < 1.2

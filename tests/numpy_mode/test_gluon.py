"""Layers, losses, metrics and initializers give the arrays of `mx.np` the numbers that they give classic ones."""

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, np, npx
from hybrid.gluon import loss, nn, rnn
from hybrid.gluon.contrib import nn as contrib
from hybrid.gluon.data.vision import transforms
from numpy_checks import draw, generator, leaves, np_mode  # noqa: F401

RANDOM = generator("gluon")
STEPS, SCORES = draw(RANDOM, (2, 3, 4)), draw(RANDOM, (4, 3), low=0.1, high=1)
FLAGS = onp.array([[1, 0, 1], [0, 0, 1], [1, 1, 0], [0, 1, 0]], "float32")


def halved(x):
    """A user's code gets the kind of array that the user gave, wherever our layers call it."""
    assert x._is_numpy == npx.is_np_array()
    return x * 0.5


def own():
    return nn.HybridLambda(lambda F, x: halved(x))


def filled(container, *blocks):
    for block in blocks:
        container.add(block)
    return container


def residual_unit():
    unit = gluon.model_zoo.vision.BasicBlockV1(2, 1)
    unit.body.add(own())
    return unit


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def hybrid_forward(self, F, x, lengths=None):
        return self.cell.unroll(3, x, valid_length=lengths)


class OwnCell(rnn.GRUCell):
    def unroll(self, length, inputs, *args, **kwargs):
        return super().unroll(length, list(map(halved, inputs)), *args, **kwargs)


def outcome(make, inputs, is_numpy, hybridize=False):
    """The results and the gradients."""
    with mx.np_shape(is_numpy), mx.np_array(is_numpy):
        mx.random.seed(1)
        block = make()
        block.initialize()
        if hybridize:
            block.hybridize()
        arrays = [np.array(x) if is_numpy else nd.array(x) for x in inputs]
        arrays[0].attach_grad()
        with autograd.record():
            results = leaves(block(*arrays))
        autograd.backward(results)
    results += [arrays[0].grad, *(x.grad() for x in block.collect_params().values() if x.grad_req != "null")]
    assert all(type(x) is (np.ndarray if is_numpy else nd.NDArray) for x in results)
    return [x.asnumpy() for x in results]


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        onp.testing.assert_allclose(onp.atleast_1d(ours), theirs, 1e-5, 1e-6, strict=True)


BLOCKS = {
    "dense": (lambda: nn.Dense(3, "relu"), STEPS),
    "norms": (lambda: filled(nn.HybridSequential(), nn.BatchNorm(), own(), nn.Dropout(0.5), nn.LayerNorm()), STEPS),
    "concurrent": (lambda: filled(contrib.Concurrent(), own(), contrib.Identity()), STEPS),
    "hybrid_concurrent": (lambda: filled(contrib.HybridConcurrent(), own(), nn.Swish()), STEPS),
    "zoo": (residual_unit, STEPS.reshape(1, 2, 3, 4)),
    "names": (lambda: filled(nn.Sequential(), *map(nn.Lambda, ["tanh", "relu", "L2Normalization"])), STEPS),
    "attention": (lambda: nn.MultiHeadAttention(4, 2, rotary=True, causal=True), STEPS),
    "lstm": (lambda: rnn.LSTM(2, layout="NTC"), STEPS),
    "activation": (lambda: Unrolled(rnn.RNNCell(4, halved)), STEPS),
    "zoneout": (lambda: Unrolled(rnn.ZoneoutCell(rnn.GRUCell(4), 0.5, 0.5)), STEPS),
    "dropout_cell": (lambda: Unrolled(rnn.DropoutCell(0.5)), STEPS),
    "stack": (lambda: Unrolled(filled(rnn.HybridSequentialRNNCell(), rnn.ResidualCell(OwnCell(4)))), STEPS),
    "both_ways": (lambda: Unrolled(rnn.BidirectionalCell(OwnCell(4), rnn.GRUCell(4))), STEPS, onp.array([2, 3])),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_layers(name):
    make, *inputs = BLOCKS[name]
    assert_same(outcome(make, inputs, True), outcome(make, inputs, False))


def test_hybridized_layers():
    def make():
        names = "hybrid_concurrent", "lstm"
        return filled(nn.HybridSequential(), *(BLOCKS[name][0]() for name in names), nn.HybridLambda("tanh"))

    assert_same(outcome(make, [STEPS], True, hybridize=True), outcome(make, [STEPS], False))


def test_a_name_means_the_function_of_the_arrays_kind():
    x = np.array(STEPS)
    assert (nn.Lambda("sum")(x).shape, nn.Lambda("sum")(x.as_nd_ndarray()).shape) == ((), (1,))
    assert nn.HybridLambda("batch_flatten")(x).shape == (2, 12)
    with pytest.raises(ValueError, match="in nd, np or npx"):
        nn.Lambda("nothing")


@pytest.mark.usefixtures("np_mode")
def test_minus_one_is_an_unknown_number_of_channels():
    blocks = nn.Conv1D(2, 1, groups=2, in_channels=-1), nn.GroupNorm(2, per_channel=True, in_channels=-1)
    net = filled(nn.HybridSequential(), *blocks)
    assert "-1 -> 2" in repr(net)
    net.initialize()
    assert net(np.array(STEPS.reshape(1, 4, 6))).shape == (1, 2, 6)
    assert list(map(gluon.utils.shape_is_known, [None, (), (0,), (2, -1)])) == [False, True, True, False]


LOSSES = [
    *((name, FLAGS, FLAGS[:, :1]) for name in ["L2", "L1", "Huber", "Hinge", "Logistic", "KLDiv", "PoissonNLL"]),
    ("SigmoidBCE", FLAGS, FLAGS[:, :1], FLAGS[:1]),
    ("SoftmaxCE", FLAGS[:, 0], FLAGS[:, :1]),
    ("Triplet", FLAGS, 1 - FLAGS),
    ("CosineEmbedding", FLAGS + 1, FLAGS[:, 0]),
]


@pytest.mark.parametrize("row", LOSSES, ids=lambda row: row[0])
def test_labels_and_weights_of_any_dtype(row):
    name, *labels = row
    make = getattr(loss, f"{name}Loss")
    wanted = outcome(make, [SCORES, *labels], False)
    for dtype in "bool", "int32", "float64":
        given = [x.astype(dtype) if x.max() <= 1 else x for x in labels]
        assert_same(found := outcome(make, [SCORES, *given], True), wanted)
    assert (found[0].ndim == 0) == (name == "PoissonNLL")


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_loss_of_one_number(hybridize):
    assert outcome(loss.L2Loss, [onp.float32(3), onp.int32(1)], True, hybridize) == [2, 2]


def test_subclasses_of_losses():
    class Masked(loss.SoftmaxCELoss):
        def forward(self, pred, label):
            return super().forward(pred, label, label.reshape(-1, 1) > 0)

    class Written(loss.Loss):
        def hybrid_forward(self, F, pred, label):
            return loss._apply_weighting(F, pred, 2, loss._reshape_like(F, label, pred))

    labels = FLAGS[:, 0].astype("int32")
    assert_same(outcome(Masked, [SCORES, labels], True, hybridize=True), outcome(Masked, [SCORES, labels], False))
    assert_same(outcome(lambda: Written(1, 0), [SCORES, FLAGS.ravel() > 0], True)[:1], [2 * SCORES * FLAGS])


@pytest.mark.usefixtures("np_mode")
def test_first_states():
    class Stateful(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = rnn.RNNCell(2)

        def forward(self, x):
            firsts = self.cell.begin_state(x.shape[0]), self.cell.begin_state(x.shape[0], func=np.ones)
            return self.cell(x, [firsts[0][0] + firsts[1][0]])[0]

    for block in rnn.LSTM(2), rnn.LSTMCell(2):
        for options in {}, {"func": np.zeros, "ctx": mx.cpu()}, {"func": nd.ones}:
            assert list(map(type, block.begin_state(3, **options))) == [np.ndarray] * 2
    net, x = Stateful(), np.array(SCORES)
    net.initialize()
    wanted = net(x).asnumpy()
    net.hybridize()
    assert_same([net(x).asnumpy()], [wanted])


@pytest.mark.usefixtures("np_mode")
def test_attention_fills_its_cache():
    attention, x = nn.MultiHeadAttention(4, 2, causal=True), np.array(STEPS)
    attention.initialize()
    cache = attention.begin_cache(2, 3)
    steps = [attention(x[:, at : at + 1], cache=cache).asnumpy() for at in range(3)]
    assert list(map(type, cache)) == [np.ndarray] * 3
    assert_same([onp.concatenate(steps, 1)], [attention(x).asnumpy()])


def test_transforms_keep_the_kind():
    image = draw(RANDOM, (6, 6, 3), "uint8", 0, 255)
    steps = transforms.Compose([transforms.RandomCrop(4, 1), transforms.ToTensor(), transforms.Pad(1, layout="CHW")])
    results = []
    for array in np.array(image), nd.array(image, dtype="uint8"):
        mx.random.seed(1)
        results.append(transforms.Normalize(np.array([0.1, 0.2, 0.3]))(steps(array)))
        assert type(results[-1]) is type(array)
    assert mx.test_utils.same(*results) is True


@pytest.mark.parametrize("name", ["acc", "f1", "pcc", "ce", "top_k_acc", "loss"])
def test_metrics(name):
    metrics = mx.metric.create(name), mx.metric.create(name)
    metrics[0].update(np.array(FLAGS[:, 0] > 0), np.array(SCORES[:, :2]))
    metrics[1].update(nd.array(FLAGS[:, 0]), nd.array(SCORES[:, :2]))
    assert metrics[0].get() == metrics[1].get()


@pytest.mark.usefixtures("np_mode")
def test_a_users_initializer_gets_numpy_arrays():
    class Own(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = halved(array + 4)

    for init, shape in (Own(), ()), (mx.init.FusedRNN(Own(), 1, 1, "rnn_tanh"), (4,)):
        parameter = gluon.Parameter("weight", shape=shape)
        parameter.initialize(init)
        assert parameter.data().item(0) == 2


@pytest.mark.usefixtures("np_mode")
def test_custom_operators():
    class Square(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], np.square(in_data[0]))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], np.multiply(2 * in_data[0], out_grad[0]))

    @mx.operator.register("numpy_square")
    class Described(mx.operator.CustomOpProp):
        def create_operator(self, ctx, in_shapes, in_dtypes):
            return Square()

    x = np.array(3.0)
    x.attach_grad()
    with autograd.record():
        y = nd.Custom(x.as_nd_ndarray(), op_type="numpy_square").as_np_ndarray()
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == (9, 6)

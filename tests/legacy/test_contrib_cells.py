"""The cells and convolutions of `gluon.contrib`, and the names that Gluon's cells give their nodes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd
from hybrid.gluon import nn, rnn
from hybrid.gluon.contrib import cnn
from hybrid.gluon.contrib import rnn as contrib
from hybrid.gluon.contrib.rnn.rnn_cell import dynamic_unroll

pytestmark = pytest.mark.usefixtures("compiles")


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


def ready(block):
    block.initialize(mx.init.Normal(0.5))
    return block


def normal(*shape):
    return nd.random.normal(shape=shape)


def close(found, expected):
    assert_allclose(found.asnumpy(), expected.asnumpy(), atol=2e-5)


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_with_kernels_of_one_a_conv_cell_is_a_dense_cell_at_each_position(kind, rank):
    extents = (2, 1, 3)[:rank]
    conv = ready(getattr(contrib, f"Conv{rank}D{kind}Cell")((4, *extents), 3, 1, 1, h2h_bias_initializer="ones"))
    dense = ready(getattr(rnn, f"{kind}Cell")(3, input_size=4))
    for name, parameter in dense._reg_params.items():
        parameter.set_data(getattr(conv, name).data().reshape(parameter.shape))
    x = normal(2, 1, 4, *extents)
    by_position = dense.unroll(2, x.reshape((2, 4, -1)).swapaxes(1, 2), layout="TNC", merge_outputs=True)[0]
    close(conv.unroll(2, x, layout="TNC", merge_outputs=True)[0].reshape((2, 3, -1)).swapaxes(1, 2), by_position)


@pytest.mark.parametrize("make", [contrib.Conv1DLSTMCell, contrib.Conv1DGRUCell])
def test_channels_may_come_last(make):
    window = {"i2h_kernel": 2, "h2h_kernel": 3, "i2h_pad": 1, "i2h_dilate": 3, "h2h_dilate": 2}
    first, last = ready(make((2, 6), 3, **window)), ready(make((6, 2), 3, conv_layout="NWC", **window))
    assert last.state_info(7)[0] == {"shape": (7, 5, 3), "__layout__": "NWC"}
    for name in "i2h_weight", "h2h_weight":
        getattr(last, name).set_data(getattr(first, name).data().swapaxes(1, 2))
    x = normal(1, 2, 2, 6)
    last = pickle.loads(pickle.dumps(last))
    close(last.unroll(2, x.swapaxes(2, 3))[0][1].swapaxes(1, 2), first.unroll(2, x)[0][1])


def test_a_projected_cell_is_the_projected_layer():
    cell, layer = ready(contrib.LSTMPCell(4, 2, input_size=3)), ready(rnn.LSTM(4, projection_size=2, input_size=3))
    for name, parameter in cell._reg_params.items():
        getattr(layer, f"l0_{name}").set_data(parameter.data())
    x = normal(3, 2, 3)
    close(cell.unroll(3, x, layout="TNC", merge_outputs=True)[0], layer(x))


class Identity(rnn.HybridRecurrentCell):
    """Gives its input plus its state, which stays."""

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 32)}]

    def hybrid_forward(self, F, inputs, states):
        return inputs + states[0], [F.ones_like(states[0])]


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("where", ["drop_inputs", "drop_states", "drop_outputs"])
def test_variational_dropout_has_one_mask_for_a_sequence(where, hybridize):
    cell, ones = contrib.VariationalDropoutCell(Identity(), **{where: 0.5}), nd.ones((1, 32))
    cell.hybridize(hybridize)
    with mx.autograd.train_mode():
        unrolled = cell.unroll(3, [ones] * 3, [ones], merge_outputs=True)[0][0].asnumpy()
        cell.reset()
        stepped = np.concatenate([cell(ones, [ones])[0].asnumpy() for _ in range(3)])
    for outputs in unrolled, stepped:
        assert (outputs == outputs[0]).all()
        assert set(outputs[0]) == ({0, 4} if where == "drop_outputs" else {1, 3})
    assert (unrolled != stepped).any()
    assert (cell.unroll(2, [ones] * 2, [ones], merge_outputs=True)[0].asnumpy() == 2).all()


@pytest.mark.parametrize("wrap", [contrib.VariationalDropoutCell, rnn.ZoneoutCell])
def test_a_cell_keeps_nothing_from_another_trace(wrap):
    stack = rnn.HybridSequentialRNNCell()
    stack.add(wrap(Identity(), 0.5, 0.5))
    ones = nd.ones((1, 32))
    for active in True, True, False:
        stack.hybridize(active)
        assert (stack(ones, [ones])[0].asnumpy() == 2).all()


def test_dropout_on_a_whole_sequence_counts_the_time_axis_inside_a_stack():
    stack = rnn.SequentialRNNCell()
    stack.add(rnn.DropoutCell(0.5, axes=(1,)))
    with mx.autograd.train_mode():
        outputs = stack.unroll(3, nd.ones((1, 3, 32)), merge_outputs=True)[0][0].asnumpy()
    assert (outputs == outputs[0]).all() and set(outputs[0]) == {0, 2}


class Looped(nn.HybridBlock):
    def __init__(self, layout):
        super().__init__()
        self.cell, self.layout = rnn.GRUCell(2, input_size=4), layout

    def hybrid_forward(self, F, x, state, lengths):
        return dynamic_unroll(self.cell, x, [state], layout=self.layout, valid_length=lengths)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_dynamic_unroll_is_unroll_and_ignores_padding(layout, hybridize):
    net, x, state, lengths = ready(Looped(layout)), normal(3, 2, 4), normal(2, 2), nd.array([3, 1])
    net.hybridize(hybridize)
    x[1:, 1] = np.nan
    x = x if layout == "TNC" else x.swapaxes(0, 1)
    found = []
    for run in lambda: net(x, state, lengths), lambda: net.cell.unroll(3, x, [state], layout, True, lengths):
        with mx.autograd.record():
            outputs, (last,) = run()
        mx.autograd.backward([outputs, last])
        found.append([outputs, last, net.cell.i2h_weight.grad().copy()])
    for looped, unrolled in zip(*found, strict=True):
        assert np.isfinite(looped.asnumpy()).all()
        close(looped, unrolled)


@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_dynamic_unroll_drops_the_same_units_at_each_step(layout):
    with mx.autograd.train_mode():
        outputs = dynamic_unroll(Identity(), nd.ones((3, 3, 32)), [nd.ones((3, 32))], 0.5, 0.5, layout)[0].asnumpy()
    outputs = np.moveaxis(outputs, layout.index("T"), 0)
    assert (outputs == outputs[0]).all() and (outputs[0, 0] != outputs[0, 1]).any()
    assert set(outputs.ravel()) == {0, 2, 6}


def test_the_cells_take_arrays_of_mx_np():
    with mx.util.np_shape(True), mx.util.np_array(True):
        cell = ready(contrib.VariationalDropoutCell(contrib.LSTMPCell(3, 2), 0.5, 0.5, 0.5))
        x = mx.np.ones((2, 3, 4))
        outputs, states = cell.unroll(3, x, merge_outputs=True)
        looped, _ = dynamic_unroll(cell.base_cell, x, cell.begin_state(2), layout="NTC")
    assert {type(value) for value in (outputs, looped, *states)} == {mx.np.ndarray}
    close(outputs, looped)


@pytest.mark.parametrize("make", [cnn.DeformableConvolution, cnn.ModulatedDeformableConvolution])
def test_a_new_deformable_convolution_is_a_plain_one_and_learns_offsets(make):
    options = {"strides": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2, "activation": "tanh"}
    layer, plain = ready(make(4, (2, 3), num_deformable_group=2, **options)), ready(nn.Conv2D(4, (2, 3), **options))
    x = normal(1, 4, 4, 5)
    with mx.autograd.record():
        y = layer(x)
    y.backward()
    plain.weight.set_data(layer.deformable_conv_weight.data())
    close(y, plain(x))
    assert layer.offset_weight.grad().asnumpy().any()
    assert repr(layer) == repr(plain).replace("Conv2D", make.__name__)


def test_offsets_come_before_scales():
    layer = ready(cnn.ModulatedDeformableConvolution(1, 1, in_channels=1, weight_initializer="ones"))
    layer.offset_bias.set_data(nd.array([0, 1, np.log(3)]))
    close(layer(nd.array([[[[1, 2, 4]]]])), nd.array([[[[3, 6, 0]]]]))


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: contrib.Conv1DRNNCell((2, 5), 3, 3, 2), "h2h_kernel"),
        (lambda: contrib.Conv1DRNNCell((2, 2), 3, 3, 3), "i2h_kernel"),
        (lambda: contrib.Conv2DRNNCell((2, 5), 3, 3, 3), "input_shape"),
        (lambda: contrib.VariationalDropoutCell(rnn.BidirectionalCell(Identity(), Identity()), 0, 0.5), "drop_states"),
        (lambda: cnn.DeformableConvolution(2, layout="NHWC"), "layout"),
        (lambda: cnn.DeformableConvolution(2, adj=(1, 1)), "adj"),
        (lambda: cnn.ModulatedDeformableConvolution(2, 3, groups=2), "groups"),
    ],
)
def test_bad_arguments_are_named(make, word):
    with pytest.raises(ValueError, match=word):
        make()


# As MXNet 1.9.1 lists the nodes of one step, less the prefix and the two products.
NODES = [
    (lambda: rnn.RNNCell(2, prefix="p_"), "t0_plus0 t0_out"),
    (
        lambda: rnn.LSTMCell(2, prefix="p_"),
        "t0_plus0 t0_slice t0_o t0_f t0_mul0 t0_i t0_c t0_mul1 t0_state t0_activation0 t0_out",
    ),
    (
        lambda: rnn.GRUCell(2, prefix="p_"),
        "t0_i2h_slice t0_h2h_slice t0_plus1 t0_z_act t0_ones_like0 t0_minus0 t0_plus0 t0_r_act t0_mul0 t0_plus2 "
        "t0_h_act t0_mul1 t0_mul20 t0_out",
    ),
    (lambda: rnn.ResidualCell(rnn.RNNCell(2, prefix="p_")), "t0_plus0 t0_out residualcellt0_fwd"),
    (
        lambda: contrib.LSTMPCell(3, 2, prefix="p_"),
        "_plus0 t0_slice t0_o t0_f _mul0 t0_i t0_c _mul1 t0_state activation0 t0_hidden t0_out",
    ),
    (
        lambda: contrib.Conv1DLSTMCell((1, 3), 2, 1, 1, prefix="p_"),
        "_plus0 t0_slice t0_o t0_f _mul0 t0_i t0_c _mul1 t0_state tanh0 t0_out",
    ),
]


@pytest.mark.parametrize(("make", "expected"), NODES)
def test_nodes_have_mxnets_names(make, expected):
    cell = make()
    outputs = cell(mx.sym.var("x"), cell.begin_state(func=mx.sym.var))[0].get_internals().list_outputs()
    nodes = dict.fromkeys(name.partition("_output")[0].removeprefix("p_") for name in outputs if "_output" in name)
    assert_array_equal([name for name in nodes if name not in ("t0_i2h", "t0_h2h")], expected.split())


def test_merged_outputs_have_mxnets_names():
    both = rnn.BidirectionalCell(rnn.RNNCell(2), rnn.RNNCell(2))
    with mx.name.NameManager():
        names = [cell.unroll(2, mx.sym.var("x"), merge_outputs=True)[0].name for cell in (both, rnn.ResidualCell(both))]
    assert names == ["bi_out", "elemwise_add0"]

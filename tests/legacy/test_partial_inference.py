"""Shapes that are known in part. The expected ones are MXNet 1.9.1's."""

import pytest

import hybrid as mx
from hybrid import nd, sym


def var(name, *shape):
    return sym.var(name, shape=shape or None)


def dense(data, units, name, **options):
    return sym.FullyConnected(data, num_hidden=units, name=name, **options)


SCOPE = {"sym": sym, "var": var, "dense": dense}
# A graph, the shapes of its arguments, and that of its output.
GRAPHS = [
    ("var('a', 0, 3) + var('b', 2, 0)", [(2, 3), (2, 3)], (2, 3)),
    ("var('a', 0, 3) + var('b', 1, 3)", [(1, 3), (1, 3)], (1, 3)),
    ("dense(var('x', 4, 3), 5, 'i') + dense(var('h'), 5, 'r')", [(4, 3), (5, 3), (5,), (), (), ()], (4, 5)),
    ("sym.Embedding(var('x'), input_dim=9, output_dim=3)", [(), ()], ()),
    (
        "sym.Convolution(var('a', 0, 2, 0, 0), num_filter=3, kernel=(3, 3), pad=(1, 0)) + var('c', 5, 3, 8, 8)",
        [(5, 2, 8, 10), (3, 2, 3, 3), (3,), (5, 3, 8, 8)],
        (5, 3, 8, 8),
    ),
    ("sym.concat(var('a', 0, 10), var('b', 0, 5)) + var('d', 2, 0)", [(2, 10), (2, 5), (2, 15)], (2, 15)),
    ("sym.reshape(var('a', 0, 6), (4, 2, 3))", [(4, 6)], (4, 2, 3)),
    ("sym.pick(var('a', 4, 7), var('i'), keepdims=True)", [(4, 7), (4,)], (4, 1)),
    ("sym.softmax(var('a', 3, 7), var('n'), use_length=True)", [(3, 7), (3,)], (3, 7)),
    ("sym.flip(sym.cumsum(var('a'), axis=1), 0) + var('b', 2, 3)", [(2, 3), (2, 3)], (2, 3)),
    ("sym.random.normal(var('a', 2, 3), var('b'))", [(2, 3), (2, 3)], (2, 3)),
    ("sym.broadcast_mul(var('a', 2, 4), var('b'))", [(2, 4), ()], ()),
    ("sym.broadcast_add(var('a', 0, 4), var('b', 1, 4))", [(0, 4), (1, 4)], (0, 4)),
]


@pytest.mark.parametrize(("text", "arguments", "output"), GRAPHS)
def test_partial_shapes(text, arguments, output):
    assert eval(text, SCOPE).infer_shape_partial()[:2] == (arguments, [output])


def test_a_bias_that_broadcasts_does_not_decide_the_batch_size():
    state = sym.zeros((0, 4))
    graph = sym.Group([sym.broadcast_add(state, var("bias")), state + var("x")])
    assert graph.infer_shape(bias=(1, 4), x=(3, 4))[1] == [(3, 4), (3, 4)]
    assert graph.eval(bias=nd.ones((1, 4)), x=nd.ones((3, 4)))[0].shape == (3, 4)


@pytest.mark.parametrize("batch", [1, 3])
def test_binding_settles_open_states(batch):
    first = dense(var("x"), 5, "i") + dense(sym.zeros((0, 7)), 5, "r")
    graph = sym.stack(sym.zeros((0, 5)), first)
    executor = graph.simple_bind(mx.cpu(), "null", x=(batch, 2))
    assert executor.arg_dict["r_weight"].shape == (5, 7) and executor.outputs[0].shape == (2, batch, 5)

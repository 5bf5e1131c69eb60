"""A block that reads shapes exports one graph for all of them, or says for which axes it cannot."""

import math
import warnings

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd


class Reader(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def hybrid_forward(self, F, x, *others):
        return self.function(F, x, *others, *x.shape)


class Attention(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = gluon.nn.Dense(4, flatten=False, in_units=4)
        self.pos = self.params.get("pos", shape=(32, 4))

    def hybrid_forward(self, F, x, pos):
        b, t, c = x.shape
        q = (self.dense(x) + pos[:t]).reshape(b, t, 2, c // 2).transpose((0, 2, 1, 3)).reshape(b * 2, t, c // 2)
        mask = F.arange(t).reshape(t, 1) >= F.arange(t).reshape(1, t)
        scores = F.softmax(F.batch_dot(q, q, transpose_b=True) / math.sqrt(c // 2) + (mask - 1) * 1e4)
        return F.batch_dot(scores, q).reshape(b, 2, t, c // 2).transpose((0, 2, 1, 3)).reshape(b, t, c)


def loop(F, x, b, t, c):
    def step(row, state):
        return row.reshape(c, b) / t, state + row * F.ones((b, c))

    rows, last = F.contrib.foreach(step, x.swapaxes(0, 1), F.zeros((b, c)))
    return rows + last.T


def branches(F, x, b, t, c):
    def step(count, total):
        return [], [count + 1, F.ones((b, t, c)) / t + total]

    _, (_, total) = F.contrib.while_loop(lambda count, _: count < t, step, [F.zeros((1,)), x], max_iterations=9)
    return F.contrib.cond(x.sum() > t, lambda: total / b, lambda: total * t)


CASES = {
    "mean": lambda F, x, b, t, c: x.sum(1) / t * c**-0.5 + (b * t - t // 2),
    "half floats": lambda F, x, b, t, c: (x.astype("float16") / t).astype("float32"),
    "permuted": lambda F, x, b, t, c: x.reshape(c, b, t),
    "shuffle": lambda F, x, b, t, c: x.reshape(b, t, 2, c // 2).swapaxes(1, 2).reshape(b, t * 2, c // 2),
    "first half": lambda F, x, b, t, c: x[:, : t // 2],
    "second half": lambda F, x, b, t, c: x[:, t // 2 :],
    "positions": lambda F, x, b, t, c: x[:, t - 1] + x[:, t // 2],
    "all but last": lambda F, x, b, t, c: F.slice_axis(x, axis=1, begin=0, end=t - 1),
    "state": lambda F, x, b, t, c: F.concat(F.zeros((b, 3)), F.full((b, t + 1), 2), x[:, 0], dim=1),
    "ranges": lambda F, x, b, t, c: x.sum((0, 2)) + F.arange(1, t + 1) + F.linspace(0, 1, t) + F.eye(t),
    "copies": lambda F, x, b, t, c: x[:, :1].broadcast_to((b, t, c)) + x[:1].tile((b, 1, 1)) + x[:, :1].repeat(t, 1),
    "random": lambda F, x, b, t, c: x + (F.random.uniform(shape=(b, t, 1)) > 2),
    "resize": lambda F, x, b, t, c: F.contrib.BilinearResize2D(x[:, None, ::2], height=t, width=c * 2),
    "nothing to do": lambda F, x, b, t, c: x.broadcast_to((b, t, c)),
    "loop": loop,
    "branches": branches,
}
SHAPES = [(1, 4, 4), (3, 7, 4), (2, 2, 4), (5, 6, 4)]


def exported(net, path, *shapes):
    net.initialize()
    net.hybridize()
    net(*map(nd.ones, shapes))
    graph, params = net.export(path / "net")
    net.hybridize(False)
    names = ["data"] if len(shapes) == 1 else [f"data{at}" for at in range(len(shapes))]
    return gluon.SymbolBlock.imports(graph, names, params if net.collect_params() else None)


def assert_same(net, imported, *shapes):
    inputs = [nd.random.uniform(shape=shape) for shape in shapes]
    np.testing.assert_allclose(imported(*inputs).asnumpy(), net(*inputs).asnumpy(), rtol=1e-3, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", [*CASES, "attention"])
def test_one_file_serves_every_shape(case, tmp_path):
    net = Reader(CASES[case]) if case in CASES else Attention()
    with warnings.catch_warnings(action="error"):
        imported = exported(net, tmp_path, SHAPES[0])
    for shape in SHAPES:
        assert_same(net, imported, shape)


def test_an_axis_that_must_be_even_stays_free(tmp_path):
    net = Reader(lambda F, x, b, c, h, w: x.reshape(b, c, h // 2, 2, w // 2, 2).sum((3, 5)).reshape(b, -1, w // 2) / h)
    with warnings.catch_warnings(action="error"):
        imported = exported(net, tmp_path, (1, 2, 2, 2))
    assert_same(net, imported, (2, 3, 4, 10))


def test_inputs_that_are_alike_by_chance_stay_apart(tmp_path):
    net = Reader(lambda F, x, y, n, t: x.sum() / n + F.ones((y.shape[0], t)) * y.shape[1])
    with warnings.catch_warnings(action="error"):
        imported = exported(net, tmp_path, (1, 1), (1, 1))
    assert_same(net, imported, (2, 3), (4, 5))


@pytest.mark.parametrize("batch", [1, 2])
def test_inputs_whose_size_is_shared_must_match(batch, tmp_path):
    net = Reader(lambda F, x, y, n, t: (x + y) / (x + y).shape[0])
    with warnings.catch_warnings(action="error"):
        imported = exported(net, tmp_path, (batch, 3), (batch, 3))
    assert_same(net, imported, (4, 2), (4, 2))
    with pytest.raises(mx.MXNetError, match="inputs that match"):
        imported(nd.ones((1, 2)), nd.ones((4, 2)))


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x, n, t: x / n * int(t),
        lambda F, x, n, t: x / n if t > 1 else -x,
        lambda F, x, n, t: F.one_hot(x, t) / n,
    ],
)
def test_only_the_axes_concerned_are_fixed(function, tmp_path):
    net = Reader(function)
    with pytest.warns(UserWarning, match=r"(?s)only for data of shape \(any, 3\).*lambda F, x, n, t"):
        imported = exported(net, tmp_path, (2, 3))
    assert_same(net, imported, (5, 3))
    with pytest.raises(mx.MXNetError, match=r"exported for data of shape \(any, 3\)"):
        imported(nd.ones((2, 4)))


def test_a_mark_without_free_axes_holds_for_the_whole_shape():
    data = mx.sym.var("data", attr={"__fixed_shape__": "(2, 3)"})
    block = gluon.SymbolBlock(data * 2, data)
    assert block(nd.ones((2, 3))).shape == (2, 3)
    with pytest.raises(mx.MXNetError, match=r"exported for data of shape \(2, 3\)"):
        block(nd.ones((4, 3)))

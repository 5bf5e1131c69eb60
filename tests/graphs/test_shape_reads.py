"""`x.shape` in a block whose sizes vary."""

import copy
import json
import math
import pickle
import re
from fractions import Fraction

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid._jit import cache
from hybrid.gluon import nn

pytestmark = pytest.mark.filterwarnings("error")
SHAPES = [(4, 6, 3), (5, 8, 3), (2, 3, 3), (9, 4, 3), (4, 7, 3)]


class Reader(nn.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function, self.traces = function, 0
        self.hybridize(dynamic={"x": {0: "batch", 1: "length"}})

    def hybrid_forward(self, F, x):
        self.traces += 1
        return self.function(F, x, *x.shape[:2])


def check(function, shapes=SHAPES, dtype="float32"):
    """How often the Python ran, to give the results and the gradients that it gives eagerly."""
    net = Reader(function)
    for shape in shapes:
        results = []
        for run in net, lambda x: function(nd, x, *x.shape[:2]):
            x = nd.array(np.random.default_rng(shape).uniform(1, 9, shape), dtype=dtype)
            x.attach_grad()
            with autograd.record():
                result = run(x)
            if dtype.startswith("float"):
                result.backward()
            results.append((result, x.grad))
        for found, expected in zip(*results, strict=True):
            tolerance = 2e-3 if dtype == "float16" else 1e-5
            np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), tolerance, tolerance, strict=True)
    return net.traces


def in_a_loop(F, x, n, t):
    def step(row, total):
        return row.reshape(row.shape[0] * 3)[: t + 1] / n, total + row * t**-0.5

    rows, total = F.contrib.foreach(step, x, F.zeros((t, 3)))
    return rows + total.sum()


FREE = {
    "reshape": lambda F, x, n, t: x.reshape((n * t, -1)).reshape(t, n, x.shape[-1]),
    "reshape to a list": lambda F, x, n, t: F.reshape(x, shape=[x.size // 3, 3]),
    "reshape to a shape": lambda F, x, n, t: x.reshape(-1).reshape(x.shape[:2] + x.shape[2:]),
    "a derived shape": lambda F, x, n, t: x * F.concat(x, x[:, 1:], dim=1).shape[1],
    "slices": lambda F, x, n, t: x[: n - 1, t // 2 :],
    "a position": lambda F, x, n, t: x[:, t - 1],
    "slice_axis": lambda F, x, n, t: F.slice_axis(x, axis=1, begin=1, end=t),
    "sources": lambda F, x, n, t: x * F.ones((n, 1, 1)) + F.arange(t).reshape(1, t, 1) + F.full((n, t, 1), 2),
    "broadcast_to": lambda F, x, n, t: x[:1].broadcast_to((n, t, 3)),
    "np.prod": lambda F, x, n, t: x.reshape(n, np.prod(x.shape[1:])),
    "np.prod of fixed axes": lambda F, x, n, t: x.reshape(np.prod(x.shape[2:]) * t, n),
    "math.prod": lambda F, x, n, t: x.reshape(math.prod(x.shape[:-1]), 3),
    "rank and fixed axes": lambda F, x, n, t: x * int(x.ndim) * math.sqrt(x.shape[-1]) * len(x.shape),
    "division": lambda F, x, n, t: x / n + t / x,
    "product": lambda F, x, n, t: n * x - (t - x) + x % t,
    "reciprocal": lambda F, x, n, t: x * (1.0 / n) + (n / t) * x + x / (t * 2.0),
    "root": lambda F, x, n, t: x * t**-0.5 + x / t**0.5 + x * n**-1 - (-(t * 0.5)) * x,
    "power of an array": lambda F, x, n, t: x ** (1 / t),
    "comparison with an array": lambda F, x, n, t: x * (x > t / 2) + F.maximum(x, n),
    "integers": lambda F, x, n, t: x * (abs(-n) + t % 3 + divmod(t, 2)[0] + n**2 + sum(x.shape) + (+n)),
    "isinstance": lambda F, x, n, t: x * (isinstance(n, int) + isinstance(n / 2, float) + isinstance(x.shape, tuple)),
    "checks": lambda F, x, n, t: x if n > 0 and t and x.shape == (x * 2).shape and n != None else -x,  # noqa: E711
    "copy": lambda F, x, n, t: x.reshape(copy.deepcopy(n), -1),
    "a loop": in_a_loop,
    "a loop's limit": lambda F, x, n, t: F.contrib.while_loop(
        lambda i, y: i < t, lambda i, y: (y, [i + 1, y + x[0, 0]]), [F.zeros(1), F.zeros(3)], max_iterations=t
    )[0],
    "a branch": lambda F, x, n, t: F.contrib.cond(
        x.sum() > 0, lambda: x.reshape(n * t, 3) / n, lambda: F.ones((n * t, 3))
    ),
}
PINNING = {
    "int": lambda n: int(n / 2),
    "len": lambda n: len(range(n)),
    "hash": lambda n: {4: 1, 5: 2, 2: 3}.get(n, 7),
    "text": lambda n: int(str(n) + repr(n) + f"{n:02d}" + "%d" % n) % 1000,  # noqa: UP031
    "bits": lambda n: (n << 1 | 1) + (n & 3) + (7 ^ n) + ~n + (64 >> n) + n.bit_length(),
    "round": lambda n: round(n / 3) + round(n, -1) + math.ceil(n / 4) + math.floor(n * 0.7) + n // 2.0,
    "math": lambda n: math.sqrt(n) + math.log(n / 2) + math.gcd(n, 6) + pow(n, 2, 5) + 2**n,
    "NumPy": lambda n: np.sqrt(n) + np.arange(n).sum() + np.array([n, 1]).itemsize + np.float32(2) * n + np.ceil(n / 2),
    "an array": lambda n: (np.ones(2) * n).sum() + (n * np.ones(2)).sum() + np.zeros((n, 2)).size + np.prod([n, n]),
    "pickle": lambda n: pickle.loads(pickle.dumps(n)),
    "JSON": lambda n: json.loads(json.dumps(n)),
    "sequences": lambda n: len([0] * n) + len(n * "ab") + list(range(20))[n],
    "a fraction": lambda n: float(n * Fraction(1, 3)),
    "a float's comparison": lambda n: 1 + (n / 2 > 2),
    "eager code": lambda n: float((nd.ones((n, 2))[: n - 1] / n).sum().asscalar()),
}


@pytest.mark.parametrize("name", FREE)
def test_a_size_keeps_varying_through(compiles, name):
    assert check(FREE[name]) == 1


@pytest.mark.parametrize("name", PINNING)
def test_a_size_that_is_pinned_is_right(compiles, name):
    assert check(lambda F, x, n, t: x * PINNING[name](n)) > 1


def test_pinning_one_size_leaves_the_other_free(compiles):
    assert check(lambda F, x, n, t: F.stack(*x.split(num_outputs=n, axis=0)) / t) == 4


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "uint8"])
def test_numbers_act_on_every_dtype_as_they_do_eagerly(compiles, dtype):
    check(lambda F, x, n, t: x * n + x * (t / 2) + (x > n * 1.5) + x / t, dtype=dtype)


def test_compiled_code_computes_with_sizes():
    assert check(lambda F, x, n, t: x.reshape(n * t, 3)[: t + 1] * t**-0.5 / n) == 1


@pytest.mark.parametrize(
    ("number", "traces"),
    [(lambda t: t * 2**62, 1), (lambda t: 4 * t**4, 1), (lambda t: 1e20 / t**4, 1), (lambda t: t**4 % 1000003, 2)],
)
def test_a_formula_may_outgrow_int64(number, traces):
    assert check(lambda F, x, n, t: x * number(t), [(1, 3), (1, 100_000)]) == traces


def test_dividing_by_an_empty_axis_raises_as_it_does_eagerly(compiles):
    for function in (
        lambda F, x, n, t: x * (1 / n),
        lambda F, x, n, t: x * n**-0.5,
        lambda F, x, n, t: x * (1 / (n * 0.5)),
    ):
        net = Reader(function)
        net(nd.ones((2, 2)))
        with pytest.raises(ZeroDivisionError):
            net(nd.ones((0, 2)))


def test_a_size_that_leaves_its_trace_is_a_number(compiles):
    kept = []

    def function(F, x, n, t):
        kept.append((n, n / 2, x.shape))
        return x * kept[0][0] + x * kept[0][1]

    net = Reader(function)
    net(nd.ones((4, 2)))
    n, half, shape = kept[0]
    assert (n, half, shape, type(n + 1), f"{n} {shape}", hash(n), nd.ones(shape).size) == (
        4,
        2,
        (4, 2),
        int,
        "4 (4, 2)",
        4,
        8,
    )
    assert pickle.loads(pickle.dumps(kept)) == [(4, 2.0, (4, 2))]
    assert net(nd.ones((5, 2, 1))).max().asscalar() == 6


def test_a_size_can_be_a_result(compiles):
    net = Reader(lambda F, x, n, t: (x, n, x.shape))
    assert [net(nd.ones((rows, 2)))[1:] for rows in (3, 4)] == [[3, (3, 2)], [4, (4, 2)]]


def test_a_shape_is_read_after_a_deferred_layer(compiles):
    class Net(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense, self.traces = nn.Dense(4, flatten=False), 0

        def hybrid_forward(self, F, x):
            self.traces += 1
            y = self.dense(x)
            return y.reshape(y.shape[0] * y.shape[1], y.shape[2])

    net = Net()
    net.initialize()
    net.hybridize(dynamic={"x": {0: "batch", 1: "length"}})
    assert [net(nd.ones(shape)).shape for shape in ((2, 5, 3), (1, 1, 3), (3, 7, 3))] == [(10, 4), (1, 4), (21, 4)]
    assert (net.traces, len(compiles)) == (1, 1)


def test_explain_and_the_warning_name_the_line_that_pins(compiles, monkeypatch):
    def function(F, x, n, t):
        rows = len(x)
        return x * rows

    monkeypatch.setattr(cache, "WARN_AFTER", 2)
    net = Reader(function)
    net(nd.ones((3, 2)))
    place = rf'batch == 3\n.*in block .*\n.*File "{__file__}", line \d+\n +rows = len\(x\)'
    with pytest.warns(UserWarning, match=place):
        net(nd.ones((4, 2)))
    assert re.search(place, mx.explain(net, nd.ones((3, 9)), view="ir"))


def test_explain_and_the_warning_name_the_line_that_needs_a_real_int(compiles, monkeypatch):
    monkeypatch.setattr(cache, "WARN_AFTER", 1)
    net = Reader(lambda F, x, n, t: x * len(json.dumps(n)))
    place = rf'JSON serializable\n +File "{__file__}", line \d+\n.*json.dumps\(n\)'
    with pytest.warns(UserWarning, match=place):
        net(nd.ones((4, 2)))
    assert re.search(place, mx.explain(net, nd.ones((3, 9)), view="ir"))


def test_a_guard_of_an_operator_names_the_line_that_called_it(compiles):
    net = Reader(lambda F, x, n, t: x + F.ones((1, 2)).tile((1, 2)))
    assert "length == 4\n    in block reader" in (text := mx.explain(net, nd.ones((3, 4)), view="ir"))
    assert "x + F.ones((1, 2))" in text


def test_export_of_pinned_sizes_is_for_the_shapes_of_the_latest_call(compiles, tmp_path):
    net = Reader(lambda F, x, n, t: x.reshape(int(t), n) / int(n))
    for shape in (2, 3), (4, 5):
        net(nd.ones(shape))
    with pytest.warns(UserWarning, match=r"only for data of shape \(4, 5\)"):
        graph = gluon.SymbolBlock.imports(net.export(tmp_path / "net")[0], "data")
    assert graph(nd.ones((4, 5))).asnumpy().tolist() == [[0.25] * 4] * 5
    assert net(nd.ones((8, 2))).shape == (2, 8)

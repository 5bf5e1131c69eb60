"""A HybridBlock that has a `forward` with plain calls of `np`, and no `F`."""

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, np, npx
from hybrid.gluon import nn
from numpy_checks import draw, generator, np_mode  # noqa: F401

pytestmark = pytest.mark.usefixtures("np_mode")


class Gated(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Dense(4), nn.Dense(2)
        self.gain = gluon.Parameter("gain", shape=(), init="ones")
        self.runs = 0

    def forward(self, x, shift=0):
        self.runs += 1
        y = np.tanh(self.first(x)) * self.gain.data() + np.arange(x.shape[0])[:, None] * np.array([1, 0, 0, -1])
        kept = y[x[:, 0] > 0]
        assert (kept.ndim, kept.dtype, kept.sum().ndim) == (2, "float32", 0)
        return self.last(kept) + shift, npx.relu(y).mean()


class Function(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.hybridize()

    def forward(self, x):
        return self.function(x)


def test_it_hybridizes_with_the_same_values_and_gradients():
    net, random = Gated(), generator("forward")
    net.initialize()
    net.hybridize()
    batches = [np.array(draw(random, (rows, 3))) for rows in (5, 6, 7, 8)]

    def results(x):
        with autograd.record():
            y, mean = net(x, shift=1)
            loss = y.sum() * mean
        loss.backward()
        return [y, mean, *(parameter.grad().copy() for parameter in net.collect_params().values())]

    compiled = list(map(results, batches))
    assert net.runs == 2
    net.hybridize(False)
    for x, ours in zip(batches, compiled, strict=True):
        for got, wanted in zip(ours, results(x), strict=True):
            assert type(got) is np.ndarray
            onp.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), 1e-4, 1e-5, strict=True)


def test_a_parameter_that_is_only_an_attribute_is_collected():
    first, second = Gated(), Gated()
    assert first.gain.name == f"{first.prefix}gain" and first.gain in first.collect_params().values()
    del second.gain
    second.gain = first.gain
    assert first.gain.name == f"{first.prefix}gain"


@pytest.mark.parametrize("hybridized", [False, True])
def test_infer_shape_settles_a_deferred_parameter(hybridized):
    class Scale(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = gluon.Parameter("weight", shape=(-1,), init="ones", allow_deferred_init=True)

        def infer_shape(self, x):
            self.weight.shape = x.shape[-1:]

        def forward(self, x):
            return x * self.weight.data()

    net = Scale()
    net.initialize()
    net.hybridize(hybridized)
    assert net(np.array([[2, 3]])).tolist() == [[2, 3]]


def test_on_classic_arrays_it_still_runs_as_python():
    assert Function(lambda x: x.asnumpy().tolist())(nd.array([1])) == [1]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x.item()", "reading a value"),
        ("float(np.random.uniform())", "reading a value"),
        ("x.fill(0)", r"x\.fill cannot be traced"),
        ("autograd.pause()", r"x\.detach\(\)"),
        ("x if x.sum() > 0 else -x", r"branch on a value.*Use np\.where, or"),
        ("x + captured", "not an input"),
        ("captured * x", "not an input"),
        ("np.exp(x, out=x)", "out="),
        ("len(x[x > 0])", r"mask\.sum\(\)"),
        ("x[x > 0].squeeze().ndim * x", "follows from a mask"),
    ],
)
def test_what_cannot_be_traced_says_why(code, message):
    block = Function(eval(f"lambda x: {code}", {"np": np, "autograd": autograd, "captured": np.array([1])}))
    with pytest.raises(mx.MXNetError, match=message):
        block(np.array([1]))


def test_a_write_through_the_other_kind_warns():
    def add(x):
        y = x * 1
        view = y.as_nd_ndarray()
        view += 1
        return y

    with pytest.warns(UserWarning, match="does not reach other names"):
        Function(add)(np.array([1]))


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_write_in_place_keeps_the_dtype_as_it_does_eagerly(is_masked):
    def add(x):
        y = x[x > 0] if is_masked else x * 1
        y += np.ones((), "float64")
        return y

    block = Function(add)
    assert [block(np.array([1], dtype)).dtype for dtype in ("float64", "float32")] == ["float64", "float32"]


def test_a_classic_element_has_no_axes_in_the_mode():
    assert Function(lambda x: x.as_nd_ndarray()[0])(np.ones(2)).shape == ()


def test_a_block_compiles_once_for_each_kind():
    class Total(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return x.sum() > 0

    net, x = Total(), np.array([1, 2])
    net.hybridize()
    assert (repr(net(x)), net(x.as_nd_ndarray()).asnumpy().tolist()) == ("array(True)", [1.0])


@pytest.mark.parametrize(
    "code",
    [
        "x * 2 if isinstance(x, np.ndarray) else x[0]",
        "x.reshape(int(np.prod(x.shape)))",
        "x.reshape(-1, np.prod(x.shape[1:]))",
        "x / float(np.sqrt(np.array(x.shape[0])))",
        "x * np.arange(x.shape[0]).sum().item()",
        "x * (np.ones(2) * x.shape[0]).tolist()[1]",
        "x.astype('int32', 'C', 'unsafe').copy('C')",
    ],
)
def test_python_sees_what_it_sees_eagerly(code):
    function = eval(f"lambda x: {code}")
    block = Function(function)
    for rows in 2, 3, 4, 5:
        x = np.arange(rows * 3).reshape(rows, 3)
        onp.testing.assert_allclose(block(x).asnumpy(), function(x).asnumpy(), 1e-6, strict=True)


def test_export_warns_of_a_forward_that_it_leaves_out(tmp_path):
    class Doubled(nn.Activation):
        def forward(self, x):
            return super().forward(x) * 2

    layer, parent, x = Doubled("relu"), nn.HybridSequential(), np.ones(1)
    parent.add(layer)
    parent.hybridize()
    parent(x)
    graph, _ = parent.export(str(tmp_path / "parent"))
    assert gluon.SymbolBlock.imports(graph, ["data"])(x).item() == 2
    layer.hybridize()
    layer(x)
    with pytest.warns(UserWarning, match="export holds only the second"):
        layer.export(str(tmp_path / "layer"))

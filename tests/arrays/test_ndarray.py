import copy
import inspect
import pickle
import pydoc
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd


def test_printing():
    assert repr(nd.array([[1.5, 2]])) == "\n[[1.5 2. ]]\n<NDArray 1x2 @cpu(0)>"


def test_default_dtypes():
    assert nd.array(np.arange(3)).dtype is np.float32
    assert nd.array(nd.zeros(2, dtype="int8")).dtype is np.int8
    assert nd.array(3).shape == nd.zeros(()).shape == (1,)
    with pytest.raises(mx.MXNetError, match="one of float32"):
        nd.zeros(2, dtype="complex64")


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="older NumPy reads `dtype`, and may warn")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("copy", [False, True])
def test_an_array_serves_for_its_dtype(copy):
    assert nd.ones(2).astype(nd.zeros(1, dtype="int8"), copy=copy).dtype is np.int8


def test_numpy_integers_serve_in_shapes():
    two = np.int64(2)
    assert nd.zeros(two).shape == (2,)
    assert nd.ones(np.array([2, 3])).reshape(-1, two).shape == (3, 2)
    assert nd.random.uniform(shape=[two, np.int32(3)]).sum(axis=np.int8(0)).shape == (3,)
    with pytest.raises(TypeError, match="shape"):
        nd.zeros((2.5, 1))


def test_an_impossible_allocation_raises():
    with pytest.raises(MemoryError):
        nd.zeros((2**24, 2**23))


def test_creation_functions():
    assert_array_equal(nd.arange(3, repeat=2), [0, 0, 1, 1, 2, 2])
    assert_array_equal(nd.eye(2, 3, 1), np.eye(2, 3, 1))
    assert_array_equal(nd.linspace(0, 1, 4, endpoint=False), [0, 0.25, 0.5, 0.75])
    assert_array_equal(nd.full(2, 1.5, dtype="int32"), [1, 1])
    assert nd.moveaxis(nd.zeros((2, 3, 4)), [0, 1], [-1, 0]).shape == (3, 4, 2)
    assert [part.shape for part in nd.split_v2(nd.zeros((5, 2)), (1, 3))] == [(1, 2), (2, 2), (2, 2)]
    assert_array_equal(nd.histogram(nd.arange(6), 2, (0, 4))[0], [2, 3])


@pytest.mark.parametrize("layout", ["a.T", "a[::-2, 1:]", "a.astype('>f4')", "np.broadcast_to(a[0], (3, 6))"])
def test_any_numpy_layout_is_copied(layout):
    source = eval(layout, {"a": np.arange(36, dtype="float32").reshape(6, 6), "np": np})
    assert_array_equal(nd.array(source) * 2, source * 2)


@pytest.mark.parametrize("size", [3, 100_000])
def test_conversions_copy(size):
    source = np.ones(size, "float32")
    x = nd.array(source)
    for other in source, x.asnumpy(), np.asarray(x):
        other[:] = 0
    assert_array_equal(x, np.ones(size))


@pytest.mark.parametrize(
    "expression", ["a + b", "2 - a", "a * 0.1", "1 / b", "b ** a", "2 ** a", "a % b", "-a", "abs(a)"]
)
def test_arithmetic_is_numpys(expression):
    a, b = np.array([[-1.5], [2]], "float32"), np.array([0.7, 1.3, 4], "float32")
    got = eval(expression, {"a": nd.array(a), "b": nd.array(b)})
    assert_allclose(got, eval(expression), rtol=1e-6)


def test_comparisons_and_numbers_on_the_left():
    x = nd.array([1, 2, 3])
    assert_array_equal(x >= 2, [0, 1, 1])
    assert_array_equal(nd.lesser(2, x), [0, 0, 1])
    assert isinstance(np.float32(2) * x, nd.NDArray)
    assert nd.maximum(1, 2) == 2
    assert x not in (None, "text")
    with pytest.raises(TypeError, match=r"nd\.array"):
        np.ones(3) + x


def test_testing_for_nan_and_infinity():
    values = np.array([np.nan, np.inf, -np.inf, 0, 3e38], "float32")
    for name in "isnan", "isinf", "isfinite":
        assert_array_equal(getattr(nd.contrib, name)(nd.array(values)), getattr(np, name)(values))


def test_in_place_arithmetic_reaches_views():
    x = nd.ones((2, 2))
    alias, row = x, x[1]
    x += nd.array([1, 2])
    x[:, 0] *= 5
    assert x is alias
    assert_array_equal(row, [10, 3])
    with pytest.raises(mx.MXNetError, match="shape"):
        row += x


def test_out():
    target = nd.zeros((2, 3), dtype="float64")
    assert nd.random.uniform(1, 2, out=target) is target
    assert target.min() >= 1
    halves = [nd.zeros((1, 3)), nd.zeros((1, 3))]
    nd.split(nd.ones((2, 3)), 2, axis=0, out=halves)
    assert_array_equal(halves[1], np.ones((1, 3)))
    with pytest.raises(mx.MXNetError, match="float32 result"):
        nd.exp(nd.ones((2, 3)), out=target)


def test_arguments_bind_by_position_and_by_name():
    x = nd.arange(6).reshape(2, 3)
    assert nd.sum(x, 1, True).shape == nd.sum(data=x, axis=[1], keepdims=True, name="s").shape == (2, 1)
    assert nd.FullyConnected(x, x, None, num_hidden=2, no_bias=True).shape == (2, 2)
    with pytest.raises(TypeError, match="twice"):
        nd.sum(x, 1, axis=0)
    with pytest.raises(TypeError, match="data must be of type NDArray, not ndarray"):
        nd.exp(np.ones(2))
    with pytest.raises(mx.MXNetError, match="axis"):
        nd.softmax(x, dim=1)


def test_every_operator_is_documented():
    text = pydoc.render_doc(nd.pick, renderer=pydoc.plaintext)
    assert "mode : one of 'clip', 'wrap'; default clip" in text
    for module in nd, nd.contrib, nd.random, nd.image, nd.linalg, nd.op:
        for name in module.__all__:
            member = getattr(module, name)
            assert member.__doc__, name
            assert inspect.ismodule(member) or inspect.signature(member) is not None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))])
def test_a_clone_is_independent_and_keeps_its_gradient(clone):
    x = nd.ones(2, mx.cpu(1))
    x.attach_grad("add")
    twin, twin_grad = clone((x, x.grad))
    twin[:] = 3
    with mx.autograd.record():
        y = twin * twin
    y.backward()
    assert twin.context == mx.cpu(1)
    assert_array_equal(twin_grad, [6, 6])
    assert_array_equal([x, x.grad], [[1, 1], [0, 0]])


def test_contexts():
    elsewhere = []
    with mx.cpu(1):
        x = nd.ones(2)
        thread = threading.Thread(target=lambda: elsewhere.append(mx.current_context()))
        thread.start()
        thread.join()
    assert elsewhere == [mx.cpu()] == [mx.current_context()]
    assert (x + 1)[0].context == nd.arange(2, ctx=mx.cpu(1)).context == mx.cpu(1)
    assert x.as_in_context(mx.cpu(1)) is x
    assert x.as_in_context(mx.cpu()).context == mx.cpu()


def test_a_gpu_can_be_named_but_not_used():
    gpu = mx.gpu(1)
    assert (str(gpu), mx.context.num_gpus()) == ("gpu(1)", 0)
    for place in nd.ones(1).as_in_context, lambda ctx: nd.array([1], ctx), lambda ctx: nd.random.normal(ctx=ctx):
        with pytest.raises(mx.MXNetError, match="CPU framework"):
            place(gpu)
    with gpu, pytest.raises(mx.MXNetError, match="CPU framework"):
        nd.zeros(1)

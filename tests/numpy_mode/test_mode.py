"""The mode, and how the two kinds of array meet."""

import copy
import pickle
import threading

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, np, npx
from numpy_checks import np_mode  # noqa: F401


def mode():
    return npx.is_np_shape(), npx.is_np_array()


def test_the_mode_belongs_to_a_thread(np_mode):  # noqa: F811
    seen = []
    thread = threading.Thread(target=lambda: seen.append(mode()))
    thread.start()
    thread.join()
    assert (mode(), seen) == ((True, True), [(False, False)])


def test_the_arrays_need_the_shapes(np_mode):  # noqa: F811
    for switch in lambda: npx.set_np(shape=False), lambda: mx.set_np_shape(False):
        with pytest.raises(ValueError, match="shape"):
            switch()
    assert mode() == (True, True)


def test_scopes_and_decorators_restore_the_mode():
    @mx.use_np
    class Model(gluon.nn.Dense):
        seen = property(lambda self: mode())

    @mx.use_np_shape
    def fail():
        raise KeyError(mode())

    with pytest.raises(KeyError, match="True, False"):
        fail()
    net = Model(2)
    net.initialize()
    net.hybridize()
    assert type(net(np.array([[1, 2]]))) is type(net.weight.data()) is np.ndarray
    assert (net.seen, mode()) == ((True, True), (False, False))


def test_classic_arrays_lose_their_last_axis_only_in_the_mode():
    def shapes():
        return [x.shape for x in (nd.zeros(()), nd.array(3), nd.ones(3)[0], nd.ones(3).sum())]

    assert shapes() == [(1,)] * 4
    with mx.np_shape():
        assert shapes() == [(), (), (), (1,)]


@pytest.mark.parametrize("code", ["nd.relu(x)", "y + x", "x + y", "y * 2 > x", "np.sum(y)", "npx.relu(y)"])
def test_each_family_refuses_the_others_arrays(code):
    with pytest.raises(TypeError, match=r"as_n[dp]_ndarray\(\)"):
        eval(code, globals(), {"x": np.array([1]), "y": nd.array([1])})


def test_views_of_the_other_kind_share_memory_and_gradients():
    x = np.array([1, 2])
    x.attach_grad()
    with autograd.record():
        y = (x.as_nd_ndarray() ** 2).as_np_ndarray() * x + x[0] * x[0]
        slope = autograd.grad(y, x, create_graph=True)
    slope.backward()
    assert (slope.tolist(), x.grad.tolist()) == ([7, 12], [10, 12])
    x.as_nd_ndarray()[0] = 5
    assert x.tolist() == [5, 2]


def test_a_function_keeps_the_kinds_of_its_arrays():
    class Square(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * x

        def backward(self, seed):
            return seed * 2 * self.saved_tensors[0]

    x = np.array(3)
    x.attach_grad()
    with autograd.record():
        y = Square()(x)
    y.backward()
    assert repr(x.grad) == "array(6.)"


def test_copies_keep_kind_and_gradient():
    x = np.array(2, "int32").astype("float64")
    x.attach_grad()
    for twin in pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        assert repr([twin, twin.grad]) == "[array(2., dtype=float64), array(0., dtype=float64)]"
    assert b"_numpy" not in pickle.dumps(x)


def test_writes_in_place_keep_the_dtype():
    x = alias = np.array([1, 2])
    x += np.array([1, 1], "float64")
    assert repr(alias) == "array([2., 3.])"
    whole = np.array([1, 2], "int32")
    with pytest.raises(TypeError, match="float32 result to a int32 array"):
        whole *= 2.5
    assert whole.tolist() == [1, 2]


def test_an_element_serves_as_a_number():
    index, share = np.array([0, 2], "int64")[1], np.array(0.25)
    assert ("abc"[index], onp.arange(5)[index], f"{share:.1%}", 2 in np.array([1, 2])) == ("c", 2, "25.0%", True)
    assert {*np.array([2, 2, 3])} == {2, 3}
    for refused in (
        lambda: hash(np.ones(1)),
        lambda: np.append(share, None),
        lambda: len(share),
        lambda: list(share),
        lambda: "abc"[share],
    ):
        with pytest.raises(TypeError):
            refused()

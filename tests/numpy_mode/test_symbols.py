"""The symbols of `sym.np` as graphs: their shapes and dtypes, executors, and copies."""

import copy
import pickle

import numpy as onp
import pytest

import hybrid as mx
from hybrid import np, sym
from numpy_checks import Expressions, np_mode  # noqa: F401

pytestmark = pytest.mark.usefixtures("compiles")


def variables(**keywords):
    return (sym.var(name, **keywords).as_np_ndarray() for name in "xy")


def test_shapes_are_numpys_in_the_mode(np_mode):  # noqa: F811
    x, y = variables()
    total = x * 2 + y
    assert total.infer_shape(x=(), y=(0, 3)) == ([(), (0, 3)], [(0, 3)], [])
    assert total.infer_shape(x=(), y=())[1] == [()]
    assert total.infer_shape_partial(x=(-1, 3)) == ([(-1, 3), None], [None], [])
    assert total.infer_shape_partial(x=(-1, 3), y=())[1] == [(-1, 3)]
    assert x[x > 0].infer_shape_partial(x=(2, 3))[1] == [(-1,)]
    for shape in (), (0, 2), (-1, 2):
        assert sym.var("v", shape=shape).infer_shape_partial()[0] == [shape]


def test_outside_the_mode_zero_is_unknown():
    x, y = variables(shape=(0, 3))
    assert (x + y).infer_shape_partial()[1] == [(0, 3)]
    assert (x + y).infer_shape(x=(2, 3), y=(1, 3))[1] == [(2, 3)]


def test_dtypes_follow_promotion():
    x, y = variables()
    assert (x * 2.5 + y).infer_type(x="int32", y="float64")[1] == [onp.float64]
    assert sym.Group([x[x > 0] // 2, x > 0]).infer_type(x="int8")[1] == [onp.int8, onp.bool_]
    assert ((x > 0) * y).infer_type_partial(x="float64")[0] == [onp.float64, None]


def test_an_executor_has_numpys_arrays(np_mode):  # noqa: F811
    x, y = variables()
    executor = sym.Group([x * x, x > y]).simple_bind(mx.cpu(), {"x": "write"}, x=(), y=(0,))
    square, mask = executor.forward(True, x=np.array(3))
    executor.backward()
    assert (type(square), square.tolist(), mask.shape, mask.dtype) == (np.ndarray, 9, (0,), bool)
    assert executor.grad_dict["x"].tolist() == 6
    assert executor.reshape(x=(), y=(2,)).outputs[1].shape == (2,)


def test_eval_needs_no_mode():
    x, y = variables()
    (result,) = (x * y).eval(x=np.array(2), y=np.array(4))
    assert (type(result), result.tolist()) == (np.ndarray, 8)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    x, _ = variables()
    graph, block = duplicate(x[[1, 0]][0] * [1, 2]), Expressions("a[[1, 0]][0] * [1, 2]")
    block.hybridize()
    given = np.array([3, 4])
    block(given)
    assert type(graph) is type(x)
    assert graph.eval(x=given)[0].tolist() == duplicate(block)(given)[0][0].tolist() == [4, 8]

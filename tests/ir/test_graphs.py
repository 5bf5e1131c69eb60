"""Building, simplifying and interpreting graphs."""

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import normal, trace


def simplified(function):
    graph = ir.simplify(trace(function, [normal(2, 3)]))
    return [type(node.primitive) for node in graph.nodes if not isinstance(node.primitive, ir.Constant)]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: ir.stop_gradient(x.mT.mT * 1).reshape((6,)).reshape((2, 3)), []),
        (lambda x: x.reshape((6,)).reshape((3, 2)), [ir.Reshape]),
        (lambda x: ir.exp(x) + ir.exp(x), [ir.Elementwise] * 2),
        (lambda x: x + ir.full(x.shape, 2, x.dtype), [ir.Elementwise]),
    ],
)
def test_simplify_removes_idle_and_repeated_work(function, left):
    assert simplified(function) == left


def test_simplify_keeps_nan_and_the_sign_of_zero():
    x = np.array([np.inf, -0.0], "float32")
    product, difference, plus, minus = ir.Interpreted(trace(lambda x: [x * 0, x - x, x + 0.0, x + -0.0], [x]))([x])
    assert np.isnan([product[0], difference[0]]).all() and np.signbit([plus[1], minus[1]]).tolist() == [False, True]


def test_callbacks_are_never_merged():
    callback = ir.Callback(lambda x: [x], (ir.TensorType((2, 3), np.dtype("float32")),))
    assert simplified(lambda x: callback(x) + callback(x)).count(ir.Callback) == 2


def test_outputs_own_their_memory():
    x = normal(2, 3)
    arrays = [x, *ir.Interpreted(trace(lambda x: [x, x[0], x + 1, x + 1], [x]))([x])]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_a_scan_leaves_fixed_work_outside_its_body():
    def loop(x):
        return ir.scan(lambda state, items: ([state[0] + ir.exp(x) * 2], []), [x], [], 3)[0]

    x = normal(2, 3)
    graph = trace(loop, [x])
    assert [node.primitive for node in graph.nodes[-1].primitive.body.nodes] == [ir.Elementwise("add")]
    np.testing.assert_allclose(ir.Interpreted(graph)([x])[0], x + 6 * np.exp(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ir.scan(lambda state, items: ([state[0].mT], []), [x], [], 2), "state changes"),
        (lambda x: ir.scan(lambda state, items: ([], items), [], [x], 5), "5 steps"),
        (lambda x: x.broadcast_to((2**62, 2, 3)), "no array can have"),
    ],
)
def test_misfits_are_refused_while_building(function, message):
    with pytest.raises(ir.ShapeError, match=message):
        function(ir.placeholder((2, 3), "float32"))

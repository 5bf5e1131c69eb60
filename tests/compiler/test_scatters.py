"""Scatters, and their writes in place."""

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check, check_sizes, normal, trace

pytestmark = pytest.mark.usefixtures("every_width")
SCATTERS = [ir.Scatter, ir.ScatterAdd]


def places(*shape, extent):
    """With repeats, and some out of range."""
    return np.random.default_rng(shape).integers(-1, extent + 1, shape)


def test_the_last_update_of_a_place_stays_and_gets_its_gradient():
    arrays = [np.zeros(4), np.array([2, 0, 2, 9, 3]), np.arange(1.0, 6)]
    joint = ir.InterpretedJoint(ir.differentiate(trace(ir.Scatter(0), arrays), [0, 2]))
    outputs, saved = joint.forward(arrays)
    assert outputs[0].tolist() == [2, 0, 3, 5]
    grads = joint.backward(saved, arrays, outputs, [np.array([10.0, 20, 30, 40])])
    assert [grad.tolist() for grad in grads] == [[0, 20, 0, 0], [0, 10, 30, 0, 40]]


@pytest.mark.parametrize("scatter", SCATTERS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("axis", "index"), [(0, (9, 1, 1)), (1, (3, 9, 1)), (1, (1, 1, 1)), (2, (1, 1, 50)), (2, (3, 7, 5)), (0, (0, 1, 1))]
)
def test_scatters(scatter, dtype, axis, index):
    data = normal(3, 7, 37, dtype=dtype)
    updates = normal(*ir.with_extent(data.shape, axis, index[axis]), dtype=dtype)
    check(scatter(axis), data, places(*index, extent=data.shape[axis]), updates)


@pytest.mark.parametrize("scatter", SCATTERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_scatters_at_sizes_that_vary(scatter, axis):
    def function(data, updates):
        index = ir.iota(ir.with_extent((1, 1), axis, updates.shape[axis])) * 5 % 7
        return scatter(axis)(data, index, updates)

    shapes = [("n", "m"), ir.with_extent(("n", "m"), axis, "k")]
    check_sizes(function, shapes, {"n": 20, "m": 30, "k": 8}, [(1, 1, 1), (9, 37, 12), (40, 5, 0), (17, 17, 33)])

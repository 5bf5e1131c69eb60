import numpy as np
import pytest

import hybrid_ir as ir
from compiling import normal, trace


def gradients_of(function, *arrays):
    """Of the sum of the result, for every input."""

    def backward(*inputs):
        total = function(*inputs).sum()
        return ir.gradients([total], [ir.like(1, total)], inputs)

    return ir.Interpreted(trace(backward, arrays))(arrays)


def test_uses_add_up_and_broadcasts_sum_back():
    a, b = normal(3, 1), normal(4)
    to_a, to_b = gradients_of(lambda a, b: a * b + a, a, b)
    np.testing.assert_allclose(to_a, np.full((3, 1), b.sum() + 4), rtol=1e-6)
    np.testing.assert_allclose(to_b, np.full(4, a.sum()), rtol=1e-6)


def test_nothing_flows_through_integers_or_a_stop():
    x, unused = ir.placeholder((3,), "float32"), ir.placeholder((3,), "float32")
    y = x.astype("int32").astype("float32") + ir.stop_gradient(x)
    assert ir.gradients([y], [y], [x, unused]) == [None, None]
    joint = ir.differentiate(ir.Graph([x, unused], [y]), [0, 1])
    _, *grads = ir.Interpreted(joint.graph)([normal(3)] * 3)
    np.testing.assert_array_equal(grads, np.zeros((2, 3)))


def test_a_rule_replaces_the_derivative():
    (found,) = gradients_of(lambda x: ir.with_gradient(x * x, lambda g, y, x: [g * y + 1], x), normal(5))
    np.testing.assert_allclose(found, normal(5) ** 2 + 1)


def test_gradients_differentiate_again():
    def derivatives(x):
        found = [ir.exp(x * 2)]
        for _ in range(3):
            found += ir.gradients(found[-1:], [ir.full(x.shape, 1, x.dtype)], [x])
        return found

    x = normal(4, dtype="float64")
    np.testing.assert_allclose(ir.Interpreted(trace(derivatives, [x]))([x]), np.outer([1, 2, 4, 8], np.exp(2 * x)))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_has_the_gradients_of_its_unrolled_loop(reverse):
    def step(state, item, weight):
        return ir.tanh(state * ir.exp(weight) + item)

    def looped(items, start, weight):
        (last,), (outputs,) = ir.scan(
            lambda s, x: ([step(s[0], x[0], weight)], [s[0] * x[0]]), [start], [items], 4, reverse
        )
        return last + outputs.sum(0)

    def unrolled(items, state, weight):
        total = 0
        for at in range(4)[:: -1 if reverse else 1]:
            total, state = total + state * items[at], step(state, items[at], weight)
        return state + total

    arrays = normal(4, 3, dtype="float64"), normal(3, dtype="float64"), normal(1, dtype="float64")
    for got, wanted in zip(gradients_of(looped, *arrays), gradients_of(unrolled, *arrays), strict=True):
        np.testing.assert_allclose(got, wanted)

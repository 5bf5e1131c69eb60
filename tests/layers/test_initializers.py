import numpy as np
import pytest

import hybrid as mx
from hybrid import init
from hybrid.gluon import nn


def filled(initializer, shape, name="a_weight"):
    array = mx.nd.full(shape, 9)
    initializer(init.InitDesc(name), array)
    return array.asnumpy()


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (init.Uniform(0.3), 0.3 / 3**0.5),
        (init.Normal(2), 2),
        (init.Xavier(), 450**-0.5),
        (init.Xavier("gaussian", "in", 2), (2 / 180) ** 0.5),
        (init.MSRAPrelu("out", 1), 720**-0.5),
    ],
)
def test_spread_and_seeding(initializer, deviation):
    mx.random.seed(1)
    first, second = (filled(initializer, (80, 20, 3, 3)) for _ in range(2))
    assert first.std() == pytest.approx(deviation, rel=0.03)
    assert abs(first.mean()) < 0.03 * deviation
    assert not np.array_equal(first, second)
    mx.random.seed(1)
    assert np.array_equal(first, filled(init.create(initializer.dumps()), first.shape))


@pytest.mark.parametrize("shape", [(3, 2, 4), (7, 3)])
def test_orthogonal(shape):
    matrix = filled(init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_fixed_patterns():
    ramp = [0.25, 0.75, 0.75, 0.25]
    assert np.array_equal(filled(init.Bilinear(), (2, 1, 4, 4))[1, 0], np.outer(ramp, ramp))
    assert filled(init.LSTMBias(3), (8,)).tolist() == [0, 0, 3, 3, 0, 0, 0, 0]
    assert filled(init.create(init.Constant(mx.nd.array([1, 2])).dumps()), (2, 2)).tolist() == [[1, 2], [1, 2]]
    fused = filled(init.FusedRNN("ones", 1, 1, "lstm", forget_bias=5), (24,))
    assert fused.tolist() == [1] * 16 + [0, 5, 0, 0] * 2


def test_the_end_of_a_name_decides_outside_gluon():
    assert [filled(init.Constant(7), (1,), name)[0] for name in ("a_weight", "a_bias", "a_gamma")] == [7, 0, 1]
    with pytest.raises(ValueError, match="cannot tell how to initialize a_scale"):
        filled(init.One(), (1,), "a_scale")


def test_mixed_and_load_initialize_a_block():
    net = nn.Sequential()
    net.add(nn.Dense(1, in_units=1, prefix="a_"), nn.Dense(1, in_units=1, prefix="b_"))
    mixed = init.Mixed(["a_", ".*"], [init.Constant(2), "ones"])
    net.initialize(init.Load({"arg:b_bias": mx.nd.array([5])}, default_init=mixed))
    assert [p.data().asscalar() for p in net.collect_params().values()] == [2, 0, 1, 5]


def test_a_registered_subclass_is_found_by_name():
    @init.register
    class Sevens(init.Initializer):
        def __init__(self):
            pass

        def _init_weight(self, name, arr):
            arr[:] = 7

    dense = nn.Dense(1, in_units=1, bias_initializer="sevens")
    dense.initialize(Sevens())
    assert dense.weight.data().asscalar() == dense.bias.data().asscalar() == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init.create("xavir"), "xavier.*not 'xavir'"),
        (lambda: init.create("[1]"), r"\[name, arguments\]"),
        (lambda: init.create(init.Xavier), r"such as init.Xavier\(\)"),
        (lambda: init.Xavier("normal"), "uniform, gaussian"),
        (lambda: filled(init.Xavier(), (3,)), r"a_weight has shape \(3,\)"),
        (lambda: filled(init.Mixed(["b"], ["ones"]), (3,)), "matches a_weight"),
        (lambda: filled(init.Load({"a_weight": mx.nd.ones(1)}), (3,)), r"saved value has shape \(1,\)"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

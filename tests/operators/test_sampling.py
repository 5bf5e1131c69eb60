"""Samplers have their distributions' moments, and draw the same numbers eagerly and compiled."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function
from hybrid import autograd, nd

COUNT = 20_000
# The sampler, its parameters, and the mean and the variance that follow.
LAWS = [
    ("uniform", (-1, 3), 1, 4 / 3),
    ("normal", (2, 3), 2, 9),
    ("exponential", (2,), 0.5, 0.25),
    ("gamma", (0.5, 2), 1, 2),
    ("gamma", (6, 0.5), 3, 1.5),
    ("poisson", (3,), 3, 3),
    ("poisson", (40,), 40, 40),
    ("negative_binomial", (3, 0.25), 9, 36),
    ("generalized_negative_binomial", (4, 0.5), 4, 12),
]


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(1)


def assert_moments(samples, mean, variance):
    samples = samples.asnumpy().astype("float64")
    assert samples.size == COUNT
    assert samples.mean() == pytest.approx(mean, abs=4 * (variance / COUNT) ** 0.5)
    assert samples.var() == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize(("name", "parameters", "mean", "variance"), LAWS)
def test_moments(name, parameters, mean, variance):
    assert_moments(getattr(nd, f"random_{name}")(*parameters, shape=COUNT), mean, variance)
    assert_moments(getattr(nd.random, f"{name}_like")(nd.zeros(COUNT), *parameters), mean, variance)
    arrays = [nd.full(1, value) for value in parameters]
    assert_moments(getattr(nd, f"sample_{name}")(*arrays, shape=COUNT), mean, variance)


def test_discrete_samplers():
    assert_moments(nd.random.randint(-2, 3, COUNT), 0, 2)
    drawn, logarithms = nd.random.multinomial(nd.array([0.25, 0, 0.75]), COUNT, get_prob=True)
    assert_moments(drawn, 1.5, 0.75)
    np.testing.assert_allclose(logarithms.exp(), np.array([0.25, 0, 0.75])[drawn.asnumpy()], rtol=1e-6)
    shuffled = nd.random.shuffle(nd.arange(50)).asnumpy().tolist()
    assert sorted(shuffled) == list(range(50)) != shuffled


def test_dropout_keeps_the_mean_and_repeats_along_axes():
    with autograd.train_mode():
        dropped = nd.Dropout(nd.ones((COUNT, 2)), 0.2, axes=1)
    assert_moments(dropped[:, 0], 1, 0.25)
    assert (dropped[:, 0] == dropped[:, 1]).min()


def test_compiled_draws_are_eager_ones_and_never_repeat():
    def draw(F, x):
        whole = F.random.randint(0, 1000, 37).astype("float32")
        return F.stack(
            F.random.uniform(shape=37), F.random.normal_like(x), F.random.shuffle(x), whole, F.Dropout(x, mode="always")
        )

    runs = []
    for block in Function(draw, False), Function(draw):
        mx.random.seed(5)
        runs.append([block(nd.arange(37)).asnumpy() for _ in range(2)])
    np.testing.assert_allclose(*runs, rtol=1e-4, atol=1e-5)
    assert (runs[1][0] != runs[1][1]).any(1).all()

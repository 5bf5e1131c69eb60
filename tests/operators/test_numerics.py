"""NaN and infinity propagate, functions saturate, and long sums stay accurate, eagerly and compiled."""

import math

import numpy as np
import pytest

from graph_helpers import Function
from operator_checks import arrays_of, values_and_gradients

NAN, INF = math.nan, math.inf


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    def call(function, *values, gradient=False):
        block = Function(lambda *arguments: list(function(*arguments)), request.param == "compiled")
        arrays = [x if isinstance(x, np.ndarray) else np.array(x, "float32") for x in values]
        return values_and_gradients(block, arrays, [0] if gradient else [])

    return call


def test_nan_passes_through_functions_of_one_element(run):
    names = [
        "relu",
        "sigmoid",
        "tanh",
        "exp",
        "expm1",
        "log",
        "log1p",
        "erf",
        "sqrt",
        "abs",
        "softsign",
        "hard_sigmoid",
        "round",
        "gammaln",
        "erfinv",
    ]

    def functions(F, x):
        limited = [F.clip(x, 0, 1), F.maximum(x, 0), F.minimum(0, x), x * 0, F.Activation(x, "softrelu")]
        kinds = [F.LeakyReLU(x, act_type=kind) for kind in ("leaky", "elu", "selu", "gelu")]
        return [*limited, *kinds, *(getattr(F, name)(x) for name in names)]

    spoiled = np.arange(37) % 5 == 1
    for result in run(functions, np.where(spoiled, NAN, 0.5).tolist()):
        assert (np.isnan(result) == spoiled).all()


@pytest.mark.parametrize("position", [0, 17, 36])
def test_nan_spoils_only_the_reductions_that_hold_it(run, position):
    x = np.ones((2, 37), "float32")
    x[1, position] = NAN

    def reductions(F, x):
        pooled = F.Pooling(x.reshape((2, 1, 37)), (37,)).reshape((2,))
        along = [reduce(x, axis=1) for reduce in (F.sum, F.max, F.min, F.prod, F.norm)]
        return [*along, F.max(x.T, axis=0), pooled, F.softmax(x)[:, 5], F.dot(x, F.zeros((37,)))]

    for result in run(reductions, x):
        assert np.isnan(result).tolist() == [False, True]


def test_infinities_and_zeros_give_the_limits(run):
    results = run(lambda F, x: [F.exp(x), F.log(x), F.tanh(x), F.erf(x), F.sigmoid(x), 1 / x, x - x], [-INF, 0, INF])
    limits = [[0, 1, INF], [NAN, -INF, INF], [-1, 0, 1], [-1, 0, 1], [0, 0.5, 1], [0, INF, 0], [NAN, 0, NAN]]
    np.testing.assert_array_equal(results, limits)


def test_activations_saturate_with_finite_gradients(run):
    x = np.array([-3e38, -1e4, -200, 200, 1e4, 3e38], "float32")
    *results, gradient = run(lambda F, x: [F.sigmoid(x), F.tanh(x), F.Activation(x, "softrelu")], x, gradient=True)
    np.testing.assert_array_equal(results, [x > 0, np.sign(x), x.clip(0)])
    assert np.isfinite(gradient).all() and ((gradient > 0) == (x > 0)).all()


def test_softmax_saturates(run):
    x = [[1e4, 0, -1e4], [-1e30, -1e30, -INF]]
    chances, logarithms, gradient = run(lambda F, x: [F.softmax(x), F.log_softmax(x)], x, gradient=True)
    np.testing.assert_array_equal(chances, [[1, 0, 0], [0.5, 0.5, 0]])
    np.testing.assert_allclose(logarithms, [[0, -1e4, -2e4], [-math.log(2), -math.log(2), -INF]], rtol=1e-6)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1 << 22,), 0),
        ((1 << 20, 3), 0),
        ((3, 1 << 20), 1),
        ((2, 1 << 19, 3), 1),
        ((700, 3, 700), (0, 2)),
        ((60_000, 2), 0),
    ],
)
def test_long_sums_stay_accurate(run, shape, axis):
    x = np.full(shape, 0.1, "float32")
    total, mean = run(lambda F, x: [F.sum(x, axis=axis), F.mean(x, axis=axis)], x)
    np.testing.assert_allclose(total, x.sum(axis, "float64"), rtol=1e-5)
    np.testing.assert_allclose(mean, 0.1, rtol=1e-5)


def test_variances_stay_accurate_far_from_zero(run):
    x = (np.random.default_rng(0).standard_normal((4000, 3)) + 1000).astype("float32")

    def norms(F, x):
        ones, zeros = F.ones(3), F.zeros(3)
        return [F.BatchNorm(x, ones, zeros, zeros, ones, eps=0), F.LayerNorm(x, F.ones(4000), F.zeros(4000), 0, 0)]

    wide = x.astype("float64")
    for result in run(norms, x):
        np.testing.assert_allclose(result, (wide - wide.mean(0)) / wide.std(0), atol=1e-3)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_no_integer_divisor_traps(run, dtype):
    least = np.iinfo(dtype).min
    operands = np.array([[7, 0, least, -7, 7], [0, 0, -1, 2, -2]], dtype)
    quotient, remainder = run(lambda F, a, b: [a / b, a % b], *operands)
    assert quotient.tolist() == [0, 0, least, -3, -3] and remainder.tolist() == [0, 0, 0, 1, -1]


def test_gamma_of_integers_gives_factorials(run):
    (found,) = run(lambda F, x: [F.gamma(x)], np.arange(1, 14, dtype="int32"))
    assert found.tolist() == list(map(math.factorial, range(13)))


def test_wild_indices_are_clipped(run):
    index = [-INF, -1e30, NAN, 2.0**31, 2.0**32, 1e30, INF]
    taken, gradient = run(lambda F, x, index: [F.take(x, index)], [10, 20, 30], index, gradient=True)
    assert taken.tolist() == [10] * 3 + [30] * 4 and gradient[1] == 0


def test_empty_arrays_give_identities(run):
    def functions(F, x):
        return [F.sum(x, axis=1), F.prod(x, axis=1), F.mean(x, axis=1), F.dot(x, x.T)[0], F.softmax(x), F.sort(x)]

    *results, chances, ordered, gradient = run(functions, np.zeros((2, 0), "float32"), gradient=True)
    np.testing.assert_array_equal(results, [[0, 0], [1, 1], [NAN, NAN], [0, 0]])
    assert chances.shape == ordered.shape == gradient.shape == (2, 0)


def test_factorizations_of_unfit_matrices_give_nan_or_zero(run):
    matrices = [[[2, 0], [0, 3]], [[1, 2], [2, 1]], [[1, 2], [2, 4]], [[NAN, 0], [0, 1]]]
    factor, det, values = run(lambda F, x: [F.linalg.potrf(x), F.linalg.det(x), F.linalg.syevd(x)[1]], matrices)
    assert np.isnan(factor[:2]).any((1, 2)).tolist() == [False, True]
    np.testing.assert_allclose(det, [6, -3, 0, NAN], atol=1e-6)
    np.testing.assert_allclose(values, [[2, 3], [-1, 3], [0, 5], [NAN, NAN]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "exact", "limit"),
    [("exp", np.exp, 1.5), ("log", np.log, 1.5), ("tanh", np.tanh, 3), ("erf", np.vectorize(math.erf), 5.5)],
)
def test_generated_functions_keep_their_error_bounds(name, exact, limit):
    x = np.arange(0, 2**32, 40_009).astype("uint32").view("float32")
    got = np.asarray(Function(lambda F, x: getattr(F, name)(x))(*arrays_of([x])))
    with np.errstate(all="ignore"):
        wanted = exact(x.astype("float64"))
        finite = np.isfinite(rounded := wanted.astype("float32"))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (abs(got[finite] - wanted[finite]) <= limit * np.spacing(abs(rounded[finite])).astype("float64")).all()


def test_erf_keeps_the_digits_of_its_distance_from_one():
    x = np.linspace(2, 6, 20_001, dtype="float32")
    got = np.asarray(Function(lambda F, x: F.erf(-x))(*arrays_of([x])))
    np.testing.assert_allclose(1 + got, np.vectorize(math.erfc)(x.astype("float64")), rtol=0, atol=2**-23)
    assert (got[x >= 4] == -1).all()

"""The reductions, sorting and statistics of `mx.np`, against NumPy."""

import math

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, np
from numpy_checks import DTYPES, Expressions, check, check_gradients, check_sizes, draw, generator, usual_dtype

AXES = ["", ", axis=-1", ", axis=(0, -1), keepdims=True", ", axis=()"]
TOTALS = [f"np.{name}(a{axes})" for name in ("sum", "prod") for axes in AXES]
TOTALS += ["np.cumsum(a)", "a.cumsum(0)", "a.sum(initial=2)", "a.prod(0, initial=2)"]
NAMES = "mean std var max min all any argmax argmin ptp count_nonzero median"
OTHERS = [f"np.{name}(a{axes})" for name in NAMES.split() for axes in AXES]
OTHERS += [
    "a.max(0, initial=1)", "a.var(ddof=1)", "a.argmin(0, keepdims=True)", "a.sum(dtype=bool)", "np.diff(a, 2, 0)",
    "np.diff(a, append=a)", "np.ediff1d(a, a)", "np.sort(a, 0)", "np.sort(a, None)", "a.argsort(kind='stable')",
    "np.quantile(a, 0.3)", "np.percentile(a, [10, 55.5], 0, keepdims=True)", "np.polyval(a.flatten()[:3], a)",
]  # fmt: skip
SHAPES = [(), (0, 3), (2, 0), (3, 1, 4), (7,)]


def total_dtype(numpys, inputs):
    return "int32" if inputs[0].dtype == "int32" else "int64" if numpys.kind in "iu" else usual_dtype(numpys, inputs)


@pytest.mark.parametrize("seed", range(12))
def test_reductions(seed):
    a = draw(generator(seed), SHAPES[seed % len(SHAPES)], DTYPES[seed % len(DTYPES)])
    assert check(TOTALS, a, dtype=total_dtype, hybridize=False)
    assert check(OTHERS, a, hybridize=False)


def test_one_program_serves_all_sizes():
    expressions = ["a.sum(0)", "a.std(0, ddof=1)", "a.argmax()", "np.median(a, 0)", "np.polyval(a[:, 0], a[0])"]
    expressions += ["np.histogram(a, 3)", "np.diff(a, axis=0, prepend=0)"]
    random = generator("sizes")
    check_sizes(expressions, *([draw(random, (rows, 2))] for rows in (3, 6, 9)))


def test_weights_bins_and_ranks():
    random = generator("bins")
    a, b = draw(random, (3, 4), "float64"), draw(random, (4,), "float64", 1, 2)
    expressions = [
        "np.average(a, 1, b, True)", "np.average(a, 0, returned=True)", "np.average(a, (1, 0), a.T ** 2)",
        "np.histogram(a, 3, (-1, 2), weights=a)", "np.histogram(a, np.sort(b), density=True)", "np.histogram(a[:0])",
        "np.histogram(a * 0, 3)", "np.quantile(a, b - 1, 1)",
        *(f"np.quantile(a, [0.1, 0.5], 1, method='{name}')" for name in ("lower", "higher", "nearest", "midpoint")),
    ]  # fmt: skip
    assert check(expressions, a, b, hybridize=False) == len(expressions)


def test_bincount_takes_its_length_from_the_data():
    block = Expressions("np.bincount(a)", "np.bincount(a, b, 4)")
    block.hybridize()
    for numbers in [1, 1, 2], [7, 0, 7]:
        check(block.expressions, onp.array(numbers, "int8"), onp.array([0.5, 1, 2], "float32"), hybridize=block)
    with pytest.raises(mx.MXNetError, match="negative"):
        block(np.array([1, -1, 2], "int8"), np.ones(3))


def test_nan_and_infinities():
    a = onp.array([[1, math.nan, 0], [math.inf, math.inf, 1], [-math.inf, 2, 3]], "float32")
    expressions = [f"np.{name}(a, 1)" for name in ("max", "argmin", "median", "sort", "all")]
    assert check([*expressions, "np.median(a[2:, :2])"], a, hybridize=False) == 6


def test_narrow_and_large_numbers_lose_nothing():
    assert np.full(300, 255, "uint8").sum().item() == 76500
    assert np.full(3, 2**31 - 1, "int32").mean().item() == 2**31
    assert np.array([10**15, 10**15 + 2], "int64").std().item() == 1
    assert np.average(np.ones(70000, "float16")).item() == 1


def test_gradients():
    random = generator("gradients")
    a, b = draw(random, (3, 4), "float64"), draw(random, (4,), "float64", 0.1, 0.9)
    expressions = [f"np.{name}(a, 1)" for name in ("sum", "prod", "mean", "std", "var", "max", "cumsum", "sort", "ptp")]
    expressions += ["np.average(a, 1, b)", "np.quantile(a, b, 0)", "np.polyval(b, a)", "np.ediff1d(a, b)"]
    check_gradients(expressions, a, b, hybridize=False)


def test_the_deviation_of_equal_numbers_has_a_gradient_of_zero():
    x = np.ones(3)
    x.attach_grad()
    with autograd.record():
        y = x.std()
    y.backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_functions_and_methods_order_their_arguments_as_in_mxnet():
    x, out = np.array([[3, 1], [2, 4]]), np.zeros(2)
    assert np.max(x, 0, True).shape == np.sum(x, 0, None, True).shape == (1, 2)
    assert x.max(0, out) is out
    assert x.sum(0, None, out).tolist() == [5, 5]
    assert x.sort() is None
    assert x.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("x[:0].max()", mx.MXNetError, "empty axis"),
        ("x.sum(2)", mx.MXNetError, "out of range"),
        ("np.average(x, weights=x[0])", mx.MXNetError, "the weights must"),
        ("np.quantile(x, x + 1)", ValueError, "from 0 to 1"),
        ("np.histogram(x, [2, 1])", ValueError, "must rise"),
        ("np.histogram(x, 2, (1, 0))", mx.MXNetError, "rising order"),
        ("np.bincount(x[0])", mx.MXNetError, "counts integers"),
        ("np.ediff1d(x.astype('int32'), 0.5)", mx.MXNetError, "cannot put"),
        ("np.sort(x, order='name')", ValueError, "fields"),
    ],
)
def test_refusals(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, {"np": np, "x": np.ones((2, 3))})

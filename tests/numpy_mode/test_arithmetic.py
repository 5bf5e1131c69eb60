"""Python's operators and indexing on the arrays of `mx.np`, against NumPy."""

import numpy as onp
import pytest

import hybrid as mx
from numpy_checks import DTYPES, broadcasting_shapes, check, check_gradients, check_sizes, draw, generator

OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "==", "!=", "<", "<=", ">", ">="]
OF_ARRAYS = [f"a {operator} b" for operator in OPERATORS]
WITH_NUMBERS = [x for operator in OPERATORS for x in (f"a {operator} 2", f"2.5 {operator} a", f"a {operator} True")]
MASKS = ["a[a > 0]", "a[..., b]", "a[1, b]", "a[None, a[:, 0] > 0, 1:]", "a[a[0, 0] > 0]", "a[True]", "a[a > 9]"]


@pytest.mark.parametrize("seed", range(40))
def test_operators_promote_and_broadcast(seed):
    random = generator(seed)
    a, b = (draw(random, shape, random.choice(DTYPES)) for shape in broadcasting_shapes(random, 2))
    assert check(OF_ARRAYS, a, b, hybridize=seed < 6)
    assert check([*WITH_NUMBERS, "a ** 3", "2 ** (a * a)"], a, hybridize=seed < 3)


def test_a_comparison_keeps_large_integers_apart():
    check(["a == b", "a > b", "a > 16777216.5"], onp.array([2**24 + 1]), onp.array([2**24], "float32"))


def test_masks_have_numpys_results_and_gradients():
    random = generator("masks")
    a, b = draw(random, (3, 4), "float64"), onp.array([True, False, True, True])
    assert check(MASKS, a, b) == len(MASKS)
    check_gradients(MASKS[:3], a, b)


def test_sizes_vary():
    random = generator("sizes")
    cases = [[draw(random, (rows, 3)), draw(random, (), "int32")] for rows in (2, 5, 7, 4)]
    check_sizes(["a * b / a.shape[0]", "a.reshape(a.shape[0], -1, 1)[1:, 0] > 1 / a.shape[0]", "a[0, 0]"], *cases)


def test_a_zero_keeps_its_sign():
    forms = ["np.copysign(a, {})", "a / {}", "1 / np.full_like(a / 1, {})"]
    assert check([form.format(zero) for form in forms for zero in (0.0, -0.0)], onp.array([1, -2], "int32")) == 6


def test_lists_and_numbers_lose_no_digits():
    whole, real = onp.array([2**24 + 1, 5]), onp.array([1.0, 3.0])
    exact = ["a == [2**24 + 1, 5]", "np.concatenate([a, [1]])", "np.max([a, a])", "np.dot(b, 0.1)", "b * [0.1]"]
    assert check(exact, whole, real) == len(exact)


def test_a_list_of_arrays_keeps_their_gradients():
    lists = ["np.sum([a, a * 2], axis=0)", "a * [a[1], 2, a[0]]", "np.append(a, [a[0]])", "np.array([a[0], a[2]], 'd')"]
    check_gradients(lists, onp.array([0.1, 0.2, 0.3]))
    bound = mx.np.array(1)
    bound.attach_grad()
    with mx.autograd.record(), pytest.raises(mx.MXNetError, match="gets no gradient"):
        mx.np.linspace(0, bound)


def test_an_array_serves_as_an_axis_or_a_shape():
    forms = ["np.stack([a, a], axis=b)", "a.sum(b)", "a.reshape(b, -1)", "np.zeros((b, 2))", "np.pad(a, b)"]
    assert check(forms, onp.ones((2, 3), "float32"), onp.array(1), hybridize=False) == len(forms)


def test_reflection_takes_axes_shorter_than_the_border():
    check_sizes(["np.pad(a, (0, 2), 'reflect')"], *([onp.arange(length, dtype="float32")] for length in (4, 5, 2, 1)))

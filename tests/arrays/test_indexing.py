import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import autograd, nd
from hybrid._array.eager import invoke
from hybrid._ops import OPERATORS
from hybrid._ops.getitem import encode_key

VALUES = np.arange(120, dtype="float32").reshape(3, 4, 2, 5)
bounds = st.none() | st.integers(-5, 5)
pairs = st.lists(st.integers(-3, 2), min_size=2, max_size=2)
entries = st.one_of(
    st.integers(-3, 3),
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -2])),
    st.sampled_from([None, ...]),
    pairs,
    pairs.map(lambda pair: np.array(pair)[:, None]),
)


def by_operator(x, key):
    encoded, inputs = encode_key(key, nd.NDArray)
    return invoke(nd.NDArray, OPERATORS["_index"], [x, *inputs], {"key": encoded})[0]


@pytest.mark.filterwarnings("error:Out of bound index")  # NumPy 2.2 only warns if the result is empty
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(entries, max_size=5).map(tuple))
def test_eager_indexing_and_the_operator_follow_numpy(key):
    x = nd.array(VALUES)
    x.attach_grad()
    try:
        expected = np.atleast_1d(VALUES[key])
    except (IndexError, DeprecationWarning):
        for read in nd.NDArray.__getitem__, by_operator:
            with pytest.raises((IndexError, DeprecationWarning, mx.MXNetError)):
                read(x, key)
        return
    counts = np.bincount(expected.astype(int).ravel(), minlength=VALUES.size).reshape(VALUES.shape)
    key = tuple(nd.array(entry) if isinstance(entry, np.ndarray) and entry.min() >= -2 else entry for entry in key)
    for read in nd.NDArray.__getitem__, by_operator:
        with autograd.record():
            y = read(x, key)
        y.backward()
        assert_array_equal(y.asnumpy(), expected, strict=True)
        assert_array_equal(x.grad, counts)


@pytest.mark.parametrize(
    ("expression", "shared"),
    [(text, True) for text in ("x[1]", "x[1:]", "x[1, 2]", "x[None]", "x.reshape(-1)", "x.flatten(inplace=True)")]
    + [(text, False) for text in ("x[:, 1]", "x[::2]", "x[[1]]", "x.T", "x.flatten()", "nd.reshape(x, shape=-1)")],
)
def test_what_is_a_view(expression, shared):
    x = nd.zeros((3, 4))
    eval(expression, {"x": x, "nd": nd})[:] = 1
    assert bool(x.sum()) == shared


@pytest.mark.parametrize("key", [5, -6, [5], [100_000_000], [-6], 1.0, "a", (0, 0)])
def test_a_bad_index_is_refused(key):
    with pytest.raises(IndexError):
        nd.arange(5)[key]


def test_an_index_input_of_the_operator_may_count_from_the_end():
    assert_array_equal(by_operator(nd.arange(5), nd.array([-1, 2, -5])), [4, 2, 0])


def test_a_float_in_an_assigned_list_rounds_none_of_its_integers():
    x = nd.zeros(2, dtype="int64")
    x[:] = [2**53 + 1, 1.0]
    assert x.asnumpy().tolist() == [2**53 + 1, 1]


def test_a_boolean_array_is_a_mask_and_a_float_array_is_not():
    x = nd.array([5, 6, 7])
    assert_array_equal(x[(x > 5).astype("bool")], [6, 7])
    assert_array_equal(x[x > 5], [5, 6, 6])


def test_assignment_broadcasts_and_converts():
    x = nd.zeros((2, 3), dtype="int32")
    x[0] = 1.9
    x[:, 1:] = nd.array([[2], [3]])
    x[1, 0] = nd.array([4])
    x[nd.array([0, 1]), [2, 2]] = np.array([8, 9])
    assert_array_equal(x, [[1, 2, 8], [4, 3, 9]])
    with pytest.raises(ValueError, match="broadcast"):
        x[0] = [1, 2]
    with pytest.raises(TypeError):
        x[0] = None


def test_assignment_between_overlapping_parts():
    x, expected = nd.arange(3000), np.arange(3000)
    x[1:] += x[:-1]
    expected[1:] += expected[:-1].copy()
    x[np.arange(1, 3000)] = x[:-1]
    expected[1:] = expected[:-1].copy()
    assert_array_equal(x, expected)


def test_changing_an_index_array_does_not_change_the_gradient():
    x, rows = nd.zeros(3), nd.array([0, 0], dtype="int64")
    x.attach_grad()
    with autograd.record():
        y = x[rows]
    rows[:] = 2
    y.backward()
    assert_array_equal(x.grad, [2, 0, 0])

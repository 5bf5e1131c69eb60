"""Operators that replace a part of an array, with `out=` that array."""

import tracemalloc

import numpy as np
import pytest

from hybrid import autograd, nd

ROWS = np.arange(2 * 4 * 50, dtype="float32").reshape(2, 4, 50)
WRITES = {
    "index_copy": (lambda x, rows, **out: nd.contrib.index_copy(x, nd.array([7, 3]), rows, **out), [7, 3]),
    "scatter_set_nd": (
        lambda x, rows, **out: nd._internal._scatter_set_nd(x, rows, nd.array([[7, -1]]), shape=x.shape, **out),
        [7, -1],
    ),
    "slice_assign": (
        lambda x, rows, **out: nd._internal._slice_assign(x, rows, (9, 2), (5, 6), (-2, 1), **out),
        np.s_[9:5:-2, 2:6],
    ),
}


def array_for(name, rows):
    return nd.ones((rows, 8 if name == "slice_assign" else 4, 50))


@pytest.mark.parametrize("name", WRITES)
def test_only_the_part_is_written(name):
    write, key = WRITES[name]
    x, rows = array_for(name, 2000), nd.array(ROWS)
    wanted = x.asnumpy()
    wanted[key] = ROWS
    np.testing.assert_array_equal(write(x, rows).asnumpy(), wanted)
    tracemalloc.start()
    try:
        assert write(x, rows, out=x) is x
        assert tracemalloc.get_traced_memory()[1] < wanted.nbytes / 4
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(x.asnumpy(), wanted)


@pytest.mark.parametrize("name", WRITES)
def test_recorded_rows_get_their_gradient(name):
    x, rows = array_for(name, 10), nd.array(ROWS)
    rows.attach_grad()
    with autograd.record():
        loss = (WRITES[name][0](x, rows, out=x) ** 2).sum()
    loss.backward()
    np.testing.assert_array_equal(rows.grad.asnumpy(), 2 * ROWS)


def test_rows_may_come_from_the_array_itself():
    x = nd.arange(6)
    nd.contrib.index_copy(x, nd.array([1, 2, 3]), x[:3], out=x)
    assert x.asnumpy().tolist() == [0, 0, 1, 2, 4, 5]


def test_a_wrong_index_writes_nothing():
    x = nd.zeros(4)
    with pytest.raises(IndexError):
        nd.contrib.index_copy(x, nd.array([1, 4]), nd.ones(2), out=x)
    assert not x.asnumpy().any()

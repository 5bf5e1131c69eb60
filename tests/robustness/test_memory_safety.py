"""Values and sizes that would send careless native code outside its buffers."""

import numpy as np
import pytest

from graph_helpers import Function, assert_same, chain, sample
from hybrid import autograd, nd
from hybrid.gluon import nn

both_ways = pytest.mark.parametrize("hybridized", [False, True])


@both_ways
@pytest.mark.parametrize(
    "lookup",
    [
        lambda F, table, index: F.take(table, index),
        lambda F, table, index: F.take(table, index, mode="wrap"),
        lambda F, table, index: F.pick(table, index),
        lambda F, table, index: F.Embedding(index, table, input_dim=6, output_dim=3),
    ],
)
def test_a_wild_index_reads_and_writes_only_the_table(lookup, hybridized):
    table, index = sample(6, 3), nd.array([-1e9, 3e9, 1e30, np.nan, np.inf, -np.inf])
    table.attach_grad()
    with autograd.record():
        found = Function(lookup, hybridized)(table, index)
    found.backward()
    assert np.isin(found.asnumpy(), table.asnumpy()).all()
    assert table.grad.sum() == found.size


@both_ways
def test_a_wild_length_is_that_of_a_whole_or_an_empty_sequence(hybridized):
    steps, lengths = sample(3, 6), nd.array([-1e9, 3e9, 1e30, np.nan, np.inf, -np.inf])
    steps.attach_grad()
    with autograd.record():
        last = Function(lambda F, x, n: F.SequenceLast(x, n, use_sequence_length=True), hybridized)(steps, lengths)
    last.backward()
    whole = np.array([0, 1, 1, 0, 1, 0])
    assert_same(last, steps.asnumpy()[-1] * whole)
    assert_same(steps.grad, np.outer([0, 0, 1], whole))


@both_ways
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_never_traps(dtype, hybridized):
    least = np.iinfo(dtype).min
    x, y = nd.array([7, least, 6], dtype=dtype), nd.array([0, -1, 3], dtype=dtype)
    quotient, remainder = Function(lambda F, x, y: (x / y, x % y), hybridized)(x, y)
    assert quotient.asnumpy().tolist() == [0, least, 2]
    assert remainder.asnumpy().tolist() == [0, 0, 0]


@both_ways
def test_an_empty_batch_gives_no_rows_and_zero_gradients(hybridized):
    net = chain(nn.Conv2D(4, 3), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(2))
    net.initialize()
    net.hybridize(hybridized)
    for rows in 2, 0:
        with autograd.record():
            scores = net(nd.array(np.ones((rows, 1, 6, 6))))
        scores.backward()
        assert scores.shape == (rows, 2)
    assert not net[3].bias.grad().asnumpy().any() and not net[0].weight.grad().asnumpy().any()
    assert np.isfinite(net[1].running_var.data().asnumpy()).all()


def test_offsets_past_two_to_the_31():
    # Pages that are never written cost no memory.
    values = np.zeros((2**15 + 1, 2**16), "uint8")
    values[-1, -2:] = 7, 9
    net = Function(lambda F, x, row: (x.max(axis=1)[-2:], F.take(x, row)[:, -3:], x.reshape(-1)[-2:]))
    found = net(nd.from_dlpack(values), nd.array([2**15]))
    assert [array.asnumpy().tolist() for array in found] == [[0, 9], [[0, 7, 9]], [7, 9]]


@both_ways
def test_running_out_of_memory_raises_and_the_block_goes_on(hybridized):
    outer = Function(lambda F, x: F.broadcast_add(x.reshape((-1, 1)), x.reshape((1, -1))), hybridized)
    with pytest.raises(MemoryError):
        outer(nd.zeros(2**23))
    assert_same(outer(nd.array([1, 2])), [[2, 3], [3, 4]])

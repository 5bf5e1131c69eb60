"""The ways in which Gluon code spells attention out. Each is fused, and gives what it does eagerly."""

import re

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd

HEADS, WIDTH = 3, 8


def heads(F, x):
    """`(batch, length, 3 * units)` as queries, keys and values of `(batch * heads, length, width)`."""
    parts = F.split(x, num_outputs=3, axis=2)
    return [F.reshape(F.transpose(F.reshape(p, (0, 0, HEADS, -1)), (0, 2, 1, 3)), (-3, 0, 0)) for p in parts]


def interleaved(F, x, lengths):
    """As GluonNLP's BERT."""
    x = F.transpose(x, (1, 0, 2))
    scores = F.contrib.interleaved_matmul_selfatt_qk(x, heads=HEADS)
    rows = F.broadcast_add(F.reshape(lengths, (-1, 1)), F.reshape(F.contrib.arange_like(x, axis=0), (1, -1)) * 0)
    rows = F.reshape(F.broadcast_axis(F.expand_dims(F.cast(rows, "int32"), 1), axis=1, size=HEADS), (-3, 0))
    weights = F.Dropout(F.softmax(scores, length=rows, use_length=True), p=0.2)
    return F.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=HEADS)


def masked_cell(F, x, lengths):
    """As GluonNLP's attention cells, which copy a mask of `(batch, queries, keys)` for each head."""
    query, key, value = heads(F, x)
    steps = F.contrib.arange_like(x, axis=1)
    mask = F.broadcast_lesser(F.reshape(steps, (1, 1, -1)), F.reshape(lengths, (-1, 1, 1)))
    mask = F.broadcast_mul(mask, F.transpose(mask, (0, 2, 1)))
    mask = F.reshape(F.broadcast_axis(F.expand_dims(mask, 1), axis=1, size=HEADS), (-3, 0, 0))
    scores = F.batch_dot(F.contrib.div_sqrt_dim(query), key, transpose_b=True)
    weights = F.softmax(F.where(mask, scores, -1e18 * F.ones_like(scores)), axis=-1) * mask
    return F.batch_dot(F.Dropout(weights, p=0.1), value)


def added_mask(F, x, lengths):
    """As Hugging Face's BERT."""
    query, key, value = (F.reshape(part, (-4, -1, HEADS, 0, 0)) for part in heads(F, x))
    steps = F.reshape(F.contrib.arange_like(x, axis=1), (1, 1, 1, -1))
    bias = (1 - F.broadcast_lesser(steps, F.reshape(lengths, (-1, 1, 1, 1)))) * -10000
    return F.softmax(F.broadcast_add(query @ F.swapaxes(key, 2, 3) / WIDTH**0.5, bias)) @ value


def by_hand(F, x, lengths):
    query, key, value = heads(F, x)
    scores = F.linalg.gemm2(query, key, transpose_b=True, alpha=0.25)
    powers = F.exp(F.broadcast_sub(scores, F.max(scores, axis=2, keepdims=True)))
    return F.linalg.gemm2(F.broadcast_div(powers, F.sum(powers, axis=2, keepdims=True)), value)


def with_temperature(F, x, lengths):
    query, key, value = heads(F, x)
    return F.batch_dot(value, F.softmax(F.batch_dot(key, query, transpose_b=True), axis=1, temperature=3), True)


class Layer(gluon.HybridBlock):
    def __init__(self, attend):
        super().__init__()
        self.attend = attend
        self.project = gluon.nn.Dense(3 * HEADS * WIDTH, flatten=False, in_units=5)
        self.initialize(mx.init.Normal(0.4))

    def hybrid_forward(self, F, x, lengths):
        return self.attend(F, self.project(x), lengths)


def inputs(length):
    return nd.array(np.random.default_rng(length).standard_normal((2, length, 5))), nd.array([length, length // 3])


def trained(layer, length):
    mx.random.seed(length)
    with autograd.record():
        result = layer(*inputs(length))
    result.backward(nd.sin(nd.arange(result.size)).reshape(result.shape))
    return result.asnumpy(), layer.project.weight.grad().asnumpy()


SPELLINGS = [interleaved, masked_cell, added_mask, by_hand, with_temperature]


@pytest.mark.parametrize("attend", SPELLINGS)
def test_it_gives_the_eager_values_and_gradients_at_every_length(attend):
    layer, lengths = Layer(attend), [20, 9, 110]
    wanted = [trained(layer, length) for length in lengths]
    layer.hybridize()
    for length, pair in zip(lengths, wanted, strict=True):
        for ours, eager in zip(trained(layer, length), pair, strict=True):
            np.testing.assert_allclose(ours, eager, atol=2e-5 * abs(eager).max())


@pytest.mark.parametrize("attend", SPELLINGS)
def test_nothing_is_stored_for_each_pair(attend):
    layer, length = Layer(attend), 4096
    layer.hybridize()
    with autograd.train_mode():
        plan = str(mx.explain(layer, *inputs(length), view="fusion"))
    assert "attention [" in plan
    assert int(re.search(r"with ([\d,]+) bytes", plan)[1].replace(",", "")) < length * length

"""Random graphs that are lowered by the entries of a CSR input, against the same operators on its dense form."""

import os
import random

import numpy as np
import pytest

from hybrid import gluon, nd
from sparse_helpers import with_gradient

pytestmark = pytest.mark.filterwarnings("error")

# `x` is the matrix, and `w` a square weight of its width.
MATRICES = [
    "{}.tanh()",
    "{}.square()",
    "{}.relu()",
    "-{}",
    "({} * 1.5)",
    "{}.clip(-1, 0.5)",
    "F.BlockGrad({})",
    "F.broadcast_mul({}, w[:1])",
    "F.broadcast_div({}, w[:1, :1] ** 2 + 1)",
    "F.broadcast_mul({}, x.sum(1, keepdims=True))",
]
TABLES = ["{}.square()", "{}.sin()", "({} / 2)", "{}.T", "{}.exp()"]
ENDINGS = ["", "", ".sum(1, keepdims=True)", ".sum(0, keepdims=True).T"]
RESULTS = [
    "F.dot({x}, {w})",
    "F.dot({x}, {w}.T, transpose_b=True)",
    "F.dot({x}, F.dot(x, {w}), transpose_a=True, forward_stype='default')",
    "F.dot({w}, {x}, transpose_a=True, transpose_b=True, forward_stype='default')",
    "F.FullyConnected({x}, w, w[0], num_hidden=width)",
    "{x}.sum(0) * w[0]",
    "{x}.mean(1, keepdims=True) * w[:1]",
    "F._internal._square_sum({x}, axis=1) * w.sum()",
    "{x}.tostype('default') * w[:1]",
]


def chained(draw, steps, start):
    for step in draw.sample(steps, draw.randrange(3)):
        start = step.format(f"({start})")
    return f"({start})"


@pytest.mark.parametrize("seed", range(int(os.environ.get("CSR_SEEDS", 10))))
def test_values_and_gradients_are_those_of_the_dense_matrix(seed):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    width, stype = draw.choice([1, 3, 17]), draw.choice(["default", "row_sparse"])
    table = chained(draw, TABLES, "w") + draw.choice(ENDINGS)
    source = draw.choice(RESULTS).format(x=chained(draw, MATRICES, "x"), w=table)
    function = eval(f"lambda F, x, w: {source}", {"width": width})
    block, weight = gluon.nn.HybridLambda(function), nd.array(numbers.normal(size=(width, width)))
    block.hybridize()
    for height, share in (5, 0.5), (9, 0.1), (1, 1), (4, 0):
        dense = nd.array(numbers.normal(size=(height, width)) * (numbers.random((height, width)) < share))
        got = with_gradient(lambda w, x=dense: block(x.tostype("csr"), w), weight, stype)
        wanted = with_gradient(lambda w, x=dense: function(nd, x, w), weight)
        for found, right in zip(got, wanted, strict=True):
            right = right.asnumpy()
            np.testing.assert_allclose(found.asnumpy(), right, atol=1e-4 * abs(right).max(initial=1), err_msg=source)

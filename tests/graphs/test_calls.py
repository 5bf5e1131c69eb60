"""Keyword arguments, dicts and named tuples, in and out of blocks."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from hybrid import gluon, nd

both_ways = pytest.mark.parametrize("hybridized", [False, True])


def sample(*shape, seed=0):
    return nd.array(np.random.default_rng([seed, *shape]).normal(size=shape))


def assert_close(found, wanted):
    np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), rtol=1e-5, atol=1e-6)


class Past(NamedTuple):
    key: Any
    value: Any
    note: Any = None


class Advance(gluon.HybridBlock):
    def hybrid_forward(self, F, x, past):
        return x + past.key, [past._replace(key=past.value * 2, value=x)]


@both_ways
def test_a_named_tuple_keeps_its_type_in_and_out(hybridized):
    net, x, past = Advance(), sample(2), Past(sample(2, seed=1), sample(2, seed=2), "first")
    net.hybridize(hybridized)
    y, (after,) = net(x, past)
    assert type(after) is Past and after.note == "first"
    assert_close(y, x + past.key)
    assert_close(after.key, past.value * 2)
    assert_close(after.value, x)

"""Eager reads and writes, traced indexing and its exported form all follow NumPy, on random keys."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx
from graph_helpers import Function
from hybrid import gluon, nd, sym

SHAPES = [(4,), (3, 4), (3, 1, 4), (3, 4, 2, 5)]


def random_entry(rng):
    def bound():
        return None if rng.random() < 0.6 else int(rng.integers(-6, 7))

    return [
        lambda: int(rng.integers(-3, 3)),
        lambda: np.int32(rng.integers(-1, 1)),
        lambda: slice(bound(), bound(), [None, 1, 2, -1, -2][rng.integers(5)]),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: rng.integers(-2, 2, 2).tolist(),
        lambda: (rng.random([(3,), (4,), (3, 4)][rng.integers(3)]) < 0.6).tolist(),
        lambda: rng.integers(-2, 2, [(2,), (3, 1)][rng.integers(2)]),
    ][rng.integers(9)]()


def random_cases(seed, count=25):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = SHAPES[rng.integers(len(SHAPES))]
        values = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        yield values, tuple(random_entry(rng) for _ in range(rng.integers(1, len(shape) + 2)))


def indexer(key):
    """A function of the data and of the key's NumPy arrays, and those as NDArrays of floats."""

    def function(F, x, *indices):
        given = iter(indices)
        return x[tuple(next(given) if isinstance(entry, np.ndarray) else entry for entry in key)]

    return function, [nd.array(entry) for entry in key if isinstance(entry, np.ndarray)]


@pytest.mark.filterwarnings("error:Out of bound index")  # NumPy 2.2 only warns if the result is empty
@pytest.mark.parametrize("seed", range(8))
def test_every_way_to_index_follows_numpy(seed, tmp_path):
    exported = 0
    for values, key in random_cases(seed):
        function, indices = indexer(key)
        inputs, traced = [nd.array(values), *indices], Function(function)
        try:
            expected = np.atleast_1d(values[key])
        except (IndexError, DeprecationWarning):
            for block in Function(function, hybridized=False), traced:
                with pytest.raises((IndexError, DeprecationWarning, mx.MXNetError)):
                    block(*inputs)
            continue
        assert_array_equal(function(nd, *inputs).asnumpy(), expected, str(key), strict=True)
        assert_array_equal(traced(*inputs).asnumpy(), expected, str(key), strict=True)

        written = nd.array(values)
        written[key] = -1
        assert_array_equal(written.asnumpy(), np.where(np.isin(values, expected), -1, values), str(key))

        if expected.size:  # MXNet has no empty arrays
            names = [f"data{at}" for at in range(len(inputs))] if indices else ["data"]
            imported = gluon.SymbolBlock.imports(traced.export(tmp_path / "net")[0], names)
            assert_array_equal(imported(*inputs).asnumpy(), expected, str(key), strict=True)
            exported += 1
    assert exported


def test_only_a_key_of_leading_slices_is_saved_without_a_rank():
    x, values = sym.var("x"), np.arange(24, dtype="float32").reshape(2, 3, 4)
    saved = sym.load_json(x[1, None, ::2].tojson())
    assert_array_equal(saved.eval(x=nd.array(values))[0], values[1, None, ::2])
    for key in (..., 0), (0, [1]):
        with pytest.raises(mx.MXNetError, match="needs the rank of its input"):
            x[key].tojson()


def test_a_key_survives_pickling():
    graph = pickle.loads(pickle.dumps(sym.var("x")[sym.var("at"), 1:, [0]]))
    values = np.arange(24, dtype="float32").reshape(2, 3, 4)
    assert_array_equal(graph.eval(x=nd.array(values), at=nd.array([1, 0]))[0], values[[1, 0], 1:, [0]])


def test_a_slice_that_begins_outside_the_array_is_clipped():
    x = nd.arange(3)
    assert_array_equal(nd.slice(x, begin=10, end=(None,), step=-1), [2, 1, 0])
    assert_array_equal(sym.load_json(sym.var("x")[-10:, ...].tojson()).eval(x=x)[0], [0, 1, 2])

"""Comparing `mx.np` with NumPy. An expression is text over `np` and the inputs `a`, `b`, `c` and `d`."""

import warnings
import zlib

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int32", "int64"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
_TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-11}


@pytest.fixture
def np_mode():
    mx.npx.set_np()
    yield
    mx.npx.reset_np()


def generator(*key):
    return onp.random.RandomState(zlib.crc32(repr(key).encode()))


def draw(random, shape, dtype="float32", low=-3, high=3):
    if dtype == "bool":
        return onp.asarray(random.uniform(size=shape) < 0.5)
    if dtype in INTEGERS:
        return onp.asarray(
            random.randint(max(int(onp.ceil(low)), 0 if dtype == "uint8" else -99), high + 1, shape), dtype
        )
    return onp.asarray(random.uniform(low, high, shape), dtype)


def broadcasting_shapes(random, count, least_rank=0):
    """Shapes that broadcast, of which many are 0-d, empty or stretched."""
    whole = [int(random.choice([0, 1, 2, 3, 5], p=[0.1, 0.1, 0.3, 0.3, 0.2])) for _ in range(3)]
    tails = (whole[random.randint(4 - least_rank) :] for _ in range(count))
    return [tuple(1 if random.uniform() < 0.25 else extent for extent in tail) for tail in tails]


def leaves(value):
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, list | tuple) else [value]


def evaluate(expression, np, inputs):
    names = {"np": np, "npx": mx.npx, **dict(zip("abcd", inputs, strict=False))}
    return leaves(eval(expression, names))


class Expressions(gluon.HybridBlock):
    """All in one graph, since each compile costs more than many calls."""

    def __init__(self, *expressions):
        super().__init__()
        self.expressions = expressions

    def forward(self, *inputs):
        return [evaluate(expression, mx.np, inputs) for expression in self.expressions]


def usual_dtype(numpys, inputs):
    """NumPy's dtype, except that a float has the width of the widest float among the inputs, or else 32 bits."""
    floats = [x.dtype for x in inputs if x.dtype.kind == "f"]
    return onp.result_type(*floats or ["float32"]) if numpys.kind == "f" else numpys


def _by_numpy(expression, inputs):
    """Its values are those of float64 inputs where NumPy would compute an integer's function in few bits."""
    with onp.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        results = list(map(onp.asarray, evaluate(expression, onp, inputs)))
        # Newer NumPy's `eig` gives real values as complex ones.
        results = [x if x.dtype.kind != "c" or x.imag.any() else x.real for x in results]
        if any(x.dtype == "float16" for x in results) and not any(x.dtype == "float16" for x in inputs):
            wide = [x.astype("int64") if x.dtype.kind in "iub" else x for x in inputs]
            exact = map(onp.asarray, evaluate(expression, onp, wide))
            return [y if x.dtype == "float16" else x for x, y in zip(results, exact, strict=True)]
        return results


def _assert_agrees(ours, wanted, dtypes, label):
    assert len(ours) == len(wanted), label
    for got, value, dtype in zip(ours, wanted, dtypes, strict=True):
        assert type(got) is mx.np.ndarray, label
        assert (got.shape, got.dtype) == (value.shape, dtype), label
        with onp.errstate(all="ignore"):
            value = value.astype(dtype)
        if tolerance := _TOLERANCES.get(dtype.name):
            onp.testing.assert_allclose(got.asnumpy(), value, tolerance, tolerance, err_msg=label)
        else:
            onp.testing.assert_array_equal(got.asnumpy(), value, err_msg=label)


def check(expressions, *inputs, dtype=usual_dtype, hybridize=True):
    """Eager and compiled results equal NumPy's. What NumPy refuses for these inputs is skipped.

    `dtype(NumPy's dtype, inputs)` is the one that is due. `hybridize` may be a block that has run other shapes.
    Returns how many expressions were compared.
    """
    arrays, due = [mx.np.array(x) for x in inputs], {}
    described = " ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
    for expression in expressions:
        try:
            wanted = _by_numpy(expression, inputs)
        except (TypeError, ValueError, IndexError, OverflowError):
            continue
        due[expression] = wanted, [onp.dtype(dtype(x.dtype, inputs)) for x in wanted]
        _assert_agrees(evaluate(expression, mx.np, arrays), *due[expression], f"{expression} on {described}")
    if hybridize and due:
        block = Expressions(*due) if hybridize is True else hybridize
        if hybridize is True:
            block.hybridize()
        for expression, results in zip(block.expressions, block(*arrays), strict=True):
            _assert_agrees(results, *due[expression], f"{expression} on {described}, hybridized")
    return len(due)


def check_sizes(expressions, *cases, dtype=usual_dtype):
    """One hybridized block serves each of these lists of inputs, with at most one program after the first."""
    block = Expressions(*expressions)
    block.hybridize()
    for inputs in cases:
        assert check(expressions, *inputs, dtype=dtype, hybridize=block) == len(expressions)
    assert len({id(call.program) for call in block._cache.calls.values()}) <= 2


def check_gradients(expressions, *inputs, hybridize=True):
    """Against finite differences along one random direction. Give floats as float64."""
    random = generator(*expressions)
    block = Expressions(*expressions)
    found = []
    for compiled in [False, True][: 1 + hybridize]:
        block.hybridize(compiled)
        arrays = [mx.np.array(x) for x in inputs]
        watched = [x for x in arrays if x.dtype.kind == "f"]
        for x in watched:
            x.attach_grad()
        with autograd.record():
            results = block(*arrays)
        found.append((results, watched))
    for at, expression in enumerate(expressions):
        weights = [draw(random, y.shape, "float64") for y in found[0][0][at]]
        steps = [draw(random, x.shape, "float64") * 1e-6 if x.dtype.kind == "f" else 0 for x in inputs]

        def total(sign, expression=expression, weights=weights, steps=steps):
            moved = [
                mx.np.array(x + sign * step if x.dtype.kind == "f" else x)
                for x, step in zip(inputs, steps, strict=True)
            ]
            return sum(
                (y.asnumpy() * w).sum() for y, w in zip(evaluate(expression, mx.np, moved), weights, strict=True)
            )

        wanted = (total(1) - total(-1)) / 2e-6
        for results, watched in found:
            for x in watched:
                x.grad[...] = 0
            autograd.backward(results[at], [mx.np.array(w) for w in weights], retain_graph=True)
            moves = [step for step, x in zip(steps, inputs, strict=True) if x.dtype.kind == "f"]
            got = sum((x.grad.asnumpy() * step).sum() for x, step in zip(watched, moves, strict=True)) / 1e-6
            assert got == pytest.approx(wanted, rel=1e-4, abs=1e-5), expression

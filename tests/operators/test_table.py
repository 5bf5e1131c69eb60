"""Every case of the table: against NumPy, against finite differences, and compiled against eager."""

import contextlib

import numpy as np
import pytest

import hybrid as mx
from compiling import assert_same
from hybrid import autograd, nd, sym
from hybrid._graph.nodes import depth_first
from hybrid._ops import OPERATORS
from operator_cases import CASES
from operator_checks import arrays_of, eager_and_compiled, values_and_gradients, weights_like

WILD = [np.nan, np.inf, -np.inf, 0, -1, 1e6, -3e9, 2.0**31, 2.0**63, -1e30]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.call[:60])


def varying(case):
    return [position for position, source in enumerate(case.inputs) if source.varies]


def compute(case, values):
    with autograd.train_mode():
        return [result.asnumpy() for result in case.run(nd, *arrays_of(values))]


@each(CASES)
def test_values_are_numpys(case):
    values = case.arrays()
    for got, wanted in zip(compute(case, values), case.expected(values), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9)


@each([case for case in CASES if case.smooth and varying(case)])
def test_two_orders_of_gradients_are_finite_differences(case):
    values, step = case.arrays(), 1e-6
    directions = {at: weights_like(values[at], 100 + at) - 1 for at in varying(case)}

    def measure(distance, second=False):
        """A loss along a line through the inputs, its gradient, and the gradient of its slope."""
        inputs = arrays_of([x + distance * directions.get(at, 0) for at, x in enumerate(values)])
        moving = [inputs[at] for at in directions]
        for x in moving:
            x.attach_grad()
        with autograd.record():
            outputs = [y.astype("float64") for y in case.run(nd, *inputs)] + moving
            # The square gives linear operators a second derivative.
            loss = sum(((y + arrays_of([weights_like(y, n)])[0]) ** 2).sum() for n, y in enumerate(outputs))
            grads = autograd.grad(loss, moving, create_graph=second)
            slope = sum((g * d).sum() for g, d in zip(grads, arrays_of(directions.values()), strict=True))
        if second:
            slope.backward()
        return (
            loss.asscalar(),
            slope.asscalar(),
            [(x.grad if second else g).asnumpy() for x, g in zip(moving, grads, strict=True)],
        )

    (low, _, before), (_, slope, curvatures), (high, _, after) = measure(-step), measure(0, True), measure(step)
    assert slope == pytest.approx((high - low) / (2 * step), rel=1e-5, abs=1e-8 * high)
    assert_same(curvatures, [(y - x) / (2 * step) for x, y in zip(before, after, strict=True)], 1e-5)


@each(CASES)
def test_compiled_is_eager_and_survives_wild_values(case):
    values, blocks = case.arrays("float32"), eager_and_compiled(case.run)
    wanted, got = (values_and_gradients(block, values, varying(case)) for block in blocks)
    assert_same(got, wanted, 1e-4)
    rng = np.random.default_rng(0)
    for _ in range(3):
        wild = [np.where(rng.random(x.shape) < 0.5, rng.choice(WILD, x.shape), x).astype(x.dtype) for x in values]
        try:
            results = values_and_gradients(blocks[1], wild, varying(case))
        except IndexError:
            with pytest.raises(IndexError):
                values_and_gradients(blocks[0], wild, varying(case))
        else:
            assert [x.shape for x in results] == [x.shape for x in wanted]
    assert_same(values_and_gradients(blocks[1], values, varying(case)), got, 0)


@each(CASES)
def test_an_empty_axis_gives_a_result_or_a_clear_error(case):
    values = case.arrays("float32")
    for extent in {extent for x in values for extent in x.shape}:
        emptied = [x[tuple(slice(0 if n == extent else None) for n in x.shape)] for x in values]
        with contextlib.suppress(mx.MXNetError, IndexError):
            assert all(result.ndim for result in compute(case, emptied))


@each([case for case in CASES if case.inputs])
def test_what_takes_integers_also_takes_recorded_ones(case):
    inputs = arrays_of(case.arrays("int32"))
    try:
        wanted = case.run(nd, *inputs)
    except (mx.MXNetError, IndexError):
        return
    for x in inputs:
        x.attach_grad()
    with autograd.record(train_mode=False):
        got = [*case.run(nd, *inputs), inputs[0].copy()]
    autograd.backward(got)
    assert [y.dtype for y in got[:-1]] == [y.dtype for y in wanted] and inputs[0].grad.dtype == np.int32


def test_the_table_leaves_out_only_operators_with_tests_of_their_own():
    used = set()
    for case in CASES:
        results = case.run(sym, *(sym.var(name) for name in "abcdef"[: len(case.inputs)]))
        used |= {node.op for node in depth_first([result._entry for result in results])}
    elsewhere = ("sampling", "updates", "custom", "narrow_weights")
    classic = {op for op in OPERATORS.values() if not op.is_numpy}
    assert not {op.name for op in classic - used if not op.function.__module__.endswith(elsewhere)}


@each(CASES)
def test_a_saved_graph_loads_and_infers_its_shapes(case):
    inputs = arrays_of(case.arrays("float32"))
    variables = {name: sym.var(name, shape=x.shape) for name, x in zip("abcdef", inputs, strict=False)}
    graph = sym.Group(case.run(sym, *variables.values()))
    loaded = sym.load_json(graph.tojson())
    assert loaded.tojson() == graph.tojson()
    assert loaded.infer_shape()[1] == [result.shape for result in case.run(nd, *inputs)]

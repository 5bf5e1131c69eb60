"""Arithmetic on extents against Python's integers, and the guards that questions leave."""

import itertools
import operator
import random

import numpy as np
import pytest

import hybrid_ir as ir

GRID = list(itertools.product(range(14), repeat=2))


def named(**values):
    sizes = ir.Sizes(ir.Size(name, value, value) for name, value in values.items())
    return sizes, *(sizes[name] for name in values)


def at(extent, values):
    return extent.at(values) if ir.varies(extent) else extent


def formula(rng, depth):
    """A function of two sizes, which takes extents and integers alike."""
    if not depth:
        number = rng.randint(-3, 6)
        return rng.choice([lambda a, b: a, lambda a, b: b, lambda a, b: number])
    left, right, divisor = formula(rng, depth - 1), formula(rng, rng.randrange(depth)), rng.choice([2, 3, 4, -2])
    if rng.random() < 0.35:
        divide = rng.choice([operator.floordiv, operator.mod])
        return lambda a, b: divide(left(a, b), divisor)
    combine = rng.choice([operator.add, operator.sub, operator.mul, ir.larger, ir.smaller])
    return lambda a, b: combine(left(a, b), right(a, b))


@pytest.mark.parametrize("seed", range(8))
def test_arithmetic_and_proofs_hold_for_every_size(seed):
    rng = random.Random(seed)
    for _ in range(25):
        sizes, a, b = named(a=rng.randrange(14), b=rng.randrange(14))
        function = formula(rng, 3)
        extent, wanted = function(a, b), [function(*values) for values in GRID]
        assert not sizes.guards
        assert [at(extent, values) for values in GRID] == wanted
        assert not ir.at_least(extent, min(wanted) + 1)
        assert not ir.at_least(max(wanted) - 1, extent)


@pytest.mark.parametrize("seed", range(8))
def test_answers_hold_wherever_the_guards_do(seed):
    rng = random.Random(seed)
    questions = [operator.lt, operator.ge, operator.eq, operator.ne, lambda x, _: int(x), lambda x, y: y and x // y]
    for _ in range(25):
        first = rng.randrange(14), rng.randrange(14)
        sizes, _, _ = named(a=first[0], b=first[1])
        asked = [(rng.choice(questions), formula(rng, 2), formula(rng, 1)) for _ in range(3)]

        def answers(a, b, asked=asked):
            return [question(left(a, b), right(a, b)) for question, left, right in asked]

        found = sizes.settle(lambda sizes=sizes: answers(sizes["a"], sizes["b"]))
        assert sizes.failed_guard(first) is None
        for values in GRID:
            if sizes.failed_guard(values) is None:
                assert [at(answer, values) for answer in found] == answers(*values)


def test_windows_stay_inside_without_a_guard():
    sizes, height = named(height=20)
    count = ir.Window((5,), (3,), (1,), (0,), (0,)).positions((height,))[0]
    assert list(map(str, sizes.guards)) == ["height >= 5"]
    assert ir.at_least(height, (count - 1) * 3 + 5)
    assert ir.at_least(count, 1)


def test_an_equality_gives_both_sides_one_spelling():
    sizes, _, _ = named(height=16, other=16)

    def build():
        halved = ir.ceil_divide(sizes["height"], 2)
        assert 2 * halved == sizes["height"] == sizes["other"]
        return sizes["height"], sizes["other"], 2 * halved

    assert len(set(sizes.settle(build))) == 1
    assert [values for values in GRID if sizes.failed_guard(values) is None] == [(n, n) for n in range(0, 14, 2)]


def test_broadcasting_does_not_keep_a_size_from_being_one():
    sizes, rows = named(rows=7)
    assert ir.same(ir.broadcast_shapes((rows, 1), (1, 4), (rows, 4)), (rows, 4))
    assert not sizes.guards


def test_a_finished_graph_takes_no_guard():
    sizes, rows = named(rows=7)
    sizes.close()
    assert rows != 7 and rows >= 0
    for question in int, lambda extent: extent > 3:
        with pytest.raises(ir.UndecidedError, match="rows"):
            question(rows)


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_slices_and_their_gradients_serve_every_length(step):
    for start, stop in itertools.product([None, 0, 2, -1, -4], repeat=2):
        sizes, length = named(length=9)
        x = ir.placeholder((length,), "float64")
        graph = ir.Graph([x], [x[start:stop:step]])
        sizes.close()
        assert not sizes.guards
        joint = ir.InterpretedJoint(ir.differentiate(graph, [0]))
        for count in range(8):
            data = np.arange(1.0, count + 1)
            (part,), saved = joint.forward([data], [count])
            np.testing.assert_array_equal(part, data[start:stop:step])
            (grad,) = joint.backward(saved, [data], [part], [part], sizes=[count])
            np.testing.assert_array_equal(0 * data if grad is None else grad, np.where(np.isin(data, part), data, 0))


@pytest.mark.parametrize(
    ("source", "target", "other_sizes"),
    [
        ("a, b", "c, d, 1", (9, 5, 9, 5)),
        ("a * b,", "c * d,", (9, 5, 9, 5)),
        ("a * b, 3", "3 * a * d,", (9, 5, 1, 5)),
        ("c, a, b", "c, a // 2, 2, 2, b // 2", (8, 2, 0, 0)),
    ],
)
def test_a_reshape_between_different_formulas_pins_nothing(source, target, other_sizes):
    sizes, *_ = named(a=4, b=6, c=4, d=6)

    def build():
        extents = {name: sizes[name] for name in sizes.names}
        data = ir.placeholder(eval(source, extents), "float32")
        return data.size, data.reshape(eval(target, extents)).size

    assert ir.same(*sizes.settle(build))
    assert sizes.failed_guard(other_sizes) is None


def test_a_common_factor_does_not_hide_a_proof():
    _, height = named(height=5)
    assert ir.at_least(2 * height, 2 * ir.ceil_divide(height, 2))


def test_a_gather_may_take_nothing_from_nothing():
    sizes, rows, count = named(rows=5, count=3)
    ir.take(ir.placeholder((rows, 4), "float32"), ir.placeholder((count,), "int64"), 0)
    assert [values for values in GRID if sizes.failed_guard(values)] == [(0, n) for n in range(1, 14)]


def test_a_product_that_is_not_empty_bounds_each_factor():
    sizes, rows, columns = named(rows=5, columns=3)
    assert 2 * rows * columns > 0
    assert list(map(str, sizes.guards)) == ["columns >= 1", "rows >= 1"]


def test_a_guard_with_a_common_factor_reads_as_alternatives():
    sizes, rows, picked = named(rows=4, picked=3)
    assert rows * picked >= picked
    assert list(map(str, sizes.guards)) == ["rows >= 1 or picked == 0"]

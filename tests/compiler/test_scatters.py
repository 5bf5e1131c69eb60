"""Gathers, scatters, the padding made of them, and writes in place."""

import random

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import assert_same, check, check_sizes, fenced, normal, trace
from hybrid._ops.slicing import pad
from hybrid_codegen.compiled import Compiled, CompiledJoint

SCATTERS = [ir.Scatter, ir.ScatterAdd]


def places(*shape, extent):
    """With repeats, and some out of range."""
    return np.random.default_rng(shape).integers(-1, extent + 1, shape)


def test_the_last_update_of_a_place_stays_and_gets_its_gradient():
    arrays = [np.zeros(4), np.array([2, 0, 2, 9, 3]), np.arange(1.0, 6)]
    joint = ir.InterpretedJoint(ir.differentiate(trace(ir.Scatter(0), arrays), [0, 2]))
    outputs, saved = joint.forward(arrays)
    assert outputs[0].tolist() == [2, 0, 3, 5]
    grads = joint.backward(saved, arrays, outputs, [np.array([10.0, 20, 30, 40])])
    assert [grad.tolist() for grad in grads] == [[0, 20, 0, 0], [0, 10, 30, 0, 40]]


@pytest.mark.parametrize("scatter", SCATTERS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("axis", "index"), [(0, (9, 1, 1)), (1, (3, 9, 1)), (1, (1, 1, 1)), (2, (1, 1, 50)), (2, (3, 7, 5)), (0, (0, 1, 1))]
)
@pytest.mark.usefixtures("every_width")
def test_scatters(scatter, dtype, axis, index):
    data = normal(3, 7, 37, dtype=dtype)
    updates = normal(*ir.with_extent(data.shape, axis, index[axis]), dtype=dtype)
    check(scatter(axis), data, places(*index, extent=data.shape[axis]), updates)


@pytest.mark.parametrize("scatter", SCATTERS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.usefixtures("every_width")
def test_scatters_at_sizes_that_vary(scatter, axis):
    def function(data, updates):
        index = ir.iota(ir.with_extent((1, 1), axis, updates.shape[axis])) * 5 % 7
        return scatter(axis)(data, index, updates)

    shapes = [("n", "m"), ir.with_extent(("n", "m"), axis, "k")]
    check_sizes(function, shapes, {"n": 20, "m": 30, "k": 8}, [(1, 1, 1), (9, 37, 12), (40, 5, 0), (17, 17, 33)])


@pytest.mark.parametrize("scatter", SCATTERS)
@pytest.mark.parametrize("row", [(640,), (704,), (1001,), (3, 300)])
def test_threads_share_long_rows(scatter, row):
    def function(data, index, updates):
        return scatter(0)(data * 2, index, ir.tanh(updates - updates.mean(-1, keepdims=True))[:, ::-1])

    check(function, normal(5, *row), places(300, *[1] * len(row), extent=5), normal(300, *row))


@pytest.mark.parametrize("scatter", SCATTERS)
def test_updates_with_channels_last(scatter):
    def function(index, updates):
        return scatter(2)(ir.full((2, 19, 7), 1, "float32"), index, updates.mT)

    assert "19/" in check(function, places(2, 1, 30, extent=7), normal(2, 30, 19)).explain("fusion").split("scatter")[1]


@pytest.mark.usefixtures("every_width")
def test_rows_share_the_indices_of_several_gathers():
    def interpolate(x):
        index = ir.iota((1, 2 * x.shape[1])) / 2
        return ir.Gather(1)(x, index) + ir.Gather(1)(x, (index + 1).astype("int32"))

    assert "[7/4 " in check(interpolate, normal(7, 21)).explain("fusion")
    check_sizes(interpolate, [("n", "m")], {"n": 20, "m": 30}, [(1, 1), (9, 37), (4, 8), (0, 3)], gradients=False)


@pytest.mark.parametrize("mode", ["edge", "reflect"])
def test_a_border_is_added_in_one_pass(mode):
    def padded(x):
        return pad(x, mode=mode, pad_width=(0, 0, 2, 1, 1, 3))

    data = normal(37, 30, 41)
    compiled = check(padded, data)
    np.testing.assert_array_equal(compiled([data])[0], np.pad(data, [(0, 0), (2, 1), (1, 3)], mode))
    assert len(compiled.profile([data], 1)) == 1
    check_sizes(padded, [("n", "h", "w")], {"n": 37, "h": 30, "w": 41}, [(1, 4, 4), (13, 9, 35), (0, 5, 5)])


def updating(function, inputs):
    """`function` gives the outputs, and the updates by position."""
    return ir.Graph(inputs, *function(*inputs))


def copies_in(compiled):
    plan = compiled.explain("fusion")
    assert "scatter" in plan
    return plan.count("copy for scatter")


def check_updates(function, *arrays):
    """Compares outputs, inputs and gradients with the interpreter's, and gives the number of whole copies."""
    graph = updating(function, [ir.placeholder(array.shape, array.dtype) for array in arrays])
    compiled, results = Compiled(graph), []
    for runner in compiled, ir.Interpreted(graph):
        inputs = [fenced(array) for array in arrays]
        results.append(runner(inputs) + runner(inputs) + inputs)
    assert_same(*results)
    if graph.outputs:
        joint, results = ir.differentiate(graph, [at for at, x in enumerate(arrays) if x.dtype.kind == "f"]), []
        for runner in CompiledJoint(joint), ir.InterpretedJoint(joint):
            inputs = [fenced(array) for array in arrays]
            outputs, saved = runner.forward(inputs)
            seeds = [normal(*output.shape, dtype=output.dtype) for output in outputs]
            grads = [runner.backward(saved, arrays, outputs, seeds) for _ in range(2)]
            results.append([*outputs, *inputs, *(grad for both in grads for grad in both if grad is not None)])
        assert_same(*results)
    return copies_in(compiled)


def read_after(put, a, b, at, rows):
    new = put(a, at, rows)
    return [ir.tanh(new @ rows.mT)], {0: ir.stop_gradient(new)}


def chained(put, a, b, at, rows):
    first = put(a, at, rows)
    return [first.sum(0)], {0: put(first, at + 1, rows * ir.Gather(0)(a, at))}


def old_value_read_later(put, a, b, at, rows):
    new = put(a, at, rows)
    return [new.sum(0), a[::-1].mT * 2], {0: new, 1: a}


def old_and_new_read_together(put, a, b, at, rows):
    new = put(a, at, rows)
    return [new - (a + 1)], {0: new}


def sparse_step(put, a, b, at, rows):
    weight, momentum = ir.Gather(0)(a, at), ir.Gather(0)(b, at)
    return [], {0: put(a, at, weight - momentum), 1: put(b, at, momentum * 0.5 + weight)}


def own_rows(put, a, b, at, rows):
    return [], {0: put(a, (a[:5, :1] * 4).astype("int64"), a[2:7]), 1: put(b, ir.iota((9, 1))[::-1], b)}


def through_views(put, a, b, at, rows):
    columns = type(put)(2)(a.reshape((9, 4, 5)).transpose((1, 2, 0)), at.reshape((1, 1, 5)), rows.reshape((4, 5, 5)))
    return [], {0: columns.transpose((2, 0, 1)).reshape(a.shape)}


def transposed_back(put, a, b, at, rows):
    return [], {0: put(a, at, rows).reshape((20, 9)).mT}


def also_an_output(put, a, b, at, rows):
    new = put(a, at, rows)
    return [new], {0: new}


def two_from_one(put, a, b, at, rows):
    return [put(a, at, -rows)], {0: put(a, at + 1, rows)}


def swapped(put, a, b, at, rows):
    return [], {0: put(b, at, rows), 1: put(a, at, rows)}


def of_a_product(put, a, b, at, rows):
    return [put(put(a @ b.mT @ a, at, rows), at - 1, rows @ a.mT @ b) * 0.1], {}


def of_a_live_product(put, a, b, at, rows):
    product = a @ b.mT @ a
    return [put(product, at, rows) * product * 0.01], {}


def checked_apart(put, a, b, at, rows):
    new = put(a, ir.CheckIndex(99, 0)(at), rows)
    return [], {0: new, 1: put(b, ir.CheckIndex(99, 0)(at + 1), new[:5])}


def checked_afterwards(put, a, b, at, rows):
    new = put(a, at, rows)
    return [ir.CheckIndex(9999, 0)((new > 0).astype("int64"))], {0: new}


def carried(put, a, b, at, rows):
    def step(state, items):
        new = put(state[0], items[0][None], items[1][None] + state[0][:1])
        return [new], [new.sum(0)]

    final, stacked = ir.scan(step, [a], [at, rows], 5)
    return stacked, {0: final[0]}


def stacked_in_a_loop(put, a, b, at, rows):
    def step(state, items):
        return [state[0] * 0.5], [put(state[0], items[0][None], items[1][None])]

    return ir.scan(step, [a], [at, rows], 5)[1], {}


COPIES = {
    read_after: 0, chained: 0, old_value_read_later: 0, old_and_new_read_together: 1, sparse_step: 0, own_rows: 0,
    through_views: 0, transposed_back: 1, also_an_output: 0, two_from_one: 1, swapped: 2, of_a_product: 0,
    of_a_live_product: 1, checked_apart: 0, checked_afterwards: 1, carried: 0, stacked_in_a_loop: 1,
}  # fmt: skip


@pytest.mark.parametrize(("scatter", "dtype"), [(ir.Scatter, "float32"), (ir.ScatterAdd, "float16")])
@pytest.mark.parametrize("case", COPIES)
def test_data_is_copied_only_while_its_old_value_is_needed(case, scatter, dtype):
    a, b, rows = normal(9, 20, dtype=dtype), normal(20, 9, dtype=dtype).T.copy(), normal(5, 20, dtype=dtype)
    assert check_updates(lambda *x: case(scatter(0), *x), a, b, places(5, 1, extent=9), rows) == COPIES[case]


def test_sums_in_float16_are_rounded_once():
    def add(data, index, updates):
        return ir.ScatterAdd(0)(data, index, updates)

    data, updates = normal(9, 20, dtype="float16"), normal(30, 20, dtype="float16")
    check(add, data, places(30, 1, extent=9), updates, tolerance=0)


@pytest.mark.parametrize("seed", range(15))
def test_random_writes_to_inputs(seed):
    def function(a, b, c, at):
        pick = random.Random(seed).choice
        states, values = [a, b, c], [a, b, c]
        for _ in range(8):
            which, axis, other = pick(range(3)), pick([0, 1]), pick(values)
            other = pick([other, other.mT, other[::-1], other * 0.5 + pick(values), ir.tanh(other @ pick(values))])
            index = pick([at, at[::-1], ir.CheckIndex(99, 0)(at + 1), ir.CheckIndex(2, 0)(_signs(other))])
            index = index.expand_dims(1 - axis)
            data = pick([states[which]] * 5 + [other])
            states[which] = pick(SCATTERS)(axis)(data, index, ir.Gather(axis)(other, index + pick([0, 1])))
            values += [other, states[which]]
        outputs = [pick(values) * 2 for _ in range(pick([0, 1, 2]))]
        return outputs, {which: pick([state] * 5 + states) for which, state in enumerate(states)}

    check_updates(function, *normal(3, 11, 11), places(4, extent=11))


def _signs(x):
    return (x[0, :4] > 0).astype("int64")


def test_a_failed_check_leaves_every_cache_as_it_was():
    def layers(first, second, at, rows):
        first = ir.Scatter(0)(first, ir.CheckIndex(9, 0)(at), rows)
        return [], {0: first, 1: ir.Scatter(0)(second, ir.CheckIndex(4, 0)(at), first[:1])}

    arrays = [np.zeros((9, 3)), np.zeros((4, 3)), np.array([[6]]), np.ones((1, 3))]
    compiled = Compiled(updating(layers, [ir.placeholder(x.shape, x.dtype) for x in arrays]))
    with pytest.raises(IndexError):
        compiled(arrays)
    assert not arrays[0].any()
    assert copies_in(compiled) == 0


def test_a_cache_of_any_size_is_written_in_place():
    sizes = ir.Sizes(ir.Size(name, 16, 16) for name in ("batch", "room", "new"))

    def attend(cache, rows):
        new = ir.Scatter(1)(cache, ir.iota((1, rows.shape[1], 1)) + 2, rows)
        return [rows @ new.mT], {0: new}

    def build():
        return updating(attend, [ir.placeholder((sizes["batch"], sizes[n], 20), "float32") for n in ("room", "new")])

    graph = sizes.settle(build)
    compiled = Compiled(graph)
    assert copies_in(compiled) == 0
    for batch, room, new in (1, 3, 1), (3, 40, 17), (2, 5, 0):
        results = []
        for runner in compiled, ir.Interpreted(graph):
            inputs = [fenced(normal(batch, room, 20)), fenced(normal(batch, new, 20))]
            results.append(runner(inputs, (batch, room, new)) + inputs)
        assert_same(*results)

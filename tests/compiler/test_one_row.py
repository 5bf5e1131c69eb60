"""A product on large packed weights has a second kernel, which takes its place in calls with one row."""

import dataclasses

import numpy as np
import pytest

import hybrid as mx
import hybrid_ir as ir
from compiling import check_sizes
from graph_helpers import assert_same, dense, sample
from hybrid_codegen import compiled

SHAPES = [("rows", 70), (70, 70), (70,)]


@pytest.fixture
def as_if_large(monkeypatch):
    target = compiled.current_target()
    costs = dataclasses.replace(target.costs, lone_row_share=0, worth_lodging=1, worth_strips=1)
    monkeypatch.setattr(
        compiled, "current_target", lambda: dataclasses.replace(target, costs=costs, cache_bytes=16 << 10)
    )


def has_one_row_kernel(program):
    return "matmul of one row" in program.explain("fusion")


def recurrent(x, w, b):
    def step(state, items):
        new = ir.tanh(state[0] @ w * 0.1 + b) + state[0]
        return [new], [new]

    final, stacked = ir.scan(step, [x], [], 3, False)
    return final + stacked


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: ir.softmax(ir.tanh(ir.softmax(x, -1) @ w + b) @ w.mT + x, -1),
        lambda x, w, b: ir.concat([x @ w, x, x @ w.mT + b], 1),
        lambda x, w, b: w @ x[::2].mT + b[:, None],
        lambda x, w, b: ir.ScatterAdd(1)(x @ w, ir.constant(np.array([[3, 3]])), x[:, :2]),
        recurrent,
    ],
    ids=["strips", "join", "weights first", "in place", "loop"],
)
def test_any_number_of_rows(function):
    program = check_sizes(function, SHAPES, {"rows": 300}, [1, 2, 0, 50, 1], 2, gradients=False, tolerance=1e-4)
    assert has_one_row_kernel(program)


def test_a_sum_in_blocks_whose_rows_have_two_sizes(every_width, as_if_large):
    shapes, calls = [("batch", "length", 2500), (2500, 40)], [(1, 1), (0, 1), (1, 0), (2, 1), (1, 2)]
    hints = {"batch": 8, "length": 20}
    program = check_sizes(lambda x, w: x @ w, shapes, hints, calls, 1, gradients=False, dtype="float64")
    assert has_one_row_kernel(program)


@pytest.mark.usefixtures("as_if_large")
def test_there_is_none_where_the_guards_ask_for_more_rows():
    def function(x, w, b):
        assert x.shape[0] >= 2
        return x @ w + b

    assert not has_one_row_kernel(check_sizes(function, SHAPES, {"rows": 30}, [2, 3], 2, gradients=False))


def test_a_compiled_model_chooses_in_each_call(tmp_path):
    weight = sample(1100, 1000) / 32
    mx.deploy.compile(dense(weight), sample(4, 1000), tmp_path / "model.so", dynamic={"data": {0: "rows"}})
    model = mx.deploy.load(tmp_path / "model.so")
    for rows in 1, 2, 1, 9:
        x = sample(rows, 1000)
        assert_same(model(x), x.asnumpy() @ weight.asnumpy().T)
    assert model(np.ones((0, 1000), "float32")).shape == (0, 1100)

"""Long sums of outer products, in bands through a thread's scratch."""

import dataclasses

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check, check_sizes, normal, window
from hybrid_codegen import compiled
from hybrid_codegen.costs import AVX2


@pytest.fixture(autouse=True)
def in_bands(every_width, monkeypatch):
    target = dataclasses.replace(compiled.current_target(), costs=AVX2)
    monkeypatch.setattr(compiled, "current_target", lambda: target)


def ran_in_bands(program):
    return "in blocks of" in program.explain("fusion")


@pytest.mark.parametrize(
    ("steps", "rows", "columns", "dtype"),
    [(400, 32, 32, "float32"), (1009, 67, 301, "float32"), (515, 290, 40, "float64"), (640, 33, 48, "float16")],
)
def test_matrices(steps, rows, columns, dtype):
    a, b = normal(steps, rows, dtype=dtype), normal(steps, columns, dtype=dtype)
    assert ran_in_bands(check(lambda a, b: ir.tanh(a.mT @ b * 0.01), a, b, gradients=False))


def test_a_batch_of_matrices():
    assert ran_in_bands(check(lambda a, b: a.mT @ b, normal(3, 450, 40), normal(450, 35), gradients=False))


def weight_gradient(size, stride, groups):
    def function(x, grad):
        geometry = window((size, size), stride, pad=size // 2)
        return ir.ConvWeightGrad(geometry, groups)(x.transpose((0, 3, 1, 2)), grad.transpose((0, 3, 1, 2)))

    return function


@pytest.mark.parametrize(("size", "stride", "groups"), [(1, 1, 1), (1, 2, 1), (3, 2, 1), (5, 1, 2)])
def test_the_gradient_of_a_filter(size, stride, groups):
    x, grad = normal(3, 22, 26, 34 * groups), normal(3, 22 // stride, 26 // stride, 40 * groups)
    assert ran_in_bands(check(weight_gradient(size, stride, groups), x, grad, gradients=False))


def test_sizes_that_vary():
    shapes, calls = [("n", "h", 20, 36), ("n", "h", 20, 33)], [(2, 1), (0, 5), (5, 47)]
    assert ran_in_bands(check_sizes(weight_gradient(5, 1, 1), shapes, {"n": 8, "h": 20}, calls, gradients=False))


def test_a_long_sum_stays_accurate():
    tenths = np.full((300_000, 32), 0.1, "float32")
    program = compiled.Compiled(ir.Graph([x := ir.placeholder(tenths.shape, "float32")], [x.mT @ x]))
    assert ran_in_bands(program)
    np.testing.assert_allclose(program([tenths])[0], 300_000 * np.float64(tenths[0, 0]) ** 2, rtol=1e-5)

"""Elementwise work that moves ahead of a product's views, and transposes that move out of their reshapes."""

import pytest

import hybrid_ir as ir
from compiling import assert_same, check, check_sizes, normal, trace
from hybrid_codegen import Compiled


def heads(x):
    return x.reshape((3, 4, 2, 3)).transpose((0, 2, 1, 3))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 1), (4, 2, 3), (4, 1, 3), (1, 1, 2, 3), (2, 1, 1, 1, 1)])
def test_an_operand_that_is_broadcast_over_a_reshaped_product(shape):
    check(lambda x, w, b: ir.tanh((x @ w).reshape((3, 4, 2, 3)) + b), normal(12, 5), normal(5, 6), normal(*shape))


@pytest.mark.parametrize(
    "function",
    [
        lambda y, z: heads(y) * ir.tanh(heads(z)),
        lambda y, z: heads(y) * heads(z.mT),
        lambda y, z: y.reshape((6, 12)) - z.mT,
        lambda y, z: [(shown := heads(y)) + 1, ir.where(shown > 0, shown, 2).astype("float64")],
        lambda y, z: y[:6].mT + y[:6],
    ],
)
def test_two_products_through_the_same_views_or_through_others(function):
    check(lambda x, v, w: function(x @ v, x @ w), normal(12, 5), normal(5, 6), normal(6, 5).T.copy())


def test_a_bias_after_a_reshape_needs_no_kernel_of_its_own():
    def function(x, w, b):
        return ir.tanh((x.reshape((x.shape[0] * x.shape[1], 5)) @ w).reshape((*x.shape[:2], 6)) + b)

    calls = [(1, 1), (0, 3), (2, 0), (3, 7)]
    program = check_sizes(function, [("batch", "length", 5), (5, 6), (6,)], {"batch": 4, "length": 9}, calls, 2)
    assert "elementwise" not in program.explain("fusion")


@pytest.mark.parametrize("lead", [(2, 3), (3, 2), (6,), (1, 6), (2, 1, 3)])
@pytest.mark.parametrize("axes", [(0, 2, 1), (0, 1, 2), (1, 0, 2)])
def test_a_transpose_between_reshapes(lead, axes):
    def function(x):
        return x.reshape((6, 6, 4)).transpose(axes).reshape((*lead, *((6, 6, 4)[axis] for axis in axes[1:])))

    x = normal(2, 3, 6, 4)
    assert_same(Compiled(trace(function, [x]))([x]), [function(x)], 0)

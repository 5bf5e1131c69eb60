"""Gradients of tables as lists of rows."""

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check, check_sizes, normal, trace

pytestmark = pytest.mark.usefixtures("every_width")


def summed(keys, values, length=7):
    return ir.Rows((keys * 3).astype("int64").clip(0, 6), values).summed(length)


def test_the_last_entry_of_a_row_holds_its_sum_and_the_others_zeros():
    # These two numbers are one in float32.
    arrays = [np.array([2**24 + 1, 3, 2**24, 3, 2**24 + 1]), np.array([[1.0], [2], [4], [8], [16]])]
    numbers, values = ir.Interpreted(trace(lambda *x: list(ir.Rows(*x).summed(2**25)), arrays))(arrays)
    assert dict(zip(numbers, values[:, 0], strict=True)) == {3: 10, 2**24: 4, 2**24 + 1: 17}
    assert values.sum() == 31


def test_sums_compile_for_any_number_of_rows():
    def function(keys, values):
        return list(summed(keys, values))

    check_sizes(function, [("n",), ("n", 19)], {"n": 40}, [0, 1, 2, 33, 300], gradients=False)


def test_a_marked_lookup_has_the_dense_gradient_too():
    check(lambda table, keys: ir.look_up(table, (keys * 3).astype("int64")), normal(5, 3), normal(2, 6))

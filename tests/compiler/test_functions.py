"""The generated float32 functions, against float64, at every vector width."""

import itertools
import math

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check, check_sizes, normal, trace
from hybrid_codegen import Compiled

pytestmark = pytest.mark.usefixtures("every_width")

_SIZES = [0, 1e-45, 1e-39, 1e-20, 2.0**-12, 0.25, 0.5, 1 - 2.0**-24, 1, 1 + 2.0**-23, 1.5, 2, 3, 27, 89, 89.5]
_SIZES += [2.0**23 + 1, 2.0**24, 2.0**26, 2.0**26 + 8, 1e20, 3.4e38, math.inf, math.nan]
SPECIAL = np.array([*_SIZES, *(-size for size in _SIZES)], "float32")
# The most units in the last place that each may be off. The C library's part is in those of the first three.
ALLOWED = {"sin": 1, "cos": 1, "tan": 2, "asin": 2.5, "acos": 1.5, "atan": 2.2}
ALLOWED |= dict.fromkeys(["sinh", "cosh", "asinh", "acosh", "atanh", "cbrt"], 0.55)


def any_floats(count):
    return np.random.default_rng(count).integers(0, 1 << 32, count, "uint32").view("float32")


def run(function, *arrays):
    return Compiled(trace(function, arrays), 0)(list(arrays))[0]


@np.errstate(all="ignore")
def assert_within(units, op, got, *operands):
    exact = ir.Elementwise(op).evaluate(*(x.astype("float64") for x in operands))
    rounded = exact.astype("float32")
    finite, numbers = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(rounded[numbers]))
    assert (abs(got - exact) / np.spacing(abs(rounded)))[finite].max() <= units


@pytest.mark.parametrize("op", ALLOWED)
def test_a_function_is_accurate_over_the_whole_range(op):
    quarter_turns = np.random.default_rng(0).integers(0, 1 << 26, 50_000) * (math.pi / 2)
    x = np.concatenate([SPECIAL, any_floats(50_001), normal(20_000), quarter_turns.astype("float32")])
    assert_within(ALLOWED[op], op, run(ir.Elementwise(op), x), x)


def test_powers_are_accurate_and_have_the_special_cases_of_c():
    x = any_floats(50_001)
    with np.errstate(all="ignore"):
        spreading = (np.random.default_rng(0).uniform(-152, 130, x.size) / np.log2(abs(x))).astype("float32")
    bases, exponents = np.array(list(itertools.product(SPECIAL, SPECIAL))).T
    x, y = np.concatenate([bases, x, x]), np.concatenate([exponents, spreading, spreading.round()])
    assert_within(0.55, "pow", run(ir.power, x, y), x, y)


@pytest.mark.parametrize("exponent", [-3, -2, -1, -0.5, 0, 0.5, 1.5, 2.5, 5])
def test_a_constant_exponent_has_the_same_special_cases(exponent):
    x = np.concatenate([SPECIAL, any_floats(20_000)])
    assert_within(1.6, "pow", run(lambda x: x**exponent, x), x, np.full_like(x, exponent))
    check(lambda x: x**exponent, abs(normal(21)) + 0.5)


def test_powers_and_roots_that_float32_holds_are_exact():
    bases, exponents = np.array([(x, y) for x in range(-15, 16) for y in range(7)], "float32").T.copy()
    np.testing.assert_array_equal(run(ir.power, bases, exponents), bases.astype(int) ** exponents.astype(int))
    roots = np.arange(-255, 256, dtype="float32")
    np.testing.assert_array_equal(run(ir.Elementwise("cbrt"), roots * roots * roots), roots)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ir.Elementwise("sin")(x * 2.0**26).sum(0),
        lambda x: x + ir.Elementwise("cos")(x[:1, :1] * 2.0**40),
        lambda x: ir.pad(ir.Elementwise("sin")(x.mT * 2.0**26), [(1, 2), (2, 1)]),
    ],
)
def test_huge_angles_among_ordinary_ones_in_any_kernel(function):
    check(function, normal(7, 37))
    check_sizes(function, [("n", "m")], {"n": 20, "m": 30}, [(1, 1), (5, 3), (18, 41)], gradients=False)


def test_a_long_chain_of_powers_compiles():
    def tower(x):
        for _ in range(12):
            x = x**0.9
        return x

    check(tower, abs(normal(9)) + 0.5, gradients=False)

"""The functions of `mx.np` that work element by element, against NumPy."""

import json
import math

import numpy as onp
import pytest

import hybrid as mx
from hybrid import np
from numpy_checks import DTYPES, broadcasting_shapes, check, check_gradients, draw, generator

SMOOTH = "cbrt exp expm1 degrees deg2rad sin cos tan sinh cosh tanh arctan arcsinh square negative fabs abs positive"
PARTIAL = "sqrt log log1p log2 log10 arcsin arccos arccosh arctanh"
STEPS = "floor ceil trunc fix sign rint invert logical_not signbit isnan isinf isposinf isneginf isfinite nan_to_num"
OF_ONE = [f"np.{name}(a)" for name in f"{SMOOTH} {PARTIAL} {STEPS}".split()]
OF_ONE += ["-a", "+a", "abs(a)", "~a", "np.around(a * 7, -1)", "np.clip(a, 0, 2)", "a.clip(0.5)", "a.clip(max=1)"]
REAL = ["arctan2", "hypot", "copysign", "fmod", "fmax", "fmin", "logaddexp", "maximum", "remainder", "divide"]
OTHERS = ["ldexp", "lcm", "gcd", "logical_and", "logical_or", "logical_xor", "isclose", "less"]
OF_TWO = [*(f"np.{name}(a, b)" for name in REAL + OTHERS), "np.where(a, a, b)", "np.clip(a, b, 2)"]
WITH_NUMBERS = [f"np.{name}({operands})" for name in REAL + OTHERS for operands in ("a, 2", "2.5, a")]
WITH_NUMBERS += ["np.where(a, a, 2)", "np.where(a > 0, 1.0, a)", "np.where(a, True, False)"]
SPECIAL = [0, -0.0, 1, -1, math.inf, -math.inf, math.nan, 0.5, 2.5, -1.5]


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_promote_and_broadcast(dtype):
    random = generator(dtype)
    first, second = broadcasting_shapes(random, 2)
    a, b = draw(random, first, dtype), draw(random, second, random.choice(DTYPES))
    assert check([*OF_ONE, *WITH_NUMBERS], a, hybridize=False) > 70
    assert check(OF_TWO, a, b, hybridize=False)


def test_hybridized_functions_of_integers():
    a, b = onp.array([[0], [-4], [9]], "int32"), onp.array([6, 0], "int8")
    expressions = ["np.gcd(a, b)", "np.lcm(a, 6)", "a // b", "np.sqrt(b)", "~a", "np.where(b, a, 1.5)", "a.round(-1)"]
    assert check(expressions, a, b) == len(expressions)


def test_zeros_infinities_and_nan():
    values = onp.array(SPECIAL, "float32")
    check([*OF_ONE, *OF_TWO], values[:, None], values, hybridize=False)
    signs = ["np.signbit(np.arctan2(a, b)) & (a == a) & (b == b)", "np.signbit(np.copysign(1, b))"]
    check([*signs, "np.arctan2(a, b)", "np.hypot(a, b)", "np.rint(b)", "np.nan_to_num(b)"], values[:, None], values)


def test_float64_keeps_its_range_and_whole_logarithms():
    powers = onp.arange(23)
    assert np.log10(np.array(10.0**powers)).tolist() == powers.tolist()
    assert np.log2(np.array(8.0**powers)).tolist() == (3 * powers).tolist()
    assert np.hypot(np.array([3e200, 3e-200], "float64"), np.array([4e200, 4e-200], "float64")).tolist() == (
        pytest.approx([5e200, 5e-200], rel=1e-15, abs=0)
    )
    assert np.ldexp(np.array([2.0**-1000], "float64"), 2000).item() == 2.0**1000


def test_gcd_takes_enough_steps_for_neighbours_among_fibonaccis_numbers():
    assert np.gcd(np.array(4660046610375530309, "int64"), np.array(7540113804746346429, "int64")).item() == 1


def test_rounding_takes_halves_to_even_and_spares_huge_numbers():
    assert round(np.array([0.5, 1.5, 2.5])).tolist() == [0, 2, 2]
    assert np.round_(np.array([0.125, 2.0**127]), 2).tolist() == [pytest.approx(0.12), 2.0**127]


def test_gradients():
    random = generator("gradients")
    a, b = draw(random, (2, 3), "float64", 0.1, 0.9), draw(random, (3,), "float64")
    expressions = [f"np.{name}(b, a)" for name in [*REAL, "ldexp"]]
    expressions += ["np.log10(a)", "np.fabs(b)", "np.clip(b, -1, a)", "np.where(b > 0, a, 2)", "np.nan_to_num(a)"]
    check_gradients(expressions, a, b, hybridize=False)
    check_gradients(["np.arctan2(a, b) + np.log2(a)"], a, b)


def test_numbers_alone_give_numpys_results():
    results = [np.add(1, 2), np.sqrt(4), np.clip(5, 0, 2), np.around(2.5), np.isclose(1, 1), np.where(True, 1, 2)]
    assert results == [3, 2, 2, 2, True, 1]
    assert not any(isinstance(x, np.ndarray) for x in results)
    assert np.where(np.array([1, 0]), 1, 2).dtype == "float32"


def test_results_go_to_out():
    x = np.array([math.nan, -2])
    assert np.nan_to_num(x, copy=False, nan=3) is x
    assert np.clip(x, -1, 2, out=x) is x
    assert np.negative(x, x) is x
    assert np.maximum(x, 0, out=x).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("np.exp(x, where=x)", TypeError, "only where=True"),
        ("np.add(x, x, axis=0)", TypeError, "no argument 'axis'"),
        ("np.where(x, x)", ValueError, "both x and y"),
        ("np.gcd(x, x)", mx.MXNetError, "takes integers"),
        ("np.minimum(x.astype('uint8'), -1)", mx.MXNetError, "-1 does not fit uint8"),
        ("np.clip(x.astype('int8'), 300, None)", mx.MXNetError, "300 does not fit int8"),
        ("np.where(x, x.astype('uint8'), -1)", mx.MXNetError, "-1 does not fit uint8"),
    ],
)
def test_refusals(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, {"np": np, "x": np.ones(2)})


@pytest.mark.parametrize(
    ("operator", "attrs", "inputs", "wanted"),
    [
        ("_npi_rsubtract_scalar", {"scalar": "3.0", "is_int": "False"}, 1, onp.array([3, 1], "int32")),
        ("_npi_multiply_scalar", {"scalar": "0.5", "is_int": "False"}, 1, onp.array([0, 1], "float32")),
        ("_npi_where_lscalar", {"scalar": "7.0"}, 2, onp.array([0, 7], "int32")),
        ("_npi_where_rscalar", {"scalar": "0.5"}, 2, onp.array([0.5, 2], "float32")),
    ],
)
def test_numbers_in_mxnets_files(operator, attrs, inputs, wanted):
    nodes = [{"op": "null", "name": "x", "inputs": []}]
    nodes.append({"op": operator, "name": "y", "attrs": attrs, "inputs": [[0, 0, 0]] * inputs})
    graph = {"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]], "attrs": {"mxnet_version": ["int", 10901]}}
    (got,) = mx.sym.load_json(json.dumps(graph)).eval(x=mx.nd.array([0, 2], dtype="int32"))
    onp.testing.assert_array_equal(got.asnumpy(), wanted, strict=True)

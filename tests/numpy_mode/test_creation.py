"""Making the arrays of `mx.np`, against NumPy."""

import io
import json

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon, np
from numpy_checks import Expressions, check, check_sizes

FIXED = [
    "np.zeros((2, 0))", "np.ones(())", "np.ones(2, bool)", "np.full((), 2.5)", "np.full(2, True)",
    "np.full(2, 2**60 + 1, 'int64')", "np.full((2, 3), a)", "np.arange(1, 0, -0.25)", "np.arange(5, 1.0)",
    "np.arange(2, 9, 3, dtype='int64')", "np.linspace(0, 1, 1)", "np.linspace(0, 1, 0)",
    "np.linspace(1, 2, 4, endpoint=False)", "np.linspace(-3, 1, 4, dtype='int32')", "np.logspace(0, 2, 4, False, 2.0)",
    "np.logspace(0, 9, 10, dtype='int64')", "np.eye(2, 0)", "np.eye(3, k=-1, dtype=bool)", "np.identity(2)",
    "np.tri(3, 4, -1)", "np.indices((2, 3), 'int32')", "np.indices((), 'int32')", "np.hanning(0)", "np.hamming(1)",
    "np.hamming(4)", "np.blackman(6)", "np.zeros_like(a)", "np.ones_like(a, dtype='int8')", "np.full_like(a, a[0])",
    "np.copy(a)", "np.array(a, ndmin=2)",
]  # fmt: skip
VARYING = [
    "np.arange(1.0, n)", "np.zeros((n, 2))", "np.full((), n, 'int32')", "np.full_like(a, n)", "np.linspace(0, n, n)",
    "np.eye(n, 2)", "np.tri(n)", "np.indices((n, 2), 'int32')", "np.hanning(n)", "np.where(a > 0, n, a)",
]  # fmt: skip
VARYING = [f"(lambda n: {expression})(a.shape[0])" for expression in VARYING]


def test_values_and_dtypes():
    assert check(FIXED, onp.array([1, 2, 3], "float32")) == len(FIXED)


def test_sizes_vary():
    check_sizes(VARYING, *([onp.ones(length, "float32")] for length in (3, 5, 8)))


def test_a_file_serves_all_sizes_in_mxnets_operators(tmp_path):
    block = Expressions(*VARYING, "np.around(a / 2)", "np.median(a)", "a.astype('int32') ** 19", "a.sum(initial=1)")
    block.hybridize()
    block(np.ones(3))
    block.export(str(tmp_path / "net"))
    operators = {node["op"] for node in json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]}
    assert operators.isdisjoint(["_npi_around", "_npi_percentile", "_npi_power_scalar", "_np_sum", "_np_tri"])
    loaded, x = gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), ["data"]), np.arange(4)
    block.hybridize(False)
    for got, (wanted,) in zip(loaded(x), block(x), strict=True):
        onp.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), atol=1e-6, strict=True)


def test_defaults_and_arguments():
    assert [x.dtype for x in (np.arange(2), np.full(1, 3), np.empty(1))] == ["float32"] * 3
    assert np.indices((1,)).dtype == "int32"
    assert np.linspace(0, 1, 4, endpoint=False, retstep=True)[1] == 0.25
    assert np.linspace(0.1, 0.3, 4, dtype="float64")[-1].item() == 0.3
    assert np.arange(np.array(2)).tolist() == [0, 1]
    assert np.genfromtxt(io.StringIO("1,2"), delimiter=",").tolist() == [1, 2]
    x = np.ones(2, "int8")
    assert np.asarray(x) is x
    assert np.full(2, 5, out=x) is x
    assert np.asnumpy(x).tolist() == [5, 5]
    assert np.empty_like(x, shape=(3,)).dtype == "int8"
    other = mx.cpu(1)
    assert {y.context for y in (np.ones(1, ctx=other), np.eye(1, ctx=other), np.ones_like(x, ctx=other))} == {other}


def test_what_takes_after_an_array_is_recorded():
    x = np.ones(2)
    x.attach_grad()
    with autograd.record():
        y = np.ones_like(x)
    y.backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("np.zeros(2, order='F')", ValueError),
        ("np.zeros(2.5)", TypeError),
        ("float(np.ones(2))", TypeError),
        ("np.ones(2).astype('int32', casting='safe')", TypeError),
        ("np.ones(2).copy('F')", ValueError),
        ("np.ones(-1)", mx.MXNetError),
        ("np.arange(3, step=0)", mx.MXNetError),
        ("np.arange(-3, 3, 0.5, dtype='int32')", mx.MXNetError),
        ("np.linspace(0, 1, axis=1)", ValueError),
        ("np.linspace([0, 1], 2)", mx.MXNetError),
    ],
)
def test_refusals(expression, error):
    with pytest.raises(error):
        eval(expression)

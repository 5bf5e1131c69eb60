"""The rare functions, which NumPy computes."""

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, nd, np
from numpy_checks import Expressions, check, draw, generator

# On a vector `a`, a matrix `b` with as many columns, and small whole numbers `c`.
CALLS = """apply_along_axis(lambda(row):row[::-1]*2,1,b) apply_over_axes(np.sum,b*1.,[0]) argpartition(a,1) corrcoef(b)
choose(c,[a,a*2,b[0]]) correlate(a,b[0],'full') cov(b) digitize(a,c[:1]) divmod(a,2) float_power(a,2) frexp(a)
heaviside(a,a) histogram2d(a,b[0],2) histogram_bin_edges(a) histogramdd(b.T,2) i0(a) interp(a,[0,1],[3,5])
intersect1d(a,b) isin(b,a) ix_(c,c) lexsort(b) modf(a) nanargmax(b,1) nanargmin(a) nancumprod(a) nancumsum(b,0)
nanmax(b,axis=0) nanmedian(b) nanmin(a) nanpercentile(b,[10,50],1) nanprod(a) nanquantile(a,.3) packbits(c)
partition(a,1) piecewise(a,[a<1],[lambda(x):x*2,7]) poly(a) polyadd(a,b[0]) polydiv(a,[1,2]) polyfit([0,1,2,3],a,1)
polyint(a) polymul(a,a) polysub(a,b[0]) real(a) roots([1,-3,2]*a[:1]**0) searchsorted(c[:1],a) select([a>1,a<0],b[:2])
setdiff1d(a,b[0]) setxor1d(a,b[0]) trapezoid(b) tril_indices_from(b) trim_zeros(a) triu_indices_from(b,1) union1d(a,b)
unwrap(a*3) vander(a,3) unpackbits(c.astype('uint8'))"""


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_they_agree_with_numpy_and_follow_the_rule_of_promotion(dtype):
    random = generator(dtype)
    expressions = [
        f"np.{call}".replace("lambda(row)", "lambda row").replace("lambda(x)", "lambda x") for call in CALLS.split()
    ]
    inputs = draw(random, (4,), dtype), draw(random, (3, 4), dtype), onp.array([0, 2, 1, 1])
    assert check(expressions, *inputs, hybridize=False) == len(expressions)


def test_what_numpy_has_dropped_keeps_its_meaning():
    a = np.array([[3, 1], [2, 5]])
    assert np.in1d(a, [1, 2]).tolist() == [False, True, True, False]
    assert np.msort(a).tolist() == [[2, 1], [3, 5]]
    assert np.trapz(a, dx=2).tolist() == [4, 7]


def test_arguments_and_results():
    a = np.array([1, 2], ctx=mx.cpu(1))
    assert np.allclose(a, [1, 2]) is np.array_equal(a, a) is np.array_equiv(a, [[1, 2]]) is True
    assert np.nanmedian(a, overwrite_input=True) == 1.5
    assert np.nanmax(a).ctx == mx.cpu(1)
    assert np.nancumsum(a, dtype="float64").dtype == np.nancumsum(a, 0, np.float64).dtype == "float64"
    assert np.spacing(a).tolist() == [2**-23, 2**-22]
    assert np.choose(np.array([1, 0]), [[1, 2], [3, 4]]).tolist() == [3, 2]
    assert np.nancumsum(a, out=a) is a
    assert a.tolist() == [1, 3]
    np.trim_zeros(a)[0] = 9
    assert a[0] == 1
    assert np.cov.is_handed_over


def test_dtypes():
    small = np.array([1], "int8")
    assert np.promote_types("int64", "float16") == "float16"
    assert np.promote_types("int8", "uint8") == "int16"
    found = [np.result_type(*given) for given in [(small, 3), (small, 0.5), (small, "float64"), (1.0,), (1,), (True,)]]
    assert found == ["int8", "float32", "float64", "float32", "int64", "bool"]
    assert np.min_scalar_type(300) == "uint16"


def test_no_gradient_is_dropped():
    a, constant = np.array([[1, 2], [4, 3]]), np.array([[1, 2]])
    a.attach_grad()
    with autograd.record():
        assert np.nanargmax(a) == 2
        assert np.nanmax(a.detach()) == 4
        with pytest.raises(mx.MXNetError, match="nanmax is computed by NumPy and has no gradient"):
            np.nanmax(a)
        with pytest.raises(mx.MXNetError, match="no gradient"):
            np.apply_along_axis(lambda row: row * a[0], 1, constant)
    assert np.nanmax(a) == 4


def test_a_callback_may_give_a_classic_array():
    assert np.apply_along_axis(lambda row: (row * 2).as_nd_ndarray(), 1, np.ones((1, 2))).tolist() == [[2, 2]]


def test_a_trace_takes_them_only_of_constants():
    a = np.array([1, 2])
    fixed, traced = Expressions("a * np.polymul([1, 1], [2.])"), Expressions("np.nanmax(a)")
    fixed.hybridize()
    traced.hybridize()
    assert fixed(a)[0][0].tolist() == [2, 4]
    with pytest.raises(mx.MXNetError, match=r"np\.nanmax, which NumPy computes, cannot be traced"):
        traced(a)


def test_refusals():
    with pytest.raises(TypeError, match="roots: the result is complex"):
        np.roots(np.array([1, 0, 1]))
    with pytest.raises(TypeError, match="as_np_ndarray"):
        np.cov(nd.ones((2, 2)))

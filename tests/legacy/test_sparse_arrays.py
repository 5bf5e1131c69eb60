"""CSR and row-sparse arrays give the values of dense ones, and become dense only with a warning."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import hybrid as mx
from hybrid import autograd, nd
from hybrid.ndarray import sparse
from sparse_helpers import HUGE, close, holes, huge_matrix, normal, with_gradient

pytestmark = pytest.mark.filterwarnings("error")
STYPES = ["csr", "row_sparse"]


def evaluate(code, stype):
    x, y = (nd.array(holes(5, 4, seed=seed)).tostype(stype) for seed in (0, 1))
    return eval(code, {"nd": nd, "sparse": sparse, "mx": mx, "x": x, "y": y, "d": normal(5, 4)})


def check(code, stype, result):
    got = evaluate(code, stype)
    assert got.stype == result
    close(got.asnumpy(), evaluate(code, "default").asnumpy())
    if result != "default":
        got.check_format()


@pytest.mark.parametrize("stype", STYPES)
def test_results_have_mxnets_storage_types(stype):
    kept = """x + y; x - y; x * y; x * d; sparse.multiply(d, x); -x / 2; x + 0; x > 0; x.clip(-1, 1); x.tanh(); x[:]
    x.astype('int32'); nd.add_n(x, y, x); x.zeros_like(); nd.stop_gradient(x); x.copyto(mx.cpu(1)); nd.array(x)"""
    dense = """x + d; d - x; d * x; nd.where(x, d, -d); x.sum(); x.sum(0); x.mean(1, True); x.sum(1, exclude=True)
    x.norm(); x.norm(1, 0); nd._internal._square_sum(x, axis=0)"""
    for lines, result in (kept, stype), (dense, "default"):
        for code in lines.replace("\n", ";").split(";"):
            check(code.strip(), stype, result)


@pytest.mark.parametrize(
    "code",
    ["x[1:4]", "x[::-2]", "x[[4, -5, 4]]", "x[1:, 3:0:-2]", "x.slice_axis(1, 1, 3)", "nd.concat(x, y, dim=0)",
     "x.take(nd.array([7, 0]), mode='wrap')", "x / d[:1]", "x * d[:, :1]", "x.slice((0, 1), (4, 3))"],
)  # fmt: skip
def test_parts_of_a_matrix_stay_csr(code):
    check(code, "csr", "csr")


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize(
    ("code", "user"),
    [("x.exp()", "exp"), ("x + 1", "_plus_scalar"), ("x.clip(1, 2)", "clip"), ("x.T", "transpose"),
     ("x.reshape(-1)", "use"), ("x[:, 1]", "use|index")],
)  # fmt: skip
def test_what_has_no_sparse_form_warns_and_gives_the_dense_values(stype, code, user):
    with pytest.warns(UserWarning, match=f"({user}).* becomes dense"):
        check(code, stype, "default")


def test_a_huge_matrix_works_without_dense_memory_or_is_refused():
    x = huge_matrix()
    assert x[HUGE - 1].data.asnumpy().tolist() == [3]
    assert (x * 2 + x)[:, 5:6].sum().asscalar() == 12
    assert nd.contrib.getnnz(x, axis=1)[0].asscalar() == 2
    assert nd.dot(x, nd.ones((HUGE, 1)))[0].asscalar() == 3
    assert nd.dot(x, nd.ones((HUGE, 1)), transpose_a=True).indices.asnumpy().tolist() == [5, HUGE - 1]
    assert nd.dot(x, x, forward_stype="csr").data.asnumpy().tolist() == [6]
    for refused in x.exp, lambda: x.reshape(-1), lambda: nd.dot(x, x):
        with pytest.raises(mx.MXNetError, match="the limit is 1 GiB"):
            refused()


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["default", *STYPES], repeat=2)))
def test_dot_and_its_gradients_in_every_combination(left, right, monkeypatch):
    monkeypatch.setenv("MXNET_STORAGE_FALLBACK_LOG_VERBOSE", "0")
    a, b = nd.array(holes(4, 4)), nd.array(holes(4, 4, seed=3))
    for flips in itertools.product([False, True], repeat=2):
        wanted, of_b = with_gradient(lambda b, flips=flips: nd.dot(a, b, *flips), b)
        of_a = with_gradient(lambda a, flips=flips: nd.dot(a, b, *flips), a)[1]
        x, y = a.tostype(left), b.tostype(right)
        for stype in "default", *STYPES:
            result = nd.dot(x, y, *flips, forward_stype=stype)
            assert result.stype == stype
            close(result, wanted)
        close(with_gradient(lambda y, x=x, flips=flips: nd.dot(x, y, *flips), y)[1], of_b)
        close(with_gradient(lambda x, y=y, flips=flips: nd.dot(x, y, *flips), x)[1], of_a)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_dot_with_a_vector_or_more_axes_keeps_the_dtype(dtype):
    a = nd.array(holes(5, 4).round(), dtype=dtype)
    for b in (normal(*shape).round().astype(dtype) for shape in [(4,), (4, 2, 3)]):
        np.testing.assert_array_equal(nd.dot(a.tostype("csr"), b), nd.dot(a, b), strict=True)


def test_a_product_gives_the_rows_that_it_used_and_a_second_derivative():
    x = sparse.csr_matrix(([1, 2, 3], [6, 1, 6], [0, 2, 3]), shape=(2, 8))
    grad = with_gradient(lambda w: nd.dot(x, w), normal(8, 2), "row_sparse")[1]
    assert grad.indices.asnumpy().tolist() == [1, 6]
    w = normal(8, 1)
    w.attach_grad()
    with autograd.record():
        slope = autograd.grad(nd.dot(x, w) ** 2, w, create_graph=True)
    slope.backward()
    close(w.grad, 2 * x.asnumpy().T @ x.asnumpy().sum(1, keepdims=True))


def test_sources_and_their_dtypes():
    dense = holes(5, 4).astype("float64")
    matrix = scipy.sparse.coo_matrix(dense)
    parts = matrix.tocsr()
    made = [nd.array(matrix), sparse.array(parts), sparse.csr_matrix(dense), sparse.row_sparse_array(matrix)]
    made += [sparse.csr_matrix((matrix.data, (matrix.row, matrix.col)), (5, 4))]
    made += [sparse.csr_matrix((parts.data, parts.indices, parts.indptr), (5, 4))]
    for array in made:
        np.testing.assert_array_equal(array.asnumpy(), dense, strict=True)
    assert (made[0].asscipy() != parts).nnz == 0
    assert sparse.csr_matrix(([1], [2], [0, 1])).dtype == np.float32
    assert nd.zeros((HUGE, HUGE), stype="row_sparse").data.shape == (0, HUGE)


def test_columns_out_of_order_are_sorted_and_repeats_are_added():
    x = sparse.csr_matrix(([1, 2, 4], [2, 0, 2], [0, 3]), shape=(1, 3))
    assert x.asnumpy().tolist() == [[2, 0, 5]]
    with pytest.raises(mx.MXNetError, match="must ascend"):
        x.check_format()


@pytest.mark.parametrize(
    ("indices", "indptr"), [([0, 3], [0, 2]), ([-1, 0], [0, 2]), ([0, 1], [0, 3]), ([0, 1], [0]), ([0], [0, 2])]
)
def test_malformed_parts_are_refused_before_anything_reads_by_them(indices, indptr):
    x = sparse.csr_matrix(([1, 2], indices, indptr), shape=(1, 3))
    for use in x.asnumpy, x.check_format, lambda: nd.dot(x, nd.ones((3, 2))):
        with pytest.raises(mx.MXNetError, match="malformed"):
            use()


@pytest.mark.parametrize("stype", STYPES)
def test_writes_keep_the_storage_type_and_reach_views(stype):
    wanted = holes(5, 4)
    x = nd.zeros((5, 4), stype=stype)
    alias, copy = x.detach(), x.copy()
    x[:] = wanted
    x += x
    x *= nd.array([0.25])
    nd.negative(x, out=x)
    with pytest.warns(UserWarning, match="becomes dense"):
        x[1, 2] = 7
    wanted *= -0.5
    wanted[1, 2] = 7
    assert alias.stype == stype
    close(alias.copy(), wanted)
    assert not copy.asnumpy().any()


def test_retain_stores_the_rows_asked_for():
    x = nd.array(holes(5, 4)).tostype("row_sparse")
    kept = x.retain(nd.array([3, 1, 3]))
    assert kept.indices.asnumpy().tolist() == [1, 3]
    close(kept, sparse.retain(x.tostype("default"), nd.array([3, 1])))
    with pytest.raises(mx.MXNetError, match="no row 5"):
        x.retain(nd.array([5]))


def test_the_scatter_operators_leave_unstored_rows_alone():
    x = sparse.row_sparse_array(([[2, 0]], [1]), shape=(2, 2))
    assert nd._internal._scatter_plus_scalar(x, scalar=1).asnumpy().tolist() == [[0, 0], [3, 1]]
    assert nd._internal._scatter_elemwise_div(x, nd.array([[0, 0], [4, 1]])).asnumpy().tolist() == [[0, 0], [0.5, 0]]

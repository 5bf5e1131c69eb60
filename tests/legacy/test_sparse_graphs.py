"""Hybridized blocks and executors on CSR inputs."""

import json

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd, sym
from sparse_helpers import HUGE, close, holes, huge_matrix, normal, with_gradient

pytestmark = pytest.mark.filterwarnings("error")


def hybridized(function):
    block = gluon.nn.HybridLambda(function)
    block.hybridize()
    return block


def csr(*shape, seed=0):
    return nd.array(holes(*shape, seed=seed)).tostype("csr")


def every_form(F, x, w):
    scaled = F.broadcast_div(x.square() * 2, w[:1] ** 2 + 1)
    products = [F.dot(scaled, w, transpose_b=True), F.dot(x, w.square()), F.dot(w, x, transpose_b=True).T]
    products += [F.FullyConnected(x, w, w[0], num_hidden=4), F.dot(x, F.dot(x, w), True, forward_stype="default")]
    sums = [x.sum(0, keepdims=True), x.mean(1, keepdims=True) * w[:1], x.sum() * w[:1]]
    return F.concat(*products, *sums, dim=0)


def test_every_form_gives_the_dense_values_and_gradients(compiles):
    block = hybridized(every_form)
    for x in csr(5, 4), csr(7, 4, seed=2):
        got = with_gradient(lambda w, x=x: block(x, w), normal(4, 4))
        wanted = with_gradient(lambda w, x=x: every_form(nd, x.tostype("default"), w), normal(4, 4))
        for pair in zip(got, wanted, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-3)


def test_the_entries_and_the_height_vary_without_compiling_again():
    block, w = hybridized(lambda F, x, w: F.sparse.dot(x, w)), normal(30, 2)
    for seed in range(8):
        x = (csr(4 + seed, 30, seed=seed) > seed / 5) * 1.5
        result, grad = with_gradient(lambda w, x=x: block(x, w), w, "row_sparse")
        close(result, x.asnumpy() @ w.asnumpy())
        close(grad, 2 * x.asnumpy().T @ result.asnumpy())
        assert set(grad.indices.asnumpy()) == set(x.indices.asnumpy())
    assert len(block._cache.programs) <= 3


def test_no_entries_give_zeros_and_padding_meets_no_infinity():
    block = hybridized(lambda F, x, w: F.dot(x, w))
    w = nd.array([[np.inf], [1]])
    assert block(nd.sparse.zeros("csr", (2, 2)), w).asnumpy().tolist() == [[0], [0]]
    assert block(nd.array([[0, 0], [1, 0]]).tostype("csr"), w).asnumpy().tolist() == [[0], [np.inf]]


def test_a_huge_matrix_is_multiplied_or_refused():
    result = hybridized(lambda F, x, w: F.dot(x, w))(huge_matrix(), nd.ones((HUGE, 1)))
    assert result.sum().asscalar() == 6
    with pytest.raises(mx.MXNetError, match=r"exp has no sparse form.* the limit"):
        hybridized(lambda F, x: x.exp())(huge_matrix())


def test_an_operator_without_a_sparse_form_warns():
    with pytest.warns(UserWarning, match="softmax has no sparse form"):
        close(hybridized(lambda F, x: x.softmax())(csr(5, 4)), nd.array(holes(5, 4)).softmax())


def test_a_row_sparse_argument_that_is_read_whole_warns():
    with pytest.warns(UserWarning, match="an executor has no sparse form"):
        close(sym.var("x").sum().eval(x=nd.array(holes(5, 4)).tostype("row_sparse"))[0], [holes(5, 4).sum()])


def test_results_have_the_storage_types_of_eager_ones():
    def function(F, x, w):
        assert (x.stype, w.stype) == ("csr", "default")
        assert F.broadcast_div(x, w[:1, :1]).stype == "csr"
        return F.dot(x, w, transpose_a=True), w.tostype("csr"), x.tostype("default")

    arrays = csr(5, 4), normal(5, 2)
    for got, wanted in zip(hybridized(function)(*arrays), function(nd, *arrays), strict=True):
        assert got.stype == wanted.stype
        close(got, wanted)


def test_an_exported_block_takes_either_storage_type(tmp_path):
    net = gluon.nn.Dense(3)
    net.initialize()
    net.hybridize()
    wanted = net(csr(5, 4))
    graph, weights = net.export(tmp_path / "net")
    assert [node["op"] for node in json.loads(sym.load(graph).tojson())["nodes"]] == [*["null"] * 3, "FullyConnected"]
    loaded = gluon.SymbolBlock.imports(graph, "data", weights)
    for x in csr(5, 4), nd.array(holes(5, 4)):
        close(loaded(x), wanted)


def test_an_executor_takes_csr_batches_and_gives_row_sparse_gradients():
    graph = sym.load_json(sym.sparse.dot(sym.var("x", stype="csr"), sym.var("w")).tojson())
    assert graph.attr_dict()["x"] == {"__storage_type__": "2"}
    executor = graph.simple_bind(mx.cpu(), {"w": "write"}, stype_dict={"w": "row_sparse"}, x=(5, 30), w=(30, 2))
    assert [x.stype for x in (*executor.arg_arrays, executor.grad_dict["w"])] == ["csr", "row_sparse", "row_sparse"]
    executor.arg_dict["w"][:] = w = normal(30, 2)
    for seed in range(3):
        x = csr(5, 30, seed=seed)
        close(executor.forward(True, x=x)[0], nd.dot(x, w))
        executor.backward(nd.ones((5, 2)))
        close(executor.grad_dict["w"], nd.dot(x, nd.ones((5, 2)), transpose_a=True))
    executor.arg_dict["x"][:] = 0
    assert not executor.forward()[0].asnumpy().any()


def test_a_row_sparse_output_holds_the_rows_of_the_last_batch_alone():
    executor = sym.dot(sym.var("x"), sym.var("d"), True).bind(mx.cpu(), {"x": csr(1, 3), "d": nd.ones((1, 2))})
    for column in 2, 0:
        (output,) = executor.forward(x=nd.sparse.csr_matrix(([1], [column], [0, 1]), (1, 3)))
        assert output.indices.asnumpy().tolist() == [column]


def test_a_csr_input_that_wants_a_gradient_becomes_dense():
    with pytest.warns(UserWarning, match="the gradient of an input"):
        grad = with_gradient(hybridized(lambda F, x: x.sin().sum()), csr(5, 4))[1]
    assert grad.stype == "csr"
    close(grad, with_gradient(lambda x: x.sin().sum(), nd.array(holes(5, 4)))[1])

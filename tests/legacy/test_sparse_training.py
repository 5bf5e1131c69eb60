"""Lazy updates, row-sparse parameters, and the kvstore's rows."""

import copy
import pickle

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, sym
from hybrid.ndarray import sparse
from sparse_helpers import close, holes, normal

pytestmark = pytest.mark.filterwarnings("error")
USED = [1, 4]


def gradient():
    """A stored row of zeros counts as used."""
    return sparse.row_sparse_array(([[1, -2], [0, 0]], USED), shape=(6, 2))


def on_used_rows(dense, before):
    wanted = before.asnumpy()
    wanted[USED] = dense.asnumpy()[USED]
    return wanted


@pytest.mark.parametrize(
    ("name", "states", "stype"),
    [("sgd", 0, "default"), ("sgd_mom", 1, "row_sparse"), ("adam", 2, "default"), ("adagrad", 1, "row_sparse"),
     ("ftrl", 2, "row_sparse")],
)  # fmt: skip
def test_an_update_operator_changes_the_stored_rows_alone(name, states, stype):
    update, start = getattr(sparse, f"{name}_update"), [abs(normal(6, 2, seed=seed)) for seed in range(1 + states)]
    lazy, dense = ([x.tostype(kind) for x in start] for kind in (stype, "default"))
    fresh = update(lazy[0], gradient(), *[x.copy() for x in lazy[1:]], lr=0.1, wd=0.2)
    for (weight, *others), grad in (lazy, gradient()), (dense, gradient().tostype("default")):
        update(weight, grad, *others, lr=0.1, wd=0.2, out=weight)
    close(fresh, lazy[0])
    for got, wanted, before in zip(lazy, dense, start, strict=True):
        assert got.stype == stype
        close(got, on_used_rows(wanted, before))


def test_lazy_update_can_be_switched_off():
    close(nd.sgd_update(nd.ones((6, 2)), gradient(), lr=1, wd=1, lazy_update=False), -gradient().asnumpy())


@pytest.mark.parametrize(
    ("name", "stype", "is_lazy"),
    [("adam", "default", True), ("sgd", "row_sparse", True), ("ftrl", "row_sparse", True), ("ftrl", "default", False)],
)
def test_an_updater_takes_sparse_gradients_and_weights(name, stype, is_lazy):
    lazy, dense = normal(6, 2).tostype(stype), normal(6, 2)
    for weight, grad in (lazy, gradient()), (dense, gradient().tostype("default")):
        mx.optimizer.get_updater(mx.optimizer.create(name, wd=0.2))(0, grad, weight)
    close(lazy, on_used_rows(dense, normal(6, 2)) if is_lazy else dense)


def test_a_row_sparse_gradient_still_serves_as_a_dense_array():
    layer = gluon.nn.Embedding(6, 2, sparse_grad=True)
    layer.initialize()
    with autograd.record():
        layer(nd.array([4, 1, 4])).backward()
    grad, wanted = layer.weight.grad(), np.outer([0, 1, 0, 0, 2, 0], [1, 1])
    close(grad.exp() + grad[4] + grad.reshape(-1)[2], np.exp(wanted) + 3)
    grad[:] *= 3
    grad[0][:] = 1
    for other in grad, pickle.loads(pickle.dumps(layer)).weight.grad(), copy.deepcopy(layer).weight.data().grad:
        assert other.indices.asnumpy().tolist() == [0, 1, 4]
        assert other.data.asnumpy()[:, 0].tolist() == [1, 3, 6]


def test_what_is_computed_from_a_gradient_is_never_too_large_to_become_dense(monkeypatch):
    monkeypatch.setattr("hybrid._base.fallback.MAX_FALLBACK_BYTES", 0)
    weight = nd.ones((6, 2))
    weight.attach_grad(stype="row_sparse")
    with pytest.warns(UserWarning, match="exp"):
        assert (weight.grad.copy() * 2).exp().sum().asscalar() == 12


def test_a_row_sparse_parameter_learns_through_its_rows_and_is_saved_so(tmp_path):
    layer = gluon.contrib.nn.SparseEmbedding(6, 2)
    layer.initialize(mx.init.One())
    trainer, index = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1, "wd": 1}), nd.array([4, 1, 4])
    with autograd.record():
        rows = layer.weight.row_sparse_data(index)
        (nd.Embedding(index, rows, 6, 2, sparse_grad=True) + layer(index)).backward()
    trainer.step(1)
    assert rows.indices.asnumpy().tolist() == USED
    layer.save_parameters(tmp_path / "file")
    saved = nd.load(tmp_path / "file")["weight"]
    assert saved.stype == "row_sparse"
    assert saved.asnumpy()[:, 0].tolist() == [1, -2, 1, 1, -4, 1]
    dense = gluon.nn.Embedding(6, 2)
    dense.load_parameters(tmp_path / "file")
    dense.load_dict({"weight": saved})
    close(dense.weight.data(), saved)
    with pytest.raises(RuntimeError, match=r"call data\(\)"):
        dense.weight.row_sparse_data(index)


def test_the_store_sums_rows_updates_them_lazily_and_gives_those_asked_for():
    store, out = mx.kv.create(), sparse.zeros("row_sparse", (6, 2))
    store.init("w", nd.ones((6, 2)).tostype("row_sparse"))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1, wd=1))
    store.push("w", [gradient(), gradient()])
    store.row_sparse_pull("w", out=out, row_ids=nd.array([4, 0, 1, 0]))
    assert out.data.asnumpy().tolist() == [[1, 1], [-2, 4], [0, 0]]
    with pytest.warns(UserWarning, match="pull skips"):
        store.pull("w", out)
    assert len(out.indices) == 3
    store.pull("w", out, ignore_sparse=False)
    assert out.asnumpy()[5].tolist() == [1, 1]


def test_a_factorization_machine_moves_only_the_rows_of_its_features():
    x, v = sym.var("data", stype="csr"), sym.var("v_weight", shape=(8, 2), stype="row_sparse")
    squares = sym.dot(x.square(), sym._internal._square_sum(v, axis=1, keepdims=True))
    score = sym.dot(x, v).square().sum(axis=1, keepdims=True) - squares
    data, start = holes(3, 8), normal(8, 2)
    batches = mx.io.NDArrayIter(nd.array(data).tostype("csr"), nd.zeros((3, 1)), batch_size=3)
    module = mx.mod.Module(sym.LinearRegressionOutput(score, sym.var("softmax_label")))
    settings = {"learning_rate": 0.1, "wd": 0.5}
    module.fit(batches, eval_metric="mse", num_epoch=1, arg_params={"v_weight": start}, optimizer_params=settings)
    weight = start.asnumpy()
    errors = ((data @ weight) ** 2 - data**2 @ weight**2).sum(1, keepdims=True)
    slope = 2 * (data.T @ (errors * (data @ weight)) - (data**2).T @ errors * weight) / 3
    assert not data.any(0).all()
    close(module.get_params()[0]["v_weight"], weight - 0.1 * data.any(0)[:, None] * (slope + 0.5 * weight))

"""Row-sparse gradients, and the optimizers that update only the rows that were used."""

import copy
import json
import pickle

import numpy as np
import pytest

import hybrid as mx
import hybrid_codegen
import training_reference as reference
from hybrid import gluon
from hybrid._array import rows as sparse_rows
from hybrid._exec import memory
from hybrid.gluon import nn
from hybrid.optimizer._layout import compile_update
from training_helpers import assert_close
from training_reference import sparse_batches, sparse_net

EXPECTED = json.loads(reference.RESULTS.read_text())
WAYS = ["eager", "hybridized", "step"]
DECAYING = {"learning_rate": 0.1, "wd": 0.5, "momentum": 0.9}


class Overriding(mx.optimizer.SGD):
    def update(self, index, weight, grad, state):
        super().update(index, weight, grad, state)


def backward(net, *inputs):
    with mx.autograd.record():
        loss = net(*inputs)
    loss.backward()


def stepper(way, net, trainer, **options):
    net.hybridize(way == "hybridized")
    if way == "step":
        step = gluon.TrainStep(net, None, trainer, **options)
        return lambda *inputs: step(inputs)
    return lambda *inputs: (backward(net, *inputs), trainer.step(len(inputs[0])))


def trained(way, net, optimizer, settings=None, **options):
    step = stepper(way, net, gluon.Trainer(net.collect_params(), optimizer, settings, **options))
    for batch in sparse_batches(mx, net.table.dtype):
        step(*batch)
    return net.table.data().asnumpy()


def moved_rows(parameter, action):
    before = parameter.data().asnumpy()
    action()
    return np.flatnonzero((parameter.data().asnumpy() != before).any(1)).tolist()


def embedding(rows=12, width=2, **options):
    layer = nn.Embedding(rows, width, sparse_grad=True, **options)
    layer.initialize(mx.init.One())
    return layer


@pytest.mark.parametrize("case", reference.SPARSE)
def test_the_loop_gives_mxnets_weights(case):
    assert_close(reference.run_sparse(mx, case), EXPECTED[case])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize(
    "case",
    [f"sgd sparse {use}" for use in ("momentum", "eager", "twice", "tied", "take")]
    + ["adam sparse twice", "lars sparse", "groupadagrad sparse"],
)
def test_compiled_code_gives_mxnets_weights(case, way):
    name, *uses = case.split()
    assert_close(trained(way, sparse_net(mx, uses), name, reference.SPARSE[case]).ravel(), EXPECTED[case])


@pytest.mark.parametrize("way", ["eager", "step"])
@pytest.mark.parametrize("use", ["twice", "tied"])
def test_an_overridden_update_stays_lazy(way, use):
    case = f"sgd sparse {use}"
    assert_close(trained(way, sparse_net(mx, [use]), Overriding(**reference.SPARSE[case])).ravel(), EXPECTED[case])


@pytest.mark.parametrize(("way", "kind"), [*((way, mx.optimizer.SGD) for way in WAYS), ("eager", Overriding)])
def test_float16_and_a_clipped_norm(way, kind):
    net = sparse_net(mx, ["twice"])
    trainer = gluon.Trainer(net.collect_params(), "sgd", DECAYING)
    for batch in sparse_batches(mx):
        backward(net, *batch)
        norm = np.linalg.norm(net.table.grad().asnumpy())
        assert_close(gluon.utils.clip_global_norm([net.table.grad()], 0.2 * len(batch[0])), norm)
        trainer.step(len(batch[0]))
    found = trained(
        way, sparse_net(mx, ["twice"], "float16"), kind(**DECAYING, multi_precision=True), clip_global_norm=0.2
    )
    np.testing.assert_allclose(found, net.table.data().asnumpy(), atol=3e-3)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["adamw", "adagrad"])
def test_any_index_moves_its_own_rows_alone(way, name):
    layer = embedding()
    step = stepper(way, layer, gluon.Trainer(layer.collect_params(), name, {"learning_rate": 0.1, "wd": 0.1}))
    for index, rows in ([[4, 4], [1, 4]], [1, 4]), ([[-3, 99, 11]], [0, 11]), (np.zeros((1, 0)), []), ([[7]], [7]):
        assert moved_rows(layer.weight, lambda index=index: step(mx.nd.array(index))) == rows


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("uses", [[], ["twice"], ["twice", "tied"]])
def test_the_gradient_reads_as_the_dense_one(hybridize, uses):
    net, dense = sparse_net(mx, uses), sparse_net(mx, [*uses, "take"])
    net.hybridize(hybridize)
    held = net.table.grad()
    for number, batch in enumerate(sparse_batches(mx)):
        backward(dense, *batch)
        backward(net, *batch)
        expected = dense.table.grad().asnumpy()
        assert_close(held.asnumpy(), expected)
        for create_graph in False, True:
            with mx.autograd.record():
                assert_close(
                    mx.autograd.grad(net(*batch), net.table.data(), create_graph=create_graph).asnumpy(), expected
                )
        if number == 1:
            held[11] = 5  # the next pass must overwrite this too


def test_a_step_returns_the_dense_gradient_without_the_loss_scale():
    layer = embedding(4)
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1})
    _, grads = gluon.TrainStep(layer, None, trainer, loss_scale=8, return_gradients=True)(mx.nd.array([3, 1, 3, 3]))
    assert grads[layer.weight.name].asnumpy()[:, 0].tolist() == [0, 1, 0, 3]
    assert layer.weight.data().asnumpy()[:, 0].tolist() == [1, 0.75, 1, 0.25]


@pytest.mark.parametrize("way", WAYS)
def test_accumulated_gradients_use_all_rows_since_they_were_zeroed(way):
    layer = embedding()
    layer.weight.grad_req = "add"
    step = stepper(way, layer, gluon.Trainer(layer.collect_params(), "sgd", DECAYING))
    for zero in layer.weight.zero_grad, lambda: layer.weight.grad().__setitem__(slice(None), 0), lambda: None:
        backward(layer, mx.nd.array([1, 2]))
        assert moved_rows(layer.weight, lambda: step(mx.nd.array([2, 5]))) == [1, 2, 5]
        assert layer.weight.grad().asnumpy()[:6, 0].tolist() == [0, 1, 2, 0, 0, 1]
        layer.weight.zero_grad()
        backward(layer, mx.nd.array([9]))
        zero()
    assert moved_rows(layer.weight, lambda: step(mx.nd.array([0]))) == [0, 9]


def test_a_penalty_written_into_the_gradient_adds_its_rows():
    layer = embedding()
    trainer = gluon.Trainer(layer.collect_params(), "sgd", DECAYING)
    backward(layer, mx.nd.array([1]))
    layer.weight.grad()[6] += 1
    assert moved_rows(layer.weight, lambda: trainer.step(1)) == [1, 6]


@pytest.mark.parametrize("way", WAYS)
def test_lazy_update_may_change_between_steps(way):
    layer = embedding(3)
    trainer = gluon.Trainer(layer.collect_params(), "sgd", DECAYING)
    step = stepper(way, layer, trainer)
    for lazy in True, False, True:
        trainer.optimizer.lazy_update = lazy
        assert moved_rows(layer.weight, lambda: step(mx.nd.array([1]))) == ([1] if lazy else [0, 1, 2])


@pytest.mark.parametrize("way", WAYS)
def test_several_tables_among_dense_layers_get_the_dense_weights_where_laziness_does_not_show(way):
    class Net(gluon.HybridBlock):
        def __init__(self, sparse):
            super().__init__()
            self.words, self.kinds, self.unread = (nn.Embedding(rows, 3, sparse_grad=sparse) for rows in (9, 2, 4))
            self.dense, self.dropout = nn.Dense(2, flatten=False, in_units=3), nn.Dropout(0.5, axes=(0, 1, 2))

        def hybrid_forward(self, F, index):
            found = self.words(index) * self.kinds(index % 2) + F.stop_gradient(self.unread(index))
            return self.dense(self.dropout(found) + found).tanh()

    results = []
    for sparse in False, True:
        mx.random.seed(0)
        net, random = Net(sparse), np.random.RandomState(0)
        net.initialize(mx.init.Normal(1))
        step = stepper(way, net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}))
        for shape in (2, 5), (3, 4), (1, 40):
            step(mx.nd.array(random.randint(9, size=shape)))
        results.append(np.concatenate([x.data().asnumpy().ravel() for x in net.collect_params().values()]))
    assert_close(*results)


def test_an_output_that_the_loss_does_not_use_adds_nothing():
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.table = embedding(4)

        def hybrid_forward(self, F, index):
            return self.table(index), F.log(self.table(index + 1) - 1)

    net = Net()
    net.hybridize()
    backward(lambda index: net(index)[0], mx.nd.array([0, 2]))
    assert net.table.weight.grad().asnumpy()[:, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_knows_the_rows_in_use(clone):
    layer = embedding()
    backward(lambda index: layer(index) * mx.nd.array([[0], [1]]), mx.nd.array([3, 8]))
    layer, trainer = clone((layer, gluon.Trainer(layer.collect_params(), "sgd", DECAYING)))
    assert moved_rows(layer.weight, lambda: trainer.step(1)) == [3, 8]


def test_a_step_that_raises_changes_no_row():
    layer = embedding()
    trainer = gluon.Trainer(layer.collect_params(), "adam")
    step = gluon.TrainStep(lambda index, pick: layer(index)[pick], None, trainer)
    step((mx.nd.array([1, 2]), mx.nd.array([1])))
    before = layer.weight.data().asnumpy()
    with pytest.raises(IndexError):
        step((mx.nd.array([1, 2]), mx.nd.array([2])))
    assert (layer.weight.data().asnumpy() == before).all()


@pytest.mark.parametrize("way", WAYS)
def test_nothing_passes_over_a_whole_table(way, monkeypatch):
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.second = (nn.Embedding(rows, 8, sparse_grad=True) for rows in (30011, 30013))
            self.dense = nn.Dense(2, flatten=False)

        def hybrid_forward(self, F, index):
            return self.dense(self.first(index) * self.second(index) + self.first(index + 1)).square()

    net, plans, compiled = Net(), [], hybrid_codegen.Compiled
    net.initialize()
    compile_update.cache_clear()
    sparse_rows._refill.cache_clear()
    monkeypatch.setattr(hybrid_codegen, "Compiled", lambda *given: plans.append(compiled(*given)) or plans[-1])
    monkeypatch.setattr(sparse_rows, "_nonzero_rows", None)
    monkeypatch.setattr(memory, "copy", None)
    step = stepper(way, net, gluon.Trainer(net.collect_params(), "adam", clip_global_norm=1))
    for length in 5, 9, 7:
        step(mx.nd.arange(2 * length).reshape((2, length)))
    steps = [plan.explain("fusion") for plan in plans if plan.graph.updates]
    assert 0 < len(steps) <= 3  # whatever the lengths
    for listed in steps:
        assert "scatter in place" in listed
        assert not any(str(extent) in listed for rows in (30011, 30013) for extent in (rows, rows * 8))

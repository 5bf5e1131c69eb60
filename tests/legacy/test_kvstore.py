"""The key-value store, alone, under a trainer and on two ranks."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd


def pulled(store, key, shape=2):
    store.pull(key, out := nd.zeros(shape))
    return out.asnumpy().tolist()


def test_a_push_replaces_the_value_by_a_sum():
    store, a, b = mx.kv.create(), nd.array([1, 2]), nd.array([10, 20], mx.cpu(1))
    store.init(["w", "v"], [a, b])
    a += 1
    assert pulled(store, "w") == [1, 2]
    store.push(["w", "v", "w"], [[a, b], a, b])
    assert (pulled(store, "w"), pulled(store, "v")) == ([22, 43], [2, 3])
    store.pushpull("v", [a, b])
    assert a.asnumpy().tolist() == b.asnumpy().tolist() == [12, 23] and b.context == mx.cpu(1)
    store.broadcast("u", a * 2, out=[b])
    assert b.asnumpy().tolist() == [24, 46]


def test_an_optimizer_resumes_from_its_states(tmp_path):
    def start(value):
        store = mx.kv.create("device")
        store.init(3, nd.array(value))
        store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, momentum=0.5))
        return store

    first = start([0, 0])
    first.push(3, [nd.array([1, 2]), nd.array([1, 2])])
    first.save_optimizer_states(tmp_path / "states")
    second = start(pulled(first, 3))
    second.load_optimizer_states(tmp_path / "states")
    second.push(3, nd.zeros(2))
    assert pulled(second, 3) == [-1.5, -3]

    weights = [gluon.Parameter(f"w{index}", shape=2) for index in range(4)]
    trainer = gluon.Trainer(weights, "sgd", {"momentum": 0.5})
    trainer.load_states(tmp_path / "states")
    assert trainer._updaters[0].states[3].asnumpy().tolist() == [-1, -2]
    with pytest.raises(mx.MXNetError, match="states: the trainer has no parameter 3"):
        gluon.Trainer(weights[:3], "sgd").load_states(tmp_path / "states")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store, a: store.init([5, 1], [a, a]), "key 1 is initialized twice"),
        (lambda store, a: store.push([1, 5], [a, a]), "no key 5"),
        (lambda store, a: store.push(1, [a, nd.ones(1)]), r"shape \(2,\), but value \(1,\)"),
        (lambda store, a: store.pushpull(1, a, nd.ones(3)), r"but out \(3,\)"),
        (lambda store, a: store.push([1, 1], [a]), "list of that length"),
        (lambda store, a: store.pull(1), "out must be an NDArray"),
        (lambda store, a: store.init(1.5, a), "integer or a string"),
        (lambda store, a: store.save_optimizer_states("states"), "set_optimizer"),
        (lambda store, a: store.set_gradient_compression({"type": "2bit"}), "never compressed"),
        (lambda store, a: mx.kv.create("dist_async"), "parameter servers"),
        (lambda store, a: mx.kv.create("horovod"), "must be one of"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    store = mx.kv.create()
    store.init(1, nd.zeros(2))
    with pytest.raises((mx.MXNetError, TypeError, ValueError), match=message):
        call(store, nd.ones(2))
    assert pulled(store, 1) == [0, 0]
    store.init(5, nd.ones(1))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_trainer_uses_a_registered_store(monkeypatch, compiled):
    monkeypatch.setattr(mx.kv.KVStoreBase, "kv_registry", {})

    @mx.kv.KVStoreBase.register
    class Doubling(mx.kv.KVStoreBase):
        def broadcast(self, key, value, out, priority=0):
            out[0][:] = 10

        def pushpull(self, key, value, out=None, priority=0):
            value[0] *= 2

    net = gluon.nn.Dense(1, use_bias=False, in_units=1)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}, kvstore="doubling")
    if compiled:
        gluon.TrainStep(net, None, trainer)(nd.array([[3]]))
    else:
        with autograd.record():
            net(nd.array([[3]])).backward()
        trainer.step(1)
    assert net.weight.data().asscalar() == 4


ON_TWO_RANKS = """
import hybrid as mx
from hybrid import autograd, gluon, nd
store = mx.kv.create("dist_sync")
rank, out = store.rank, nd.zeros(2)
assert store.num_workers == 2
store.broadcast("w", nd.full(2, 5 + rank), out)
assert out[0] == 5
store.pushpull("w", [nd.full(2, 1 + rank)] * 2, out)
assert out[0] == 6
store._barrier()

@mx.optimizer.register
class Plain(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight -= grad * self.rescale_grad

for kvstore, expected in ("dist_sync", -5), (store, -10):
    weight = gluon.Parameter("weight", shape=1)
    weight.initialize(mx.init.Constant(rank), [mx.cpu(0), mx.cpu(1)])
    trainer = gluon.Trainer([weight], "plain", kvstore=kvstore)
    with autograd.record():
        autograd.backward([copy * (1 + at + 2 * rank) for at, copy in enumerate(weight.list_data())])
    trainer.step(1)
    assert [copy.asscalar() for copy in weight.list_data()] == [expected] * 2
"""


def test_a_store_sums_over_ranks_and_a_name_averages():
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", ON_TWO_RANKS]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert finished.returncode == 0, finished.stderr


def test_numpy_arrays_keep_their_kind():
    store, out = mx.kv.create(), mx.np.zeros(())
    store.init(0, mx.np.array(1))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.pushpull(0, [mx.np.array(2), mx.np.array(3)], out)
    assert type(out) is mx.np.ndarray and np.array_equal(out, -4)

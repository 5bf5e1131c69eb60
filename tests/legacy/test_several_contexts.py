"""Parameters with a copy on each of several contexts."""

import copy
import pickle

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

TWO = [mx.cpu(1), mx.cpu(2)]  # neither is the current one
DATA = np.random.RandomState(0).randn(3, 4, 2).astype("float32")


def values(arrays):
    return [array.asnumpy().ravel().tolist() for array in arrays]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def ones(name="weight", ctx=TWO, **options):
    parameter = gluon.Parameter(name, shape=1, **options)
    parameter.initialize(mx.init.One(), ctx)
    return parameter


def reach(parameter, contexts=TWO):
    """The gradient on each context is its number."""
    with autograd.record():
        autograd.backward([parameter.data(context) * context.device_id for context in contexts])


def dense(ctx=TWO):
    net = nn.Dense(1, use_bias=False, in_units=2)
    net.initialize(mx.init.One(), ctx)
    return net


def train(net, trainer, batches):
    for batch in batches:
        with autograd.record():
            parts = gluon.utils.split_and_load(batch, net.collect_params().list_ctx())
            losses = [(net(part) - 1) ** 2 for part in parts]
        for loss in losses:
            loss.backward()
        trainer.step(len(batch))


def test_each_context_has_a_copy():
    weight = gluon.Parameter("weight", shape=0, allow_deferred_init=True)
    weight.initialize(ctx=TWO)
    assert pickle.loads(pickle.dumps(weight)).list_ctx() == TWO
    weight.set_data(nd.array([1]))
    weight.data(TWO[1])[:] = 3
    with TWO[1]:
        assert weight.data() is weight.list_data()[1] and weight.grad() is weight.list_grad()[1]
    with pytest.raises(RuntimeError, match=r"no copy on cpu\(0\)"):
        weight.data()
    weight.cast("float64")
    for twin in weight, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight)):
        reach(twin)
        assert (twin.list_ctx(), values(twin.list_data()), values(twin.list_grad())) == (TWO, [[1], [3]], [[1], [2]])
    weight.zero_grad()
    assert values(weight.list_grad()) == [[0], [0]]
    weight.reset_ctx([mx.cpu(0), *TWO])
    assert values(weight.list_data()) == [[2]] * 3
    weight.reset_ctx(mx.cpu(0))
    assert weight.data(mx.cpu(1)) is weight.data()


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_block_takes_the_copies_of_its_input_and_compiles_once(hybridized, compiles):
    class Shifted(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.inner = dense()

        def hybrid_forward(self, F, pair):
            return self.inner(F.ones((1, 2)) + pair[1])

    net = Shifted()
    net.hybridize(hybridized)
    net.inner.weight.data(TWO[1])[:] = 3
    outputs = [net([None, nd.ones((1, 2), TWO[0])])]
    count = len(compiles)
    outputs.append(net([None, nd.ones((1, 2), TWO[1])]))
    assert (values(outputs), [x.context for x in outputs], len(compiles)) == ([[4], [12]], TWO, count)
    with pytest.raises(RuntimeError, match="no copy on"):
        net([None, nd.ones((1, 2))])


@pytest.mark.parametrize("hybridized", [False, True])
def test_numpy_blocks_with_a_mask(hybridized):
    class Masked(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = gluon.Parameter("weight", shape=(1,))

        def forward(self, x):
            return x[x > 0].sum() * self.weight.data()

    with mx.np_shape(), mx.np_array():
        net = Masked()
        net.initialize(mx.init.One(), TWO)
        net.hybridize(hybridized)
        with autograd.record():
            autograd.backward([net(part) for part in gluon.utils.split_and_load([1, -2, 3, 4], TWO)])
        assert values(net.weight.list_grad()) == [[1], [7]]


@pytest.mark.parametrize("options", [{}, {"update_on_kvstore": False}, {"clip_global_norm": 0.1}])
def test_the_steps_are_those_of_the_whole_batch(options):
    found = []
    for ctx in mx.cpu(), TWO:
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.5)
        net = dense(ctx)
        trainer = gluon.Trainer(
            net.collect_params(), "adam", {"lr_scheduler": schedule, "learning_rate": 0.01}, **options
        )
        train(net, trainer, DATA)
        found += values(net.weight.list_data())
        assert trainer.optimizer.num_update == len(DATA)
    assert_close(found[0], found[1])
    assert found[1] == found[2]


@pytest.mark.parametrize(
    ("options", "weights", "grads"),  # from MXNet
    [
        ({}, [-2, -2], [1, 2]),
        ({"kvstore": mx.kv.create()}, [-2, -2], [1, 2]),
        ({"update_on_kvstore": False}, [-2, -2], [3, 3]),
        ({"kvstore": None}, [0, -1], [1, 2]),
    ],
)
def test_what_a_step_leaves(options, weights, grads):
    weight = ones()
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 1}, **options)
    reach(weight)
    trainer.step(1)
    assert (np.ravel(values(weight.list_data())).tolist(), np.ravel(values(weight.list_grad())).tolist()) == (
        weights,
        grads,
    )


def test_clipping_between_the_halves_of_a_step_keeps_the_momentum():
    weight = ones()
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 1, "momentum": 1})
    reach(weight)
    trainer.step(1)
    reach(weight)
    trainer.allreduce_grads()
    assert_close(gluon.utils.clip_global_norm(weight.list_grad(), 2**0.5), 18**0.5)
    trainer.update(1)
    assert_close(values(weight.list_data()), [[-6], [-6]])


@pytest.mark.parametrize("on_store", [True, False])
def test_a_stale_gradient_is_an_error_or_counts_as_zero(on_store):
    weight = ones()
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 1}, update_on_kvstore=on_store)
    reach(weight)
    trainer.step(1)
    reach(weight, TWO[1:])
    trainer.step(1, ignore_stale_grad=True)
    trainer.step(1, ignore_stale_grad=True)
    reach(weight, TWO[:1])
    with pytest.raises(UserWarning, match=r"`weight` on cpu\(2\)"):
        trainer.step(1)
    assert values(weight.list_data()) == [[-4], [-4]]


def test_only_the_rows_that_some_context_used_are_updated():
    net = nn.Embedding(4, 1, sparse_grad=True)
    net.initialize(mx.init.One(), TWO)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1, "wd": 0.5})
    with autograd.record():
        autograd.backward([net(part) for part in gluon.utils.split_and_load([0, 2, 2, 3], TWO)])
    trainer.step(1)
    assert values(net.weight.list_data()) == [[-0.5, 1, -1.5, -0.5]] * 2


def normalizing():
    net = nn.BatchNorm(momentum=0.5)
    net.initialize(ctx=TWO)
    return net, gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.5})


def test_statistics_are_each_context_s_own_and_files_hold_their_mean(tmp_path):
    net, trainer = normalizing()
    net.hybridize()
    train(net, trainer, DATA[:2])
    # As in MXNet, the first step gives every context the first one's statistics.
    expected = DATA[0, :2].mean(0) / 4 + DATA[1].reshape(2, 2, 2).mean(1) / 2
    assert_close(values(net.running_mean.list_data()), expected)
    net.save_parameters(tmp_path / "net.params")
    net.collect_params().save(tmp_path / "full.params")
    imported = gluon.SymbolBlock.imports((files := net.export(tmp_path / "net"))[0], "data", files[1], TWO)
    assert_close(values([nd.load(tmp_path / "full.params")[net.running_mean.name]]), [expected.mean(0)])
    assert_close(values(imported.params[net.running_mean.name].list_data()), [expected.mean(0)] * 2)
    net.load_parameters(tmp_path / "net.params")
    assert_close(values(net.running_mean.list_data()), [expected.mean(0)] * 2)


def test_a_checkpoint_resumes_every_copy(tmp_path):
    (net, trainer), (resumed, its_trainer) = normalizing(), normalizing()
    train(net, trainer, DATA[:2])
    mx.checkpoint.save(tmp_path / "run", net, trainer)
    mx.checkpoint.load(tmp_path / "run", resumed, its_trainer)
    train(net, trainer, DATA[2:])
    train(resumed, its_trainer, DATA[2:])
    for ours, theirs in zip(net.params.values(), resumed.params.values(), strict=True):
        assert values(ours.list_data()) == values(theirs.list_data())


def test_a_model_for_inference_holds_the_mean(tmp_path):
    net, x = dense(), nd.ones((1, 2), TWO[0])
    net.weight.data(TWO[1])[:] = 3
    mx.onnx.export(net, x, tmp_path / "net.onnx")
    assert values([mx.onnx.load(tmp_path / "net.onnx")(x), mx.optimize(net, "float32")(x)]) == [[4], [4]]


def test_a_quantized_weight_has_contexts_too(compiles):
    net = mx.optimize(dense(), "int8")
    net.collect_params().reset_ctx(TWO)
    assert net.weight.list_ctx() == TWO and net.weight.data(TWO[1]).context == TWO[1]
    assert_close(values(mx.optimize(net, "float32").weight.list_data()), [[1, 1]])


def test_what_several_contexts_cannot_do_is_refused():
    with pytest.raises(AssertionError, match="same contexts"):
        gluon.Trainer([ones(), ones("bias", mx.cpu())], "sgd")
    with pytest.raises(ValueError, match="compression_params"):
        gluon.Trainer([ones()], "sgd", compression_params={"type": "2bit"})
    net, x = dense(), nd.ones((2, 2), TWO[0])
    with pytest.raises(mx.MXNetError, match="one context"):
        gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "sgd"))(x)

    shared = gluon.contrib.nn.SyncBatchNorm(num_devices=2)
    shared.initialize()
    shared.hybridize()
    with autograd.train_mode():
        shared(x)
        shared.collect_params().reset_ctx(TWO)
        with pytest.raises(mx.MXNetError, match="cannot share statistics"):
            shared(x)
    assert shared(x).context == TWO[0]

"""Training, loading data, deploying and inspecting after `set_np()`."""

import gzip
import struct

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, np, npx
from hybrid.gluon import data, nn
from numpy_checks import draw, generator, leaves, np_mode  # noqa: F401

pytestmark = pytest.mark.usefixtures("np_mode")
RANDOM = generator("training")
X, Y = np.array(draw(RANDOM, (4, 8))), np.array(draw(RANDOM, (4, 2)))


class Scaled(gluon.HybridBlock):
    def __init__(self, shape=()):
        super().__init__()
        self.dense = nn.Dense(2)
        self.gain = gluon.Parameter("gain", shape=shape, init=mx.init.Constant(0.7))

    def forward(self, x):
        return self.dense(x) * self.gain.data()


class Error(gluon.HybridBlock):
    def forward(self, found, wanted):
        return ((found - wanted) ** 2).sum()


class Classic(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return nd.zeros_like(weight)

    def update(self, index, weight, grad, state):
        state[:] = 0.9 * state + grad
        weight[:] -= 0.1 * nd.clip(state, -1, 1)


def started(shape=()):
    mx.random.seed(0)
    net = Scaled(shape)
    net.initialize()
    net(X)
    return net


def trainer_of(net, optimizer="adam", **options):
    return gluon.Trainer(net.collect_params(), optimizer, **options)


def weights(net):
    return onp.concatenate([x.data().asnumpy().ravel() for x in net.collect_params().values()])


def take_step(net, trainer, loss):
    with autograd.record():
        value = loss(net(X), Y)
    value.backward()
    trainer.step(len(X))
    return value


def are_numpy(*values):
    return {type(x) for x in leaves(values)} == {np.ndarray}


@pytest.mark.parametrize("optimizer", [mx.optimizer.Adam, Classic])
def test_a_parameter_without_axes_trains_as_one_of_one_element(optimizer, tmp_path):
    nets = started(), started((1,))
    for net in nets:
        first, second = (trainer_of(net, optimizer(), clip_global_norm=0.1) for _ in range(2))
        take_step(net, first, Error())
        first.save_states(tmp_path / "states")
        second.load_states(tmp_path / "states")
        take_step(net, second, Error())
    onp.testing.assert_allclose(*map(weights, nets), 1e-5)
    norm = gluon.utils.clip_global_norm([nets[0].gain.grad()], 1e-3, check_isfinite=False)
    assert are_numpy(norm)
    assert (norm.shape, abs(nets[0].gain.grad().item())) == ((), pytest.approx(1e-3))


def test_train_step_resumes_bit_for_bit(tmp_path):
    def start():
        trainer = trainer_of(net := started())
        return net, trainer, gluon.TrainStep(net, Error(), trainer, return_outputs=True, return_gradients=True)

    (net, trainer, step), plain = start(), started()
    value, outputs, grads = step(X, Y)
    assert are_numpy(value, outputs, *grads.values())
    assert value.tolist() == pytest.approx(take_step(plain, trainer_of(plain), Error()).tolist())
    onp.testing.assert_allclose(weights(net), weights(plain), 1e-5)

    mx.checkpoint.save(tmp_path / "run", net, trainer, best=value, others=[Y > 0, nd.ones(2)])
    step(X, Y)
    resumed, trainer, step = start()
    extra = mx.checkpoint.load(tmp_path / "run", resumed, trainer)
    step(X, Y)
    assert weights(resumed).tolist() == weights(net).tolist()
    assert list(map(type, [extra["best"], *extra["others"]])) == [np.ndarray, np.ndarray, nd.NDArray]
    assert extra["best"].tolist() == value.tolist()
    with pytest.raises(ValueError, match="needs a batch_size"):
        step(value, Y)


def test_a_step_with_a_mask_runs_as_a_loop():
    def loss(found, wanted):
        return (found * found)[wanted > 0].sum()

    net, plain = started(), started()
    step, trainer = gluon.TrainStep(net, loss, trainer_of(net), loss_scale=2), trainer_of(plain)
    for _ in range(2):
        with pytest.warns(UserWarning, match="shapes depend on data"):
            assert step(X, Y).shape == ()
        take_step(plain, trainer, loss)
    onp.testing.assert_allclose(weights(net), weights(plain), 1e-5)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 2, "thread_pool": True}])
def test_workers_get_the_mode(workers):
    dataset = data.ArrayDataset(X, np.array([3, 2, 1, 0], "int32"))
    whole = next(iter(data.DataLoader(dataset, 4, **workers)))
    singly = next(iter(data.DataLoader(dataset.transform(lambda x, y: (x[0], npx.is_np_array())), 4, **workers)))
    assert are_numpy(whole, singly)
    assert [x.tolist() for x in (*whole, *singly)] == [X.tolist(), [3, 2, 1, 0], X[:, 0].tolist(), [True] * 4]


def test_batches_keep_the_kind_outside_the_mode():
    npx.reset_np()
    dataset = data.ArrayDataset(X, Y[:, 0])
    assert dataset._read_batch([0, 1]) is not None
    for source in dataset, dataset.transform(lambda *fields: fields):
        batch = next(iter(data.DataLoader(source, 3)))
        assert are_numpy(batch)
        assert [x.shape for x in batch] == [(3, 8), (3,)]
    for batches in mx.io.NDArrayIter(X, Y, 3), mx.contrib.io.DataLoaderIter(data.DataLoader(dataset, 3)):
        batch = next(batches)
        assert are_numpy(batch.data, batch.label)
    assert are_numpy(gluon.utils.split_and_load(X, [mx.cpu(0), mx.cpu(1)]))


def test_published_datasets(tmp_path):
    for name, shape in ("images-idx3", (2, 3, 3)), ("labels-idx1", (2,)):
        header = struct.pack(f">{1 + len(shape)}i", 0x800 + len(shape), *shape)
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + bytes(range(onp.prod(shape)))))
    dataset = data.vision.MNIST(tmp_path)
    batch = dataset.transform_first(data.vision.transforms.ToTensor())._read_batch([1, 0])
    assert are_numpy(dataset[0], batch)
    assert (dataset[1][1].tolist(), batch[0].shape, batch[1].tolist()) == (1, (2, 1, 3, 3), [1, 0])
    (loaded,) = gluon.utils.split_and_load(onp.arange(2), [mx.cpu()])
    assert (type(loaded), loaded.dtype) == (np.ndarray, "int64")


class Picking(gluon.HybridBlock):
    def forward(self, x, factor, mask):
        picked = (x * factor)[mask]
        return picked, picked.sum(), factor > 2


def test_a_compiled_model(tmp_path):
    net = Picking()
    mx.deploy.compile(net, (Y.asnumpy(), onp.array(2, "float32"), Y.asnumpy() > 0), tmp_path / "model")
    model, inputs = mx.deploy.load(tmp_path / "model"), (Y, np.array(3.0), Y < 1)
    assert are_numpy(model(Y.asnumpy(), onp.float32(3), Y.asnumpy() > 0))
    npx.reset_np()
    results = model(*inputs)
    assert are_numpy(results)
    for found, wanted in zip(results, net(*inputs), strict=True):
        onp.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), 1e-6, strict=True)


def test_inspecting():
    net, seen = Error(), []
    assert mx.verify(net, X, np.array(2.0))
    net.hybridize()
    net.register_op_hook(lambda name, operator, array: seen.append(array))
    net(X, X)
    assert are_numpy(seen)


@pytest.mark.parametrize("calibration", [None, [X]])
def test_optimize_sees_into_a_block_without_f(calibration):
    class Centred(Scaled):
        def forward(self, x):
            return self.dense(x - np.mean(x)) * self.gain.data()

    net = Centred()
    net.initialize()
    wanted = net(X)
    narrow = mx.optimize(net, "bfloat16", calibration)
    assert [layer.precision for layer in narrow.precision_report.layers] == ["bfloat16"]
    assert are_numpy(narrow(X), narrow.dense.weight.data())
    onp.testing.assert_allclose(narrow(X).asnumpy(), wanted.asnumpy(), atol=0.01)


def test_foreign_weights_fill_deferred_and_scalar_parameters():
    net, source = Scaled(), started()
    gluon.weights.load(net, {name: x.data() for name, x in source._collect_params_with_prefix().items()})
    assert net.gain.data().shape == ()
    assert net(X).tolist() == source(X).tolist()

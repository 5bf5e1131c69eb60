import copy

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon
from hybrid.optimizer._layout import compile_update
from training_helpers import assert_close, backward, batch, make_net, weights


class Overriding(mx.optimizer.Adam):
    def update(self, index, weight, grad, state):
        super().update(index, weight, grad, state)


def ready():
    net = make_net()
    net(batch(0)[0])
    return net


def stepper(way, net, optimizer, limit):
    trainer = gluon.Trainer(net.collect_params(), optimizer, clip_global_norm=100 if way == "step's own" else limit)
    if way == "loop":
        return trainer, lambda data, label: (backward(net, data, label), trainer.step(len(data)))
    options = {"clip_global_norm": limit, "loss_scale": 64} if way == "step's own" else {}
    return trainer, gluon.TrainStep(net, gluon.loss.L2Loss(), trainer, **options)


@pytest.mark.parametrize("way", ["loop", "step", "step's own"])
@pytest.mark.parametrize("kind", [mx.optimizer.Adam, mx.optimizer.LBSGD, Overriding])
def test_it_is_clipping_by_hand_of_the_mean_gradient(way, kind):
    options, limit, norms = {"learning_rate": 0.1, "wd": 0.1, "clip_gradient": 0.2}, 0.6, []
    plain, net = ready(), ready()
    by_hand = gluon.Trainer(plain.collect_params(), kind(**options))
    trainer, step = stepper(way, net, kind(**options), limit)
    for seed, size in enumerate([6, 2, 30, 6]):
        backward(plain, *batch(seed, size))
        grads = [parameter.grad() for parameter in plain.collect_params().values()]
        norms.append(gluon.utils.clip_global_norm(grads, limit * size) / size)
        by_hand.step(size)
        step(*batch(seed, size))
        assert_close(trainer.grad_norm, norms[-1])
    assert min(norms) < limit < max(norms)
    assert_close(weights(net), weights(plain))


@pytest.mark.parametrize("way", ["loop", "step"])
@pytest.mark.parametrize("kind", [mx.optimizer.Adam, Overriding])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_step_whose_norm_is_not_finite_does_not_happen(way, kind, poison):
    results = []
    for poisoned in False, True:
        net = ready()
        trainer, step = stepper(way, net, kind(wd=0.1), 0.5)
        step(*batch(0))
        if poisoned:
            data, label = batch(1)
            label[0, 0] = poison
            with pytest.warns(UserWarning, match="skips this step"):
                step(data, label)
            assert not np.isfinite(trainer.grad_norm)
        step(*batch(2))
        assert trainer.optimizer.num_update == 2
        results.append(weights(net))
    np.testing.assert_array_equal(*results)


def zeros(name, dtype="float32", **options):
    parameter = gluon.Parameter(name, shape=(4,), dtype=dtype, **options)
    parameter.initialize(mx.init.Zero())
    return parameter


def give_gradient(parameter, value):
    with mx.autograd.record():
        loss = parameter.data() * value
    loss.backward()


@pytest.mark.parametrize(("dtype", "size"), [("float16", 6e4), ("float32", 1e30)])
def test_squares_that_overflow_the_dtype_are_clipped(dtype, size):
    parameter = zeros("weight", dtype)
    trainer = gluon.Trainer([parameter], "sgd", {"learning_rate": 1, "multi_precision": True}, clip_global_norm=1e-3)
    give_gradient(parameter, size)
    trainer.step(1)
    np.testing.assert_allclose(parameter.data().asnumpy(), -5e-4, rtol=1e-3)


def test_the_norm_is_of_accumulated_gradients_and_not_of_stale_ones_and_leaves_them_alone():
    summed, stale = zeros("summed", grad_req="add"), zeros("stale")
    trainer = gluon.Trainer([summed, stale], "sgd", {"learning_rate": 1, "rescale_grad": 0.5}, clip_global_norm=1)
    stale.grad()[:] = 100
    for value in 5, 7:
        give_gradient(summed, value)
    trainer.step(2, ignore_stale_grad=True)
    assert_close([trainer.grad_norm, *summed.data().asnumpy()], [6, -0.5, -0.5, -0.5, -0.5])
    assert (summed.grad().asnumpy() == 12).all()


def test_a_new_limit_reaches_the_next_step_and_compiles_nothing():
    parameter = zeros("weight")
    trainer = gluon.Trainer([parameter], "sgd", {"learning_rate": 1}, clip_global_norm=2)
    for limit, expected in (2, -1), (4, -3), (np.inf, -13), (None, -23):
        compiled, trainer.clip_global_norm = compile_update.cache_info().misses, limit
        give_gradient(parameter, 10)
        trainer.step(1)
        assert_close(parameter.data().asnumpy(), expected)
        assert limit in (2, None) or compile_update.cache_info().misses == compiled
        assert trainer.grad_norm == (limit and 20)
        parameter, trainer = copy.deepcopy((parameter, trainer))


@pytest.mark.parametrize("limit", [0, -1, np.nan, True, "1"])
def test_a_bad_limit_is_refused(limit):
    net = make_net()
    with pytest.raises(ValueError, match="clip_global_norm"):
        gluon.Trainer(net.collect_params(), "sgd", clip_global_norm=limit)
    with pytest.raises(ValueError, match="clip_global_norm"):
        gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "sgd"), clip_global_norm=limit)

import copy
import json
import pickle

import numpy as np
import pytest

import hybrid as mx
import training_reference as reference
from hybrid import gluon
from hybrid.optimizer._layout import compile_update
from training_helpers import assert_close, backward, batch, make_net, train, weights

EXPECTED = json.loads(reference.RESULTS.read_text())


@pytest.mark.parametrize("case", reference.OPTIMIZERS)
def test_optimizers_give_mxnets_weights(case):
    assert_close(reference.run_optimizer(mx, case), EXPECTED[case])


@pytest.mark.parametrize("name", reference.OPERATORS)
def test_update_operators_give_mxnets_weights_and_states(name):
    assert_close(reference.run_operator(mx, name), EXPECTED[name])


@pytest.mark.parametrize("name", ["sgd", "lars", "lbsgd", "dcasgd", "sgld", "adam", "adamw", "nadam", "lamb"])
def test_an_overridden_update_is_called_and_agrees_with_the_fused_one(name):
    base, calls = mx.optimizer.Optimizer.opt_registry[name], []

    class Counting(base):
        def update(self, index, weight, grad, state):
            calls.append(index)
            super().update(index, weight, grad, state)

    results = []
    for kind in base, Counting:
        net = make_net()
        net[1].bias.lr_mult, net[0].weight.wd_mult = 3, 0
        options = {"momentum": 0.5} if name in ("sgd", "lars", "lbsgd", "dcasgd") else {}
        optimizer = kind(wd=0.1, lr_scheduler=mx.lr_scheduler.CosineScheduler(5, base_lr=0.001), **options)
        results.append(train(net, gluon.Trainer(list(net.collect_params().values()), optimizer), range(3)))
    assert calls == [0, 1, 2, 3] * 3
    assert_close(*results)


def test_an_optimizer_written_on_arrays_works_by_name():
    @mx.optimizer.register
    class HeavyBall(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros(weight.shape)

        def update(self, index, weight, grad, state):
            self._update_count(index)
            state[:] = 0.9 * state - self._get_lr(index) * (self.rescale_grad * grad + self._get_wd(index) * weight)
            weight[:] += state

    results = []
    for name, options in ("heavyball", {}), ("sgd", {"momentum": 0.9}):
        net = make_net()
        results.append(train(net, gluon.Trainer(net.collect_params(), name, {"wd": 0.1, **options}), range(3)))
    del mx.optimizer.Optimizer.opt_registry["heavyball"]
    assert_close(*results)


def test_new_settings_reach_the_next_step_and_compile_nothing():
    net = make_net()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    train(net, trainer, [0])
    compiled = compile_update.cache_info().misses
    for rate, decay in (0, 0), (0.5, 0.25):
        trainer.set_learning_rate(rate)
        trainer.optimizer.momentum, trainer.optimizer.wd = 0, decay
        backward(net, *batch(1))
        before, grad = net[1].weight.data().asnumpy(), net[1].weight.grad().asnumpy()
        trainer.step(2)
        assert_close(net[1].weight.data().asnumpy(), before - rate * (grad / 2 + decay * before))
    assert compile_update.cache_info().misses == compiled


def test_multipliers_freezing_and_new_arrays_are_seen_between_steps():
    net = make_net()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    train(net, trainer, [0])
    net[0].weight.lr_mult, net[0].bias.grad_req = 0, "null"
    net[1].initialize(mx.init.One(), force_reinit=True)
    before = weights(net[0])
    train(net, trainer, [1])
    assert (weights(net[0]) == before).all()
    assert (net[1].weight.data().asnumpy() != 1).all()


def test_a_stale_gradient_is_refused_before_anything_changes():
    net = make_net()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    before = train(net, trainer, [0])
    backward(net[1], mx.nd.ones((6, 4)), batch(0)[1])
    with pytest.raises(UserWarning, match=net[0].name):
        trainer.step(6)
    assert (weights(net) == before).all()


def test_any_number_of_different_subsets_keeps_each_parameters_own_count():
    parameters = [gluon.Parameter(f"p{number}_weight", shape=(2,)) for number in range(4)]
    for parameter in parameters:
        parameter.initialize(init=mx.init.Zero())
    trainer, counts = gluon.Trainer(parameters, "adam", {"learning_rate": 1}), np.zeros(4)
    for mask in range(1, 14):
        chosen = [number for number in range(4) if mask >> number & 1]
        with mx.autograd.record():
            loss = sum(parameters[number].data() for number in chosen)
        loss.backward()
        trainer.step(1, ignore_stale_grad=True)
        counts[chosen] += 1
    # On a constant gradient, each step of Adam is as long as the learning rate.
    assert_close([parameter.data().asnumpy()[0] for parameter in parameters], -counts)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_multi_precision_keeps_steps_that_float16_would_lose(name):
    parameter = gluon.Parameter("weight", shape=(3,), dtype="float16")
    parameter.initialize(init=mx.init.One())
    trainer = gluon.Trainer([parameter], name, {"learning_rate": 1e-4, "multi_precision": True})
    for _ in range(100):
        with mx.autograd.record():
            loss = parameter.data() * 1
        loss.backward()
        trainer.step(1)
    np.testing.assert_allclose(parameter.data().asnumpy(), 0.99, atol=1e-3)


def test_adamw_gives_pytorchs_weights():
    def run(settings, lr_mult=1, wd_mult=1, **options):
        random = np.random.RandomState(0)
        parameter = gluon.Parameter("weight", shape=(2, 3), lr_mult=lr_mult, wd_mult=wd_mult)
        parameter.initialize(mx.init.Constant(mx.nd.array(random.randn(2, 3))))
        trainer = gluon.Trainer([parameter], "adamw", settings, **options)
        for _ in range(6):
            with mx.autograd.record():
                loss = parameter.data() * mx.nd.array(random.randn(2, 3))
            loss.backward()
            trainer.step(1)
        return parameter.data().asnumpy().ravel()

    defaults = [1.7585282, 0.4029671, 0.9810823, 2.237658, 1.8630628, -0.9798321]
    np.testing.assert_allclose(run({}, clip_global_norm=2), defaults, rtol=1e-6)
    settings = {"beta1": 0.7, "beta2": 0.9, "epsilon": 0.01, "wd": 0.1, "rescale_grad": 0.5, "clip_gradient": 0.6}
    settings["lr_scheduler"] = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
    assert_close(run(settings, 2, 3), [0.830737, 0.624198, 0.969197, 1.375874, 0.995135, -1.067631])


def test_adamax_leaves_an_element_without_gradient_alone():
    weight = mx.nd.ones(2)
    mx.optimizer.get_updater(mx.optimizer.Adamax(learning_rate=0.5))(0, mx.nd.array([0, 1]), weight)
    assert_close(weight.asnumpy(), [1, 0.5])


def test_langevin_noise_has_the_learning_rate_as_its_variance():
    mx.random.seed(0)
    weight = mx.nd.zeros(20000)
    mx.optimizer.SGLD(learning_rate=0.04).update(0, weight, mx.nd.ones(20000), None)
    np.testing.assert_allclose([weight.asnumpy().mean(), weight.asnumpy().std()], [-0.02, 0.2], atol=0.005)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copied_trainer_goes_on_like_the_original(clone):
    net = make_net()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    train(net, trainer, [0])
    assert (train(*clone((net, trainer)), [1, 2]) == train(net, trainer, [1, 2])).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizer": "adamm"}, "there are adadelta"),
        ({"optimizer": "sgd", "kvstore": "dist_async"}, "kvstore"),
        ({"optimizer": mx.optimizer.SGD(), "optimizer_params": {"wd": 1}}, "optimizer_params"),
        ({"optimizer": "adam", "optimizer_params": {"beta1": 1}}, "beta1"),
        ({"optimizer": "sgd", "params": [1]}, "Parameters"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gluon.Trainer(**{"params": make_net().collect_params(), **arguments})


def test_schedules():
    schedules = mx.lr_scheduler
    for schedule, rates in [
        (schedules.FactorScheduler(2, 0.5, 0.2, base_lr=1), [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2]),
        (schedules.MultiFactorScheduler([3, 4], 0.1, 1, warmup_steps=2), [0, 0.5, 1, 1, 0.1, 0.01, 0.01]),
        (schedules.PolyScheduler(4, base_lr=1), [1, 9 / 16, 1 / 4, 1 / 16, 0, 0]),
        (schedules.CosineScheduler(3, 1, 0.2, 1, 0.3, "constant"), [0.3, 1, 0.6, 0.2, 0.2]),
    ]:
        assert_close([schedule(update) for update in range(len(rates))], rates)
    assert schedules.CosineScheduler(3, base_lr=1, final_lr=0.2)(100) == 0.2

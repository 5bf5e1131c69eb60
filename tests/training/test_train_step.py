import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon
from hybrid.gluon import nn
from training_helpers import assert_close, backward, batch, make_net, train, weights


class Halving(mx.optimizer.SGD):
    def update(self, index, weight, grad, state):
        super().update(index, weight, grad / 2, state)


@pytest.mark.parametrize("loss_scale", [1, 128])
@pytest.mark.parametrize("kind", [mx.optimizer.NAG, mx.optimizer.RMSProp, mx.optimizer.SGLD, Halving])
def test_it_gives_the_weights_of_the_plain_loop(kind, loss_scale):
    results = []
    for fused in False, True:
        net, losses = make_net(noisy=True), []
        net(batch(0)[0])
        trainer = gluon.Trainer(net.collect_params(), kind(wd=0.1, clip_gradient=0.5))
        step = gluon.TrainStep(net, gluon.loss.L2Loss(), trainer, loss_scale=loss_scale)
        for seed, size in enumerate([6, 6, 3, 6]):
            trainer.set_learning_rate(0.01 * (1 + seed))
            losses.append((step if fused else lambda *pair, net=net: backward(net, *pair))(*batch(seed, size)))
            if not fused:
                trainer.step(size)
        results.append(np.concatenate([weights(net), *(loss.asnumpy() for loss in losses)]))
    assert_close(*results)


def pair(**options):
    """Two equal nets: one with its trainer, and one with a TrainStep."""
    made = []
    for _ in range(2):
        net = make_net()
        net(batch(0)[0])
        made += [net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.5})]
    return *made[:3], gluon.TrainStep(made[2], gluon.loss.L2Loss(), made[3], **options)


@pytest.mark.parametrize("request_", ["write", "add"])
def test_it_returns_outputs_and_unscaled_gradients(request_):
    plain, trainer, net, step = pair(return_outputs=True, return_gradients=True, loss_scale=8)
    for each in plain, net:
        each.collect_params().setattr("grad_req", request_)
    for seed in range(2):
        expected = plain(batch(seed)[0])
        train(plain, trainer, [seed])
        _, outputs, grads = step(*batch(seed))
        assert_close(outputs.asnumpy(), expected.asnumpy())
        assert_close(grads[net[0].weight.name].asnumpy(), plain[0].weight.grad().asnumpy())


def test_changes_to_the_net_reach_the_next_step():
    plain, trainer, net, step = pair()
    changes = [
        lambda net: None,
        lambda net: net[1].weight.set_data(mx.nd.ones((3, 4))),
        lambda net: setattr(net[0].weight, "grad_req", "null"),
        lambda net: setattr(net[0].bias, "lr_mult", 5),
        lambda net: net[1].initialize(mx.init.One(), force_reinit=True),
        lambda net: net.add(nn.Activation("sigmoid")),
    ]
    net.hybridize()
    for seed, change in enumerate(changes):
        change(plain)
        change(net)
        step(*batch(seed))
        assert_close(weights(net), train(plain, trainer, [seed]))
        assert_close(net(batch(9)[0]).asnumpy(), plain(batch(9)[0]).asnumpy())


def test_a_new_learning_rate_or_loss_scale_builds_nothing():
    *_, step = pair(loss_scale=2)
    for rate in 0.1, 0, 0.3:
        step._trainer.set_learning_rate(rate)
        step.loss_scale *= 2
        step(*batch(0))
    assert [len(plan.step._programs) for plan in step._cache.programs.values()] == [1]


def test_a_net_may_take_several_inputs_and_return_its_own_loss():
    plain, trainer, net, step = pair()

    class WithLoss(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.net = net

        def hybrid_forward(self, F, a, b, label):
            return gluon.loss.L2Loss()(self.net(a + b), label)

    data, label = batch(0)
    assert gluon.TrainStep(WithLoss(), None, step._trainer)((data / 2, data / 2), label).shape == (6,)
    assert_close(weights(net), train(plain, trainer, [0]))


def test_several_outputs_go_to_a_loss_that_takes_them_one_by_one():
    _, _, net, step = pair()
    inputs = tuple(batch(seed)[0] for seed in range(3))
    expected = gluon.loss.TripletLoss()(*map(net, inputs))
    found = gluon.TrainStep(lambda *xs: [net(x) for x in xs], gluon.loss.TripletLoss(), step._trainer)(inputs)
    assert_close(found.asnumpy(), expected.asnumpy())


def test_a_parameter_that_the_loss_does_not_use_is_stale():
    _, _, net, step = pair()
    arguments, before = (mx.nd.ones((6, 4)), batch(0)[1]), weights(net[0])
    with pytest.raises(UserWarning, match=net[0].name):
        gluon.TrainStep(net[1], gluon.loss.L2Loss(), step._trainer)(*arguments)
    gluon.TrainStep(net[1], gluon.loss.L2Loss(), step._trainer, ignore_stale_grad=True)(*arguments)
    assert (weights(net[0]) == before).all()


def test_a_plain_block_runs_as_a_loop_and_says_so():
    plain, trainer, net, step = pair()

    class Dynamic(gluon.Block):
        def forward(self, x):
            return net(x) * len(x.asnumpy()) / 6

    with pytest.warns(UserWarning, match="ordinary loop"):
        gluon.TrainStep(Dynamic(), gluon.loss.L2Loss(), step._trainer, loss_scale=4)(*batch(0))
    assert_close(weights(net), train(plain, trainer, [0]))

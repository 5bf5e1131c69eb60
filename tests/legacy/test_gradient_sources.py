"""Gradients that do not come down the graph: those of loss layers behind a stop, and weights that `data` computes."""

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, sym

X = np.array([[1, -2, 0.5], [0, 3, 1]], "float32")
LABEL = nd.array([2, 0])


@mx.operator.register("loss_with_slope_three")
class SlopeThree(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def create_operator(self, ctx, shapes, dtypes):
        class Operator(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                self.assign(out_data[0], req[0], in_data[0])

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], nd.full(in_data[0].shape, 3))

        return Operator()


LOSSES = {
    "softmax": lambda F, x, y: F.SoftmaxOutput(x, y),
    "svm": lambda F, x, y: F.SVMOutput(x, y),
    "regression": lambda F, x, y: F.LinearRegressionOutput(x, F.ones_like(x)),
    "made": lambda F, x, y: F.MakeLoss(x * x),
    "custom": lambda F, x, y: F.Custom(x, op_type="loss_with_slope_three"),
}


def block(function, hybridized):
    made = gluon.nn.HybridLambda(function)
    made.hybridize(hybridized)
    return made


def gradient(function):
    x = nd.array(X)
    x.attach_grad()
    with autograd.record():
        head = function(x)
    head.backward()
    return x.grad.asnumpy()


@pytest.mark.parametrize("compiled", ["nothing", "the loss", "the stop", "both"])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_loss_layer_gives_its_gradient_behind_a_stop(loss, compiled):
    expected = gradient(lambda x: loss(nd, x, LABEL))
    inner = block(loss, compiled == "the loss")
    stop = block(lambda F, x: F.BlockGrad(x).sum(), compiled == "the stop")
    whole = block(lambda F, x, y: stop(inner(x, y)), True) if compiled == "both" else lambda x, y: stop(inner(x, y))
    assert expected.any()
    np.testing.assert_allclose(gradient(lambda x: whole(x, LABEL)), expected, rtol=1e-6)


def test_an_executor_trains_through_a_loss_that_it_only_reports():
    grad = nd.zeros(X.shape)
    graph = sym.SoftmaxOutput(sym.var("x"), sym.var("y")).argmax(1)
    executor = graph.bind(mx.cpu(), {"x": nd.array(X), "y": LABEL}, {"x": grad})
    executor.forward(is_train=True)
    executor.backward(nd.ones(2))
    np.testing.assert_allclose(grad.asnumpy(), gradient(lambda x: nd.SoftmaxOutput(x, LABEL)), rtol=1e-6)


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_loss_that_the_head_does_not_depend_on_gives_nothing(hybridized):
    both = block(lambda F, x: (F.BlockGrad(F.MakeLoss(x * 5)), x * 2), hybridized)
    assert (gradient(lambda x: nd.BlockGrad(both(x)[1]) + x) == 1).all()
    assert (gradient(lambda x: both(x)[1]) == 2).all()
    assert (gradient(lambda x: nd.add(*both(x))) == 7).all()


@pytest.mark.parametrize("hybridized", [False, True])
def test_detach_cuts_a_loss_layer_off(hybridized):
    detaching = block(lambda F, x: F.MakeLoss(x * 5).detach() + x, hybridized)
    assert (gradient(detaching) == 1).all()
    assert (gradient(lambda x: nd.BlockGrad(detaching(x)) + x) == 1).all()


class Counted(gluon.Parameter):
    """Its value is the stored one times `factor`, which changes between calls."""

    factor = 1

    def data(self, ctx=None):
        return super().data(ctx) * self.factor


class Scale(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = Counted("weight", shape=(1,), init="ones")
        self.params.update({"weight": self.weight})

    def hybrid_forward(self, F, x, weight):
        return F.broadcast_mul(x, weight)


def test_a_hybridized_block_asks_an_overridden_data_at_each_call(tmp_path):
    net = Scale()
    net.initialize()
    net.hybridize()
    for net.weight.factor in 2, 5:
        assert net(nd.ones(1)).asscalar() == net.weight.factor
        with autograd.record():
            result = net(nd.full(1, 3))
        result.backward()
        assert net.weight.grad().asscalar() == 3 * net.weight.factor
    net.save_parameters(tmp_path / "net.params")
    assert nd.load(tmp_path / "net.params")["weight"].asscalar() == 1


def test_a_train_step_runs_an_overridden_data_in_a_loop():
    net = Scale()
    net.initialize()
    net.weight.factor = 2
    step = gluon.TrainStep(
        net, gluon.loss.L1Loss(), gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25})
    )
    with pytest.warns(UserWarning, match="overrides data"):
        step(nd.ones((1, 1)), nd.zeros((1, 1)))
    assert net.weight.list_data()[0].asscalar() == 0.5


@mx.util.use_np
def test_a_traced_forward_applies_an_overridden_data_once():
    class Traced(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = Counted("weight", shape=(1,), init="ones")

        def forward(self, x):
            return x * self.weight.data()

    net = Traced()
    net.initialize()
    net.hybridize()
    net.weight.factor = 3
    assert net(mx.np.ones(1)).item() == 3

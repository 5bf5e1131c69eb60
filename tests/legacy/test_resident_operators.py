"""A custom operator in an executor keeps its fields and its `aux` from batch to batch, as in MXNet."""

import numpy as np
import pytest

import hybrid as mx


class Annealing(mx.operator.CustomOp):
    """Its gain halves with each backward pass, which also adds the gain to `aux`."""

    gain = 1.0

    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * self.gain)
        self.assign(out_data[1], req[1], is_train)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.gain)
        aux[0][:] += self.gain
        self.gain /= 2


@mx.operator.register("annealing")
class Described(mx.operator.CustomOpProp):
    def list_outputs(self):
        return ["scaled", "mode"]

    def list_auxiliary_states(self):
        return ["total_bias"]

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0], (1,)], [(1,)]

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Annealing()


def test_outputs_have_their_own_names():
    assert mx.sym.Custom(mx.sym.var("x"), op_type="annealing", name="a").list_outputs() == ["a_scaled", "a_mode"]


@pytest.mark.parametrize("watched", [False, True])
def test_each_node_of_a_module_keeps_its_own(watched):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    for name in "ab":
        scores, mode = mx.sym.Custom(scores, op_type="annealing", name=name)
    module = mx.mod.Module(mx.sym.Group([mx.sym.MakeLoss(scores), mx.sym.BlockGrad(mode)]), label_names=None)
    data = mx.io.NDArrayIter(np.ones((3, 1)))
    monitor = mx.mon.Monitor(2) if watched else None
    settings = {"optimizer_params": {"learning_rate": 1}, "initializer": mx.init.Zero()}
    module.fit(data, eval_metric="loss", num_epoch=1, monitor=monitor, **settings)
    args, states = module.get_params()
    weight = -(1 + 1 / 4 + 1 / 16)
    assert args["fc_weight"].asscalar() == weight
    assert {name: x.asscalar() for name, x in states.items()} == {"a_total_bias": 1.75, "b_total_bias": 1.75}
    assert [x.asnumpy().ravel().tolist() for x in module.predict(data, 1)] == [[weight / 64], [0]]


def test_on_arrays_each_call_has_its_own_and_a_lost_write_warns():
    x = mx.nd.ones(1)
    x.attach_grad()
    for _ in range(2):
        with mx.autograd.record():
            y, _ = mx.nd.Custom(x, mx.nd.zeros(1), op_type="annealing")
        with pytest.warns(UserWarning, match="write it in forward"):
            y.backward()
        assert x.grad.asscalar() == 1

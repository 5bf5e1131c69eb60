"""Programs that once ran to their end with wrong numbers."""

import numpy as np
import pytest

import hybrid as mx
from hybrid import nd, sym
from module_helpers import EPOCH, SETTINGS, X, Y, assert_params, batches, classifier, descended, fitted, scores, start


def test_a_module_does_not_train_against_a_label_that_nothing_fills():
    with pytest.raises(mx.MXNetError, match=r"nothing fills.*loss_label"):
        fitted(mx.mod.Module(sym.SoftmaxOutput(scores(), name="loss")))
    with pytest.raises(mx.MXNetError, match=r"nothing fills.*softmax_label"):
        fitted(mx.mod.Module(classifier()), mx.io.NDArrayIter(X, Y, 4, label_name="label"))
    named_by_the_data = mx.io.NDArrayIter(X, Y, 4, label_name="loss_label")
    found = fitted(mx.mod.Module(sym.SoftmaxOutput(scores(), name="loss")), named_by_the_data, num_epoch=1)
    assert_params(found, descended(EPOCH))


def test_a_weight_that_is_named_like_a_label_is_trained():
    layer = sym.FullyConnected(sym.var("data"), bias=sym.var("per_label"), num_hidden=3, name="fc")
    given = dict(zip(["fc_weight", "per_label"], start().values(), strict=True))
    found = fitted(mx.mod.Module(sym.SoftmaxOutput(layer, name="softmax")), num_epoch=1, arg_params=given)
    found["fc_bias"] = found.pop("per_label")
    assert_params(found, descended(EPOCH))


class Counting(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])
        aux[0] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0])


@mx.operator.register("tests_counting")
class CountingProp(mx.operator.CustomOpProp):
    def list_auxiliary_states(self):
        return ["calls_weight"]  # a parameter of this name would decay

    def infer_shape(self, in_shape):
        return in_shape, in_shape, [[1]]

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Counting()


def test_the_states_of_a_custom_operator_are_auxiliary_and_not_trained():
    module = mx.mod.Module(sym.SoftmaxOutput(sym.Custom(scores(), op_type="tests_counting", name="c"), name="softmax"))
    states = {"c_calls_weight": nd.array([10])}
    module.fit(batches(), num_epoch=1, arg_params=start(), aux_params=states, optimizer_params=SETTINGS)
    assert_params(module.get_params()[0], descended(EPOCH))
    assert_params(module.get_params()[1], {"c_calls_weight": np.array([13])})
    module.set_params(start() | states, {})
    assert_params(module.get_params()[1], states)
    module.symbol.bind(mx.cpu(), start() | states | {"data": nd.array(X), "softmax_label": nd.array(Y)}).forward()
    assert states["c_calls_weight"] == 11


def test_an_operand_that_may_broadcast_is_guessed_from_the_result():
    total = sym.elemwise_add(sym.var("a"), sym.broadcast_add(sym.var("b"), sym.ones((1, 3))))
    assert total.infer_shape(a=(4, 3))[0] == [(4, 3), (4, 3)]

"""Operators written in Python."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, sample
from hybrid import autograd, nd

pytestmark = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "compiled"])


class Power(mx.operator.CustomOp):
    def __init__(self, exponent):
        self.exponent = exponent

    def forward(self, is_train, req, in_data, out_data, aux):
        if self.exponent < 0:
            raise ArithmeticError("the exponent is negative")
        self.slope = self.exponent * in_data[0] ** (self.exponent - 1)
        self.assign(out_data[0], req[0], in_data[0] ** self.exponent)
        self.assign(out_data[1], req[1], is_train)
        aux[0] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.slope)


@mx.operator.register("tests_power")
class PowerProp(mx.operator.CustomOpProp):
    def __init__(self, exponent):
        super().__init__()
        self.exponent = int(exponent)

    def list_outputs(self):
        return ["power", "training"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0], [1]], [[1]]

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Power(self.exponent)


def power(hybridized, exponent, op_type="tests_power"):
    def function(F, x, calls):
        result, training = F.Custom(x + 1, calls, exponent=exponent, op_type=op_type)
        return result * 2, training

    return Function(function, hybridized)


def test_each_call_keeps_its_own_values_for_backward(hybridized):
    block, calls, inputs = power(hybridized, 3), nd.zeros(1), [sample(2, 3, seed=seed) for seed in range(2)]
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        results = [block(x, calls)[0] for x in inputs]
    autograd.backward(results)
    for x, result in zip(inputs, results, strict=True):
        assert_same(result, 2 * (np.asarray(x) + 1) ** 3)
        assert_same(x.grad, 6 * (np.asarray(x) + 1) ** 2)


def test_it_sees_the_mode_and_updates_its_state(hybridized):
    block, calls = power(hybridized, 2), nd.zeros(1)
    assert block(sample(3), calls)[1] == 0
    with autograd.train_mode():
        assert block(sample(3), calls)[1] == 1
    assert calls == 2


def test_its_exception_reaches_the_caller(hybridized):
    with pytest.raises(ArithmeticError, match="negative"):
        power(hybridized, -1)(sample(3), nd.zeros(1))


def test_an_unknown_name_is_refused(hybridized):
    with pytest.raises(mx.MXNetError, match="no custom operator is registered as 'absent'"):
        power(hybridized, 2, "absent")(sample(3), nd.zeros(1))

"""Programs that once ran to their end with wrong numbers."""

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd, sym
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
    arrays = start() | states | {"data": nd.array(X), "softmax_label": nd.array(Y)}
    module.symbol.bind(mx.cpu(), [arrays[name] for name in module.symbol.list_inputs()]).forward()
    assert states["c_calls_weight"] == 12


def test_an_operand_that_may_broadcast_is_guessed_from_the_result():
    total = sym.elemwise_add(sym.var("a"), sym.broadcast_add(sym.var("b"), sym.ones((1, 3))))
    assert total.infer_shape(a=(4, 3))[0] == [(4, 3), (4, 3)]


class Doubled(gluon.Parameter):
    def data(self, ctx=None):
        return super().data(ctx) * 2


class Scale(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = Doubled("weight", shape=(1,), init="ones")
        self.params.update({"weight": self.weight})

    def hybrid_forward(self, F, x, weight):
        return F.broadcast_mul(x, weight)


def test_an_exported_model_has_the_weight_that_an_overridden_data_gives(tmp_path):
    net, x = Scale(), nd.array([3])
    net.initialize()
    net.hybridize()
    assert net(x) == 6
    graph, params = net.export(tmp_path / "net")
    assert gluon.SymbolBlock.imports(graph, ["data"], params)(x) == 6
    mx.onnx.export(net, x, tmp_path / "net.onnx")
    assert mx.onnx.load(tmp_path / "net.onnx")(x) == 6


def test_a_csr_product_with_a_row_sparse_matrix_is_never_dense():
    x = nd.sparse.csr_matrix(([2, 3], ([0, 5], [5, 7])), shape=(10**6, 10**6))
    assert nd.dot(x, x.tostype("row_sparse"), forward_stype="csr").data.asnumpy().tolist() == [6]


def test_parameters_that_a_shared_module_lacks_are_neither_zeros_nor_left_untrained():
    fitted(small := mx.mod.Module(classifier()), num_epoch=1)
    large = mx.mod.Module(sym.SoftmaxOutput(sym.FullyConnected(scores(), num_hidden=3, name="top"), name="softmax"))
    large.bind(small.data_shapes, small.label_shapes, shared_module=small)
    with pytest.raises(mx.MXNetError, match="no parameters yet"):
        large.predict(X)
    large.set_params({"top_weight": nd.eye(3), "top_bias": nd.zeros(3)}, {}, allow_missing=True)
    np.testing.assert_allclose(large.predict(X).asnumpy(), small.predict(X).asnumpy(), rtol=1e-5)
    with pytest.raises(mx.MXNetError, match="never update top_bias, top_weight"):
        large.borrow_optimizer(small)


def test_arithmetic_of_two_csr_matrices_stores_no_zeros():
    x, y = (nd.array([row]).tostype("csr") for row in ([1, 2, 0], [0, 2, 3]))
    assert [z.indices.asnumpy().tolist() for z in (x * y, x - y, x + y)] == [[1], [0, 2], [0, 1, 2]]

"""What MXNet's example scripts do with a Module, and what it says to their usual slips."""

import logging

import numpy as np
import pytest

import hybrid as mx

POINTS = np.random.default_rng(0).normal(size=(8, 3))


def graph(output=mx.sym.SoftmaxOutput):
    return output(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc"), name="softmax")


def batches(labels=POINTS[:, 0] > 0):
    return mx.io.NDArrayIter(POINTS, labels, 4)


@pytest.fixture(scope="module")
def trained():
    module = mx.mod.Module(graph())
    module.fit(batches(), num_epoch=1)
    return module


def test_a_custom_symbol_takes_its_inputs_by_keyword():
    @mx.operator.register("habit_loss")
    class Described(mx.operator.CustomOpProp):
        def __init__(self, scale):
            super().__init__(need_top_grad=False)

        def list_arguments(self):
            return ["data", "label"]

    loss = mx.sym.Custom(data=mx.sym.var("x"), scale=2, op_type="habit_loss")
    assert loss.list_arguments() == ["x", f"{loss.name}_label"] and loss.name.startswith("custom")


def test_fit_logs_a_metric_by_its_own_name_values_and_each_change_of_the_rate(caplog):
    class Tasks(mx.metric.EvalMetric):
        def update(self, labels, preds):
            pass

        def get(self):
            return zip(("a", 1), ("b", 2), strict=True)

        def get_name_value(self):
            return list(zip(*self.get(), strict=True))

    settings = {"lr_scheduler": mx.lr_scheduler.MultiFactorScheduler([1], 0.5)}
    with caplog.at_level(logging.INFO):
        mx.mod.Module(graph()).fit(batches(), eval_metric=Tasks("tasks"), optimizer_params=settings, num_epoch=1)
        mx.lr_scheduler.FactorScheduler(2, 0.1)(3)
    assert [line for line in caplog.messages if "Time" not in line] == [
        "Update[2]: Change learning rate to 5.00000e-03",
        "Epoch[0] Train-a=1.000000",
        "Epoch[0] Train-b=2.000000",
        "Update[3]: Change learning rate to 1.00000e-03",
    ]


def test_a_callback_sees_the_arguments_of_fit():
    data, seen = batches(), []
    mx.mod.Module(graph()).fit(data, num_epoch=1, batch_end_callback=lambda event: seen.append(event.locals))
    assert [(x["train_data"], x["num_epoch"], x["nbatch"]) for x in seen] == [(data, 1, 0), (data, 1, 1)]


def test_clearing_binded_keeps_the_parameters_and_a_bare_name_is_one_name():
    module = mx.mod.Module(graph(), data_names="data", label_names="softmax_label", fixed_param_names="fc_bias")
    module.fit(batches(), num_epoch=1)
    before = module.get_params()[0]
    module.binded = False
    module.bind([("data", (1, 3))], for_training=False)
    np.testing.assert_array_equal(module.get_params()[0]["fc_weight"].asnumpy(), before["fc_weight"].asnumpy())
    assert module.data_shapes[0].shape == (1, 3) and not before["fc_bias"].asnumpy().any()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda _: mx.mod.Module("net-symbol.json"), "must be a Symbol, not a str"),
        (lambda _: mx.mod.Module(graph()).bind({"data": (4, 3)}), r"a list of \(name, shape\)"),
        (lambda module: module.fit(POINTS, num_epoch=1), "train_data must be a DataIter"),
        (lambda module: module.score(POINTS, "acc"), "eval_data must be a DataIter"),
        (lambda module: module.forward(mx.nd.ones((4, 3))), "must be an io.DataBatch"),
        (lambda module: module.forward(mx.io.DataBatch([mx.nd.ones((4, 5))])), r"fc_weight .*'data': \(4, 5\)"),
    ],
)
def test_a_slip_is_named(trained, slip, message):
    with pytest.raises((TypeError, mx.MXNetError), match=message):
        slip(trained)


@pytest.mark.parametrize("name", ["SoftmaxOutput", "SVMOutput", "LinearRegressionOutput"])
def test_labels_that_do_not_fit_name_their_layer(name):
    with pytest.raises(Exception, match=rf"{name} needs \d labels for this batch, but label is \(4, 3\)"):
        mx.mod.Module(graph(getattr(mx.sym, name))).fit(batches(POINTS), num_epoch=1)

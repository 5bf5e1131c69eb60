"""The executor's interface, and what monitors see through it."""

import logging
import pickle

import numpy as np
import pytest

import hybrid as mx
from hybrid import nd, sym


def network():
    hidden = sym.Activation(sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc"), act_type="tanh", name="act")
    return sym.LinearRegressionOutput(hidden, name="out")


def bound(**options):
    executor = network().simple_bind(mx.cpu(), data=(2, 4), **options)
    rng = np.random.default_rng(0)
    for array in executor.arg_arrays:
        array[:] = rng.uniform(-1, 1, array.shape)
    return executor


def test_a_callback_sees_values_and_gradients_and_changes_no_result():
    plain, watched, seen = bound(), bound(), {}
    watched.set_monitor_callback(lambda name, array: seen.update({name: array.asnumpy()}))
    for executor in plain, watched:
        executor.forward(is_train=True)
        executor.backward()
    assert " ".join(seen) == (
        "fc_output act_output out_output out_backward_output0 out_backward_output1 act_backward_output "
        "fc_backward_output0 fc_backward_output1 fc_backward_output2"
    )
    x, weight, bias, label = (array.asnumpy() for array in plain.arg_arrays)
    y = np.tanh(x @ weight.T + bias)
    np.testing.assert_allclose(seen["fc_output"], x @ weight.T + bias, atol=1e-6)
    np.testing.assert_allclose(seen["act_backward_output"], (y - label) / 3 * (1 - y**2), atol=1e-6)
    np.testing.assert_allclose(seen["fc_backward_output1"], plain.grad_dict["fc_weight"].asnumpy(), atol=1e-6)
    for ours, theirs in zip(watched.outputs + watched.grad_arrays, plain.outputs + plain.grad_arrays, strict=True):
        np.testing.assert_allclose(ours.asnumpy(), theirs.asnumpy(), atol=1e-6)


def test_monitor_all_shows_inputs_and_none_ends_it():
    executor, names = bound(grad_req="null"), []
    executor.set_monitor_callback(lambda name, array: names.append(name), monitor_all=True)
    executor.forward()
    executor.set_monitor_callback(None)
    executor.forward()
    assert names[:7] == ["data", "fc_data", "fc_weight", "fc_weight", "fc_bias", "fc_bias", "fc_output"]
    assert names.count("out_output") == 1


def test_a_watched_pass_updates_statistics_and_adds_gradients_once():
    executor = sym.BatchNorm(sym.var("data"), momentum=0.5, name="bn").simple_bind(mx.cpu(), "add", data=(2, 1))
    executor.set_monitor_callback(lambda name, array: None)
    executor.forward(is_train=True, data=nd.array([[2], [6]]))
    executor.backward(nd.ones((2, 1)))
    assert executor.aux_dict["bn_moving_mean"].asscalar() == 2
    assert executor.grad_dict["bn_beta"].asscalar() == 2


def test_a_monitor_reports_every_interval(caplog):
    executor = bound(grad_req="null")
    for array in executor.arg_arrays:
        array[:] = 0.5
    monitor = mx.mon.Monitor(2, pattern="fc")
    monitor.install(executor)
    rows = []
    for _ in range(3):
        monitor.tic()
        executor.forward()
        rows.append(monitor.toc())
    assert rows[0] == [(1, "fc_output", "1.5\t"), (1, "fc_weight", "0.5\t"), (1, "fc_bias", "0.5\t")]
    assert rows[1] == [] and rows[2][0] == (3, "fc_output", "1.5\t")

    monitor = mx.mon.Monitor(1, lambda x: [x.mean(), x.sum(0)], "fc_(output|bias)", sort=True)
    monitor.install(executor)
    monitor.tic()
    executor.forward()
    with caplog.at_level(logging.INFO):
        monitor.toc_print()
    assert caplog.messages == [
        "Batch:       1 fc_bias                        0.5\t1.5\t",
        "Batch:       1 fc_output                      1.5\t[3. 3. 3.]\t",
    ]


def test_executors_share_arguments_and_buffers():
    graph, buffer = network(), {}
    first = graph.simple_bind(mx.cpu(), shared_arg_names=["fc_weight"], shared_buffer=buffer, data=(5, 4))
    sharing = {"shared_arg_names": ["fc_weight"], "shared_exec": first, "shared_buffer": buffer}
    second = graph.simple_bind(mx.cpu(), **sharing, data=(2, 4))
    assert second.arg_dict["fc_weight"] is first.arg_dict["fc_weight"] and "fc_weight" not in buffer
    assert second.grad_dict["fc_weight"] is first.grad_dict["fc_weight"]
    second.arg_dict["data"][:] = 1
    assert first.arg_dict["data"].sum(1).asnumpy().tolist() == [4, 4, 0, 0, 0]
    graph.simple_bind(mx.cpu(), **sharing, data=(6, 4))
    assert buffer["data"].shape == buffer["grad of data"].shape == (6, 4)
    with pytest.raises(mx.MXNetError, match=r"fc_weight must be float32 \(3, 7\)"):
        graph.simple_bind(mx.cpu(), **sharing, data=(2, 7))


def test_groups_have_their_contexts_and_absent_inputs_pass():
    with mx.AttrScope(ctx_group="far"):
        graph = sym.var("w") * 2
    executor = (graph + sym.var("x")).simple_bind(mx.cpu(), group2ctx={"far": mx.cpu(1)}, x=(2,), label=(2,))
    assert [array.context for array in executor.arg_arrays] == [mx.cpu(1), mx.cpu(0)]
    assert executor.forward(w=nd.ones(2), x=nd.ones(2))[0].asnumpy().tolist() == [3, 3]


def test_head_gradients_go_as_in_mxnet():
    x = sym.var("x")
    y = 2 * x
    executor = sym.Group([y, y, sym.MakeLoss(x)]).simple_bind(mx.cpu(), x=(1,))
    executor.forward(is_train=True)
    with pytest.warns(UserWarning, match="one value"):
        executor.backward([nd.array([1]), nd.array([10])])
    assert executor.grad_dict["x"].asscalar() == 21


def test_the_dicts_can_be_replaced_and_a_watched_executor_pickles():
    executor = bound(grad_req="null")
    executor.set_monitor_callback(lambda name, array: None)
    executor.arg_dict = dict(executor.arg_dict)
    assert list(pickle.loads(pickle.dumps(executor)).arg_dict) == executor.get_optimized_symbol().list_arguments()

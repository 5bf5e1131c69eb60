"""Training with Module, against NumPy and against its own loop."""

import copy
import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import assert_same
from hybrid import nd, sym
from module_helpers import (
    EPOCH,
    SETTINGS,
    X,
    Y,
    assert_params,
    batches,
    classifier,
    descended,
    fitted,
    probabilities,
    scores,
    start,
)

TWO = [mx.cpu(0), mx.cpu(1)]


class Looping(mx.mod.Module):
    """Since it has an `update` of its own, `fit` must call that."""

    updates = 0

    def update(self):
        self.updates += 1
        super().update()


def ready(module=None, size=4, **options):
    module = module or mx.mod.Module(classifier())
    module.bind([("data", (size, 4))], [("softmax_label", (size,))], **options)
    module.set_params(start(), {})
    return module


def batch(rows):
    return mx.io.DataBatch([nd.array(X[rows])], [nd.array(Y[rows])])


@pytest.mark.parametrize("options", [{}, {"context": TWO}, {"context": TWO, "work_load_list": [1, 3]}])
def test_fit_descends_as_numpy_does(options):
    assert_params(fitted(mx.mod.Module(classifier(), **options)), descended(EPOCH * 2))


def test_fit_runs_one_compiled_step_unless_a_subclass_wants_its_parts():
    plain, looping = mx.mod.Module(classifier()), Looping(classifier())
    assert_params(fitted(plain), fitted(looping))
    stored = [module._group.executors[0].grad_dict["fc_weight"].asnumpy().any() for module in (plain, looping)]
    assert stored == [False, True] and looping.updates == 6


@pytest.mark.parametrize("optimizer", ["adam", "nag"])
def test_the_compiled_step_has_every_loss_state_and_random_number_of_the_loop(optimizer):
    table = sym.Embedding(sym.var("softmax_label"), input_dim=5, output_dim=3, sparse_grad=True, name="table")
    hidden = sym.Dropout(sym.BatchNorm(scores(), fix_gamma=False, name="norm") * table, p=0.3)
    extra = sym.MakeLoss((hidden * sym.var("scale", shape=(1, 3), init=mx.init.One())).square(), grad_scale=0.5)
    label = table.get_children()[0]
    graph = sym.Group(
        [sym.SoftmaxOutput(hidden, label), sym.BlockGrad(hidden), extra, hidden.argmax(1).astype("int32")]
    )
    results = []
    for kind in mx.mod.Module, Looping:
        mx.random.seed(1)
        module = kind(graph, fixed_param_names=["fc_bias"])
        metric = mx.metric.Loss(output_names=module.output_names[2:3])
        settings = {"learning_rate": 0.05, "wd": 0.1}
        fitted(module, allow_missing=True, optimizer=optimizer, optimizer_params=settings, eval_metric=metric)
        args, states = module.get_params()
        results.append({**args, **states, "loss": metric.get()[1]})
    assert_params(*results)
    assert_same(results[0]["fc_bias"], start()["fc_bias"])


def test_batches_of_other_sizes_keep_the_bound_scale():
    module, parts = ready(), [slice(0, 7), slice(7, 9), slice(0, 4), slice(1, 8)]
    module.init_optimizer(optimizer_params=SETTINGS)
    for rows in parts:
        module.forward_backward(batch(rows))
        module.update()
    assert_params(module.get_params()[0], descended(parts))


def test_contexts_without_a_store_train_apart_and_are_averaged():
    found = fitted(mx.mod.Module(classifier(), context=TWO), num_epoch=1, kvstore=None)
    halves = [descended([slice(at + first, at + first + 2) for at in (0, 4, 8)]) for first in (0, 2)]
    assert_params(found, {name: (halves[0][name] + halves[1][name]) / 2 for name in found})


def test_gradients_that_accumulate_are_counted_once_on_several_contexts():
    results = []
    for context in TWO[:1], TWO:
        module = ready(mx.mod.Module(classifier(), context=context), grad_req="add")
        module.init_optimizer(optimizer_params=SETTINGS)
        for rows in EPOCH:
            module.forward_backward(batch(rows))
            module.update()
        results.append(module.get_params()[0])
    assert_params(*results)


def test_a_store_holds_the_trained_weights():
    store, pulled = mx.kv.create(), nd.zeros((3, 4))
    trained = fitted(mx.mod.Module(classifier()), kvstore=store)
    store.pull("fc_weight", pulled)
    assert_same(pulled, trained["fc_weight"])


def test_batches_come_in_the_order_of_the_bound_shapes():
    module = mx.mod.Module(sym.var("user") - sym.var("item"), ["user", "item"], None)
    data = mx.io.NDArrayIter({"user": X, "item": 3 * X}, batch_size=4)
    module.bind(data.provide_data, for_training=False)
    module.init_params()
    assert_same(module.predict(data), -2 * X)


def test_a_batch_that_names_its_arrays_is_taken_by_those_names():
    module = mx.mod.Module(sym.var("a") - sym.var("b"), ["a", "b"], None)
    module.bind([("a", (1,)), ("b", (1,))], for_training=False)
    module.init_params()
    for names, wanted in ("ba", -2), ("ab", 2):
        module.forward(mx.io.DataBatch([nd.array([3]), nd.array([1])], provide_data=[(x, (1,)) for x in names]))
        assert module.get_outputs()[0] == wanted


def test_an_update_after_the_compiled_step_needs_gradients():
    module = mx.mod.Module(classifier())
    fitted(module, num_epoch=1)
    with pytest.raises(mx.MXNetError, match="stored no gradients"):
        module.update()
    module.forward_backward(batch(EPOCH[0]))
    module.update()
    assert_params(module.get_params()[0], descended([*EPOCH, EPOCH[0]]))


def test_input_gradients_are_joined_over_contexts():
    module = mx.mod.Module(scores(), label_names=None, context=TWO)
    module.bind([("data", (5, 4))], inputs_need_grad=True)
    module.set_params(start(), {})
    module.forward(mx.io.DataBatch([nd.array(X[:5])]))
    module.backward([nd.array(X[:5, :3])])
    assert_same(module.get_input_grads()[0], X[:5, :3] @ start()["fc_weight"].asnumpy())
    assert [part.shape for part in module.get_input_grads(False)[0]] == [(2, 4), (3, 4)]
    module.forward([mx.io.DataBatch([nd.array(X[rows])]) for rows in (slice(0, 2), slice(2, 5))])
    assert module.get_outputs()[0].shape == (5, 3)


def test_a_resumed_run_and_a_copy_go_on_as_the_first(tmp_path):
    module = mx.mod.Module(classifier())
    fitted(module, num_epoch=1, epoch_end_callback=mx.callback.module_checkpoint(module, tmp_path / "m", 1, True))
    for resumed in mx.mod.Module.load(tmp_path / "m", 1, load_optimizer_states=True), copy.deepcopy(module):
        assert_params(fitted(resumed, begin_epoch=1), descended(EPOCH * 2))
    other = mx.mod.Module(sym.SoftmaxOutput(sym.FullyConnected(sym.var("data"), num_hidden=5), name="softmax"))
    fitted(other, arg_params=None, num_epoch=0)
    with pytest.raises(mx.MXNetError, match=r"m-0001\.states.*fits no parameter"):
        other.load_optimizer_states(tmp_path / "m-0001.states")


def test_set_params_takes_a_larger_checkpoint_but_no_misspelling():
    module = ready()
    module.set_params({**start(), "head_weight": nd.ones(2)}, {})
    with pytest.raises(ValueError, match="fc_wieght"):
        module.set_params({"fc_wieght": nd.zeros((3, 4))}, {}, allow_missing=True)
    with pytest.raises(mx.MXNetError, match="fc_bias"):
        module.set_params({"fc_weight": nd.zeros((3, 4)), "fc_bias": nd.zeros(9)}, {})
    module.init_params(None, {}, {}, allow_missing=True, force_init=True)
    assert_params(module.get_params()[0], start())


def test_each_step_out_of_order_says_what_is_missing():
    module = mx.mod.Module(classifier())
    with pytest.raises(mx.MXNetError, match="bind"):
        module.forward(batch(EPOCH[0]))
    with pytest.raises(mx.MXNetError, match="init_optimizer"):
        ready(module, for_training=False).update()
    with pytest.raises(mx.MXNetError, match="fit has no argument 'epochs'"):
        fitted(module, epochs=2)
    with pytest.raises(mx.MXNetError, match="force_rebind"):
        fitted(module)
    assert_params(fitted(module, force_rebind=True, force_init=True), descended(EPOCH * 2))
    with pytest.raises(ValueError, match="too small"):
        ready(mx.mod.Module(classifier(), context=TWO), size=1)


def test_callbacks_log_mxnets_lines(caplog, tmp_path):
    callbacks = [mx.callback.Speedometer(4, 2), mx.callback.ProgressBar(2, 4), mx.callback.log_train_metric(5)]
    with caplog.at_level(logging.INFO):
        saving = mx.callback.do_checkpoint(tmp_path / "m")
        module = mx.mod.Module(classifier())
        fitted(module, num_epoch=1, eval_data=batches(), batch_end_callback=callbacks, epoch_end_callback=saving)
    assert [re.sub(r"\d+\.\d+", "#", line) for line in caplog.messages] == [
        "[----] 0%\r",
        "Iter[0] Batch[0] Train-accuracy=#",
        "[==--] 50%\r",
        "Epoch[0] Batch [0-2]\tSpeed: # samples/sec\taccuracy=#",
        "[====] 100%\r",
        "Epoch[0] Train-accuracy=#",
        "Epoch[0] Time cost=#",
        f'Saved checkpoint to "{tmp_path}/m-0001.params"',
        "Epoch[0] Validation-accuracy=#",
    ]
    trained = descended(EPOCH)
    assert_params(mx.model.load_params(tmp_path / "m", 1)[0], trained)
    accuracy = np.mean(probabilities(X, *trained.values()).argmax(1) == Y)
    assert caplog.messages[-1].endswith(f"{accuracy:f}")


def test_a_monitor_sees_each_step_and_changes_nothing():
    seen = []
    monitor = mx.mon.Monitor(1, lambda x: seen.append(x.asnumpy()) or x.sum(), "softmax_output")
    assert_params(fitted(mx.mod.Module(classifier()), monitor=monitor), descended(EPOCH * 2))
    assert len(seen) == 6
    assert_same(seen[0], probabilities(X[:4]))


def test_a_fixed_gamma_is_saved_as_the_ones_that_were_used():
    module = mx.mod.Module(sym.SoftmaxOutput(sym.BatchNorm(scores(), name="norm"), name="softmax"))
    given = {**start(), "norm_gamma": nd.full(3, 5)}
    found = fitted(module, arg_params=given, allow_missing=True, optimizer_params={"learning_rate": 0.1})
    assert_same(found["norm_gamma"], np.ones(3))


def test_labels_keep_their_order_after_a_batch_without_any():
    module = mx.mod.Module(sym.var("data") + sym.var("a") - sym.var("b"), label_names=["b", "a"])
    module.bind([("data", (1,))], [("a", (1,)), ("b", (1,))], for_training=False)
    module.init_params()
    module.forward(mx.io.DataBatch([nd.zeros(2)]))
    module.forward(mx.io.DataBatch([nd.zeros(2)], [nd.ones(2), nd.zeros(2)]))
    assert_same(module.get_outputs()[0], [1, 1])


ON_TWO_RANKS = """
from module_helpers import *
store = mx.kv.create("dist_sync")
own = np.arange(12).reshape(3, 2, 2)[:, store.rank].ravel()
given = {name: array + store.rank for name, array in start().items()}
found = fitted(mx.mod.Module(classifier()), mx.io.NDArrayIter(X[own], Y[own], 2), kvstore=store, arg_params=given)
assert_params(found, descended(EPOCH * 2))
"""


def test_two_ranks_train_as_one_on_the_joined_batches():
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", ON_TWO_RANKS]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr

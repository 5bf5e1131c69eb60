"""Buckets, chains of modules, and FeedForward."""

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


def averaging(length):
    """The classifier on the mean of a sequence. Short ones list their parameters in another order."""
    weight, bias, mean = sym.var("fc_weight", shape=(3, 4)), sym.var("fc_bias", shape=(3,)), sym.var("data").mean(1)
    product = sym.FullyConnected(mean, weight, num_hidden=3, no_bias=True)
    total = sym.broadcast_add(*[product, bias][:: 1 if length == 3 else -1])
    return sym.SoftmaxOutput(total, name="softmax"), ["data"], ["softmax_label"]


class Sequences(list):
    default_bucket_key, provide_data, provide_label = 3, (("data", (4, 3, 4)),), (("softmax_label", (4,)),)

    def __init__(self):
        for rows, length in zip(EPOCH, (2, 3, 1), strict=True):
            data, label = nd.array(np.repeat(X[rows, None], length, 1)), nd.array(Y[rows])
            self.append(mx.io.DataBatch([data], [label], 0, None, length, [("data", data.shape)], self.provide_label))

    def reset(self):
        pass


def test_buckets_share_parameters_and_states_by_name(tmp_path):
    module, trained = mx.mod.BucketingModule(averaging, 3), descended(EPOCH * 2)
    assert_params(fitted(module, Sequences()), trained)
    module.save_checkpoint(tmp_path / "m", 2)
    loaded = mx.mod.BucketingModule.load(tmp_path / "m", 2, averaging, 3)
    loaded.bind(Sequences.provide_data, for_training=False)
    assert_same(loaded.predict(Sequences()), probabilities(X, *trained.values()))


def test_a_bucket_with_parameters_of_its_own_is_refused():
    module = mx.mod.BucketingModule(lambda key: (sym.var("data") * sym.var(f"w{key}", shape=2), ["data"], None), 1)
    module.bind([("data", (2,))])
    with pytest.raises(mx.MXNetError, match=r"bucket 2 .* w2"):
        module.switch_bucket(2, [("data", (2,))])


def error_of(logits, labels):
    return logits.softmax() - labels.one_hot(3)


@pytest.mark.parametrize("in_python", [False, True])
def test_a_chain_trains_as_one_graph(in_python):
    head = sym.SoftmaxOutput(sym.var("data"), name="softmax")
    loss = mx.mod.PythonLossModule(grad_func=error_of) if in_python else mx.mod.Module(head)
    chain = mx.mod.SequentialModule().add(mx.mod.Module(scores(), label_names=None))
    chain.add(loss, take_labels=True, auto_wiring=True)
    assert_params(fitted(chain), descended(EPOCH * 2))
    assert chain.predict(batches()).shape == (12, 3)


@pytest.mark.parametrize(("epoch_size", "steps"), [(None, 6), (2, 4), (4, 8)])
def test_feed_forward_counts_epochs_in_passes_or_batches(epoch_size, steps):
    seen = []
    options = {"num_epoch": 2, "epoch_size": epoch_size, "arg_params": start(), **SETTINGS}
    model = mx.model.FeedForward.create(classifier(), batches(), batch_end_callback=seen.append, **options)
    assert_params(model.arg_params, descended((EPOCH * 3)[:steps]))
    assert [event.nbatch for event in seen] == [*range(1, steps // 2 + 1)] * 2


def test_feed_forward_takes_and_gives_numpys_arrays(tmp_path):
    model = mx.model.FeedForward(classifier(), num_epoch=1, arg_params=start(), **SETTINGS)
    model.fit(X, Y[:, None], eval_data=(X, Y))
    model.save(tmp_path / "m")
    loaded = mx.model.FeedForward.load(tmp_path / "m", 1, numpy_batch_size=5)
    wanted = probabilities(X, *descended([slice(0, 12)], 12).values())
    assert_same(loaded.predict(X), wanted)
    assert_same(loaded.predict(batches(5), return_data=True)[1], X)
    assert loaded.score(batches()) == pytest.approx(np.mean(wanted.argmax(1) == Y))

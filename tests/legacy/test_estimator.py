"""`gluon.contrib.estimator`, against a loop written out and the lines and files of MXNet 1.9.1."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import gluon
from hybrid.gluon.contrib import estimator as est

pytestmark = pytest.mark.usefixtures("compiles")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


def estimator(context=None, hybridize=False, **options):
    net = gluon.nn.Dense(3, in_units=4)
    net.initialize(mx.init.Constant(mx.nd.array(np.random.RandomState(0).randn(3, 4))), ctx=context)
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.3, "momentum": 0.5})
    loss = gluon.loss.SoftmaxCrossEntropyLoss(prefix="xent_")
    return est.Estimator(net, loss, trainer=trainer, context=context, **options)


def loader(count=10, seed=1):
    draw = np.random.RandomState(seed)
    samples = gluon.data.ArrayDataset(draw.randn(count, 4).astype("f"), draw.randint(0, 3, count).astype("f"))
    return gluon.data.DataLoader(samples, batch_size=4)


def weight(fitted):
    return fitted.net.weight.list_data()[0].asnumpy()


def lines(capsys):
    return re.sub(r"[\d.]+s\b", "T", capsys.readouterr().out).splitlines()


def stems(folder):
    return sorted(path.stem for path in Path(folder).glob("*.params"))


@pytest.mark.parametrize("context", [None, [mx.cpu(0), mx.cpu(1)]])
def test_fit_is_the_usual_loop(context):
    fitted, twin = estimator(context), estimator()
    fitted.fit(loader(11), batches=4)
    for data, label in [*loader(11), *loader(11)][:4]:
        with mx.autograd.record():
            loss = twin.loss(twin.net(data), label)
        loss.backward()
        twin.trainer.step(len(data))
    assert_allclose(weight(fitted), weight(twin), atol=1e-6)


def test_the_log_is_mxnets(capsys):
    fitted = estimator()
    fitted.fit(loader(), loader(6, 2), epochs=1, event_handlers=est.LoggingHandler(2, fitted.train_metrics))
    scores = "training accuracy: 0.7000, training xent: 0.9105"
    assert lines(capsys) == [
        "Training begin: using optimizer SGD with current learning rate 0.3000 ",
        "Train for 1 epochs.",
        "[Epoch 0] Begin, current learning rate: 0.3000",
        "[Epoch 0][Batch 0][Samples 4] time/interval: T training accuracy: 0.7500, training xent: 0.9388",
        f"[Epoch 0][Batch 2][Samples 10] time/interval: T {scores}",
        "Validation Begin",
        "[Epoch 0] Finished in T, validation accuracy: 0.5000, validation xent: 1.5671",
        f"[Epoch 0] Finished in T, {scores}",
        f"Train finished using total T with 1 epochs. {scores}",
    ]


class Watcher(est.BatchEnd):
    def __init__(self, seen, priority):
        self.seen, self.priority = seen, priority

    def batch_end(self, estimator, **details):
        self.seen.append((self.priority, estimator.trainer.optimizer.num_update, estimator.train_metrics[0].num_inst))


def test_handlers_run_by_priority_around_the_defaults():
    seen = []
    handlers = [Watcher(seen, priority) for priority in (0, -3000, -1500)]
    estimator().fit(loader(), batches=1, event_handlers=handlers)
    assert seen == [(-3000, 0, 0), (-1500, 1, 0), (0, 1, 4)]
    assert len(handlers) == 3


def test_validation_and_stopping_follow_their_own_counts():
    fitted, steps = estimator(), []
    validation = est.ValidationHandler(None, lambda **_: steps.append(fitted.trainer.optimizer.num_update), 2, 4)
    fitted.fit(loader(), epochs=9, event_handlers=[validation, est.StoppingHandler(max_epoch=3)])
    assert (steps, fitted.trainer.optimizer.num_update) == ([4, 6, 8], 9)


@pytest.mark.parametrize(
    ("options", "epoch"),
    [
        ({"mode": "max"}, 2),
        ({"mode": "max", "baseline": 0.9, "patience": 1}, 0),
        ({"mode": "min", "patience": 1}, 1),
        ({"mode": "max", "min_delta": 0.05, "patience": 3}, 4),
    ],
)
def test_early_stopping_stops_where_mxnets_does(options, epoch):
    fitted = estimator()
    stopper = est.EarlyStoppingHandler(fitted.train_metrics[0], **options)
    fitted.fit(loader(), epochs=9, event_handlers=stopper)
    assert (stopper.stopped_epoch, fitted.trainer.optimizer.num_update) == (epoch, 3 * epoch + 3)


def test_checkpoints_keep_the_last_the_best_and_the_graph():
    fitted = estimator(hybridize=True)
    options = {"save_best": True, "mode": "min", "max_checkpoints": 3, "batch_period": 2}
    fitted.fit(loader(), epochs=2, event_handlers=est.CheckpointHandler("a/b", "m", fitted.train_metrics[1], **options))
    assert stems("a/b") == ["m-best", "m-epoch1batch3", "m-epoch1batch5", "m-epoch1batch6"]
    assert len(list(Path("a/b").iterdir())) == 9
    assert_array_equal(mx.nd.load("a/b/m-best.params")["weight"].asnumpy(), weight(fitted))
    assert mx.sym.load("a/b/m-symbol.json").list_arguments()[0] == "data"


@pytest.mark.parametrize(
    ("unit", "counts", "periods", "last"),
    [
        ("epochs", (2, 4), {}, "model-epoch3batch12"),
        ("batches", (3, 6), {}, "model-epoch1batch6"),
        ("batches", (3, 6), {"epoch_period": None, "batch_period": 3}, "model-epoch1batch5"),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(unit, counts, periods, last):
    for count in counts:
        resumed, handler = estimator(), est.CheckpointHandler("saved", resume_from_checkpoint=True, **periods)
        resumed.fit(loader(), event_handlers=handler, **{unit: count})
        Path("saved/model-epoch9batch99.params").touch()  # of a run that died while it saved
    straight = estimator()
    straight.fit(loader(), **{unit: counts[1]})
    assert_array_equal(weight(resumed), weight(straight))
    assert handler.saved_checkpoints[-1] == last
    with pytest.raises(ValueError, match=f"has had all {counts[1]} {unit}"):
        estimator().fit(loader(), event_handlers=handler, **{unit: counts[1]})


def test_a_damaged_checkpoint_changes_nothing():
    estimator().fit(loader(), epochs=1, event_handlers=est.CheckpointHandler("saved"))
    Path("saved/model-epoch0batch3.states").write_bytes(b"damaged")
    fresh = estimator()
    with pytest.raises(mx.MXNetError, match=r"batch3\.states"):
        fresh.fit(loader(), epochs=2, event_handlers=est.CheckpointHandler("saved", resume_from_checkpoint=True))
    assert_array_equal(weight(fresh), weight(estimator()))


def test_defaults_initialize_a_deferred_net_which_can_resume():
    for epochs in 1, 2:
        with pytest.warns(UserWarning, match="SGD"):
            fitted = est.Estimator(gluon.nn.Dense(1), gluon.loss.L2Loss(), initializer=mx.init.Constant(7))
        fitted.fit(loader(), epochs=epochs, event_handlers=est.CheckpointHandler("saved", resume_from_checkpoint=True))
    assert [metric.name for metric in fitted.val_metrics] == ["validation l2loss"]
    assert fitted.trainer.optimizer.num_update == 6 and abs(weight(fitted) - 7).max() < 0.2


def test_evaluation_has_its_own_net_loss_and_metrics():
    other = gluon.nn.Lambda(lambda x: x[:, :1] * 0)
    fitted = estimator(val_net=other, val_loss=gluon.loss.L1Loss(), val_metrics=mx.metric.Loss())
    fitted.evaluate(loader())
    assert fitted.val_metrics[0].get() == ("validation loss", pytest.approx(np.mean([y for _, y in loader()._dataset])))


def test_a_metric_given_twice_keeps_two_scores():
    both = mx.metric.CompositeEvalMetric(["acc"])
    fitted = estimator(train_metrics=both, val_metrics=both)
    fitted.fit(loader(), loader(6, 2), epochs=1)
    scores = [metric.get() for metric in fitted.train_metrics + fitted.val_metrics]
    assert scores == [("training accuracy", 0.7), ("validation accuracy", 0.5)]


def test_a_doubtful_monitor_gets_warnings():
    with pytest.warns(UserWarning, match="higher loss counts as better"):
        stopper = est.EarlyStoppingHandler(mx.metric.Loss())
    with pytest.warns(RuntimeWarning, match="NaN"):
        estimator().fit(loader(), epochs=1, event_handlers=stopper)


@pytest.mark.parametrize(
    ("use", "word"),
    [
        (lambda: estimator().fit(loader()), "either epochs or batches"),
        (lambda: estimator().fit(loader(), epochs=-1), "epochs"),
        (lambda: estimator().fit(loader(0), batches=1), "no batches"),
        (lambda: estimator().fit([1], epochs=1), "train_data"),
        (lambda: estimator().fit(loader(), epochs=1, event_handlers=[print]), "event_handlers"),
        (lambda: estimator().evaluate(loader(), 0, est.LoggingHandler(metrics=mx.metric.MAE())), "nothing updates"),
        (lambda: estimator(train_metrics="acc"), "train_metrics"),
        (lambda: estimator(batch_processor=object()), "fit_batch"),
        (lambda: est.CheckpointHandler("saved", save_best=True), "monitor"),
        (lambda: est.EarlyStoppingHandler(mx.metric.Loss(), mode="low"), "mode"),
        (lambda: est.LoggingHandler("batch"), "log_interval"),
    ],
)
def test_bad_arguments_are_named(use, word):
    with pytest.raises(ValueError, match=word):
        use()

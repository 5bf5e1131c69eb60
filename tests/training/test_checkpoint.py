import pickle
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from hybrid import checkpoint, gluon
from hybrid._array import trees
from training_helpers import assert_close, batch, make_net, train, weights

SAMPLE = Path(__file__).with_name("format1.checkpoint")
EVERY_FORMAT = pytest.mark.parametrize("sample", [SAMPLE, SAMPLE.with_stem("format2")], ids=["1", "2"])


def start(seed=0, name="adam", schedule=True):
    net = make_net(seed, noisy=True)
    options = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.001)} if schedule else {}
    return net, gluon.Trainer(net.collect_params(), name, options)


def draws():
    return random.random(), np.random.rand(), mx.nd.random.uniform(shape=1).asscalar()


@pytest.mark.parametrize("name", ["adam", "nadam", "sgld"])
def test_a_resumed_run_is_bit_identical(tmp_path, name):
    net, trainer = start(name=name)
    train(net, trainer, range(3))
    checkpoint.save(tmp_path / "é", net=net, trainer=trainer, epoch=3)
    expected = train(net, trainer, range(3, 6)).tolist(), draws()
    net, trainer = start(seed=1, name=name, schedule=False)
    assert checkpoint.load(tmp_path / "é", net=net, trainer=trainer) == {"epoch": 3}
    assert (train(net, trainer, range(3, 6)).tolist(), draws()) == expected


RUN = """
import os, sys
from training_helpers import *
path, last = sys.argv[1], int(sys.argv[2])
net = make_net(noisy=True)
trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
step = gluon.TrainStep(net, gluon.loss.L2Loss(), trainer)
for done in range(mx.checkpoint.load(path, net, trainer)["done"] if os.path.exists(path) else 0, 6):
    step(*batch(np.random.randint(1000)))
    if done == last:
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
    mx.checkpoint.save(path, net, trainer, done=done + 1)
"""


def test_a_run_that_is_killed_while_saving_ends_with_the_same_weights(tmp_path):
    def run(name, last):
        command = [sys.executable, "-c", RUN, tmp_path / name, str(last)]
        return subprocess.run(command, cwd=Path(__file__).parents[1]).returncode

    assert [run("whole", -1), run("killed", 3)] == [0, -signal.SIGKILL]
    assert checkpoint.load(tmp_path / "killed") == {"done": 3}
    assert run("killed", -1) == 0
    whole, resumed = (trees.contents(tmp_path / name).arrays for name in ("whole", "killed"))
    np.testing.assert_equal(resumed, whole)


def test_states_follow_their_parameters_when_prefixes_sort_differently(tmp_path):
    def build(*prefixes):
        net = gluon.nn.HybridSequential()
        net.add(*(gluon.nn.Dense(units, prefix=prefix) for units, prefix in zip((4, 3), prefixes, strict=True)))
        net.initialize()
        return net, gluon.Trainer(net.collect_params(), "adam")

    net, trainer = build("dense9_", "dense10_")
    train(net, trainer, [0])
    net.save_parameters(tmp_path / "params")
    trainer.save_states(tmp_path / "states")
    other, other_trainer = build("dense11_", "dense12_")
    other.load_parameters(tmp_path / "params")
    other_trainer.load_states(tmp_path / "states")
    assert (train(other, other_trainer, [1]) == train(net, trainer, [1])).all()


def test_extra_values_keep_their_types(tmp_path):
    extra = {"a": (1, [2.5, None], {3: "é\x1b"}), "b": b"\0", "c": np.float32(0.1), "d": float("inf"), "e": 2**70}
    checkpoint.save(tmp_path / "c", array=mx.nd.ones(2), table=np.eye(2, dtype="uint16").T, **extra)
    loaded = checkpoint.load(tmp_path / "c")
    assert loaded.pop("array").asnumpy().tolist() == [1, 1]
    assert repr(loaded.pop("table")) == repr(np.eye(2, dtype="uint16"))
    assert repr(loaded) == repr(extra)
    with pytest.raises(TypeError, match="extra/log/0 is a object"):
        checkpoint.save(tmp_path / "c", log=[object()])
    assert "a" in checkpoint.load(tmp_path / "c")


@EVERY_FORMAT
def test_every_format_still_loads(sample):
    net, trainer = start(seed=5, schedule=False)
    extra = checkpoint.load(sample, net=net, trainer=trainer)
    assert f"format{trees.contents(sample).version}" == sample.stem
    assert (extra["epoch"], trainer.learning_rate) == (3, 0.0005)
    assert_close(net(batch(0)[0]).asnumpy(), extra["outputs"])
    assert trees.contents(sample).arrays["net/0.weight"].shape == (4, 5)
    assert_close(train(net, trainer, [3]), extra["resumed"])


@EVERY_FORMAT
def test_trainer_states_of_every_format_still_load(sample):
    net, trainer = start(seed=5, schedule=False)
    extra = checkpoint.load(sample, net=net)
    trainer.load_states(sample.with_suffix(".states"))
    assert_close(train(net, trainer, [3]), extra["resumed"])


def test_the_versions_in_a_file_of_format_2_still_find_their_owner():
    net, trainer = start()
    checkpoint.load(SAMPLE.with_stem("format2"), net=net, trainer=trainer)
    net.hybridize()
    assert "data_0 = 2 (tuned for 11)" in mx.explain(net, batch(0, 2)[0], view="ir")


def test_a_failed_load_changes_nothing():
    net, trainer = start(name="sgd")
    before, state = train(net, trainer, [0]), random.getstate()
    with pytest.raises(mx.MXNetError, match="saved with Adam"):
        checkpoint.load(SAMPLE, net=net, trainer=trainer)
    assert (weights(net) == before).all()
    assert (trainer.optimizer.num_update, random.getstate()) == (1, state)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data[:8] + b"\3" + data[9:], "format 3"),
        (lambda data: b"<!DOCTYPE html>", "HTML"),
        (lambda data: pickle.dumps({}), "pickle"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, damage, message):
    (tmp_path / "bad").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(mx.MXNetError, match=f"bad: .*{message}"):
        checkpoint.load(tmp_path / "bad")

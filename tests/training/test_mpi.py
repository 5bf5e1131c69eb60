"""Two ranks on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hybrid import gluon
from hybrid.gluon import _mpi
from training_helpers import assert_close, batch, make_net, train

START = """
import sys
from mpi4py import MPI
from training_helpers import *
rank = MPI.COMM_WORLD.rank
def start(kvstore):
    net = make_net(seed=rank)
    return net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}, kvstore=kvstore)
"""
TRAIN = """
import hybrid_runtime
results = {}
for way, kvstore, cut in ("loop", "mpi", 3), ("step", "dist_sync", 3), ("uneven", "mpi", 2):
    net, trainer = start(kvstore)
    step = gluon.TrainStep(net, gluon.loss.L2Loss(), trainer)
    for seed in range(3):
        data, label = (array[cut:] if rank else array[:cut] for array in batch(seed))
        if way == "step":
            step(data, label)
        else:
            backward(net, data, label)
            trainer.step(len(data))
    results[way] = weights(net)
np.savez(f"{sys.argv[1]}/{rank}.npz", threads=hybrid_runtime.num_threads(), **results)
"""


def launch(script, *arguments):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", START + script, *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    folder = Path(__file__).parents[1]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=100)


def test_two_ranks_reach_the_weights_of_one_on_the_joined_batch(tmp_path):
    finished = launch(TRAIN, tmp_path)
    assert finished.returncode == 0, finished.stderr
    net = make_net(seed=0)
    net(batch(0)[0])
    expected = train(net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}), range(3))
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    for way in "loop", "step", "uneven":
        assert_close(first[way], expected)
        assert (first[way] == second[way]).all()
    assert first["threads"] + second["threads"] <= max(2, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(("fault", "message"), [("raise KeyError('lost')", "lost"), ("sys.exit()", "has exited")])
def test_the_job_ends_when_one_rank_does(fault, message):
    finished = launch(
        f"net, trainer = start('mpi')\ntrain(net, trainer, [0])\nif rank: {fault}\ntrain(net, trainer, [1])"
    )
    assert finished.returncode != 0
    assert message in finished.stderr


def test_buckets_hold_one_dtype_and_a_bounded_size():
    half = _mpi.BUCKET_BYTES // 8
    arrays = [
        np.empty(size, dtype) for size, dtype in [(half, "f4"), (half, "f4"), (1, "f4"), (1, "f8"), (2 * half, "f8")]
    ]
    assert [len(bucket) for bucket in _mpi.buckets(arrays)] == [2, 1, 1, 1]

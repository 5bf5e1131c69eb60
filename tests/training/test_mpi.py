"""Two ranks on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hybrid import gluon
from hybrid.kvstore import _mpi
from training_helpers import assert_close, batch, make_net, train

START = """
import contextlib, os, signal, sys, time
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


def launch(script, *arguments, options=()):
    python = [sys.executable, *options, "-c", START + script, *arguments]
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", *python]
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


CLIPPED = """
for way in "loop", "step":
    net, trainer = start("mpi")
    trainer.clip_global_norm = 0.1
    step = gluon.TrainStep(net, gluon.loss.L2Loss(), trainer)
    alone = make_net(seed=0)
    alone(batch(0)[0])
    net(batch(0)[0])
    for ours, theirs in zip(alone.collect_params().values(), net.collect_params().values()):
        ours.set_data(theirs.data())
    joined = gluon.Trainer(alone.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}, clip_global_norm=0.1)
    for seed in range(3):
        data, label = (array[2:] if rank else array[:2] for array in batch(seed))
        step(data, label) if way == "step" else (backward(net, data, label), trainer.step(len(data)))
    assert_close(weights(net), train(alone, joined, range(3)))
    assert_close(trainer.grad_norm, joined.grad_norm)
"""


def test_the_norm_that_is_clipped_is_that_of_the_joined_batch():
    finished = launch(CLIPPED)
    assert finished.returncode == 0, finished.stderr


SPARSE = """
indices = [[1, 4, 4], [4, 6, 0]], [[2, 2, 2], [1, 3, 3]]
results = []
for way, kvstore in ("loop", None), ("loop", "mpi"), ("step", "mpi"):
    layer = nn.Embedding(8, 2, sparse_grad=True)
    layer.initialize(mx.init.One())
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"momentum": 0.9, "wd": 1}, kvstore=kvstore)
    step = gluon.TrainStep(layer, lambda found, index: found * index.expand_dims(1), trainer)
    for shares in indices:
        index = mx.nd.array(shares[rank] if kvstore else shares[0] + shares[1])
        if way == "step":
            step(index, index)
        else:
            with mx.autograd.record():
                loss = layer(index) * index.expand_dims(1)
            loss.backward()
            trainer.step(len(index))
    results.append(weights(layer))
    assert_close(results[-1], results[0])
assert np.flatnonzero(results[0][::2] == 1).tolist() == [5, 7]
"""


def test_each_rank_updates_the_rows_that_any_rank_used():
    finished = launch(SPARSE)
    assert finished.returncode == 0, finished.stderr


IN_PIECES = """
from hybrid.kvstore import _mpi
_mpi.BUCKET_BYTES = 40
ranks = _mpi.join()
class Narrow:
    world = ranks._world
    def __getattr__(self, name):
        return getattr(self.world, name)
    def Bcast(self, message):
        assert message.nbytes <= 40
        self.world.Bcast(message)
    def Allreduce(self, place, message):
        assert message.size <= 20
        self.world.Allreduce(place, message)
ranks._world = Narrow()
parameters, values = [], []
for dtype in "float16", "float32", "float64":
    for shape in (3,), (2,), (20,), (7, 9), (1,):
        parameters.append(gluon.Parameter(f"p{len(values)}", shape=shape, dtype=dtype))
        values.append(np.arange(np.prod(shape), dtype=dtype).reshape(shape) + len(values))
        parameters[-1].initialize()
        parameters[-1].set_data(mx.nd.array(values[-1] + rank, dtype=dtype))
trainer = gluon.Trainer(parameters, "sgd", kvstore="mpi")
for parameter, value in zip(parameters, values):
    np.testing.assert_array_equal(parameter.data().asnumpy(), value)
    parameter.grad()[:] = value * (1 + 2 * rank)
    parameter.data()._fresh_grad = True
trainer.allreduce_grads()
for parameter, value in zip(parameters, values):
    np.testing.assert_array_equal(parameter.grad().asnumpy(), 2 * value)
"""


def test_weights_and_gradients_go_in_pieces():
    finished = launch(IN_PIECES)
    assert finished.returncode == 0, finished.stderr


def test_buckets_hold_one_dtype_and_a_bounded_size():
    half = _mpi.BUCKET_BYTES // 8
    sizes = [(half, "f4"), (half, "f4"), (1, "f4"), (1, "f8"), (2 * half + 1, "f8"), (0, "f8"), (2, "f8")]
    lengths = [list(map(len, bucket)) for bucket in _mpi.buckets([np.empty(*size) for size in sizes])]
    assert lengths == [[half, half], [1], [1], [half], [half], [1, 2]]


def test_ranks_divide_the_cpus_that_the_runtime_counted():
    script = (
        "import hybrid_runtime as runtime\nruntime.set_num_threads(6)\nos.sched_getaffinity = lambda _: {*range(64)}"
    )
    finished = launch(f"{script}\nstart('mpi')\nassert runtime.num_threads() == 3")
    assert finished.returncode == 0, finished.stderr


# Both ranks have taken a step, and have forked workers that are still alive.
UNDER_WAY = """
from hybrid.kvstore import _attendance
_attendance.GRACE_SECONDS = 0.5
loader = gluon.data.DataLoader(list(range(99)), 1, num_workers=2)
next(batches := iter(loader))
net, trainer = start("mpi")
train(net, trainer, [0])
def step():
    train(net, trainer, [1])
def persist():
    while True:
        with contextlib.suppress(mx.MXNetError):
            step()
def interrupt_step():
    mx.kv._mpi.buckets = lambda _: sys.exit()
    step()
barrier = MPI.COMM_WORLD.Barrier
"""


@pytest.mark.parametrize(
    ("leaver", "other", "message"),
    [
        ("raise KeyError('lost')", "step()", "lost"),
        ("sys.excepthook = print; raise KeyError", "barrier()", "rank 1 has exited with status 1"),
        ("sys.exit()", "step()", "rank 1 has exited"),
        ("pass", "persist()", "rank 1 has exited while others were still training"),
        ("MPI.Finalize()", "step()", "rank 1 has exited"),
        ("sys.exit(3)", "barrier()", "rank 1 has exited with status 3"),
        ("interrupt_step()", "step()", "rank 1 has exited in the middle of an exchange"),
        ("os._exit(0)", "step()", ""),
        ("signal.raise_signal(signal.SIGINT)", "step()", "KeyboardInterrupt"),
        ("signal.raise_signal(signal.SIGKILL)", "step()", ""),
    ],
)
def test_the_job_ends_when_one_rank_does(leaver, other, message):
    finished = launch(f"{UNDER_WAY}\nif rank: {leaver}\nelse: {other}\nif not rank: print('went on')")
    assert "went on" not in finished.stdout
    assert message in finished.stderr
    # The launcher chooses the status of a job whose rank vanished with 0.
    assert finished.returncode != 0 or leaver == "os._exit(0)"


def test_mpi4py_still_ends_the_job_on_any_failing_exit():
    finished = launch(f"{UNDER_WAY}\nif rank: raise SystemExit(3)\nbarrier()", options=["-m", "mpi4py"])
    assert finished.returncode != 0
    assert "rank 1 has exited with status 3" in finished.stderr


def test_ranks_that_catch_their_errors_get_to_report_them():
    script = """
_attendance.GRACE_SECONDS = 1000
try:
    1 / 0 if rank else step()
except Exception as error:
    print(type(error).__name__)
    sys.exit(4)
"""
    finished = launch(UNDER_WAY + script)
    assert finished.returncode == 4
    assert "ZeroDivisionError" in finished.stdout and "MXNetError" in finished.stdout


@pytest.mark.parametrize("ending", ["pass", "sys.exit(0)", "MPI.Finalize()"])
def test_one_rank_may_go_on_alone_after_training(ending):
    script = f"""
with contextlib.suppress(SystemExit):
    sys.exit(1)
if rank:
    {ending}
else:
    time.sleep(3 * _attendance.GRACE_SECONDS)
    print(len(list(loader)))
"""
    finished = launch(UNDER_WAY + script)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "99\n", "")

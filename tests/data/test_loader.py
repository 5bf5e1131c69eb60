import os
import signal
import time

import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon import data
from hybrid.gluon.data.vision import transforms as t


def read(dataset, size=3, **options):
    return [batch.asnumpy().tolist() for batch in data.DataLoader(dataset, size, **options)]


def test_the_seed_decides_everything_whoever_loads():
    noisy = data.SimpleDataset(range(12)).transform(lambda n: n + mx._exec.rng.generator().random())
    runs = []
    for options in {}, {"num_workers": 2}, {"num_workers": 3, "thread_pool": True}:
        mx.random.seed(1)
        runs.append([read(noisy, shuffle=True, **options) for _ in range(2)])
    assert runs[0] == runs[1] == runs[2]
    assert len(set(np.ravel(runs[0]) % 1)) == 24


def test_a_dead_worker_is_reported_while_another_is_busy():
    fatal = data.SimpleDataset(range(2)).transform(
        lambda n: os.kill(os.getpid(), signal.SIGKILL) if n else time.sleep(99)
    )
    with pytest.raises(RuntimeError, match="signal 9"):
        read(fatal, 1, num_workers=2, timeout=20)


def test_errors_cross_from_workers_and_an_abandoned_epoch_is_harmless():
    with pytest.raises(ZeroDivisionError):
        read(data.SimpleDataset(range(4)).transform(lambda n: 1 / n), num_workers=1)
    loader = data.DataLoader(range(4), 2, num_workers=2)
    next(iter(loader))
    assert [batch.asnumpy().tolist() for batch in loader] == [[0, 1], [2, 3]]


def test_shards_are_equal_and_cover_the_data():
    samplers = [data.ShardSampler(10, 3, rank) for rank in range(3)]
    first, second = (np.array([list(sampler) for sampler in samplers]) for _ in range(2))
    assert set(first.flat) == set(range(10)) and (first != second).any()
    stream = data.IterableDataset(lambda: range(7), shuffle_buffer=4).transform(lambda n: -n)
    assert [sorted(read(stream.shard(2, rank), num_workers=1)[0]) for rank in (0, 1)] == [[-4, -2, 0], [-5, -3, -1]]


@pytest.mark.parametrize("steps", [lambda: [t.Pad((1, 2))], lambda: [t.ToTensor(), t.Normalize(0.1, 0.3), t.Pad(2)]])
def test_whole_batches_equal_stacked_samples(steps):
    images = mx.nd.array(np.random.default_rng(0).integers(256, size=(5, 6, 7, 1)), dtype="uint8")
    dataset = data.ArrayDataset(images).transform_first(t.Compose(steps()))
    assert dataset._read_batch([0]) is not None
    assert read(dataset, 5) == [[dataset[n].asnumpy().tolist() for n in range(5)]]

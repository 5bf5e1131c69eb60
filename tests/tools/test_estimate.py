"""The model behind `profile --threads`, on made-up measurements."""

from types import SimpleNamespace

import pytest

import hybrid as mx
from hybrid._inspect.estimate import estimate_kernel


def work(tasks, threads, seconds, count=1):
    return SimpleNamespace(tasks=tasks, threads=threads, seconds=seconds, count=count)


@pytest.mark.parametrize(
    ("shared", "threads", "used", "seconds"),
    [
        ([], 64, 1, 100),
        ([work(100, 1, 100)], 64, 1, 100),
        ([work(100, 50, 100)], 1, 1, 100),
        ([work(100, 50, 100)], 2, 2, 50 + 1),
        ([work(100, 10, 100)], 64, 10, 10 + 2),  # limited by its worth
        ([work(20, 20, 100)], 18, 18, 10 + 3),  # two threads have two tasks
        ([work(1, 1, 15, count=7), work(8, 2, 80, count=7)], 64, 2, 5 + 15 + 40 + 7),  # a loop
    ],
)
def test_a_step_takes_its_longest_share_and_a_barrier(shared, threads, used, seconds):
    estimate = estimate_kernel("step", (), 100, shared, threads, barrier=1)
    assert (estimate.threads, estimate.one_thread_seconds, estimate.seconds) == (used, 100, pytest.approx(seconds))


def test_a_block_is_estimated_only_on_request():
    net, data = mx.gluon.nn.Dense(512, in_units=512), mx.nd.ones((256, 512))
    net.initialize()
    assert mx.profile(net, data, repeats=1).estimate is None
    estimate = mx.profile(net, data, repeats=1, threads=4).estimate
    assert max(kernel.threads for kernel in estimate.kernels) == 4 and estimate.speedup <= 4
    with pytest.raises(ValueError, match="threads must be a whole number"):
        mx.profile(net, data, threads=2.5)

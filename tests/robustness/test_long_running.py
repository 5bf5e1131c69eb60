"""What a server or a notebook needs. Tests that measure memory, fork or take signals get a process of their own."""

import contextlib
import copy
import gc
import itertools
import logging
import os
import pickle
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graph_helpers import Function, assert_same, chain, dense, sample
from hybrid import autograd, gluon, nd
from hybrid._array import storage
from hybrid.gluon import nn
from hybrid_ir import forks


def apart(body):
    def test():
        script = f"import runpy; runpy.run_path({__file__!r})[{body.__name__!r}].body()"
        options = {"cwd": Path(__file__).parents[1], "env": os.environ | {"HYBRID_NUM_THREADS": "2"}, "timeout": 600}
        finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
        assert finished.returncode == 0, finished.stderr

    test.body = body
    return test


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def code_megabytes():
    """Executable memory that belongs to no file."""
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [row[0].split("-") for row in rows if "x" in row[1] and len(row) == 5]
    return sum(int(end, 16) - int(start, 16) for start, end in spans) / 2**20


def make(width=8):
    net = chain(dense(sample(width, width)), nn.Activation("tanh"))
    net.hybridize()
    return net


def by_numpy(x):
    return np.tanh(x.asnumpy() @ sample(x.shape[1], x.shape[1]).asnumpy().T)


@apart
def test_memory_levels_off_over_a_thousand_shapes():
    net = Function(lambda F, x: x + 1)
    net.hybridize(dynamic=False)

    def run(sizes):
        for size in sizes:
            assert net(nd.array(np.ones((size, 1000), "float32")))[-1, -1] == 2
        return resident_megabytes()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before, code = run(range(1100, 550, -1)), code_megabytes()  # which fills the block's cache
        # The arrays come to 1.2 GB, and the pool may keep 64 MB of them for reuse.
        assert run(range(550, 0, -1)) - before < 70 and code_megabytes() < code + 1
    assert ["once for each shape" in str(warning.message) for warning in caught] == [True]


@apart
def test_memory_levels_off_over_a_hundred_thousand_sizes_of_one_version():
    net = Function(lambda F, x: x + 1)

    def run(sizes):
        for size in sizes:
            net(nd.from_numpy(np.empty((0, size), "float32")))
        return resident_megabytes()

    before = run(range(5000))
    assert run(range(5000, 100_000)) - before < 2


@apart
def test_memory_levels_off_over_a_hundred_thousand_calls():
    net, x = make(), sample(4, 8)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    step = gluon.TrainStep(net, None, trainer)

    def run(rounds):
        for _ in range(rounds):
            for _ in range(20):
                net(x)
            with autograd.record():
                net(x)  # a record that is never used
                y = net(x) * 2
            y.backward()
            trainer.step(4)
            step(x)
        return resident_megabytes()

    before = run(200)
    assert run(5000) - before < 2


@apart
def test_dropping_a_block_frees_its_code():
    x = sample(4, 8)
    make()(x)
    before = code_megabytes()
    nets = [make() for _ in range(20)]
    for net in nets:
        net(x)
    grown = code_megabytes() - before
    del nets, net
    gc.collect()
    assert code_megabytes() - before < grown / 4


def test_threads_share_a_block_in_different_modes_and_shapes():
    net, gate = chain(nn.Dense(8), nn.Dropout(0.5)), threading.Barrier(4)
    net.initialize()
    net.hybridize()

    def work(number):
        x, training = sample(16 + number // 2, 8, seed=number), number % 2 == 1
        x.attach_grad()
        with autograd.record() if training else autograd.pause():
            gate.wait()
            outputs = [net(x) for _ in range(50)]
            assert autograd.is_recording() == autograd.is_training() == training
        plain = x.asnumpy() @ net[0].weight.data().asnumpy().T
        for y in map(np.asarray, outputs):
            assert (y == 0).any() == training
            assert_same(y, np.where(y == 0, 0, 2 * plain) if training else plain)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@apart
def test_a_child_forked_while_others_compile_and_compute_can_do_both():
    net, x, done = make(256), sample(256, 256), threading.Event()
    wanted = net(x)

    def busy():
        while not done.is_set():
            Function(lambda F, x: x * np.random.rand())(net(x))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(busy)
        try:
            for number in range(8):
                if not (child := os.fork()):
                    signal.alarm(120)
                    right = (net(x) == wanted).min() and Function(lambda F, x, n=number: x * 0 + n)(x).max() == number
                    os._exit(0 if right else 1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        running.result()


@apart
def test_a_child_forked_at_any_stage_of_a_compile_can_compile_and_collects_garbage():
    """The other thread pauses in the compiler's first import, in a cached property, and with the collector off."""
    x = sample(4, 8)

    def compile_anew():
        constant = secrets.randbelow(1 << 24)  # which no cache knows
        return Function(lambda F, x: x * 0 + constant)(x).max() == constant

    for file, function in ("hybrid_codegen/module.py", "<module>"), ("graph.py", "nodes"), ("kernel.py", "name"):
        reached = threading.Event()

        def pause(frame, event, _, file=file, function=function, reached=reached):
            if frame.f_code.co_filename.endswith(file) and frame.f_code.co_name == function:
                sys.settrace(None)
                reached.set()
                time.sleep(0.3)

        with ThreadPoolExecutor(1, initializer=sys.settrace, initargs=[pause]) as pool:
            running = pool.submit(compile_anew)
            assert reached.wait(60)
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(0 if compile_anew() and gc.isenabled() else 1)
            assert os.waitpid(child, 0)[1] == 0, function
            assert running.result()


@apart
def test_a_fork_waits_for_a_compile_that_logs_and_writes_even_through_ctrl_c():
    x, begun = sample(4, 8), threading.Event()

    def compile_slowly():
        with forks.compiling:
            begun.set()
            time.sleep(0.5)
            logging.getLogger("as tqdm's import does")
            with storage._lock:  # as a finalizer may
                pass

    (other := threading.Thread(target=compile_slowly, daemon=True)).start()
    begun.wait()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        os._exit(0 if np.allclose(make()(x).asnumpy(), by_numpy(x), atol=1e-5) else 1)
    assert os.waitpid(child, 0)[1] == 0
    other.join()


@apart
def test_a_block_works_after_ctrl_c_at_any_moment():
    """The interrupt is raised at every so many Python calls of a first step, so that runs repeat."""
    x, results = sample(4, 8), []

    def train(net):
        with autograd.record():
            y = net(x)
        y.backward()
        return net[0].weight.grad()

    def interrupt_at(count, function):
        def watch(frame, event, _):
            nonlocal count
            if frame.f_code.co_qualname.startswith(function) and (count := count - 1) == 0:
                raise KeyboardInterrupt

        return watch

    wanted = train(make())
    # llvmlite's lock is written in Python, so an interrupt can fall between its halves.
    for function, stride in ("", 151), ("_LLVMLock.", 1):
        for count in itertools.count(1, stride):
            net = make()
            with contextlib.suppress(KeyboardInterrupt):
                sys.settrace(interrupt_at(count, function))
                train(net)
                if sys.gettrace():  # one that raised is removed, even if a __del__ swallowed the interrupt
                    sys.settrace(None)
                    break
            assert not autograd.is_recording()
            other = threading.Thread(target=lambda net=net: results.append(net(x)), daemon=True)
            other.start()
            other.join(60)
            assert not other.is_alive(), "a lock was left held"
            assert_same(results.pop(), by_numpy(x))
            assert_same(train(net), wanted)
        assert count > 5 * stride


def interrupted(function, *inputs):
    """Call `function`, which must take long, with Ctrl-C after a moment of CPU time."""
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_PROF, 0.2)
        function(*inputs)


def count_to(F, limit):
    return F.contrib.while_loop(lambda v: v < limit, lambda v: (None, [v + 1]), [limit.zeros_like()], sys.maxsize)[1][0]


@apart
def test_ctrl_c_ends_a_compiled_loop_that_would_not_end():
    block = Function(count_to)
    assert block(nd.array([5])).asscalar() == 5
    interrupted(block, nd.array([np.inf]))
    assert block(nd.array([6])).asscalar() == 6


@apart
def test_ctrl_c_in_a_training_step_leaves_every_weight_as_it_was():
    net = chain(nn.BatchNorm(in_channels=8), make())
    net[0].initialize()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    step = gluon.TrainStep(Function(lambda F, x, n: net(x) * count_to(F, n).detach()), None, trainer)
    step(sample(4, 8), nd.ones(1))
    before = [parameter.data().asnumpy() for parameter in net.collect_params().values()]
    interrupted(step, sample(4, 8), nd.array([np.inf]))
    for parameter, old in zip(net.collect_params().values(), before, strict=True):
        assert (parameter.data().asnumpy() == old).all()
    assert trainer.optimizer.num_update == 1


@apart
def test_a_thread_with_a_small_stack_can_compile_and_run_a_block():
    net = chain(nn.Conv2D(64, 3, padding=1, groups=64), nn.Activation("relu"), nn.Conv2D(64, 1), nn.Conv2D(64, 3))
    net.initialize()
    x = sample(8, 64, 28, 28)
    wanted = net(x)
    net.hybridize()
    threading.stack_size(128 << 10)
    with tempfile.TemporaryDirectory() as empty_cache, ThreadPoolExecutor(1) as pool:
        os.environ["HYBRID_CACHE_DIR"] = empty_cache
        assert_same(pool.submit(net, x).result(), wanted)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_run_goes_on_alone(clone):
    net, x = make(), sample(4, 8)
    step = gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1}))
    step(x)
    net(x)
    twin, twin_step = clone((net, step))
    losses = [step(x) for _ in range(3)]
    for loss in losses:
        assert_same(twin_step(x), loss)
    assert_same(twin(x), net(x))


def test_a_graph_of_thirty_thousand_operators_compiles():
    def deep(F, x):
        for _ in range(15_000):
            x = F.abs(x) + 1
        return x

    assert_same(Function(deep)(nd.array([-1, 2])), [15_001, 15_002])

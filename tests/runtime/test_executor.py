"""The plan executor, its routines and its pools, driven by plans written by hand."""

import ctypes
import os
import struct
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import hybrid_runtime as runtime
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_codegen.plan import (
    Bound,
    CheckStep,
    Cursor,
    HostStep,
    KernelStep,
    LoopStep,
    Operand,
    Plan,
    Routine,
    Scratch,
)
from hybrid_ir.primitives.indexing import Suppress
from hybrid_ir.primitives.reductions import CumulativeSum
from hybrid_ir.primitives.sorting import ArgSort

TYPES = ["float32", "float64", "int64"]


@ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)), ctypes.c_int64, ctypes.c_int64)
def increment(operands, begin, end):
    for task in range(begin, end):
        operands[0][task] += 1


def link(slots, *steps, callbacks=(), kernel=increment):
    address = ctypes.cast(kernel, ctypes.c_void_p).value
    return runtime.Plan(Plan(slots, steps).encode(), [address], callbacks, kernel)


def kernel_of(function):
    return type(increment)(lambda operands, begin, end: function())


def routine_call(routine, parameters, inputs, output, scratch=0):
    slots = len(inputs) + 2
    operands = [Operand(slot, 0) for slot in range(1, slots)] + [Operand(0, 0)] * bool(scratch)
    plan = link(slots, HostStep(routine, parameters, tuple(operands)))
    sizes = [(slot, array.nbytes) for slot, array in enumerate(inputs, 1)]
    return runtime.Call(plan, scratch, sizes, [(slots - 1, output.shape, output.dtype)], [])


def summing_call(data):
    return routine_call(Routine.CUMULATIVE_SUM, (TYPES.index(data.dtype), *data.shape), [data], data)


@pytest.fixture
def four_threads():
    before = runtime.num_threads()
    runtime.set_num_threads(4)
    yield
    runtime.set_num_threads(before)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("length", [0, 1, 30, 700])
@pytest.mark.parametrize("descending", [False, True])
def test_argsort_is_stable_and_puts_nan_last(dtype, length, descending):
    rng = np.random.default_rng(0)
    special = [-(2**63), 2**63 - 1, 0] if dtype == "int64" else [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42]
    data = rng.choice(np.concatenate([np.array(special, dtype), rng.normal(0, 99, 20).astype(dtype)]), (5, length))
    expected = ArgSort(descending).evaluate(data)
    call = routine_call(Routine.ARGSORT, (TYPES.index(dtype), 5, length, descending), [data], expected)
    np.testing.assert_array_equal(call([data])[0], expected)


def rows_to_select_from(dtype, length):
    rng = np.random.default_rng(0)
    special = [-(2**63), 2**63 - 1, 0] if dtype == "int64" else [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42]
    special, rising = np.array(special, dtype), np.arange(length)
    # Each peak lies in the same column of the folded row, which makes the first bound as loose as can be.
    peaks = np.where(rising % 64, rising, rising + length)
    ordinary = np.array([rng.normal(0, 1e6, length), rng.integers(0, 3, length), rising, -rising, peaks, -peaks], dtype)
    nearly_constant = [np.where(rng.random(length) < 0.002, ordinary[0], value) for value in special]
    return np.array([*ordinary, *nearly_constant, rng.choice(special, length)])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("length", "count"), [(1, 1), (5, 0), (8, 2), (30, 30), (128, 1), (700, 9), (5001, 8), (5001, 300), (40000, 17000)]
)
@pytest.mark.parametrize("descending", [False, True])
def test_selection_gives_the_start_of_the_whole_order(four_threads, dtype, length, count, descending):
    data = rows_to_select_from(dtype, length)
    expected = ArgSort(descending).evaluate(data)[:, :count]
    parameters = (TYPES.index(dtype), *data.shape, descending, count)
    call = routine_call(Routine.FIRST_IN_ORDER, parameters, [data], expected, scratch=8 * (4 * count + 256))
    np.testing.assert_array_equal(call([data])[0], expected)
    np.testing.assert_array_equal(ArgSort(descending, count).evaluate(data), expected)


def test_a_selection_of_more_than_a_row_is_refused():
    with pytest.raises(ValueError, match="a count of positions is out of range: 4"):
        link(1, HostStep(Routine.FIRST_IN_ORDER, (0, 1, 3, 0, 4), (Operand(0, 0),) * 3))


@pytest.mark.parametrize("dtype", TYPES)
def test_cumulative_sum_matches_the_interpreter(dtype):
    data = np.random.default_rng(0).normal(50, 99, (7, 5000)).astype(dtype)
    np.testing.assert_array_equal(summing_call(data)([data])[0], CumulativeSum().evaluate(data))


@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize(("count", "classes"), [(1, 1), (37, 3), (900, 1)])
@pytest.mark.parametrize("threshold", [-1.0, 0.0, 1 / 3, 0.7])
def test_suppress_matches_the_interpreter(dtype, count, classes, threshold):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 20, (2, count, 2))
    boxes = np.concatenate([corners, corners + rng.integers(-1, 9, corners.shape)], -1).astype(dtype)
    spoiled = rng.random(boxes.shape) < 0.02
    boxes[spoiled] = rng.choice([np.nan, np.inf, -np.inf], spoiled.sum())
    inputs = [boxes, rng.integers(-1, classes - 1, (2, count), "int32"), rng.random((2, count)) < 0.9]
    with np.errstate(all="ignore"):
        expected = Suppress(threshold).evaluate(*inputs)
    parameters = (TYPES.index(dtype), 2, count, *struct.unpack("q", struct.pack("d", threshold)))
    call = routine_call(Routine.SUPPRESS, parameters, inputs, expected, scratch=8 * (6 * count + 64))
    np.testing.assert_array_equal(call(inputs)[0], expected)


@pytest.mark.parametrize("tasks", [0, 1, 3, 4, 63, 65, 1000])
def test_a_parallel_step_does_each_task_once(four_threads, tasks):
    counts = np.zeros(tasks + 1, "int64")
    runtime.Call(link(2, KernelStep(0, tasks, 64, (Operand(1, 0),))), 0, [], [], [(1, counts)])([])
    assert counts.tolist() == [1] * tasks + [0]


@pytest.mark.parametrize(("word", "threads"), [(0, 1), (1, 4), (2, 2), (3, 3), (2**40, 4)])
def test_a_step_runs_on_the_threads_that_it_is_worth(four_threads, word, threads):
    seen, meeting = set(), threading.Barrier(threads, timeout=60)

    def attend():
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            meeting.wait()
        time.sleep(0.002)  # gives any further thread the time to come

    kernel = kernel_of(attend)
    words = Plan(1, (KernelStep(0, 64, 77, ()),)).encode()
    words[words.index(77)] = word
    runtime.Call(runtime.Plan(words, [ctypes.cast(kernel, ctypes.c_void_p).value], [], kernel), 0, [], [], [])([])
    assert len(seen) == threads and not meeting.broken


def test_two_callers_each_get_a_worker(four_threads):
    meeting, arrivals = threading.Barrier(4, timeout=60), []
    call = runtime.Call(
        link(1, KernelStep(0, 2, 2, ()), kernel=kernel_of(lambda: arrivals.append(meeting.wait()))), 0, [], [], []
    )
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(call, [[], []]))
    assert sorted(arrivals) == [0, 1, 2, 3]


def test_a_plan_inside_a_callback_gets_all_the_workers(four_threads):
    meeting, arrivals = threading.Barrier(4, timeout=60), []
    step, kernel = KernelStep(0, 4, 4, ()), kernel_of(lambda: arrivals.append(meeting.wait()))
    inner = runtime.Call(link(1, step, kernel=kernel), 0, [], [], [])
    outer = link(1, step, HostStep(Routine.CALLBACK, (0,), ()), step, callbacks=[lambda _: inner([])], kernel=kernel)
    runtime.Call(outer, 0, [], [], [])([])
    assert sorted(arrivals) == sorted([0, 1, 2, 3] * 3)


@pytest.mark.parametrize("count", [10912, 10913])
def test_suppress_shares_out_images_whose_scratch_fits_a_worker(four_threads, count):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 60, (6, count, 2))
    inputs = [np.concatenate([corners, corners + 9], -1), np.zeros((6, count), "int32"), np.ones((6, count), bool)]

    def suppress(inputs):
        parameters = (1, len(inputs[0]), count, 0)
        return routine_call(Routine.SUPPRESS, parameters, inputs, inputs[2], scratch=8 * (6 * count + 64))(inputs)[0]

    one_by_one = [suppress([array[image : image + 1] for array in inputs]) for image in range(6)]
    np.testing.assert_array_equal(suppress(inputs), np.concatenate(one_by_one))


def test_nested_loops_move_their_cursors_either_way():
    counts = np.zeros((3, 4), "int64")
    inner = LoopStep(2, (Cursor(3, Operand(2, 8), 16),), (KernelStep(0, 1, 1, (Operand(3, 0),)),))
    outer = LoopStep(2, (Cursor(2, Operand(1, 64), -32),), (inner,))
    runtime.Call(link(4, outer), 0, [(1, counts.nbytes), (-1, 8)], [], [])([counts, None])
    assert counts.tolist() == [[0, 0, 0, 0], [0, 1, 0, 1], [0, 1, 0, 1]]


@pytest.mark.parametrize(("bound", "visited"), [(-1, 0), (0, 0), (2, 2), (9, 3)])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_bounded_loop_runs_the_positions_below_its_bound(bound, visited, reverse):
    counts = np.array([0, 0, 0, bound], "int64")
    cursor = Cursor(2, Operand(1, 16), -8) if reverse else Cursor(2, Operand(1, 0), 8)
    loop = LoopStep(3, (cursor,), (KernelStep(0, 1, 1, (Operand(2, 0),)),), Bound(Operand(1, 24), reverse))
    runtime.Call(link(3, loop), 0, [], [], [(1, counts)])([])
    assert counts[:3].tolist() == [1] * visited + [0] * (3 - visited)


def test_threads_share_a_call(four_threads):
    batches = [np.full((64, 512), value, "int64") for value in range(40)]
    call = summing_call(batches[0])
    with ThreadPoolExecutor(4) as pool:
        for batch, [totals] in zip(batches, pool.map(lambda batch: call([batch]), batches), strict=True):
            np.testing.assert_array_equal(totals, batch.cumsum(1))


def test_a_callback_may_reenter_and_raise():
    data, arena, seen = np.ones((1, 3)), runtime.empty((64,), "uint8"), []

    def callback(addresses):
        seen.extend([addresses, summing_call(data)([data])[0].tolist()])
        raise KeyError("from the callback")

    plan = link(1, HostStep(Routine.CALLBACK, (0,), (Operand(0, 8),)), callbacks=[callback])
    with pytest.raises(KeyError, match="from the callback"):
        runtime.Call(plan, 64, [], [], [])([], arena=arena)
    assert seen == [[arena.ctypes.data + 8], [[1, 2, 3]]]


def test_outputs_go_into_given_arrays_and_steps_are_timed():
    data, target = np.ones((2, 2)), np.empty((2, 2))
    assert summing_call(data)([data], into=[target])[0] is target
    assert target.tolist() == [[1, 2], [1, 2]]
    assert len(summing_call(data).profile([data], 3)) == 1


def test_a_profile_on_one_thread_lists_the_work_inside_a_loop(four_threads):
    seen = set()
    wide, narrow = KernelStep(0, 40, 8, ()), KernelStep(0, 3, 64, ())
    steps = wide, LoopStep(5, (), (wide, narrow, wide)), CheckStep(0, 1, 0, Operand(0, 0), "")
    call = runtime.Call(link(1, *steps, kernel=kernel_of(lambda: seen.add(threading.get_ident()))), 0, [], [], [])
    times = call.profile([], 3, alone=True)
    listed = [[(work.tasks, work.threads, work.count) for work in step.shared] for step in times]
    assert listed == [[(40, 8, 1)], [(40, 8, 10), (3, 3, 5)], []]
    assert 0 < sum(work.seconds for work in times[1].shared) <= times[1].seconds
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": []}, "expected 1 inputs"),
        ({"inputs": [None]}, "input 0 must be a NumPy array"),
        ({"inputs": [np.ones(3)]}, "input 0 has 24 bytes, not 32"),
        ({"inputs": [np.ones((2, 2)).T]}, "input 0 is not C-contiguous"),
        ({"into": [np.frombuffer(bytes(32))]}, "output 0 is read-only"),
        ({"arena": np.empty(8, "uint8")}, "the arena has 8 bytes"),
        ({"arena": runtime.empty((128,), "uint8")[1:]}, "not aligned"),
    ],
)
def test_wrong_buffers_are_refused(arguments, message):
    call = runtime.Call(link(3), 64, [(1, 32)], [(2, (4,), "float64")], [])
    with pytest.raises((TypeError, ValueError), match=message):
        call(**{"inputs": [np.ones(4)], **arguments})


def test_a_slot_that_nothing_fills_is_refused():
    with pytest.raises(ValueError, match="nothing fills slot 1"):
        runtime.Call(link(2, KernelStep(0, 1, 1, (Operand(1, 0),))), 0, [], [], [])


def test_a_call_keeps_its_code_alive():
    code = np.empty(1)
    alive = weakref.ref(code)
    call = runtime.Call(runtime.Plan([1, 0], [], [], code), 0, [], [], [])
    del code
    assert alive() is not None
    del call
    assert alive() is None


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.data())
def test_damaged_plans_are_parsed_or_refused(data):
    operands = (Operand(1, 0), Operand(2, 0))
    body = (KernelStep(0, 5, 64, operands), HostStep(Routine.ARGSORT, (0, 1, 1, 0), operands))
    body += KernelStep(0, 5, 64, operands, Scratch(Operand(0, 0), 64)), CheckStep(1, 2, 0, operands[0], "layer")
    loop = LoopStep(2, (Cursor(2, Operand(0, 0), 8),), body)
    words = Plan(3, (loop, loop._replace(bound=Bound(operands[0], True)))).encode()
    words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.integers(-2, 5) | st.integers(-(2**63), 2**63 - 1))
    try:
        runtime.Plan(words[: data.draw(st.none() | st.integers(0, len(words)))], [1], [], None)
    except ValueError as error:
        assert any(reason in str(error) for reason in ("out of range", "ends before", "left over", "operands"))


@pytest.mark.parametrize("size", [0, 1, 1000, 5 << 20])
def test_memory_is_aligned_and_the_last_block_freed_is_reused(size):
    # In a process of its own, since a pool that other tests have filled may lend a larger block.
    result = run_python(f"""
first, second = runtime.empty(({size},), "uint8"), runtime.empty(({size},), "uint8")
address = second.ctypes.data
assert address % 64 == 0 and address != first.ctypes.data
del first, second
assert runtime.empty(({size},), "uint8").ctypes.data == address
""")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("shape", [(1 << 60,), (1 << 40, 1 << 40)])
def test_an_impossible_array_is_a_memory_error(shape):
    with pytest.raises(MemoryError, match="cannot allocate"):
        runtime.empty(shape, "float32")


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:3], np.s_[::-1, ::2], np.s_[0, 0, ...], np.s_[:0]])
def test_copy(view):
    source = np.arange(301 * 333).reshape(301, 333)[view]
    copied = runtime.copy(source)
    assert copied.flags.c_contiguous and not np.shares_memory(copied, source)
    np.testing.assert_array_equal(copied, source, strict=True)


def run_python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", f"import hybrid_runtime as runtime\n{code}"]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=120)


def test_many_sizes_do_not_grow_the_pool():
    code = "for size in range(1, 400): runtime.empty((size << 16,), 'uint8')\nprint(runtime.idle_bytes())"
    assert 0 < int(run_python(code).stdout) < 128 << 20


def test_the_thread_count_comes_from_the_environment():
    code = "print(runtime.num_threads())"
    assert run_python(code, HYBRID_NUM_THREADS="3", OMP_NUM_THREADS="5").stdout == "3\n"
    assert run_python(code, OMP_NUM_THREADS="5,2").stdout == "5\n"
    assert "HYBRID_NUM_THREADS must be" in run_python(code, HYBRID_NUM_THREADS="many").stderr


def test_forking_and_exiting_while_another_thread_runs():
    code = """
import os, threading, numpy as np
data = np.arange(1 << 18)
def work():
    while True:
        runtime.copy(data)
threading.Thread(target=work, daemon=True).start()
for _ in range(10):
    if os.fork() == 0:
        os._exit(int((runtime.copy(data) != data).any() or len(os.listdir("/proc/self/task")) < 3))
    assert os.wait()[1] == 0
"""
    result = run_python(code, HYBRID_NUM_THREADS="3")
    assert result.returncode == 0, result.stderr


def test_a_signal_handler_may_fork_in_the_middle_of_a_plan():
    code = """
import os, signal, numpy as np
from hybrid_codegen.plan import Bound, HostStep, LoopStep, Operand, Plan, Routine
data, bound, children = np.ones((64, 512)), np.array([2**62]), []
def fork(*_):
    children.append(os.fork())
    bound[0] = 0
summing = HostStep(Routine.CUMULATIVE_SUM, (1, *data.shape), (Operand(1, 0), Operand(2, 0)))
start = HostStep(Routine.CALLBACK, (0,), ())
words = Plan(4, (start, LoopStep(2**62, (), (summing,), Bound(Operand(3, 0), False)), summing)).encode()
signal.signal(signal.SIGALRM, fork)
plan = runtime.Plan(words, [], [lambda _: signal.setitimer(signal.ITIMER_REAL, 0.1)], None)
[totals] = runtime.Call(plan, 0, [], [(2, data.shape, "float64")], [(1, data), (3, bound)])([])
assert (totals == data.cumsum(1)).all() and len(os.listdir("/proc/self/task")) >= 3
assert children == [0] or os.wait()[1] == 0
"""
    result = run_python(code, HYBRID_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")
    assert result.returncode == 0, result.stderr

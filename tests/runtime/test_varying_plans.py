"""Plans whose sizes vary, written by hand."""

import ctypes
import math
import subprocess
import sys
import threading

import hybrid_runtime as runtime
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hybrid_ir as ir
from hybrid_codegen.formulas import RELATIONS, Computed, Formula, Formulas, Operation, Requirement
from hybrid_codegen.plan import Bound, CheckStep, Cursor, HostStep, KernelStep, LoopStep, Operand, Plan, Routine

ROWS, LENGTH = Computed(0), Computed(1)
Kernel = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)), ctypes.c_int64, ctypes.c_int64)


@Kernel
def copy_values(operands, begin, end):
    for task in range(begin, end):
        operands[0][task] = operands[1][task]


@pytest.fixture
def formulas():
    return Formulas(ir.Sizes([ir.Size("rows", 2, 2), ir.Size("length", 3, 3)]))


def link(formulas, slots, *steps, kernel=copy_values):
    address = ctypes.cast(kernel, ctypes.c_void_p).value
    return runtime.Plan(Plan(slots, steps).encode(formulas), [address], [print], kernel)


def value_of(formulas, amount, sizes):
    count = amount.number + 1
    plan = link(formulas, 2, KernelStep(0, count, 1, (Operand(1, 0),)))
    return runtime.Call(plan, 0, [], [(1, (count,), "int64")], [])([], sizes)[0][-1]


def summing_call(formulas):
    nbytes = formulas.combine(Operation.MULTIPLY, [ROWS, LENGTH], 8)
    step = HostStep(Routine.CUMULATIVE_SUM, (2, ROWS, LENGTH), (Operand(1, 0), Operand(2, 0)))
    return runtime.Call(link(formulas, 3, step), nbytes, [(1, nbytes)], [(2, (ROWS, [1]), "int64")], [])


@pytest.mark.parametrize("operation", Operation)
def test_each_operation_is_pythons_or_is_refused(formulas, operation):
    numbers = [0, 1, -1, 7, -7, 3, 2**31, 3037000499**2, 3037000499**2 - 1, 2**63 - 1, -(2**63)]
    for first in numbers:
        for second in numbers:
            formulas.listed = {Formula(operation, first, second): Computed(2)}
            expected = Formulas().apply(operation, first, second)
            if -(2**63) <= expected < 2**63:
                assert value_of(formulas, Computed(2), (0, 0)) == expected
            else:
                with pytest.raises(ValueError, match="too large"):
                    value_of(formulas, Computed(2), (0, 0))


def test_one_call_serves_every_size(formulas):
    call = summing_call(formulas)
    for shape in (3, 5), (0, 4), (4, 0), (1, 1), (70, 900):
        data = np.arange(math.prod(shape)).reshape(shape)
        np.testing.assert_array_equal(call([data], shape)[0], data.cumsum(1), strict=True)
    assert call.profile([data], 1, alone=True, sizes=np.array(shape))[0].shared[0].tasks == 70


def test_a_plan_of_fixed_shapes_ignores_sizes():
    assert runtime.Call(link(None, 1), 0, [], [], [])([], (3, -4)) == []


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((2,), "expected 2 sizes, not 1"),
        ((2, 1.5), "the size 'length' must be an integer, not float"),
        ((2**63, 3), "the size 'rows' is too large"),
        ((-1, 3), "cannot take rows=-1, length=3: it needs rows >= 0"),
        ((2, 2), "cannot take rows=2, length=2: it needs length >= 3"),
        ((2**62, 2), "it needs length >= 3"),
        ((0, 3), "it needs a product"),
        ((2**32, 2**32), "cannot take rows=4294967296, length=4294967296: that is too large"),
        ((2, 4), "input 0 has 48 bytes, not 64"),
    ],
)
def test_wrong_sizes_are_refused(formulas, sizes, message):
    formulas.requirements += [
        Requirement(RELATIONS.index("!="), formulas.apply(Operation.MULTIPLY, ROWS, LENGTH), "a product"),
        Requirement(RELATIONS.index(">="), formulas.apply(Operation.ADD, LENGTH, -3), "length >= 3"),
        Requirement(RELATIONS.index("=="), 0, "nothing"),
    ]
    with pytest.raises((TypeError, ValueError), match=message):
        summing_call(formulas)([np.ones((2, 3), "int64")], sizes)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (KernelStep(0, Computed(2), 1, ()), "a task count is out of range: -1"),
        (LoopStep(Computed(2), (), ()), "an iteration count is out of range"),
        (CheckStep(1, Computed(2), 0, Operand(0, 0), ""), "an extent is out of range"),
        (HostStep(Routine.CUMULATIVE_SUM, (0, Computed(2), 1), (Operand(0, 0),) * 2), "a row count is out of range"),
        (
            HostStep(Routine.FIRST_IN_ORDER, (0, 1, 3, 0, LENGTH), (Operand(0, 0),) * 3),
            "a count of positions is out of range",
        ),
        (HostStep(Routine.SUPPRESS, (0, 2**16, LENGTH, 0), (Operand(0, 0),) * 5), "a row length is out of range"),
        (HostStep(Routine.SUPPRESS, (0, LENGTH, LENGTH, 0), (Operand(0, 0),) * 5), "65536 rows of 65536 are too many"),
        (LoopStep(0, (), ()), "the arena's size is negative"),
    ],
)
def test_computed_amounts_are_bounded_before_anything_runs(formulas, step, message):
    short = formulas.apply(Operation.ADD, ROWS, -1)
    ran = []
    plan = link(formulas, 1, KernelStep(0, 1, 1, ()), step, kernel=Kernel(lambda *_: ran.append(True)))
    with pytest.raises(ValueError, match=f"rows=0, length=65536: {message}"):
        runtime.Call(plan, short, [], [], [])([], (0, 2**16))
    assert not ran


def test_amounts_name_only_values_that_exist(formulas):
    with pytest.raises(ValueError, match="an output's extent is a value that the plan lacks: 2"):
        runtime.Call(link(formulas, 2), 0, [], [(1, [Computed(2)], "int64")], [])
    with pytest.raises(ValueError, match="the arena's size is a value that the plan lacks: 0"):
        runtime.Call(link(None, 1), ROWS, [], [], [])
    with pytest.raises(ValueError, match="a callback number cannot depend on the sizes"):
        link(formulas, 1, HostStep(Routine.CALLBACK, (ROWS,), ()))
    formulas.listed[Formula(Operation.ADD, Computed(2), 1)] = Computed(2)
    with pytest.raises(ValueError, match="a value's number is out of range: 2"):
        link(formulas, 1)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_loops_offsets_and_checks_follow_the_sizes(formulas, rows):
    stride = formulas.apply(Operation.MULTIPLY, LENGTH, 8)
    last = Operand(1, formulas.apply(Operation.ADD, stride, -8))
    loop = LoopStep(ROWS, (Cursor(2, last, stride),), (KernelStep(0, 1, 1, (Operand(2, 0),)),))
    check = CheckStep(formulas.apply(Operation.MULTIPLY, ROWS, LENGTH), LENGTH, 0, Operand(1, 0), "")
    call = runtime.Call(link(formulas, 3, loop, check), 0, [], [(1, (ROWS, LENGTH), "int64")], [])
    assert call([], (rows, 4), into=[np.zeros((rows, 4), "int64")])[0].tolist() == [[0, 0, 0, rows]] * rows
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 2"):
        call([], (3, 2), into=[np.zeros((3, 2), "int64")])


def test_the_threads_follow_the_sizes(formulas):
    def attend(operands, begin, end):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            meeting.wait()

    call = runtime.Call(link(formulas, 1, KernelStep(0, ROWS, LENGTH, ()), kernel=Kernel(attend)), 0, [], [], [])
    before = runtime.num_threads()
    runtime.set_num_threads(4)
    try:
        for sizes, threads in ((64, 1), 1), ((64, 3), 3), ((2, 9), 2), ((64, 0), 1), ((0, 4), 0):
            seen, meeting = set(), threading.Barrier(max(threads, 1), timeout=60)
            call([], sizes)
            assert len(seen) == threads and not meeting.broken
    finally:
        runtime.set_num_threads(before)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.data())
def test_damaged_plans_are_parsed_or_refused(data):
    formulas = Formulas(ir.Sizes([ir.Size("rows", 2, 2), ir.Size("length", 3, 3)]))
    product = formulas.combine(Operation.MULTIPLY, [ROWS, LENGTH], 8)
    formulas.requirements.append(Requirement(0, product, "text"))
    operands = (Operand(1, product), Operand(2, 0))
    body = KernelStep(0, ROWS, LENGTH, operands), HostStep(Routine.ARGSORT, (0, ROWS, LENGTH, 0), operands)
    loop = LoopStep(ROWS, (Cursor(2, Operand(0, 0), product),), body, Bound(operands[0], True))
    words = Plan(3, (loop, CheckStep(ROWS, LENGTH, 0, operands[0], "layer"))).encode(formulas)
    words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.integers(-2, 5) | st.integers(-(2**63), 2**63 - 1))
    try:
        runtime.Plan(words[: data.draw(st.none() | st.integers(0, len(words)))], [1], [], None)
    except ValueError as error:
        assert any(word in str(error) for word in ("out of range", "ends before", "left over", "operands", "depend"))


def test_a_stream_of_sizes_settles_in_the_memory_pool():
    code = """
import random
import hybrid_runtime as runtime
import hybrid_ir as ir
from hybrid_codegen.formulas import Computed, Formulas
from hybrid_codegen.plan import Plan
words = Plan(2, ()).encode(Formulas(ir.Sizes([ir.Size("n", 1, 1)])))
call = runtime.Call(runtime.Plan(words, [], [], None), Computed(0), [], [(1, [Computed(0)], "uint8")], [])
random.seed(0)
fresh = 0
for step in range(600):
    [output] = call([], [random.randrange(1 << 20, 150 << 20)])
    fresh += step >= 300 and not output[0]  # only new pages hold zeros
    output[0] = 1
    del output
print(fresh, runtime.idle_bytes() >> 20)
"""
    fresh, idle_megabytes = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert fresh < 10 and idle_megabytes < 600

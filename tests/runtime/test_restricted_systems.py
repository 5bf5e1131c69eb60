"""Processes that the system restricts, or that share the dynamic loader with other code."""

import platform
import subprocess
import sys

import pytest

from deploying import SAMPLE

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="has x86-64's sample and system call numbers")

UNAVAILABLE = 77
START = f"""
import ctypes, errno, mmap, os, struct, sys
import numpy as np
import hybrid as mx
prctl = ctypes.CDLL(None).prctl

def deny_write_execute():
    PR_SET_MDWE = 65
    if prctl(PR_SET_MDWE, 1, 0, 0, 0):
        sys.exit({UNAVAILABLE})

def refuse(call, third_argument=None):
    PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER = 22, 38, 2
    LOAD, IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 6, 0x50000, 0x7FFF0000
    number = dict(mmap=9, sendfile=40, clone=56, memfd_create=319, clone3=435)[call]
    condition = [] if third_argument is None else [(LOAD, 0, 0, 32), (IF_EQUAL, 0, 1, third_argument)]
    steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1 + len(condition), number), *condition]
    steps += [(RETURN, 0, 0, FAIL | errno.EPERM), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(PR_SET_SECCOMP, FILTER, program, 0, 0):
        sys.exit({UNAVAILABLE})

def run_sample():
    model = mx.deploy.load({str(SAMPLE)!r})
    print(model(np.float32([[5, -1, 2]]), np.int32([7]))[0].asnumpy().tolist())
"""
SCORES = "[[16.0, 34.0]]\n"


def run(code):
    finished = subprocess.run([sys.executable, "-c", START + code], capture_output=True, text=True, timeout=120)
    if finished.returncode == UNAVAILABLE:
        pytest.skip("this kernel cannot restrict a process in that way")
    return finished


def test_compiling_raises_where_memory_may_not_become_executable():
    finished = run("""
net = mx.gluon.nn.Dense(1, in_units=4, weight_initializer="ones")
net.initialize()
net.hybridize()
net(mx.nd.ones((1, 4)))
deny_write_execute()
print(net(mx.nd.ones((1, 4))).asscalar())
net(mx.nd.ones((2, 4)))
""")
    assert (finished.returncode, finished.stdout) == (1, "4.0\n")
    assert "may not make memory executable" in finished.stderr


def test_a_compiled_model_runs_there():
    assert run("deny_write_execute()\nrun_sample()").stdout == SCORES


@pytest.mark.parametrize(
    ("refused", "named"),
    [
        ("'memfd_create'", "memfd_create"),
        ("'sendfile'", "sendfile"),
        ("'mmap', mmap.PROT_READ | mmap.PROT_EXEC", "executable memory"),
    ],
)
def test_a_refused_call_is_named_and_not_blamed_on_the_file(refused, named):
    error = run(f"mx.deploy.load\nrefuse({refused})\nrun_sample()").stderr.splitlines()[-1]
    assert "MXNetError" in error and named in error and "cannot read" not in error


def test_the_caller_does_all_the_work_where_threads_are_refused():
    finished = run("""
import hybrid_runtime
refuse("clone")
refuse("clone3")
hybrid_runtime.set_num_threads(8)
data = np.arange(1 << 20)
print(all((hybrid_runtime.copy(data) == data).all() for _ in range(3)))
""")
    assert finished.stdout == "True\n", finished.stderr


def test_a_library_loaded_through_a_closed_descriptor_does_not_stand_in():
    finished = run(f"""
numbers = []
for _ in range(4):
    numbers.append(ctypes.CDLL(None).memfd_create(b"other", 0))  # conda's `os` lacks it
    os.write(numbers[-1], open({str(SAMPLE)!r}, "rb").read().replace(b"hybrid_table", b"hybrid_other"))
    ctypes.CDLL(f"/proc/self/fd/{{numbers[-1]}}")
for number in numbers:
    os.close(number)
run_sample()
run_sample()
""")
    assert finished.stdout == 2 * SCORES, finished.stderr

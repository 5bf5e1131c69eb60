"""Random programs give what the reference says, and the fuzzer would notice if they did not. See docs/testing.md."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from random_programs.check import WAYS
from random_programs.expected import Expected, Mismatch, compare
from random_programs.generate import generate
from random_programs.program import Statement
from random_programs.scope import DTYPES
from random_programs.shrink import shrink
from random_programs.worker import ENVIRONMENT, Worker

# Those left out are the slowest with narrow products. The last is the first that nests a foreach.
SEEDS = [*(seed for seed in range(150) if seed not in (37, 69, 85)), 196]


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with mock.patch.dict(os.environ, ENVIRONMENT), contextlib.closing(Worker(tmp_path_factory.mktemp("kernels"))) as it:
        yield it


@pytest.fixture(scope="module")
def programs():
    return [generate(seed) for seed in SEEDS]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_gives_what_the_reference_says(seed, worker):
    if report := worker.report(seed):
        pytest.fail(report, pytrace=False)


def test_the_reference_loads_nothing_of_the_product():
    code = "import sys, random_programs.expected; print([x for x in sys.modules if x.startswith('hybrid')])"
    finished = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True)
    assert finished.stdout == b"[]\n"


@pytest.mark.parametrize(
    "pattern",
    [
        *(f", {dtype} " for dtype in DTYPES),
        *(f"'{way}'" for way in WAYS),
        r"(v\d+) = F.pad.*\n.* = F.pad\(\1,",
        r"(v\d+) = F.pad.*\n.* = F.Pooling\(\1,",
        r"(v\d+) = F.broadcast_to.*\n.* = F.Embedding\(\1,",
        *(rf"varying=\('{way}'" for way in ("inference", "recorded", "train_step")),
        r"F.bitcast\(.*'float",
        r"F.reshape\(\w+, \([0, ]*-3",
        r"F.transpose\(F.reshape\(\w+, \(-3",
        r"F.softmax_or_zeros",
        *(rf"F.{name}" for name in ("integer_dot", "integer_convolution", "grouped_dot", "bfloat16_")),
        r"F.broadcast_to\(\w+, \(\w+\.shape",
        r"(v\d+) = F.broadcast_to.*\n.* = F.Convolution\(\1,",
        r"F.contrib.attention.*num_heads=[2-8], num_kv_heads=1",
        r"\* -150\)?\n.* = F.softmax",
        *(rf"\n {{8}}\S.*F.contrib.{name}" for name in ("foreach", "while_loop", "cond")),
    ],
)
def test_the_seeds_reach(pattern, programs):
    assert any(re.search(pattern, str(program)) for program in programs)


def test_one_element_that_is_a_hundredth_off_is_nearly_always_caught(programs):
    numbers, caught, tried = np.random.default_rng(0), 0, 0
    for program in programs:
        with np.errstate(all="ignore"):
            expected = Expected(program)
            results = [*(expected.outputs[at] for at in expected.seeds), *expected.gradients.values()]
        if any(x.dtype == "float16" for x in program.samples.values()):
            continue
        for wanted in (x for x in results if x.value.any()):
            got = wanted.value.astype(wanted.dtype)
            got.flat[numbers.integers(got.size)] += abs(wanted.value).max() / 100
            tried += 1
            try:
                compare("the result", got, wanted)
            except Mismatch:
                caught += 1
    assert caught > 0.95 * tried > 300


def test_a_program_shrinks_to_the_statement_that_fails(programs):
    def fails(program):
        return "F.Pooling" in program.source

    flat = (x for x in programs if fails(x) and "contrib" not in x.source)
    smallest = shrink(max(flat, key=lambda program: len(program.statements)), fails)
    ways = smallest.settings.ways + smallest.settings.varying
    assert len(smallest.statements) == len(smallest.inputs) == len(ways) == 1


def test_a_crash_fails_one_program_alone(worker, programs):
    crash = Statement((), f"import signal; signal.raise_signal({signal.SIGKILL.value})")
    assert worker.attempt(replace(programs[0], statements=(crash,))).kind == "crash"
    assert worker.attempt(programs[0]) is None

"""Checks programs in another process, so that a crash or a hang fails one seed alone."""

import faulthandler
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from random_programs.expected import Mismatch
from random_programs.generate import generate
from random_programs.shrink import shrink

_SECONDS_FOR_A_PROGRAM = 300
# BLAS's threads would spin against those of other workers. NumPy reads this as a worker starts.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}


class Failure(NamedTuple):
    kind: str
    message: str


def _start(cache):
    os.environ["HYBRID_CACHE_DIR"] = cache
    faulthandler.enable()


def _attempt(subject):
    from random_programs.check import check  # only workers load the compiler

    faulthandler.dump_traceback_later(_SECONDS_FOR_A_PROGRAM, exit=True)
    try:
        check(generate(subject) if isinstance(subject, int) else subject)
    except Mismatch as error:
        return Failure("mismatch", str(error))
    except Exception as error:
        return Failure(type(error).__name__, traceback.format_exc(limit=-4))
    finally:
        faulthandler.cancel_dump_traceback_later()
    return None


class Worker:
    """It keeps its kernels in the folder `cache`."""

    def __init__(self, cache):
        self._cache, self._pool = str(cache), None

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def attempt(self, subject):
        """How a seed or a program fails, or None."""
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (self._cache,))
        try:
            return self._pool.submit(_attempt, subject).result()
        except BrokenProcessPool:
            self.close()
            return Failure("crash", "the process crashed or hung; its traceback is on stderr")

    def report(self, seed, shrinks=True):
        """None if the seed passes, and else what went wrong in which program."""
        failures = [self.attempt(seed)]
        if not failures[0]:
            return None

        def still_fails(program):
            failure = self.attempt(program)
            if alike := failure and failure.kind == failures[0].kind:
                failures.append(failure)
            return alike

        program = shrink(generate(seed), still_fails) if shrinks else generate(seed)
        return f"seed {seed}: {failures[-1].message}\n{program}\n"

"""Checks a range of seeds on all cores. `make fuzz` runs this."""

import argparse
import contextlib
import os
import queue
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from random_programs.generate import generate
from random_programs.worker import ENVIRONMENT, Worker


def main():
    parser = argparse.ArgumentParser(prog="random_programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to check")
    parser.add_argument("--step", type=int, default=1, help="from one seed to the next")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="how many at a time")
    parser.add_argument("--shrink", type=int, default=10, help="how many failing programs to shrink")
    parser.add_argument("--show", action="store_true", help="print the programs and do not run them")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds * options.step, options.step)
    if options.show:
        for seed in seeds:
            print(f"# seed {seed}\n{generate(seed)}\n")
        return 0

    failed = []
    for done, (seed, report) in enumerate(_reports(seeds, options.jobs, lambda: len(failed) < options.shrink), 1):
        if report:
            failed.append(seed)
            print(report, flush=True)
        if done % 250 == 0:
            print(f"{done} of {len(seeds)} seeds checked", file=sys.stderr)
    if failed:
        print("failing seeds:", *failed)
    print(f"{len(seeds) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


def _reports(seeds, jobs, shrinks):
    os.environ.update(ENVIRONMENT)
    idle = queue.SimpleQueue()

    def report(seed):
        worker = idle.get()
        try:
            return seed, worker.report(seed, shrinks())
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory(prefix="hybrid-fuzz-"))
        for _ in range(jobs):
            idle.put(stack.enter_context(contextlib.closing(Worker(cache))))
        yield from stack.enter_context(ThreadPoolExecutor(jobs)).map(report, seeds)


if __name__ == "__main__":
    sys.exit(main())

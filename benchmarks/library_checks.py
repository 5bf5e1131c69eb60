"""What the checks of libraries share: running jobs under the alias, and comparing their numbers with MXNet's."""

import argparse
import contextlib
import fnmatch
import importlib.util
import io
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
import traceback
import zlib

import numpy as onp

TOLERANCE = 2e-3  # as a share of the largest value


def draw_alike(mx):
    """The two have different random numbers, so NumPy draws each weight, from its shape, and the order of samples."""

    def fill(initializer, name, array):
        numbers = onp.random.RandomState(zlib.crc32(repr(array.shape).encode()))
        array[:] = numbers.normal(0, 1, array.shape) / onp.sqrt(max(onp.prod(array.shape[1:]), 4))

    for initializer in mx.init.Normal, mx.init.Uniform, mx.init.Xavier:
        initializer._init_weight = fill
    mx.gluon.data.RandomSampler.__iter__ = lambda sampler: iter(onp.random.permutation(len(sampler)).tolist())


def run(load_jobs, patterns):
    """Yields each job's name, its arrays or None if it raised, and its seconds."""
    os.environ["MPLBACKEND"] = "Agg"
    if importlib.util.find_spec("hybrid"):
        importlib.import_module("hybrid.compat").install()
    import mxnet as mx

    draw_alike(mx)
    for name, job in load_jobs().items():
        if patterns and not any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            continue
        for seed in random.seed, onp.random.seed, mx.random.seed:
            seed(1)
        start, results = time.perf_counter(), None
        try:
            with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
                results = [x.asnumpy() if hasattr(x, "asnumpy") else onp.asarray(x) for x in job(folder)]
        except Exception:
            traceback.print_exc()
        yield name, results, time.perf_counter() - start


def difference(ours, theirs):
    if [(x.shape, x.dtype) for x in ours] != [(x.shape, x.dtype) for x in theirs]:
        return onp.inf
    pairs = ((x.astype(float), y.astype(float)) for x, y in zip(ours, theirs, strict=True))
    return onp.max([abs(x - y).max() / max(abs(y).max(), 1e-2) for x, y in pairs])


def main(description, load_jobs):
    """`load_jobs()` imports the library, and gives its jobs by name. Each takes an empty folder and returns numbers."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", help="names, with wildcards")
    parser.add_argument("--mxnet", metavar="PYTHON", help="an interpreter that has MXNet")
    parser.add_argument("--record", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.record:
        with open(args.record, "wb") as file:
            return pickle.dump({name: results for name, results, _ in run(load_jobs, args.jobs)}, file)
    recorded = {}
    if args.mxnet:
        with tempfile.NamedTemporaryFile() as file:
            subprocess.run([args.mxnet, sys.argv[0], *args.jobs, "--record", file.name], check=True)
            recorded = pickle.load(file)
    passed = []
    for name, results, seconds in run(load_jobs, args.jobs):
        is_good, note = results is not None and all(onp.isfinite(x).all() for x in results), ""
        if recorded and recorded[name] is None:
            is_good, note = False, "  fails on MXNet"
        elif recorded and results:
            error = difference(results, recorded[name])
            is_good, note = is_good and error <= TOLERANCE, f"  differs from MXNet by {error:.1e}"
        passed.append(is_good)
        print(f"{'PASS' if is_good else 'FAIL'} {name:32} {seconds:5.1f} s{note}", flush=True)
    print(f"{sum(passed)} of {len(passed)}")
    return int(not (passed and all(passed)))

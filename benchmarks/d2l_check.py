"""Run the models and training loops of d2l 0.17.6, unmodified, on small generated data, and compare with MXNet.

    python benchmarks/d2l_check.py [JOB ...] [--mxnet PYTHON]

It needs d2l (installed with --no-deps), pandas, matplotlib and IPython 8. PYTHON has those and MXNet 1.9.1. Both start
from the same weights and see the same batches, so every number that a job returns must agree after training.
"""

import argparse
import contextlib
import importlib.util
import io
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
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


def run(names):
    os.environ["MPLBACKEND"] = "Agg"
    if importlib.util.find_spec("hybrid"):
        import hybrid.compat

        hybrid.compat.install()
    import d2l_jobs
    import mxnet as mx

    mx.npx.set_np()
    draw_alike(mx)
    for name in names or d2l_jobs.JOBS:
        random.seed(1)
        onp.random.seed(1)
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
            results = [x.asnumpy() if hasattr(x, "asnumpy") else onp.asarray(x) for x in d2l_jobs.JOBS[name](folder)]
        d2l_jobs.d2l.plt.close("all")
        yield name, results, time.perf_counter() - start


def difference(ours, theirs):
    if [(x.shape, x.dtype) for x in ours] != [(x.shape, x.dtype) for x in theirs]:
        return onp.inf
    pairs = ((x.astype(float), y.astype(float)) for x, y in zip(ours, theirs, strict=True))
    return onp.max([abs(x - y).max() / max(abs(y).max(), 1e-2) for x, y in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--mxnet", metavar="PYTHON", help="an interpreter that has MXNet")
    parser.add_argument("--record", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.record:
        with open(args.record, "wb") as file:
            return pickle.dump({name: results for name, results, _ in run(args.jobs)}, file)
    recorded = {}
    if args.mxnet:
        with tempfile.NamedTemporaryFile() as file:
            subprocess.run([args.mxnet, __file__, *args.jobs, "--record", file.name], check=True)
            recorded = pickle.load(file)
    passed = []
    for name, results, seconds in run(args.jobs):
        error = difference(results, recorded[name]) if recorded else 0
        passed.append(error <= TOLERANCE and all(onp.isfinite(x).all() for x in results))
        note = f"  differs from MXNet by {error:.1e}" if recorded else ""
        print(f"{'PASS' if passed[-1] else 'FAIL'} {name:22} {seconds:5.1f} s{note}", flush=True)
    print(f"{sum(passed)} of {len(passed)}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

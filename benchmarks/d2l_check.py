"""Run the models and training loops of d2l 0.17.6, unmodified, on small generated data, and compare with MXNet.

    python benchmarks/d2l_check.py [JOB ...] [--mxnet PYTHON]

It needs d2l (installed with --no-deps), pandas, matplotlib and IPython 8. PYTHON has those and MXNet 1.9.1. Both start
from the same weights and see the same batches, so every number that a job returns must agree after training.
"""

import functools
import sys

import library_checks


def load_jobs():
    import d2l_jobs
    import mxnet as mx

    def run(job, folder):
        results = job(folder)
        d2l_jobs.d2l.plt.close("all")
        return results

    mx.npx.set_np()
    return {name: functools.partial(run, job) for name, job in d2l_jobs.JOBS.items()}


if __name__ == "__main__":
    sys.exit(library_checks.main(__doc__, load_jobs))

"""Run the models, samplers and loaders of GluonNLP 0.10, unmodified, on small generated data, and compare with MXNet.

    python benchmarks/gluonnlp_check.py [JOB ...] [--mxnet PYTHON]

It needs gluonnlp (installed with --no-deps), SciPy and packaging. PYTHON has those and MXNet 1.9.1. Both start from the
same weights and see the same data, so every number that a job returns must agree after training. Nothing is downloaded.
"""

import sys

import library_checks


def load_jobs():
    import gluonnlp_jobs

    return gluonnlp_jobs.JOBS


if __name__ == "__main__":
    sys.exit(library_checks.main(__doc__, load_jobs))

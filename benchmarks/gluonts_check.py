"""Run the estimators and distributions of GluonTS 0.16.2, unmodified, on small generated data, and compare with MXNet.

    python benchmarks/gluonts_check.py [JOB ...] [--mxnet PYTHON]

It needs gluonts, pandas 2.2, pydantic 1 and toolz. PYTHON has those and MXNet 1.9.1. Both start from the same weights
and see the same batches, so losses, gradients and forecasts must agree.
"""

import logging
import os
import sys
import warnings

import library_checks


def load_jobs():
    os.environ["TQDM_DISABLE"] = "1"
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    import gluonts_distributions
    import gluonts_jobs

    return gluonts_jobs.JOBS | gluonts_distributions.JOBS


if __name__ == "__main__":
    sys.exit(library_checks.main(__doc__, load_jobs))

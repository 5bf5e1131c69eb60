"""Train, translate and score with Sockeye 2.3.24, unmodified, on generated text, and compare with MXNet.

    python benchmarks/sockeye_check.py [JOB ...] [--mxnet PYTHON]

It needs sockeye (installed with --no-deps), PyYAML, portalocker, sacrebleu 1.4.14 and NumPy below 2.4. PYTHON has those
and MXNet 1.9.1. Both start from the same weights and see the same batches, so their perplexities must agree. The jobs
that only translate or score use one model, which MXNet trains if it is there.
"""

import os
import sys
import tempfile

import library_checks


def load_jobs():
    if compat := sys.modules.get("hybrid.compat"):
        compat.install(gpu_as_cpu=2)
    import sockeye_jobs

    return sockeye_jobs.JOBS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("SOCKEYE_CHECK_MODELS", folder)  # MXNet's process inherits it
        sys.exit(library_checks.main(__doc__, load_jobs))

"""`run`: a script written for MXNet, as `python script.py` would start it."""

import os
import runpy
import sys

from hybrid import compat


def run_script(argv: list[str], gpu_as_cpu: bool | int) -> None:
    compat.install(gpu_as_cpu=gpu_as_cpu)
    sys.argv = argv
    sys.path.insert(0, os.path.dirname(os.path.realpath(argv[0])))
    runpy.run_path(argv[0], run_name="__main__")

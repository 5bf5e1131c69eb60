"""Workers that `multiprocessing` starts afresh have the alias too."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import mxnet as mx

def double(x):
    return (x * 2).asscalar().item(), str(x.context), mx.context.num_gpus()

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    with ProcessPoolExecutor(1) as pool:
        print(pool.submit(double, mx.nd.array([3], mx.gpu(1))).result())
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_fresh_worker_imports_mxnet_and_has_the_parents_gpus(method, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "hybrid_tools", "run", "--num-gpus", "2", "program.py", method]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.stdout == "(6.0, 'gpu(1)', 2)\n", done.stderr

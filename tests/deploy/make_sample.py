"""Writes a small model in today's format: `python make_sample.py formatN.model`. A kept sample is never made again.

Format 2 had `varying_sample(sample)` and `sample(4096)`. The first signature of format 1 is `sample(1)`.
Format 3 had `varying_sample(sample_with_state)` and `sample_with_state(4)`. It needs tests/ on the PYTHONPATH.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import hybrid as mx
import hybrid_ir as ir
from hybrid._jit.inference import Inference
from hybrid._ops import OpContext
from onnx_helpers import loaded, parsed

# Three stages: the running totals of the nonzero elements, and where those totals are not zero.
STAGED = """g (float[n] data, int64[1] axis) => (totals, places, noise) {
    at = NonZero(data) picked = Gather(data, at) totals = CumSum(picked, axis) places = NonZero(totals)
    noise = RandomUniform <shape = [1]> () }"""


def sample(rows):
    context = OpContext(training=False)
    data, shift, weight = (
        ir.placeholder((rows, 3), "float32"),
        ir.placeholder((1,), "int32"),
        ir.placeholder((3, 2), "float32"),
    )
    outputs = {
        "scores": ir.MatMul()(data, weight) + shift.astype("float32"),
        "order": ir.ArgSort()(data),
        "noise": ir.uniform(context.next_key(), (1,)),
    }
    graph = context.graph([data, shift, weight], list(outputs.values()))
    return Inference(graph, context.draws, [np.float32([[1, 4], [2, 5], [3, 6]])], ["data", "shift"], list(outputs))


def sample_with_state(rows):
    """`totals` adds up the inputs so far, and `count` allows three runs."""
    context = OpContext(training=False)
    data, totals, count = (
        ir.placeholder((rows, 3), "float32"),
        ir.placeholder((rows, 3), "float32"),
        ir.placeholder((1,), "int64"),
    )
    context.update(count, ir.CheckIndex(3, ir.CheckIndex.CACHE)(count) + 1)
    context.update(totals, totals + data)
    graph = context.graph([data, totals, count], [(totals + data).sum(1)])
    return Inference(graph, 0, [], ["data", "totals", "count"], ["sums"])


def varying_sample(make):
    sizes = ir.Sizes([ir.Size("rows", 1, 64)])
    assert sizes["rows"] <= 100_000  # asking makes it a guard
    return sizes.settle(lambda: make(sizes["rows"]))._replace(sizes=sizes, size_sources=[(0, 0)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        block = loaded(parsed(STAGED), Path(folder))
    mx.deploy.compile(block, (np.float32([1, 0, 2, 3]), np.int64([1])), sys.argv[1], target="x86-64-v2")

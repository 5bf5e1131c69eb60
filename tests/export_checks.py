"""Runs exported files in ONNX Runtime, and compares them with what they were made from."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import hybrid as mx
import hybrid_ir as ir
from hybrid._jit.inference import Inference
from hybrid._onnx.write.saving import save

TOLERANCES = {"float16": 2e-2, "float32": 5e-5, "float64": 1e-10}


def runner(path):
    """From arrays in the order of the inputs, to a list of the outputs. The file must pass the checker."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [described.name for described in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def operators_in(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def assert_agree(found, expected):
    for ours, theirs in zip(expected, found, strict=True):
        assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
        if ours.dtype.kind == "f":
            allowed = TOLERANCES[ours.dtype.name]
            np.testing.assert_allclose(theirs, ours, rtol=allowed, atol=allowed)
        else:
            np.testing.assert_array_equal(theirs, ours)


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [] if value is None else [value.asnumpy().copy()]


def check_block(path, block, calls, dynamic=None, **options):
    """Export on the first of `calls`, which are tuples of arguments, and compare on all. Counts the operators."""
    mx.onnx.export(block, calls[0], path, dynamic, **options)
    run = runner(path)
    for arguments in calls:
        assert_agree(run(*leaves(arguments)), leaves(block(*arguments)))
    return operators_in(path)


def graph_runner(path, graph, draws=0, sizes=None, size_sources=(), opset=18):
    inputs = [f"x{at}" for at in range(len(graph.inputs) - bool(draws))]
    outputs = [f"y{at}" for at in range(len(graph.outputs))]
    save(Inference(graph, draws, [], inputs, outputs, sizes, size_sources), path, opset)
    return runner(path)


def interpreted(graph, arrays):
    with np.errstate(all="ignore"):
        return ir.Interpreted(graph)([array.copy() for array in arrays])

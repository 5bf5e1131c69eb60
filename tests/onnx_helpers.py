"""Small ONNX models for tests, and ONNX Runtime as the judge of their results."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import hybrid

IR_VERSION = 10


def parsed(text, opset=21, **initializers):
    """A model from ONNX's textual syntax, such as `g (float[n, 3] x) => (y) { y = Relu(x) }`."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def one_node(kind, inputs, outputs=1, opset=21, domain="", fixed=(), named=None, **attrs):
    """A model of one node, and its inputs. `inputs` are arrays, or None for one that is left out.

    Those at the positions `fixed` are initializers. `named` gives names to axes: {position: {axis: name}}.
    """
    names = ["" if array is None else f"x{at}" for at, array in enumerate(inputs)]
    given = {at: np.asarray(array) for at, array in enumerate(inputs) if array is not None}
    declared = [
        helper.make_tensor_value_info(
            names[at],
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [(named or {}).get(at, {}).get(axis, extent) for axis, extent in enumerate(array.shape)],
        )
        for at, array in given.items()
        if at not in fixed
    ]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, domain=domain, **attrs)],
        kind,
        declared,
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(given[at], names[at]) for at in fixed],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return model, [array for at, array in given.items() if at not in fixed]


def loaded(model, folder):
    onnx.save(model, folder / "model.onnx")
    return hybrid.onnx.load(folder / "model.onnx")


def run(block, inputs):
    outputs = block(*(hybrid.nd.array(x, dtype=x.dtype) for x in map(np.asarray, inputs)))
    return [x.asnumpy() for x in (outputs if isinstance(outputs, list) else [outputs])]


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {x.name: np.asarray(y) for x, y in zip(session.get_inputs(), inputs, strict=True)})


def assert_same(found, expected, rtol=1e-4, atol=1e-5):
    for ours, theirs in zip(found, map(np.atleast_1d, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol, atol)
        else:
            np.testing.assert_array_equal(ours, theirs)


def agrees(model, folder, *calls, **tolerances):
    """Checks one block against ONNX Runtime on each list of inputs, and returns it."""
    block = loaded(model, folder)
    for inputs in calls:
        assert_same(run(block, inputs), run_onnxruntime(model, inputs), **tolerances)
    return block

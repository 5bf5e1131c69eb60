"""The table of operators' cases, through a file and ONNX Runtime."""

import numpy as np
import pytest

import hybrid as mx
import hybrid_ir as ir
from export_checks import assert_agree, graph_runner, interpreted
from hybrid._graph.lower import lower_graph
from operator_cases import CASES
from operator_sizes import NAMES, Varying

CALL_PYTHON = ("syevd", "image.resize")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.call[:60])
def test_a_file_gives_our_numbers_for_each_size(tmp_path, case):
    arrays = case.arrays("float32")
    variables = [mx.sym.var(name) for name in NAMES[: len(arrays)]]
    heads = [result._entry for result in case.run(mx.sym, *variables)]

    def trace(shapes):
        types = [ir.TensorType(shape, np.dtype("float32")) for shape in shapes]
        return lower_graph(heads, [([x._entry.node], kind) for x, kind in zip(variables, types, strict=True)], False)[0]

    varying = Varying(trace, arrays)
    draws = len(varying.forward.inputs) - len(arrays)
    arguments = tmp_path / "model.onnx", varying.forward, draws, varying.sizes, varying.axes
    if any(name in case.call for name in CALL_PYTHON):
        with pytest.raises(mx.MXNetError, match=r"calls Python.* at node (syevd|resize)"):
            graph_runner(*arguments)
        return
    run = graph_runner(*arguments)
    others = [shapes for shapes in varying.changes(7) if not varying.failed_guard(shapes)]
    for shapes in [varying.shapes, *others[:1]]:
        inputs = [np.resize(x, shape) for x, shape in zip(arrays, shapes, strict=True)]
        try:
            expected = interpreted(trace(shapes), [np.array([1, 2])] * draws + inputs)
        except IndexError:
            with pytest.raises(Exception, match="out of data bounds"):
                run(*inputs)
            continue
        found = run(*inputs)
        if draws:  # from a key of the runtime's own
            found, expected = (list(map(np.zeros_like, side)) for side in (found, expected))
        assert_agree(found, expected)

"""`infer_type` gives the dtypes that the graph computes, with shapes and without."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function
from hybrid import gluon, nd, sym
from hybrid._graph.infer import infer
from hybrid._graph.nodes import Entry, depth_first, variables
from operator_cases import CASES, Case, real

EXTRA = [
    Case(call, "", tuple(real(*shape) for shape in shapes), False)
    for call, *shapes in [
        ("F.norm(a, axis=2, out_dtype='float64'), F.cumsum(a, axis=1, dtype='int32')", (2, 3, 4)),
        ("F.softmax(a, b, axis=2, use_length=True, dtype='float64')", (2, 3, 4), (2, 3)),
        ("F.topk(a, axis=2, k=3, ret_typ='both', dtype='int64'), F.contrib.index_array(a, axes=(2,))", (2, 3, 4)),
        ("F.BatchNorm(a, b, b, b, b, output_mean_var=True)", (2, 3, 4), (3,)),
        ("F.random.multinomial(a, 2, True), F.random.uniform_like(a), F.random.shuffle(a)", (2, 3)),
        ("F.random.normal(a, b), F.random.randint(0, 9), F.random.poisson(dtype='float16')", (2,), (2,)),
        ("F._internal._plus_scalar(a, scalar=0.5, is_int=False), F._internal._histogram(a, b)", (2, 3), (4,)),
        ("F._internal._zeros_without_dtype(shape=2, dtype=4), F.sgd_update(a, b, lr=1)", (2,), (2,)),
        ("F.ravel_multi_index(a, (90, 90, 90)), F.unravel_index(a, (9, 5000))", (3, 2)),
        ("F.contrib.foreach(lambda x, s: (F.shape_array(x.reshape((7, 2))), s), a, b)", (3, 14), (2,)),
    ]
]


def mixtures(count):
    for dtype in "float16", "float64", "int32", "uint8", "bool":
        yield [dtype] * count
    for odd in range(count if count > 1 else 0):
        for dtype in "int32", "float64":
            yield [dtype if at == odd else "float16" for at in range(count)]


@pytest.mark.parametrize("case", CASES + EXTRA, ids=lambda case: case.call[:60])
def test_inferred_dtypes_are_the_computed_ones(case):
    names, compared = "abcdef"[: len(case.inputs)], 0
    shapes = dict(zip(names, (x.shape for x in case.arrays()), strict=True))
    for output in case.run(sym, *map(sym.var, names)):
        nodes = variables(output._heads)
        for dtypes in mixtures(len(nodes)):
            given = dict(zip(nodes, map(np.dtype, dtypes), strict=True))
            try:
                computed = infer(output._heads, {node: shapes[node.name] for node in nodes}, given).dtypes
            except (mx.MXNetError, IndexError):
                continue
            inner = sym.Group([sym.Symbol(node.outputs) for node in depth_first(output._heads)])
            inferred = inner.infer_type(**{node.name: dtype for node, dtype in given.items()})[1]
            assert inferred is not None, dtypes
            assert list(map(np.dtype, inferred)) == [computed[Entry(*head)] for head in inner._heads], dtypes
            compared += 1
    assert compared


def test_a_known_length_widens_the_inferred_index():
    assert sym.argmax(sym.var("x"), axis=1).infer_type(x="float16")[1] == [np.float16]
    for shape in (2, 5000), (0, 5000):
        assert sym.argmax(sym.var("x", shape=shape), axis=1).infer_type(x="float16")[1] == [np.float32]


def test_dtypes_flow_backwards_but_not_through_a_cast_or_an_index():
    x, y, at = sym.var("x"), sym.var("y"), sym.var("at")
    assert (sym.relu(x) + y).infer_type(y="float16") == ([np.float16] * 2, [np.float16], [])
    assert (x.astype("float16") + y).infer_type_partial() == ([None, np.float16], [np.float16], [])
    assert sym.take(x, at).infer_type_partial(at="int32") == ([None, np.int32], [None], [])
    assert sym.concat(x, at).infer_type(at="int32") == ([np.int32] * 2, [np.int32], [])


def test_a_table_that_is_read_at_integers_is_made_of_floats():
    at = sym.var("at", dtype="int32")
    graph = sym.take(sym.var("table", shape=(4, 2)), at)
    assert gluon.SymbolBlock(graph, at).collect_params()["table"].dtype == np.float32
    assert graph.simple_bind(mx.cpu(), at=(3,)).outputs[0].dtype == np.float32


def test_no_dtype_is_inferred_for_operands_that_clash():
    assert (sym.var("x") + sym.var("y")).infer_type_partial(x="float16", y="float32")[1] == [None]


def test_a_custom_operator_says_its_own_dtypes():
    @mx.operator.register("counts_as_int64")
    class Counts(mx.operator.CustomOpProp):
        def infer_type(self, in_type):
            assert in_type == [np.float16]
            return in_type, [np.int64], []

    graph = sym.Custom(sym.var("x"), op_type="counts_as_int64")
    assert graph.infer_type(x="float16")[1] == [np.int64]
    assert graph.infer_type_partial()[1] == [None]


def test_arange_infers_its_shape():
    block = Function(lambda F, x: x + 10 * F.arange(2, step=2, repeat=2, infer_range=True, dtype="int32"))
    assert block(nd.ones(5, dtype="int32")).asnumpy().tolist() == [21, 21, 41, 41, 61]
    assert block(nd.ones((2, 2), dtype="int32")).asnumpy().tolist() == [[21, 21], [41, 41]]
    graph = sym.load_json((sym.var("x") + sym.arange(1, infer_range=True)).tojson())
    assert graph.infer_shape(x=(3,))[1] == [(3,)]
    assert graph.infer_type()[1] == [np.float32]
    assert graph.eval(x=nd.zeros(3))[0].asnumpy().tolist() == [1, 2, 3]
    with pytest.raises(mx.MXNetError, match="infer_range found no shape"):
        sym.arange(3, infer_range=True).eval()


def test_lengths_and_labels_take_the_dtype_of_integer_data():
    masked = sym.SequenceMask(sym.var("x"), sym.var("lengths"), use_sequence_length=True)
    assert masked.infer_type(x="int32")[:2] == ([np.int32, np.int32], [np.int32])

"""Files of NumPy-shape mode: arrays, graphs both ways, ONNX and the tools."""

import json
from pathlib import Path

import numpy as onp
import pytest

import hybrid as mx
from deploying import succeeds
from hybrid import autograd, gluon, np, npx, sym
from hybrid._graph.respell.arithmetic import MAX_RUNS
from hybrid._ops import OPERATORS
from numpy_checks import Expressions, draw, generator, leaves, np_mode  # noqa: F401

pytestmark = pytest.mark.usefixtures("compiles")
FROM_MXNET = Path(__file__).with_name("from_mxnet")
V2, V3 = bytes.fromhex("c9fa93f9"), bytes.fromhex("cafa93f9")


def version(path):
    return Path(path).read_bytes()[24:28]


def assert_same(got, wanted):
    assert [(type(x), x.shape, x.dtype) for x in leaves(got)] == [(type(x), x.shape, x.dtype) for x in leaves(wanted)]
    for x, y in zip(leaves(got), leaves(wanted), strict=True):
        onp.testing.assert_allclose(x.asnumpy(), y.asnumpy(), 1e-5, 1e-6)


def arrays(*kinds):
    random = generator(*kinds)
    return [np.array(draw(random, shape, dtype)) for shape, dtype in kinds]


def exported(block, inputs, stem):
    """The block that the files give, and their graph."""
    block.hybridize()
    block(*inputs)
    files = block.export(stem)
    graph = json.loads(Path(files[0]).read_text())
    names = ["data"] if len(inputs) == 1 else [f"data{at}" for at in range(len(inputs))]
    return gluon.SymbolBlock.imports(files[0], names, files[1]), graph


def operators(graph):
    return [node["op"] for node in graph["nodes"] if node["op"] != "null"]


def text_of(*nodes):
    records = [{"name": f"n{at}", "inputs": [], **node} for at, node in enumerate(nodes)]
    attrs = {"mxnet_version": ["int", 10901], "is_np_shape": ["int", 1]}
    return json.dumps({"nodes": records, "arg_nodes": [], "heads": [[len(nodes) - 1, 0, 0]], "attrs": attrs})


class Scaled(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="scaled_")
        with self.name_scope(), mx.np_shape(True):
            self.dense, self.gain = gluon.nn.Dense(2, in_units=3), self.params.get("gain", shape=())
        self.initialize(mx.init.Normal(1))

    def hybrid_forward(self, F, x, scale, gain):
        y = self.dense(x) * gain.as_np_ndarray() * scale
        return y[0, 1], y > 0


def test_mxnets_arrays_are_read_and_written_byte_for_byte(np_mode, tmp_path):  # noqa: F811
    call = npx.load(FROM_MXNET / "call.params")
    assert [x.shape for x in call.values()] == [(2, 4), (), (), (1, 3), (0, 2, 7)]
    assert mx.nd.load(FROM_MXNET / "call.params")["total"].shape == ()
    npx.save(tmp_path / "copy", call)
    assert (tmp_path / "copy").read_bytes() == (FROM_MXNET / "call.params").read_bytes()


@pytest.mark.parametrize("name", ["x.params", "x.safetensors"])
def test_outside_the_mode_only_npx_loads_arrays_without_axes(tmp_path, name):
    npx.save(tmp_path / name, np.array(2))
    assert_same(npx.load(tmp_path / name), [np.array(2)])
    assert_same(mx.nd.load(tmp_path / name), [mx.nd.array([2])])


def test_the_mode_decides_the_version(tmp_path):
    for is_on in False, True:
        with mx.np_shape(is_on):
            mx.nd.save(tmp_path / "x", mx.nd.ones(2))
        assert version(tmp_path / "x") == (V3 if is_on else V2)


def test_one_number_loads_into_a_parameter_of_either_rank(tmp_path):
    for saved in np.array(3), np.array([3]):
        npx.save(tmp_path / "x", {"scaled_gain": saved})
        scalar, vector = Scaled().params, gluon.ParameterDict()
        vector.get("scaled_gain")
        scalar.load(tmp_path / "x"), vector.load(tmp_path / "x")
        assert [x["scaled_gain"].data().asnumpy().tolist() for x in (scalar, vector)] == [3, [3]]


def test_mxnets_export_gives_mxnets_results(np_mode):  # noqa: F811
    call = npx.load(FROM_MXNET / "call.params")
    block = gluon.SymbolBlock.imports(
        FROM_MXNET / "net-symbol.json", ["data0", "data1"], FROM_MXNET / "net-0000.params"
    )
    assert_same(block(call.pop("data0"), call.pop("data1")), list(call.values()))


def test_numpy_operators_make_an_export_for_the_mode_even_outside_it(tmp_path):
    block, inputs = Scaled(), arrays(((2, 3), "float32"), ((), "float32"))
    back, graph = exported(block, inputs, tmp_path / "m")
    assert graph["attrs"]["is_np_shape"] == ["int", 1] and version(tmp_path / "m-0000.params") == V3
    shapes = {node["name"]: node.get("attrs", {}).get("__shape__") for node in graph["nodes"]}
    assert shapes["scaled_gain"] == shapes["data1"] == "()"
    assert back.params["scaled_gain"].shape == ()
    assert_same(back(*inputs), block(*inputs))


def test_bfloat16_weights_are_stored_as_floats_that_mxnet_can_load(np_mode, tmp_path):  # noqa: F811
    block, inputs = gluon.nn.Dense(32, in_units=64), arrays(((2, 64), "float32"))
    block.initialize()
    block.hybridize()
    block(*inputs)
    block = mx.optimize(block, precision="bfloat16")
    back, _ = exported(block, inputs, tmp_path / "m")
    assert (tmp_path / "m-0000.params").stat().st_size > 4 * 32 * 64
    assert back.params[block.weight.name]._precision == "bfloat16"
    assert_same(back(*inputs), block(*inputs))


def test_promotion_is_written_as_casts(tmp_path):
    inputs = arrays(((3,), "int32"), ((3,), "float32"))
    _, graph = exported(Expressions("a * 2.5", "a < b", "b * 2"), inputs, tmp_path / "m")
    assert [x["attrs"]["dtype"] for x in graph["nodes"] if x["op"] == "Cast"] == ["float32", "float64", "float64"]


def test_without_types_only_what_is_certain_is_cast():
    x = sym.var("x").as_np_ndarray()
    assert operators(json.loads((x * 2.5 + x).tojson())) == ["_npi_multiply_scalar", "_npi_add"]
    assert "Cast" in operators(json.loads(((x > 0) * 2.5).tojson()))


def test_what_mxnet_lacks_reads_back_with_its_types_and_gradients(tmp_path):
    block = Expressions(
        "a // 0.7 * a", "b // 2", "c // 0.3", "c[None]", "a[1, 2]", "(a > 0)[::-1, 0]", "(a > 0)[0, 0]", "a[:0]",
        "a[[1, 0, 1]]", "a * [3, 1, 7]", "np.array(2) * c", "a[b[0] * 0]", "np.histogram(a, 2)[1]",
    )  # fmt: skip
    inputs = arrays(((2, 3), "float32"), ((2,), "int32"), ((), "float64"))
    back, graph = exported(block, inputs, tmp_path / "m")
    assert not {"_np_index", "_index", "_np_constant", "_npi_floor_divide_scalar"} & set(operators(graph))
    found = []
    for net in block, back:
        inputs = arrays(((4, 3), "float32"), ((3,), "int32"), ((), "float64"))
        inputs[0].attach_grad(), inputs[2].attach_grad()
        with autograd.record():
            results = leaves(net(*inputs))
        autograd.backward([y for y in results if y.dtype.kind == "f"])
        found.append([*results, inputs[0].grad, inputs[2].grad])
    assert_same(*found)


def test_an_empty_input_is_exported_for_that_length(tmp_path):
    block, inputs = Expressions("a * 2", "a.prod(0)"), arrays(((0, 3), "float32"))
    with pytest.warns(UserWarning, match=r"only for data of shape \(0, any\)"):
        back, graph = exported(block, inputs, tmp_path / "m")
    assert "_np_prod" not in operators(graph)
    assert_same(back(np.zeros((0, 5))), [np.zeros((0, 5)), np.ones(5)])


def test_code_that_reads_shapes_is_exported_for_all_sizes(tmp_path):
    block = Expressions(
        "a.reshape(a.shape[0], -1, 1)", "a / a.shape[1]", "a < a.shape[0]", "a * a.shape[0] ** 0.5", "b * a.size",
        "np.arange(a.shape[0])", "a[: a.shape[0] - 1]",
    )  # fmt: skip
    back, _ = exported(block, arrays(((2, 3), "int32"), ((), "float32")), tmp_path / "m")
    others = arrays(((5, 2), "int32"), ((), "float32"))
    assert_same(back(*others), block(*others))


def test_what_follows_a_size_from_data_is_exported_for_all_sizes(tmp_path):
    block = Expressions("npx.nonzero(a)[::-1, 0] // 2 * a.shape[0]")
    back, graph = exported(block, [np.array([0, 1, 2, 3])], tmp_path / "m")
    assert "_npx_nonzero" in operators(graph)
    assert back(np.array([1, 0, 0, 0, 1])).tolist() == [10, 0]


def test_a_body_is_written_in_mxnets_operators_too(tmp_path):
    class Loop(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            def step(row, total):
                return (row.as_np_ndarray() // 2).as_nd_ndarray(), total + row

            return F.contrib.foreach(step, x, F.zeros_like(x[0]))

    block, inputs = Loop(), [mx.nd.array([[1, 2, 3], [4, 5, 6]])]
    back, graph = exported(block, inputs, tmp_path / "m")
    assert '"op": "_npi_floor' not in json.dumps(graph)
    assert_same(back(*inputs), block(*inputs))


def test_a_loop_of_primitives_counts_its_body_as_mxnet_does(tmp_path):
    _, graph = exported(Expressions("np.gcd(a, a + 2)"), arrays(((2,), "int32")), tmp_path / "m")
    (loop,) = (node for node in graph["nodes"] if node["op"] == "_foreach")
    assert int(loop["attrs"]["num_args"]) == len(loop["inputs"]) + 1


def test_classic_nodes_keep_their_meaning_in_the_mode(np_mode):  # noqa: F811
    x = sym.var("x", shape=(3,))
    parts = sym.split(x, 3, axis=0, squeeze_axis=True)
    graph = sym.Group([sym.zeros((0,)) + x, sym.ones(()), parts[0]])
    nodes = json.loads(text := graph.tojson())["nodes"]
    assert [node["attrs"]["shape"] for node in nodes if node["op"] in ("_zeros", "_ones")] == ["(-1,)", "(1,)"]
    assert nodes[-1]["op"] == "Reshape"
    assert sym.load_json(text).infer_shape()[1] == [(3,), (1,), (1,)]


def test_classic_nodes_on_booleans_and_scalars_are_replaced(tmp_path):
    classic = "(a > 0).as_nd_ndarray().transpose()", "b.as_nd_ndarray().reshape_like(b.as_nd_ndarray())"
    block = Expressions(*(f"{expression}.as_np_ndarray()" for expression in classic))
    inputs = arrays(((2, 3), "float32"), ((), "float32"))
    back, graph = exported(block, inputs, tmp_path / "m")
    assert "reshape_like" not in operators(graph) and operators(graph).count("Cast") == 2
    assert_same(back(*inputs), block(*inputs))


@pytest.mark.parametrize("shape", [(), (0, 2)])
def test_a_file_means_its_shapes(np_mode, shape):  # noqa: F811
    for node in {"op": "null", "attrs": {"__shape__": str(shape)}}, {"op": "_ones", "attrs": {"shape": str(shape)}}:
        graph = sym.load_json(text_of(node))
        assert graph.infer_shape()[1] == sym.load_json(graph.tojson()).infer_shape()[1] == [shape]


def test_a_slice_may_say_none_for_its_step():
    attrs = {"begin": "[None]", "end": "2", "step": "None"}
    graph = sym.load_json(text_of({"op": "null"}, {"op": "slice", "attrs": attrs, "inputs": [[0, 0, 0]]}))
    assert graph.infer_shape(n0=(5,))[1] == [(2,)]


def test_a_classic_name_may_stand_for_a_numpy_operator(monkeypatch):
    monkeypatch.setattr(OPERATORS["_linalg_det"], "numpy_twin", "_npi_det")
    graph = sym.load_json(text_of({"op": "null"}, {"op": "_linalg_det", "inputs": [[0, 0, 0]]}))
    assert graph.eval(n0=np.eye(2))[0].shape == ()


def test_integer_division_is_spelled_without_dividing_by_zero(tmp_path):
    _, graph = exported(Expressions("a // b"), arrays(((2,), "int32"), ((2,), "int32")), tmp_path / "m")
    (division,) = (node for node in graph["nodes"] if node["op"].endswith("_div"))
    assert graph["nodes"][division["inputs"][1][0]]["op"] == "where"


def test_refusals(tmp_path):
    for name in "_np_index", "_np_constant":
        assert name in OPERATORS
        with pytest.raises(mx.MXNetError, match="unknown operator"):
            sym.load_json(text_of({"op": name}))
    with pytest.raises(mx.MXNetError, match="is_np_shape"):
        sym.load_json(text_of({"op": "null"}).replace('["int", 1]', '"yes"'))
    x = sym.var("x").as_np_ndarray()
    with pytest.raises(mx.MXNetError, match="Give the variables shapes"):
        (x // 2).tojson()
    with pytest.raises(mx.MXNetError, match="get_constant"):
        (x + onp.arange(MAX_RUNS + 1) ** 0.5).tojson()
    with pytest.raises(mx.MXNetError, match="int16, which MXNet lacks"):
        (x.astype("int8") + x.astype("uint8")).tojson()


def test_onnx_has_scalars_and_booleans(np_mode, tmp_path):  # noqa: F811
    runtime = pytest.importorskip("onnxruntime")
    block, inputs, path = Scaled(), arrays(((2, 3), "float32"), ((), "float32")), str(tmp_path / "m.onnx")
    wanted = block(*inputs)
    mx.onnx.export(block, inputs, path)
    results = runtime.InferenceSession(path).run(None, {f"data{at}": x.asnumpy() for at, x in enumerate(inputs)})
    assert_same([np.array(x) for x in results], wanted)
    assert_same(mx.onnx.load(path)(*inputs), [wanted[0][None], wanted[1]])


def test_the_tools_take_scalars(np_mode, tmp_path):  # noqa: F811
    graph, call, path = FROM_MXNET / "net-symbol.json", FROM_MXNET / "call.params", tmp_path / "copy.params"
    assert "scalar" in succeeds("inspect", graph, "--input", "data0:2,4", "--input", "data1:()")
    succeeds("convert", call, path)
    assert path.read_bytes() == call.read_bytes()


@pytest.mark.parametrize(
    ("operator", "attrs", "given", "wanted"),
    [
        ("_npi_multiply_scalar", {"scalar": "3.0", "is_int": "False"}, onp.array([2]), onp.array([6])),
        ("_npi_multiply_scalar", {"scalar": "1.0", "is_int": "False"}, onp.array([True]), onp.float32([1])),
        ("Custom", {"op_type": "resize_fallback", "new_shape": "(3,)"}, onp.array([1, 2]), onp.array([1, 2, 1])),
        ("Custom", {"op_type": "unravel_index_fallback", "shape": "(2, 3)"}, onp.array([5]), onp.array([[1], [2]])),
    ],
)
def test_mxnets_habits_are_read(operator, attrs, given, wanted):
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": operator, "name": "y", "attrs": attrs, "inputs": [[0, 0]]},
    ]
    marks = {"mxnet_version": ["int", 10901], "is_np_shape": ["int", 1]}
    graph = mx.sym.load_json(json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0]], "attrs": marks}))
    for symbol in graph, mx.sym.load_json(graph(x=mx.sym.var("x", shape=given.shape, dtype=given.dtype)).tojson()):
        onp.testing.assert_array_equal(symbol.eval(x=np.array(given))[0].asnumpy(), wanted, strict=True)


@pytest.mark.parametrize(("operator", "attrs", "value"), [("_full", {"value": "2.0"}, 2), ("_ones", {}, 1)])
def test_a_source_may_name_its_context(operator, attrs, value):
    node = {"op": operator, "attrs": {"ctx": "cpu(0)", "dtype": "float32", "shape": "(3,)", **attrs}}
    assert sym.load_json(text_of(node)).eval()[0].asnumpy().tolist() == [value] * 3

"""MXNet's `onnx.export_model`, which takes a graph and its parameters."""

import logging

import numpy as np
import onnx
import pytest

import hybrid as mx
from export_checks import assert_agree, runner
from hybrid import nd, sym

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SHAPES = [(2, 3, 6, 6)]


@pytest.fixture
def model(tmp_path, monkeypatch, compiles):
    """A graph that ends as a Module's does, its arguments and its auxiliary states."""
    monkeypatch.chdir(tmp_path)
    x = sym.BatchNorm(sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=16, name="conv"), name="norm")
    x = sym.FullyConnected(sym.Pooling(x, global_pool=True, pool_type="avg"), num_hidden=5, name="dense")
    graph, rng = sym.SoftmaxOutput(x, name="softmax"), np.random.default_rng(0)
    shapes, _, state_shapes = graph.infer_shape(data=SHAPES[0])
    sides = (
        zip(graph.list_arguments()[1:-1], shapes[1:-1], strict=True),
        zip(graph.list_auxiliary_states(), state_shapes, strict=True),
    )
    return graph, *({name: nd.array(rng.uniform(0.1, 0.4, shape)) for name, shape in side} for side in sides)


def check(path, model, shape):
    graph, arguments, states = model
    x = np.random.default_rng(1).standard_normal(shape).astype("float32")
    given = arguments | {"data": nd.array(x), "softmax_label": nd.zeros(shape[0])}
    assert_agree(runner(path)(x), [graph.bind(mx.cpu(), given, aux_states=states).forward()[0].asnumpy()])


def input_axes(path):
    (data,) = onnx.load(path).graph.input
    return [axis.dim_param or axis.dim_value for axis in data.type.tensor_type.shape.dim]


def test_files_and_objects_give_the_same_model(model, tmp_path):
    graph, arguments, states = model
    mx.model.save_checkpoint("net", 0, *model)
    assert mx.onnx.export_model("net-symbol.json", "net-0000.params", SHAPES) == "model.onnx"
    check("model.onnx", model, SHAPES[0])
    assert [output.name for output in onnx.load("model.onnx").graph.output] == ["softmax"]
    for params in [arguments, states], arguments | states, nd.load("net-0000.params"):
        path = mx.onnx.export_model(graph, params, input_shape=SHAPES, input_type=[np.float32], onnx_file_path="b.onnx")
        assert (tmp_path / path).read_bytes() == (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("patterns", "axes", "shape"),
    [(None, ["data_0", 3, "data_2", "data_3"], (3, 3, 9, 4)), ([(None, 3, 6, 6)], ["data_0", 3, 6, 6], (5, 3, 6, 6))],
)
def test_axes_vary_as_far_as_the_graph_lets_them(model, patterns, axes, shape):
    path = mx.onnx.export_model(model[0], model[1:], SHAPES, dynamic=True, dynamic_input_shapes=patterns)
    assert input_axes(path) == axes
    check(path, model, shape)


def test_a_listed_axis_that_cannot_vary_is_told(model):
    with pytest.warns(UserWarning, match="data_1 == 3"):
        mx.onnx.export_model(model[0], model[1:], SHAPES, dynamic=True, dynamic_input_shapes=[(None, None, 6, 6)])


def test_inner_shapes_external_weights_and_the_log(model, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        path = mx.onnx.export_model(
            model[0], model[1:], SHAPES, verbose=True, run_shape_inference=True, large_model=True
        )
    check(path, model, SHAPES[0])
    assert "conv_output" in [value.name for value in onnx.load(path).graph.value_info]
    assert (tmp_path / "model.onnx.data").stat().st_size == model[1]["conv_weight"].size * 4
    assert "Input data: float32[2, 3, 6, 6]" in caplog.text


def test_outputs_have_mxnets_names_and_inputs_their_dtypes(model):
    first, second = sym.split(sym.var("a"), num_outputs=2, name="halves")
    graph = sym.Group([first, sym.take(second, sym.var("b"), name="rows")])
    path = mx.onnx.export_model(graph, {}, [(3, 4), (2,)], [np.float64, np.int32])
    assert [output.name for output in onnx.load(path).graph.output] == ["halves0", "rows"]
    a = np.arange(12.0).reshape(3, 4)
    assert_agree(runner(path)(a, np.int32([2, 0])), [a[:, :2], a[[2, 0], 2:]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_shapes": None}, "in_shapes must be a list"),
        ({"in_shapes": SHAPES[0]}, "in_shapes must be a list"),
        ({"in_types": [np.float32] * 2}, "in_types has 2 dtypes"),
        ({"in_types": np.complex64}, "complex64"),
        ({"params": {}}, "variables that params lacks are .*conv_weight"),
        ({"params": [nd.ones(1)]}, "params must be a dict"),
        ({"dynamic_input_shapes": [(None, 3, 6, 6)]}, "needs dynamic=True"),
        ({"dynamic": True, "dynamic_input_shapes": [(None, 3, 6)]}, "must be in_shapes with None"),
    ],
)
def test_wrong_arguments(model, options, message):
    with pytest.raises((TypeError, ValueError, mx.MXNetError), match=message):
        mx.onnx.export_model(**{"sym": model[0], "params": model[1:], "in_shapes": SHAPES} | options)

import copy
import pickle

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import assert_same, sample
from hybrid import nd, sym


def perceptron():
    hidden = sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc"), name="bn")
    return sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=3, no_bias=True, name="out"), name="softmax")


def test_automatic_names_follow_the_spelling():
    a, b = sym.var("a"), sym.var("b")
    with mx.name.NameManager():
        made = [a + b, a - b, a * 2, 1 - a, a > 1, a == b, a.split(2), sym.SliceChannel(a, 2), sym.broadcast_add(a, b)]
        made += [sym.concat(a, b), sym.Concat(a, b), sym.contrib.box_nms(a), sym.zeros(1), a.astype("int32")]
    assert " ".join(symbol.name for symbol in made) == (
        "_plus0 _minus0 _mulscalar0 _rminusscalar0 _greater_scalar0 _equal0 split0 slicechannel0 broadcast_add0 "
        "concat0 concat1 box_nms0 _zeros0 cast0"
    )


def test_missing_inputs_become_variables():
    net = perceptron()
    assert net.list_arguments() == [
        "data",
        "fc_weight",
        "fc_bias",
        "bn_gamma",
        "bn_beta",
        "out_weight",
        "softmax_label",
    ]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.get_internals()["bn_output"].get_children().list_outputs()[:2] == ["fc_output", "bn_gamma"]


def test_annotations_survive_a_file():
    with mx.AttrScope(ctx_group="left"):
        net = sym.FullyConnected(sym.var("x", lr_mult=2), num_hidden=3, attr={"__note__": "n"}, name="fc")
    again = sym.load_json(net.tojson())
    assert [again.attr(key) for key in ("ctx_group", "__note__", "num_hidden", "absent")] == ["left", "n", "3", None]
    assert again.attr_dict()["x"]["lr_mult"] == "2"


def test_shapes_are_inferred_in_full_or_in_part():
    net = perceptron()
    assert net.infer_shape(data=(2, 5)) == ([(2, 5), (4, 5), (4,), (4,), (4,), (3, 4), (2,)], [(2, 3)], [(4,), (4,)])
    arguments, outputs, _ = net.infer_shape_partial(data=(0, 5))
    assert (arguments[1], outputs) == ((4, 5), [(0, 3)])
    with pytest.warns(UserWarning, match="data"):
        assert net.infer_shape() == (None, None, None)
    with pytest.raises(mx.MXNetError, match=r"(?s)FullyConnected.*\(2, 5\).*\(4, 6\).*fc"):
        net.infer_shape(data=(2, 5), fc_weight=(4, 6))


@pytest.mark.parametrize(
    ("weight", "shape"),
    [(lambda w: w * 2, (3, 5)), (lambda w: w.T, (5, 3)), (lambda w: sym.relu(w.astype("float32")).T + 1, (5, 3))],
)
def test_shapes_flow_backwards_to_a_weight(weight, shape):
    net = sym.FullyConnected(sym.var("x"), weight(sym.var("w")), num_hidden=3, no_bias=True)
    assert net.infer_shape(x=(2, 5))[0] == [(2, 5), shape]


def test_an_open_extent_is_taken_from_the_consumer():
    state = sym.FullyConnected(sym.ones((0, 2)), sym.var("w"), num_hidden=4, no_bias=True)
    net = sym.var("x") + state.split(2)[1]
    for batch in 1, 3:
        assert_same(net.eval(x=nd.ones((batch, 2)), w=nd.ones((4, 2)))[0], np.full((batch, 2), 3))


def test_dtypes_are_inferred_without_shapes():
    net = sym.FullyConnected(sym.var("x"), num_hidden=3).astype("int32")
    assert net.infer_type(x="float64") == ([np.float64] * 3, [np.int32], [])
    assert net.infer_type_partial()[0] == [None] * 3


def test_composition_copies_and_groups_index():
    square = sym.square(sym.var("a"))
    group = sym.Group([square(a=sym.var("b") + 1, name="outer"), square])
    assert (group.name, len(group), group[0].name, group.list_arguments()) == (None, 2, "outer", ["b", "a"])
    assert [y.asscalar() for y in group.eval(a=nd.array([2]), b=nd.array([2]))] == [9, 4]
    assert square[0].list_outputs() == square.list_outputs()
    assert not hasattr(square, "shape")


def test_an_executor_runs_forwards_and_backwards():
    x, w = sample(2, 3), sample(2, 3, seed=1)
    net = sym.var("x") * sym.var("w")
    executor = net.simple_bind(mx.cpu(), grad_req={"w": "add"}, x=(2, 3))
    executor.copy_params_from({"w": w})
    for is_train in True, False:
        assert_same(executor.forward(is_train, x=x)[0], x * w)
        executor.backward()
    assert_same(executor.grad_dict["w"], 2 * x)
    assert executor.grad_dict["x"] is None
    with pytest.raises(mx.MXNetError, match="shape"):
        executor.forward(x=sample(3, 3))


def test_a_deep_graph_needs_no_recursion():
    net = sym.var("x")
    for _ in range(5000):
        net = net + 1
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)), sym.load_json(net.tojson()):
        assert len(twin.get_internals()) == 5001
    assert twin.infer_shape(x=(2,))[1] == [(2,)]


def test_a_module_predicts_from_a_checkpoint(tmp_path):
    module = mx.mod.Module(perceptron())
    module.bind([("data", (4, 5))], for_training=False)
    module.init_params(mx.init.Xavier())
    module.save_checkpoint(tmp_path / "m", 3)
    x, labels = sample(10, 5), nd.arange(10) % 3
    graph, args, states = mx.model.load_checkpoint(tmp_path / "m", 3)
    wanted = graph.eval(data=x, softmax_label=labels, **args, **states)[0]
    loaded = mx.mod.Module.load(tmp_path / "m", 3)
    batches = mx.io.NDArrayIter(x, labels, 4)
    loaded.bind(batches.provide_data, batches.provide_label, for_training=False)
    assert_same(loaded.predict(batches), wanted)
    assert_same(loaded.predict(x[:3]), wanted[:3])
    accuracy = (wanted.argmax(1) == labels).mean().asscalar()
    assert loaded.score(mx.io.NDArrayIter(x, labels, 5), "acc") == [("accuracy", pytest.approx(accuracy))]

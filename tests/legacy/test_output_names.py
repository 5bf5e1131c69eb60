"""The names and attributes of symbols, as MXNet 1.9.1 gives them."""

import copy

import pytest

import hybrid as mx
from hybrid import gluon, sym
from hybrid.gluon.model_zoo.vision import mobilenet

OUTPUTS = {
    "sym.sort(a)": "sort0_output0",
    "sym.topk(a)": "topk0_output",
    "sym.topk(a, ret_typ='value')": "topk0_output0",
    "sym.CTCLoss(a, b)": "ctcloss0_output0",
    "sym.linalg.det(a)": "det0_output0",
    "sym.make_loss(a)": "make_loss0_loss",
    "sym.contrib.cond(a, lambda: a, lambda: b)": "_cond0_output",
    "sym.contrib.foreach(lambda x, s: (x, s + x), a, b)[1]": "_foreach0_output1",
    "gluon.contrib.nn.PixelShuffle2D(2)(a)": "pixelshuffle2d0_reshape2_output",
    "mobilenet.LinearBottleneck(4, 4, 1, 1)(a)": "linearbottleneck0_elemwise_add0_output",
}


@pytest.mark.parametrize("text", OUTPUTS)
def test_outputs(text):
    with mx.name.NameManager():
        graph = eval(text, {"sym": sym, "gluon": gluon, "mobilenet": mobilenet, "a": sym.var("a"), "b": sym.var("b")})
    assert graph.list_outputs() == [OUTPUTS[text]]


def test_an_only_output_is_found_by_its_plain_name_too():
    internals = sym.make_loss(sym.sort(sym.var("a"), name="s"), name="m").get_internals()
    assert internals["s_output"].name == internals["s_output0"].name == "s" and internals["m_output"].name == "m"


def test_whole_numbers_stay_as_written_in_copies_and_files():
    with mx.name.NameManager():
        graph = sym.sum(sym.var("a"), axis=1) * 2 + 2.0
    expected = {"sum0": {"axis": "1"}, "_mulscalar0": {"scalar": "2"}, "_plusscalar0": {"scalar": "2.0"}}
    for twin in graph, copy.deepcopy(graph), sym.load_json(graph.tojson()):
        assert twin.attr_dict() == expected


def test_variables_get_the_attributes_and_initializers_of_their_operator():
    slope = sym.var("slope")
    graph = sym.FullyConnected(sym.LeakyReLU(sym.var("a"), slope, act_type="prelu"), num_hidden=2, name="fc")
    assert graph.attr_dict()["fc_weight"] == {"num_hidden": "2"}
    assert "0.25" in slope.attr("__init__")


def test_the_current_scopes():
    with mx.name.Prefix("p_"), mx.AttrScope(lr_mult="2"):
        assert mx.name.NameManager.current.get(None, "x") == "p_x0"
        assert mx.AttrScope.current.get(None) == {"lr_mult": "2"}

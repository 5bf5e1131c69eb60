"""The table and the drawing of a graph."""

import sys

import pytest

import hybrid as mx
from hybrid import sym


def network():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), stride=(2, 2), num_filter=4, num_group=2, name="conv")
    y = sym.BatchNorm(x, name="bn")
    return sym.FullyConnected(sym.elemwise_add(x, y, name="add"), num_hidden=3, name="fc")


def test_the_table_is_mxnets(capsys):
    mx.viz.print_summary(network(), {"data": (1, 2, 5, 5)}, 50, [20, 30, 40, 50])
    thin, thick = "_" * 50, "=" * 50
    rows = [
        "data(null)          2x5x5     0                   ",
        "conv(Convolution)   4x2x2     40        data      ",
        "bn(BatchNorm)       4x2x2     8         conv      ",
        "add(elemwise_add)   4x2x2     0         conv      \n" + " " * 40 + "bn        ",
        "fc(FullyConnected)  3         51        add       ",
    ]
    header = "Layer (type)        Output ShaParam #   Previous L"
    expected = [thin, header, thick, f"\n{thin}\n".join(rows), thick, "Total params: 99", thin, ""]
    assert capsys.readouterr().out == "\n".join(expected)


def test_shared_weights_count_once(capsys):
    options = {"weight": sym.var("w"), "num_hidden": 3, "no_bias": True}
    mx.viz.print_summary(sym.FullyConnected(sym.FullyConnected(sym.var("x"), **options), **options), {"x": (1, 3)})
    assert "Total params: 9\n" in capsys.readouterr().out


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="must be a Symbol"):
        mx.viz.print_summary(mx.nd.ones(2))
    with pytest.raises(ValueError, match=r"incomplete.*data"):
        mx.viz.print_summary(network(), {})


def test_the_drawing_has_layers_and_shapes():
    drawing = mx.viz.plot_network(network(), "net", "png", {"data": (1, 2, 5, 5)}, {"data": "float32"})
    assert (drawing.name, drawing.format) == ("net", "png")
    assert 'conv [label="Convolution\n3x3/2x2, 4"' in drawing.source
    assert 'fc -> add [label="4x2x2(float32)"' in drawing.source and "fc_weight" not in drawing.source
    assert "fc -> fc_weight" in mx.viz.plot_network(network(), hide_weights=False).source


def test_names_stay_text(capsys):
    graph = sym.relu(sym.relu(sym.var("<b>x</b>"), name="a:b\\N\x1b"), name="a:b\\N\x1b")
    source = mx.viz.plot_network(graph).source
    assert 'label="<b>x</b>"' in source and r'label="a:b\\N\\x1b"' in source and '"node 2" -> "node 1"' in source
    mx.viz.print_summary(graph)
    assert "\x1b" not in capsys.readouterr().out


def test_drawing_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match="pip install graphviz"):
        mx.viz.plot_network(network())

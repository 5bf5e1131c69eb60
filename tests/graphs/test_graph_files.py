import json

import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, chain, dense, sample
from hybrid import autograd, gluon, nd, sym
from hybrid.gluon import nn


def graph():
    net = sym.Convolution(sym.var("data", shape=(1, 2, 4, 4)), kernel=(3, 3), num_filter=2, name="conv")
    net = sym.concat(*sym.BatchNorm(net, name="bn").split(2), name="join")
    return json.loads(sym.argmax(net, axis=-1, name="best").tojson())


def named(description, name):
    return next(node for node in description["nodes"] if node["name"] == name)


def test_the_oldest_layout_is_upgraded():
    old = graph()
    del old["attrs"], old["node_row_ptr"]
    for node in old["nodes"]:
        node.update(param=node.pop("attrs", {}), inputs=[x[:2] for x in node["inputs"][:3]], backward_source_id=-1)
    named(old, "conv").update(attr={"kernel": "(1L,1L)", "weight_lr_mult": "0.5", "ctx_group": "a"})
    net = sym.load_json(json.dumps(old))
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.attr_dict()["conv_weight"]["__lr_mult__"] == "0.5"
    assert net.attr_dict()["conv"]["kernel"] == "(1, 1)"
    assert net.infer_shape()[1] == [(1,)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(tmp_path, encoding):
    (tmp_path / "g.json").write_text(json.dumps(graph(), indent=1), encoding, newline="\r\n")
    assert sym.load(tmp_path / "g.json").name == "best"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "Homemade\x1b[2J"}, "unknown operator 'Homemade"),
        ({"inputs": [[99, 0, 0]]}, "does not come before"),
        ({"inputs": [[0, 1, 0]]}, "no such output"),
        ({"inputs": []}, "takes the inputs"),
        ({"attrs": {"axes": "1"}}, "no argument 'axes'"),
        ({"attrs": {"axis": 1}}, "must be a string"),
        ({"colour": "red"}, "unknown key"),
        ({"op": "split", "attrs": {"num_outputs": str(2**40)}}, "num_outputs|limit"),
    ],
)
def test_a_bad_node_is_named(tmp_path, change, message):
    description = graph()
    named(description, "best").update(change)
    (tmp_path / "bad.json").write_text(json.dumps(description))
    with pytest.raises(mx.MXNetError, match=f"bad.json.*({message})") as caught:
        sym.load(tmp_path / "bad.json")
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "empty"), ("<html>", "HTML"), ("[" * 100_000, "nested"), ('{"nodes": [{', "cut short"), ("[]", "an object")],
    ids=lambda value: value[:10],
)
def test_a_mistaken_file_is_called_what_it_is(content, message):
    with pytest.raises(mx.MXNetError, match=message):
        sym.load_json(content)


def reimported(net, folder, inputs=("data",)):
    graph_file, params_file = net.export(folder / "模型 100%")
    return gluon.SymbolBlock.imports(graph_file, inputs, params_file), json.loads(sym.load(graph_file).tojson())


@pytest.mark.parametrize(
    "key",
    [
        "-1",
        "1,2,3",
        ":,::-2",
        "...,0",
        "None,1:,None,-1",
        "0,0,0,None",
        ":,[2,0]",
        "[[0],[1]],:,[-1,2]",
        "0,:,i",
        "...,i",
        ":,i,i",
        ":,1,None,i",
    ],
)
def test_indexing_is_exported_as_mxnets_operators(tmp_path, key):
    net = Function(lambda F, x, i: eval(f"x[{key}]") + i.sum())
    index = nd.array([1, -1])
    net(sample(2, 3, 4), index)
    imported, description = reimported(net, tmp_path, ["data0", "data1"])
    assert "_index" not in {node["op"] for node in description["nodes"]}
    x = sample(3, 4, 5)
    assert_same(imported(x, index), net.function(nd, x, index))


def test_only_arithmetic_that_may_broadcast_is_exported_so(tmp_path):
    net = Function(lambda F, x: (x + F.relu(x)) * x.mean(0, keepdims=True))
    net(sample(1, 4))
    graph_file, _ = net.export(tmp_path / "net")
    with open(graph_file) as file:
        assert {"elemwise_add", "broadcast_mul"} <= {node["op"] for node in json.load(file)["nodes"]}


def test_a_graph_that_pinned_a_size_says_which_it_is_for(tmp_path):
    net = Function(lambda F, x: x / int(x.shape[1]) * (5 if autograd.is_training() else 1))
    net(sample(2, 3))
    with autograd.train_mode():
        net(sample(2, 4))
    with pytest.warns(UserWarning, match=r"\(any, 4\)"):
        imported, _ = reimported(net, tmp_path)
    assert_same(imported(sample(2, 4)), sample(2, 4) / 4)
    with pytest.raises(mx.MXNetError, match=r"exported for data of shape \(any, 4\)"):
        imported(sample(2, 3))


def test_an_imported_block_trains_inside_another(tmp_path):
    net, x = chain(nn.Dense(3), nn.BatchNorm()), sample(4, 2)
    net.initialize()
    net.hybridize()
    with pytest.raises(RuntimeError, match="hybridize"):
        net.export(tmp_path / "early")
    net(x)
    imported, _ = reimported(net, tmp_path)
    head = dense(sample(2, 3))
    for outer in chain(net, head), chain(imported, head):
        outer.hybridize()
        with autograd.record():
            y = outer(x).square()
        y.backward()
    assert_same(imported.params[net[0].weight.name].grad(), net[0].weight.grad())
    assert_same(imported.params[net[1].running_var.name].data(), net[1].running_var.data())


@pytest.mark.parametrize("op", ["Flatten", "relu", "zeros_like"])
def test_an_operator_without_parameters_may_have_a_stray_attribute(op):
    description = json.loads(getattr(mx.sym, op)(mx.sym.var("x"), name="y").tojson())
    named(description, "y")["attrs"] = {"axis": "1", "__lr_mult__": "2"}
    assert mx.sym.load_json(json.dumps(description)).list_attr() == {"__lr_mult__": "2", "lr_mult": "2"}

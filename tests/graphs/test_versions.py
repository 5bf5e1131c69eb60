"""Which program serves a call whose shapes are new."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import assert_same, sample
from hybrid import autograd, gluon, nd
from hybrid._array import eager
from hybrid._exec import backends, versions
from hybrid._jit import cache
from hybrid._jit.inference import trace_block
from hybrid._ops import OPERATORS
from hybrid.gluon import nn

pytestmark = pytest.mark.filterwarnings("error")


def shapes_of(graphs):
    return [str(graph.inputs[0].shape) for graph in graphs]


def mlp(**options):
    net = nn.HybridSequential()
    net.add(nn.Dense(5, flatten=False, activation="tanh"), nn.Dense(2, flatten=False))
    net.initialize(mx.init.Xavier())
    net.hybridize(**options)
    return net


def by_hand(net, x):
    first, bias, second, last = (parameter.data().asnumpy() for parameter in net.collect_params().values())
    return nd.array(np.tanh(x.asnumpy() @ first.T + bias) @ second.T + last)


class Pair(nn.HybridBlock):
    def hybrid_forward(self, F, left, right):
        return F.broadcast_add(left, right[0] if isinstance(right, list) else right)


def test_each_axis_is_named_once_it_has_changed(compiles):
    net = mlp()
    for shape in (2, 4, 3), (2, 4, 3), (2, 6, 3), (2, 1, 3), (2, 0, 3), (5, 7, 3), (1, 1, 3), (0, 9, 3), (2, 4, 3):
        assert_same(net(sample(*shape)), by_hand(net, sample(*shape)))
    assert shapes_of(compiles) == ["(2, 4, 3)", "(2, data_1, 3)", "(data_0, data_1, 3)"]


def test_a_later_version_takes_no_call_from_an_earlier_one(compiles):
    net = mlp()
    for shape in (2, 4, 3), (2, 6, 3), (5, 7, 3):
        net(sample(*shape))
    assert "sizes that vary" not in mx.explain(net, sample(2, 4, 3), view="ir")
    assert "sizes that vary: data_1 = 30 (tuned for 6)\n" in mx.explain(net, sample(2, 30, 3), view="ir")


def test_explaining_a_shape_does_not_count_as_a_call(compiles):
    net = mlp()
    mx.explain(net, sample(2, 3), view="ir")
    net(sample(4, 3))
    assert "data_0 = 20 (tuned for 20)" in mx.explain(net, sample(20, 3), view="ir")
    net(sample(9, 3))
    assert shapes_of(compiles) == ["(4, 3)", "(data_0, 3)"]
    assert "data_0 = 20 (tuned for 9)" in mx.explain(net, sample(20, 3), view="ir")


@pytest.mark.parametrize("dynamic", [{"data": {0: "batch", 1: "length"}}, {"x": {-2: "length", -3: "batch"}}])
def test_declared_axes_vary_from_the_start(compiles, dynamic):
    net = mlp(dynamic=dynamic, static_shape=True)
    for shape in (1, 1, 3), (2, 4, 3), (7, 0, 3):
        assert_same(net(sample(*shape)), by_hand(net, sample(*shape)))
    assert shapes_of(compiles) == ["(batch, length, 3)"]
    assert [type(extent) for extent in net[0].weight.shape] == [int, int]
    assert net[0](sample(4, 3)).shape == (4, 5)


def test_a_deferred_shape_that_follows_from_a_named_size_is_a_number(compiles):
    net = nn.Dense(2)
    net.initialize()
    net.hybridize(dynamic={"data": {0: "batch", 1: "length"}})
    assert [net(sample(rows, 4, 3)).shape for rows in (2, 5)] == [(2, 2), (5, 2)]
    assert repr(net.weight.shape) == "(2, 12)" and len(compiles) == 1


def test_a_new_layer_takes_its_deferred_shape_from_the_call_and_not_from_an_older_version(compiles):
    net = nn.HybridSequential()
    net.add(nn.Activation("relu"))
    net.hybridize()
    net(sample(2, 3)), net(sample(2, 4))
    net.add(nn.Dense(1))
    net.initialize()
    assert (net(sample(2, 9)).shape, net[1].weight.shape) == ((2, 1), (1, 9))


def test_one_name_on_several_axes_is_one_size(compiles):
    net = Pair()
    net.hybridize(dynamic={"left": {0: "rows"}, "right": {0: "rows"}})
    for rows in 2, 1, 6:
        assert net(sample(rows, 3), [sample(rows, 1), None, sample(rows)]).shape == (rows, 3)
    assert len(compiles) == 1
    with pytest.raises(
        mx.MXNetError, match="rows is one size, but it is 4 on axis 0 of data0 and 1 on axis 0 of data1"
    ):
        net(sample(4, 3), sample(1, 3))


def test_axes_that_only_broadcast_get_a_version_of_their_own(compiles):
    net = Pair()
    net.hybridize()
    for left, right in (2, 2), (3, 3), (4, 1), (1, 1), (9, 9), (7, 1), (1, 5), (1, 6):
        assert_same(net(sample(left, 3), sample(right, 1)), sample(left, 3) + sample(right, 1))
    assert len(compiles) == 4


@pytest.mark.parametrize(
    ("dynamic", "error", "message"),
    [
        ("batch", TypeError, "must be True, False or a dict"),
        ({"data": [0]}, TypeError, "maps inputs' names to dicts"),
        ({"data": {"0": "batch"}}, TypeError, "must be an integer"),
        ({"data": {0: "a b"}}, ValueError, "must be an identifier"),
        ({"image": {0: "batch"}}, mx.MXNetError, "no input 'image'; there are x, data"),
        ({"data": {2: "batch"}}, mx.MXNetError, "no axis 2"),
        ({"data": {0: "batch", -2: "rows"}}, mx.MXNetError, "named both rows and batch"),
    ],
)
def test_a_bad_declaration_is_refused(dynamic, error, message):
    with pytest.raises(error, match=message):
        mlp(dynamic=dynamic)(sample(2, 3))


def test_a_plain_block_hands_the_setting_to_its_children(compiles):
    net = nn.Sequential()
    net.add(mlp(), nn.Lambda("relu"))
    net.hybridize(dynamic={"data": {0: "batch"}})
    net(sample(2, 3))
    assert shapes_of(compiles) == ["(batch, 3)"]


def test_a_wrong_shape_gives_its_own_error_and_leaves_no_version(compiles):
    net = mlp()
    net(sample(2, 3))
    with pytest.raises(mx.MXNetError, match=r"\(2, 4\)") as caught:
        net(sample(2, 4))
    assert "data_1" not in str(caught.value)
    net(sample(5, 3))
    assert shapes_of(compiles) == ["(2, 3)", "(data_0, 3)"]


def test_code_that_fails_under_names_runs_statically_and_says_why(compiles, monkeypatch):
    monkeypatch.setattr(cache, "WARN_AFTER", 3)
    net = nn.HybridLambda(lambda F, x: x * int.__add__(x.shape[0], 1))
    net.hybridize()
    assert [net(nd.ones(rows))[0].asscalar() for rows in (2, 3)] == [3, 4]
    assert "building it for every size raised\n  TypeError: descriptor" in mx.explain(net, nd.ones(3), view="ir")
    with pytest.warns(UserWarning, match="compiled 3 times, once for each shape, as building .*\n  TypeError"):
        assert net(nd.ones(4))[0].asscalar() == 5


@pytest.mark.parametrize("use", ["predict", "record", "step"])
def test_a_program_that_only_compiles_for_fixed_sizes_warns_and_is_right(compiles, monkeypatch, use):
    codegen = backends._codegen()

    def picky(compile):
        def checked(graph, *arguments):
            int(getattr(graph, "graph", graph).inputs[0].shape[0])
            return compile(graph, *arguments)

        return checked

    for name in "Compiled", "CompiledJoint":
        monkeypatch.setattr(codegen, name, picky(getattr(codegen, name)))
    net = mlp(dynamic={"data": {0: "batch"}})
    step = gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0}))
    with pytest.warns(UserWarning, match="compiled for each shape.*UndecidedError.*batch == 2") as caught:
        for rows in 2, 3, 2:
            with autograd.record() if use == "record" else autograd.pause():
                found = (step if use == "step" else net)(sample(rows, 3))
            assert_same(found, by_hand(net, sample(rows, 3)))
            if use == "record":
                found.backward()
                assert net[1].bias.grad().asnumpy().tolist() == [rows, rows]
    assert (len(caught), shapes_of(compiles)) == (1, ["(2, 3)", "(3, 3)"])


def test_a_train_step_follows_the_setting_of_its_net(compiles):
    for dynamic, expected in ({"x": {0: "batch"}}, ["(batch, 3)"]), (False, ["(4, 3)", "(6, 3)", "(1, 3)"]):
        compiles.clear()
        net = mlp(dynamic=dynamic)
        step = gluon.TrainStep(net, gluon.loss.SoftmaxCELoss(), gluon.Trainer(net.collect_params(), "sgd"))
        assert [step(sample(rows, 3), nd.zeros(rows)).shape for rows in (4, 6, 1)] == [(4,), (6,), (1,)]
        assert shapes_of(compiles) == expected


def test_a_train_step_names_a_label_that_is_a_product_of_declared_sizes(compiles):
    net = nn.HybridSequential()
    net.add(nn.Dense(2, flatten=False), nn.HybridLambda(lambda F, x: x.reshape((-1, 2))))
    net.initialize()
    net.hybridize(dynamic={"data": {0: "batch", 1: "length"}})
    step = gluon.TrainStep(net, gluon.loss.SoftmaxCELoss(), gluon.Trainer(net.collect_params(), "sgd"))
    assert [step(sample(n, t, 3), nd.zeros(n * t)).shape for n, t in ((4, 5), (3, 2), (1, 7))] == [(20,), (6,), (7,)]
    assert shapes_of(compiles) == ["(batch, length, 3)"]


def test_gradients_of_the_first_and_second_order():
    def gradients(net, x):
        x.attach_grad()
        with autograd.record():
            (first,) = autograd.grad(net(x), [x], create_graph=True)
            penalty = first * first
        penalty.backward()
        return first, x.grad, net[0].weight.grad().copy()

    net = mlp(dynamic={"data": {0: "batch"}})
    found = [gradients(net, sample(rows, 3)) for rows in (2, 5)]
    net.hybridize(False)
    for ours, rows in zip(found, (2, 5), strict=True):
        for one, expected in zip(ours, gradients(net, sample(rows, 3)), strict=True):
            assert_same(one, expected)


@pytest.mark.parametrize("layer", [gluon.rnn.LSTM, gluon.rnn.GRU])
def test_a_recurrent_layer_makes_its_states_for_any_batch(compiles, layer):
    net = nn.HybridSequential()
    net.add(layer(4, layout="NTC"), nn.Dense(2, flatten=False))
    net.initialize()
    shapes = (2, 5, 3), (3, 6, 3), (1, 1, 3), (7, 2, 3)
    expected = [net(sample(*shape)) for shape in shapes]
    compiles.clear()
    net.hybridize()
    for shape, wanted in zip(shapes, expected, strict=True):
        assert_same(net(sample(*shape)), wanted)
    assert len(compiles) == 2


def test_an_op_hook_sees_the_shapes_of_each_call(compiles):
    net, seen = mlp(), []
    net.register_op_hook(lambda name, operator, array: seen.append(array.shape))
    for rows in 2, 3, 4:
        net(sample(rows, 3))
    assert seen[-3:] == [(4, 5), (4, 5), (4, 2)]
    assert "data_0 = 4" in mx.explain(net, sample(4, 3), view="ir")


def test_export_follows_calls_that_vary(tmp_path, compiles):
    net = nn.HybridLambda(lambda F, x: F.contrib.foreach(lambda row, _: (row[::-1] + row[:1], []), x, [])[0])
    net.hybridize()
    for shape in (2, 3), (4, 5):
        net(sample(*shape))
    graph = gluon.SymbolBlock.imports(net.export(tmp_path / "net")[0], "data")
    assert_same(graph(sample(6, 2)), net(sample(6, 2)))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_runs_the_same_versions_and_goes_its_own_way(compiles, duplicate):
    net = mlp()
    net(sample(2, 4, 3)), net(sample(12, 4, 3))
    twin = duplicate(net)
    assert "data_0 = 5 (tuned for 12)" in mx.explain(twin, sample(5, 4, 3), view="ir")
    twin(sample(5, 30, 3))
    assert "data_1 = 9 (tuned for 9)" in mx.explain(net, sample(5, 9, 3), view="ir")


def test_threads_meet_new_shapes_together():
    net = mlp()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rows: net(sample(rows, 3)), range(1, 60)))
    for rows, result in enumerate(found, 1):
        assert_same(result, by_hand(net, sample(rows, 3)))
    assert len(net._cache.programs) == 2


def test_an_endless_stream_of_shapes_needs_bounded_memory(compiles, monkeypatch):
    for module, name in (cache, "MAX_CALLS"), (cache, "MAX_PROGRAMS"), (versions, "MAX_VERSIONS"):
        monkeypatch.setattr(module, name, 8)
    for function in lambda F, x: x * x.shape[0], lambda F, x: x * len(x):
        net = nn.HybridLambda(function)
        net.hybridize()
        assert [net(nd.ones(rows))[0].asscalar() for rows in range(1, 20)] == list(range(1, 20))
        (history,) = net._cache.histories._table.values()
        assert max(len(net._cache.calls), len(net._cache.programs), len(history.recipes)) <= 8


def test_sizes_whose_product_overflows_are_refused():
    net = nn.HybridLambda(lambda F, x: F.ones((x.shape[1], x.shape[1], x.shape[1])))
    net.hybridize(dynamic={"data": {1: "edge"}})
    assert net(nd.zeros((0, 2))).shape == (2, 2, 2)
    with pytest.raises(ValueError, match=r"edge=4194304.*too large"):
        net(nd.zeros((0, 2**22)))


def test_the_inspectors_check_the_version_that_runs():
    net = mlp(dynamic={"data": {0: "batch"}})
    assert mx.explain(net, sample(3, 3)).startswith("sizes that vary: batch = 3 (tuned for 3)\nguards: none\n")
    assert mx.verify(net, sample(3, 3)) and mx.profile(net, sample(3, 3), repeats=1).kernels


def test_a_block_is_traced_for_deployment_with_the_sizes_that_are_asked_for():
    net = Pair()
    inference, _ = trace_block(net, [sample(2, 3), sample(2, 1)], {"data1": {0: "rows"}, "left": {0: "rows", 1: "n"}})
    assert (inference.sizes.names, list(inference.size_sources)) == (("rows", "n"), [(0, 0), (0, 1)])
    assert str(inference.graph.outputs[0].shape) == "(rows, n)"
    assert trace_block(net, [sample(2, 3), sample(2, 1)])[0].sizes is None


def test_each_layer_of_eager_code_has_its_own_first_program(compiles):
    for rows in 40, 50, 60:
        for units in 64, 80:
            x, weight = sample(rows, 64), sample(units, 64)
            found = nd.FullyConnected(x, weight, no_bias=True, num_hidden=units)
            assert_same(found, nd.array(x.asnumpy() @ weight.asnumpy().T))
    assert shapes_of(compiles) == ["(40, 64)"] * 2 + ["(input0_0, 64)"] * 2


def test_whether_an_eager_call_is_compiled_does_not_depend_on_earlier_calls(compiles):
    def is_compiled(rows):
        inputs, attrs = [sample(rows, 64), sample(64, 64)], {"no_bias": True, "num_hidden": 64}
        program, sizes = eager._program(nd.NDArray, OPERATORS["FullyConnected"], inputs, attrs)
        program(inputs, sizes)
        return program.graph in compiles

    assert [is_compiled(rows) for rows in (14, 40, 50, 16, 15, 2)] == [False, True, True, True, False, False]


def test_an_eager_operator_compiles_twice_when_its_shape_and_its_number_both_change(compiles):
    for step in range(5):
        x = sample(300 + step, 1000)
        x.attach_grad()
        with autograd.record():
            found = nd.softmax(x, temperature=2.0 + step)
        found.backward()
        powers = np.exp(x.asnumpy() / (2 + step))
        assert_same(found, nd.array(powers / powers.sum(1, keepdims=True)))
    assert len(compiles) == 2

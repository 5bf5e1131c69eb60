"""Blocks, TrainStep, executors and deploy keep their programs by the same rules."""

import copy
import warnings

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd, sym
from hybrid._jit import cache
from hybrid.gluon import nn


class Scaled(nn.Dense):
    def __init__(self):
        super().__init__(2, in_units=3)
        self.scale, self.traces = 1, 0
        self.initialize(mx.init.One())

    def hybrid_forward(self, F, x, **weights):
        self.traces += 1
        return super().hybrid_forward(F, x, **weights) * self.scale


def block(dynamic=None):
    net = Scaled()
    net.hybridize(dynamic=dynamic)
    return lambda rows: net(nd.ones((rows, 3)))


def train_step(net=None, dynamic=None):
    net = net or Scaled()
    net.hybridize(dynamic=dynamic)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0})
    step = gluon.TrainStep(net, None, trainer)
    return lambda rows: step(nd.ones((rows, 3)))


def graph():
    return sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")


def executor():
    first = graph().simple_bind(mx.cpu(), data=(1, 3))
    first.arg_dict["fc_weight"][:] = 1
    return lambda rows: first.reshape(data=(rows, 3)).forward(data=nd.ones((rows, 3)))[0]


def module():
    bound = mx.mod.Module(graph(), label_names=None)
    bound.bind([("data", (1, 3))], for_training=False)
    bound.init_params(mx.init.One())

    def run(rows):
        bound.forward(mx.io.DataBatch([nd.ones((rows, 3))]))
        return bound.get_outputs()[0]

    return run


OWNERS = pytest.mark.parametrize("make", [block, train_step, executor, module])


@OWNERS
@pytest.mark.filterwarnings("error")
def test_300_lengths_take_two_compiles(make, compiles):
    run = make()
    for rows in [*range(1, 301)] * 2:
        assert run(rows).asnumpy().tolist() == [[3, 3]] * rows
    assert len(compiles) == 2


@pytest.mark.parametrize("make", [block, train_step])
def test_without_dynamic_each_length_is_compiled_once_with_one_warning(make, compiles):
    run = make(dynamic=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in [*range(1, 301)] * 2:
            assert run(rows).asnumpy().tolist() == [[3, 3]] * rows
    assert len(compiles) == 300
    assert [("compiled 24 times" in str(warning.message), warning.filename) for warning in caught] == [(True, __file__)]


@pytest.mark.parametrize("make", [block, train_step])
def test_the_least_recently_used_program_goes_first(make, compiles, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PROGRAMS", 3)
    run = make(dynamic=False)
    for rows in 1, 2, 3, 1, 4, 1, 3:
        run(rows)
    assert len(compiles) == 4
    run(2)
    assert len(compiles) == 5


def test_optimize_for_builds_the_program_that_a_call_uses():
    net = Scaled()
    net.optimize_for(nd.ones((2, 3)))
    net(nd.ones((2, 3)))
    assert len(net._cache.programs) == 1


def test_a_train_step_traces_once_for_all_shapes(compiles):
    net = Scaled()
    run = train_step(net)
    for rows in 1, 2, 3:
        run(rows)
    assert net.traces == 1


def test_freezing_and_thawing_a_parameter_compiles_each_case_once(compiles):
    net = Scaled()
    run = train_step(net)
    for request in ["write", "null"] * 4:
        net.bias.grad_req = request
        run(2)
    assert len(compiles) == 3  # the third is for weights whose counts of updates have come apart


def test_deploy_and_the_inspectors_use_the_trace_of_a_hybridized_block(tmp_path):
    net, x = Scaled(), nd.ones((2, 3))
    net.hybridize()
    expected = net(x).asnumpy()
    net.scale = 5  # which a hybridized block ignores until it is hybridized again
    mx.deploy.compile(net, [(x,), (x[:1],)], tmp_path / "net.model")
    mx.explain(net, x)
    mx.profile(net, x, repeats=1)
    mx.verify(net, x)
    assert net.traces == 1
    np.testing.assert_array_equal(mx.deploy.load(tmp_path / "net.model")(x).asnumpy(), expected)


@pytest.mark.parametrize("hybridized", [False, True])
def test_deploy_traces_what_a_call_does_beyond_its_program(tmp_path, hybridized):
    class Negated(Scaled):
        def forward(self, x):
            return -super().forward(x)

    net, x = Negated(), nd.ones((2, 3))
    net.hybridize(hybridized)
    mx.deploy.compile(net, x, tmp_path / "net.model")
    assert mx.deploy.load(tmp_path / "net.model")(x).asnumpy().tolist() == [[-3, -3]] * 2


def test_a_trace_that_read_a_dtype_goes_stale_without_ever_having_run():
    class Widths(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(1,))

        def hybrid_forward(self, F, x, weight):
            return x * np.dtype(weight.dtype).itemsize

    net, x = Widths(), nd.ones(1)
    net.initialize()
    net.hybridize()
    mx.explain(net, x, view="ir")
    net.weight.cast("float64")
    assert net(x).asscalar() == 8
    net.weight.cast("float16")
    assert net(x).asscalar() == 2


def test_a_reshaped_executor_computes_with_the_weight_that_it_shows():
    first = graph().simple_bind(mx.cpu(), data=(2, 3))
    first.arg_dict["fc_weight"] = nd.ones_like(first.arg_dict["fc_weight"])
    for rows in 1, 2:
        assert (first.reshape(data=(rows, 3)).forward(data=nd.ones((rows, 3)))[0].asnumpy() == 3).all()


def test_executors_that_share_programs_keep_their_own_arrays():
    first = graph().simple_bind(mx.cpu(), data=(1, 3))
    first.arg_dict["fc_weight"][:] = 1
    one, two, wide = first.reshape(data=(2, 3)), first.reshape(data=(2, 3)), first.reshape(True, data=(2, 4))
    assert one._cache is two._cache is not wide._cache
    one.forward(True, data=nd.ones((2, 3)))
    two.forward(True, data=nd.full((2, 3), 5))
    one.backward()
    assert (one.grad_dict["data"].asnumpy() == 2).all() and not two.grad_dict["data"].asnumpy().any()
    assert (first.grad_dict["fc_weight"].asnumpy() == 2).all()
    assert not wide.forward(data=nd.ones((2, 4)))[0].asnumpy().any()


def test_a_copy_of_an_executor_reads_its_own_arrays():
    original = graph().simple_bind(mx.cpu(), data=(1, 3))
    twin = copy.deepcopy(original)
    twin.arg_dict["fc_bias"][:] = 7
    assert twin.forward()[0].asnumpy().tolist() == [[7, 7]]
    assert not original.forward()[0].asnumpy().any()

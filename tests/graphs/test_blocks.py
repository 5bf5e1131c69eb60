import pytest

import hybrid as mx
from graph_helpers import assert_same, chain, dense, sample
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn


class Model(gluon.HybridBlock):
    def __init__(self, **options):
        super().__init__(**options)
        with self.name_scope():
            self.first, self.second = nn.Dense(3), nn.Dense(2)

    def hybrid_forward(self, F, x):
        return self.second(self.first(x))


class Deferred(gluon.HybridBlock):
    def __init__(self, function, shape):
        super().__init__()
        self.function, self.runs = function, 0
        self.w = self.params.get("weight", shape=shape, allow_deferred_init=True)
        self.initialize()

    def hybrid_forward(self, F, x, w):
        self.runs += 1
        return self.function(F, x, w)


def ready(net):
    net.initialize()
    net(sample(2, 4))
    return net


def test_prefixes_nest_and_count():
    with mx.name.NameManager():
        models = Model(), Model()
    with models[1].name_scope():
        late = nn.Dense(1)
    assert (models[0].first.prefix, late.prefix) == ("model0_dense0_", "model1_dense2_")
    assert list(models[1].collect_params(".*1_bias")) == ["model1_dense1_bias"]
    assert Model(params=models[0].collect_params()).second.weight is models[0].second.weight


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("function", "declared", "found"),
    [
        (lambda F, x, w: x + w, None, (2, 4)),
        (lambda F, x, w: x * w, (1, 0), (1, 4)),
        (lambda F, x, w: x * w, (0,), (4,)),
        (lambda F, x, w: F.FullyConnected(x, w.T * 2, num_hidden=3, no_bias=True), (0, 3), (4, 3)),
    ],
)
def test_a_users_block_defers_its_shapes(hybridized, function, declared, found):
    net = Deferred(function, declared)
    net.hybridize(hybridized)
    with pytest.raises(gluon.DeferredInitializationError):
        net.w.data()
    assert_same(net(sample(2, 4)), function(nd, sample(2, 4), net.w.data()))
    assert (net.w.shape, net.runs) == (found, 1 if hybridized else 2)


def test_code_that_only_runs_eagerly_can_defer_too():
    assert Deferred(lambda F, x, w: (x + w).asnumpy(), None)(sample(2, 4)).shape == (2, 4)


def test_a_shape_that_does_not_follow_is_reported():
    with pytest.raises(gluon.DeferredInitializationError, match="weight"):
        Deferred(lambda F, x, w: x + w.sum(), (0, 0))(sample(2, 4))


def test_hooks_see_each_eager_call_once_and_only_arrays():
    net, seen = nn.Dense(2, activation="relu"), []
    net.initialize()
    with net.act.register_forward_hook(lambda block, inputs, output: seen.append(type(output))):
        net(sample(2, 4))
    net(sample(2, 4))
    assert seen == [nd.NDArray]


def test_summary_counts_shared_and_frozen_parameters(capsys):
    shared = dense(sample(4, 4))
    net = chain(shared, shared, ready(nn.BatchNorm()))
    net.hybridize()
    net.summary(sample(2, 4))
    text = " ".join(capsys.readouterr().out.split())
    assert "Dense-2 (2, 4) 16 BatchNorm-3 (2, 4) 16" in text
    assert "Total params: 48 Trainable params: 40" in text
    assert "Unique parameters in model: 32" in text


def test_freezing_and_thawing_reach_a_compiled_block():
    net, x = ready(Model()), sample(2, 4)
    net.hybridize()
    for request in "null", "add", "add":
        net.first.bias.grad_req = request
        with autograd.record():
            y = net(x)
        y.backward()
    assert_same(net.first.bias.grad(), 4 * net.second.weight.data().sum(0))


def test_mistakes_are_refused_by_name():
    net = Model()
    with pytest.raises(RuntimeError, match="dense0_weight has not been initialized"):
        net(sample(2, 4))
    with pytest.raises(ValueError, match="HybridSequential"):
        net.third = nn.Sequential()
    with pytest.raises(mx.MXNetError, match="CPU framework"):
        net.initialize(ctx=mx.gpu())
    with pytest.raises(TypeError, match="static_aloc"):
        net.hybridize(static_aloc=True)
    net.extra = [nn.Dense(1)]
    with pytest.warns(UserWarning, match="extra"):
        net.collect_params()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"second.bias": None}, "lacks 'second.bias'"),
        ({"third.bias": nd.ones(2)}, "ignore_extra"),
        ({"second.bias": nd.ones(7)}, r"second.bias.*\(2,\).*\(7,\)"),
        ({"second.bias": nd.ones(2, dtype="float64")}, "cast_dtype"),
    ],
)
def test_a_failed_load_changes_nothing(tmp_path, change, message):
    net, path = ready(Model()), tmp_path / "w.params"
    before = net(sample(2, 4))
    ready(Model()).save_parameters(path)
    nd.save(path, {name: array for name, array in (nd.load(path) | change).items() if array is not None})
    with pytest.raises(mx.MXNetError, match=f"w.params.*(?s:.*){message}"):
        net.load_parameters(path)
    assert_same(net(sample(2, 4)), before)


SAVES = {
    "full": lambda net, path: net.collect_params().save(path),
    "stripped": lambda net, path: net.collect_params().save(path, strip_prefix=net.prefix),
    "structural": lambda net, path: net.save_parameters(path),
}


@pytest.mark.parametrize(
    ("make", "save", "load"),
    [
        *[(Model, save, lambda net, path: net.collect_params().load(path)) for save in SAVES],
        (Model, "full", Model.load_parameters),
        (lambda: Model(prefix="same_"), "full", Model.load_parameters),
        (lambda: chain(nn.Dense(3), nn.Dense(2)), "full", Model.load_parameters),
    ],
)
def test_a_name_mismatch_shows_a_call_that_works(tmp_path, make, save, load):
    saved, net, path = ready(make()), make(), tmp_path / "it's.params"
    SAVES[save](saved, path)
    with pytest.raises(mx.MXNetError) as caught:
        load(net, path)
    exec(str(caught.value).splitlines()[-1].strip(), {"net": net, "mx": mx})
    assert_same(net(sample(2, 4)), saved(sample(2, 4)))


def test_shared_parameters_and_other_dtypes_load(tmp_path):
    def make():
        layer = nn.Dense(4)
        return chain(layer, layer)

    saved, net = ready(make()), make()
    saved.cast("float64")
    saved.save_parameters(tmp_path / "w", deduplicate=True)
    net.load_parameters(tmp_path / "w", cast_dtype=True, dtype_source="saved")
    assert len(nd.load(tmp_path / "w")) == 2
    assert_same(net(sample(2, 4).astype("float64")), saved(sample(2, 4).astype("float64")))


def by_automatic_names():
    net = nn.HybridSequential()
    for layer in Model(), nn.BatchNorm():
        net.register_child(layer, layer.name)
    return net


@pytest.mark.parametrize("hybridized", [False, True])
def test_save_and_load_pair_children_by_position(tmp_path, hybridized):
    net, other, x = by_automatic_names(), by_automatic_names(), sample(2, 4)
    net.initialize()
    net.hybridize(hybridized)
    y = net(x)
    net.save(tmp_path / "a")
    other.load(tmp_path / "a")
    assert_same(other(x), y)
    assert other._active == hybridized
    with pytest.raises(mx.MXNetError, match=r"a-model\.json: it has no dense1"):
        chain(nn.Dense(2)).load(tmp_path / "a")


def test_an_op_hook_sees_every_operator_and_changes_no_result():
    net, x, seen = chain(dense(sample(3, 4), prefix="a_"), nn.Activation("relu", prefix="b_")), sample(2, 4), {}
    net.hybridize()

    def gradient():
        with autograd.record():
            y = net(x)
        y.backward()
        return net[0].weight.grad().copy()

    wanted = gradient()
    net.register_op_hook(lambda name, operator, array: seen.update({name: (operator, array)}))
    assert_same(gradient(), wanted)
    assert {name: operator for name, (operator, _) in seen.items()} == {
        "a_fwd_output": "FullyConnected",
        "b_fwd_output": "Activation",
    }
    assert_same(seen["a_fwd_output"][1], nd.dot(x, sample(3, 4).T))
    names = []
    net.register_op_hook(lambda name, *_: names.append(name), monitor_all=True)
    y = net(x)
    net.register_op_hook(None)
    assert_same(net(x), y)
    assert names == ["a_fwd_data", "a_fwd_weight", "a_fwd_output", "b_fwd_data", "b_fwd_output"]

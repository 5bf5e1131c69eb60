"""Keyword arguments, dicts and named tuples, in and out of blocks."""

import copy
import pickle
from collections import OrderedDict, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

both_ways = pytest.mark.parametrize("hybridized", [False, True])


def sample(*shape, seed=0):
    return nd.array(np.random.default_rng([seed, *shape]).normal(size=shape))


def assert_close(found, wanted):
    np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), rtol=1e-5, atol=1e-6)


class Past(NamedTuple):
    key: Any
    value: Any
    note: Any = None


class Advance(gluon.HybridBlock):
    def hybrid_forward(self, F, x, past):
        return x + past.key, [past._replace(key=past.value * 2, value=x)]


@both_ways
def test_a_named_tuple_keeps_its_type_in_and_out(hybridized):
    net, x, past = Advance(), sample(2), Past(sample(2, seed=1), sample(2, seed=2), "first")
    net.hybridize(hybridized)
    y, (after,) = net(x, past)
    assert type(after) is Past and after.note == "first"
    assert_close(y, x + past.key)
    assert_close(after.key, past.value * 2)
    assert_close(after.value, x)


class Encoder(gluon.HybridBlock):
    """Its weight waits for the first call, and stands between its arguments."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.weight = self.params.get("weight", shape=(3, 0), allow_deferred_init=True)

    def hybrid_forward(self, F, ids, types=None, mask=None, weight=None, shift=None, *, scale=1):
        x = ids if types is None else ids + 2 * types
        x = x if mask is None else x * mask
        hidden = F.FullyConnected(x, weight, num_hidden=3, no_bias=True)
        return {"logits": (hidden if shift is None else hidden - shift) * scale, "hidden": [x, hidden]}


class Whole(gluon.HybridBlock):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.encoder = Encoder()

    def hybrid_forward(self, F, batch):
        return self.encoder(**batch)


class Function(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.hybrid_forward = function


def made(kind=Encoder, hybridized=True, **settings):
    mx.random.seed(0)
    net = kind()
    net.initialize(mx.init.Normal(1))
    net.hybridize(hybridized, **settings)
    return net


def batch_of(rows=2):
    return {"ids": sample(rows, 4), "mask": sample(rows, 4, seed=1)}


def logits(net, ids, mask):
    (weight,) = net.collect_params().values()
    return nd.array((ids.asnumpy() * mask.asnumpy()) @ weight.data().asnumpy().T)


def inputs_of(path):
    return [name for name in mx.sym.load(path).list_inputs() if not name.endswith("weight")]


@both_ways
def test_keywords_settle_deferred_weights_and_reach_gradients(hybridized):
    net, batch, shift = made(hybridized=hybridized), batch_of(), sample(2, 3)
    batch["mask"].attach_grad()
    with autograd.record():
        result = net(scale=2, shift=shift, **batch)
    assert list(result) == ["logits", "hidden"] and len(result["hidden"]) == 2
    assert_close(result["logits"], (logits(net, **batch) - shift) * 2)
    result["logits"].backward()
    assert_close(batch["mask"].grad, 2 * batch["ids"] * net.weight.data().sum(axis=0, keepdims=True))
    assert_close(net(scale=-1, **batch)["logits"], -logits(net, **batch))


def test_every_spelling_shares_programs_and_a_history():
    net = made()
    spellings = [
        lambda ids, mask: net(ids, None, mask),
        lambda ids, mask: net(ids, mask=mask),
        lambda ids, mask: net(mask=mask, ids=ids),
        lambda ids, mask: net(types=None, ids=ids, mask=mask),
    ]
    for spelling in spellings:
        assert_close(spelling(**batch_of())["logits"], logits(net, **batch_of()))
    assert len(net._cache.programs) == 1
    for rows, spelling in enumerate(spellings, 3):
        assert_close(spelling(**batch_of(rows))["logits"], logits(net, **batch_of(rows)))
    assert len(net._cache.programs) == 2
    assert mx.explain(net, **batch_of(9)).startswith("sizes that vary")


@both_ways
def test_undeclared_keywords_arrive_in_one_order(hybridized):
    net, a, b = Function(lambda F, **parts: F.concat(*parts.values(), dim=0)), sample(2), sample(2, seed=1)
    net.hybridize(hybridized)
    assert_close(net(b=b, a=a), nd.concat(a, b, dim=0))
    assert_close(net(a=a, b=b), nd.concat(a, b, dim=0))
    assert len(net._cache.programs) == hybridized


def test_a_default_that_cannot_be_traced_is_left_to_python():
    net, x = Function(lambda F, x, change=lambda x: -x, shift=None: change(x) + shift), sample(2)
    net.hybridize()
    assert_close(net(x, shift=x * 3), x * 2)


@both_ways
def test_a_dict_keeps_its_order_its_keys_and_its_type(hybridized):
    net = Function(lambda F, parts: (parts["a"] - parts[1], F.concat(*parts.values(), dim=0), parts))
    net.hybridize(hybridized)
    a, b = sample(2), sample(2, seed=1)
    for parts in {"a": a, 1: b}, {1: b, "a": a}, {1: a, "a": b}, {True: a, "a": b}, OrderedDict({"a": a, 1: b}):
        difference, both, same = net(parts)
        assert_close(difference, parts["a"] - parts[1])
        assert_close(both, nd.concat(*parts.values(), dim=0))
        assert type(same) is type(parts) and repr(list(same)) == repr(list(parts))


def test_any_nesting_comes_back_as_it_went_in():
    net, x = Function(lambda F, value: value), sample(2)
    net.hybridize()
    found = net({"a": [{"b": Past(x, {"c": x * 2, "d": "text"})}, None], "e": {}, "f": (1, 2)})
    past = found["a"][0]["b"]
    assert (found["a"][1], found["e"], found["f"], past.value["d"]) == (None, {}, (1, 2), "text")
    assert_close(past.value["c"], x * 2)


@pytest.mark.parametrize(
    ("value", "message"), [(defaultdict(int, a=1), "of type defaultdict"), ({frozenset(): 1}, "key of type frozenset")]
)
def test_a_dict_that_cannot_be_made_again_is_refused(value, message):
    net = Function(lambda F, x, value: x)
    net.hybridize()
    with pytest.raises(mx.MXNetError, match=message):
        net(sample(2), value)


def test_a_change_to_the_callers_dict_warns():
    def count(F, x, state):
        state[0]["total"] = state[0]["total"] + x
        return x * 2

    net = Function(count)
    net.hybridize()
    with pytest.warns(UserWarning, match="the item 'total' does not reach the caller's dict") as caught:
        net(sample(2), [{"step": 1, "total": sample(2)}])
    assert [warning.filename for warning in caught] == [__file__]


@both_ways
def test_losses_take_keywords(hybridized):
    loss, x, weight = gluon.loss.L1Loss(), sample(2, 1), sample(2, 1, seed=1)
    loss.hybridize(hybridized)
    assert_close(loss(x, sample_weight=weight, label=-x), (2 * x.abs() * weight)[:, 0])


def test_keywords_and_dicts_work_in_the_body_of_a_loop():
    class Looping(Whole):
        def hybrid_forward(self, F, steps, mask):
            return F.contrib.foreach(lambda x, _: (self.encoder(mask=mask, ids=x)["logits"], []), steps, [])[0]

    net, steps, mask = made(Looping), sample(3, 2, 4), sample(2, 4)
    assert_close(net(mask=mask, steps=steps), nd.stack(*(logits(net, x, mask) for x in steps)))


@both_ways
def test_a_child_takes_keywords_inside_a_trace(hybridized):
    net, batch = made(Whole, hybridized), batch_of()
    assert_close(net(batch)["logits"], logits(net, **batch))
    assert_close(net(batch=dict(reversed(batch.items())))["logits"], logits(net, **batch))
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert_close(twin(batch)["logits"], logits(net, **batch))


class Plain(gluon.Block):
    def forward(self, x, shift=0):
        return {"y": x + shift}


@both_ways
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"ids": 1, "weight": 1}, "got the keyword 'weight', which is the name of one of its parameters"),
        ({"ids": 1, "masks": 1}, "takes no keyword 'masks'; it takes ids, types, mask, shift, scale$"),
        ({"ids": 1, "F": 1}, "takes no keyword 'F'"),
        ({"ids": 1, "self": 1}, "takes no keyword 'self'"),
        ({"mask": 1}, "needs the argument 'ids'"),
    ],
)
def test_a_wrong_keyword_names_the_block(hybridized, keywords, message):
    net, batch = made(Whole, hybridized), dict.fromkeys(keywords, sample(2, 4))
    for call in lambda: net(batch), lambda: net.encoder(**batch):
        with pytest.raises(TypeError, match=rf"^{net.encoder.name} \(Encoder\) {message}"):
            call()


def test_a_plain_block_takes_keywords():
    net, x = Plain(prefix="plain_"), sample(2)
    assert_close(net(shift=x, x=x)["y"], x * 2)
    with pytest.raises(TypeError, match=r"plain \(Plain\) takes no keyword 'scale'"):
        net(x, scale=2)
    with pytest.raises(TypeError, match="got 'x' both by position and by keyword"):
        net(x, x=x)
    with pytest.raises(TypeError, match="not str"):
        net(x, shift="text")


def test_an_override_of_forward_has_its_own_keywords():
    class Doubled(Encoder):
        def forward(self, x, twice=False):
            return super().forward(x, mask=x, scale=1 + twice)["logits"]

    net, x = made(Doubled), sample(2, 4)
    assert_close(net(x=x, twice=True), logits(net, x, x) * 2)
    assert mx.verify(net, x, twice=True)


@both_ways
def test_lambdas_and_cells_take_keywords(hybridized):
    x, cell, total = sample(2, 4), gluon.rnn.GRUCell(3), nn.HybridLambda("sum")
    cell.initialize()
    for block in cell, total:
        block.hybridize(hybridized)
    states = [sample(2, 3)]
    assert_close(cell(states=states, inputs=x)[0], cell(x, states)[0])
    assert_close(total(x, axis=1), x.sum(axis=1))
    assert_close(nn.Lambda("sum")(x, axis=0), x.sum(axis=0))


def test_infer_shape_and_infer_type_take_keywords():
    net = Encoder()
    net.infer_shape(**batch_of())
    net.infer_type(ids=sample(2, 4).astype("float64"))
    assert (net.weight.shape, net.weight.dtype) == ((3, 4), np.float64)


@both_ways
def test_an_override_of_infer_shape_gets_the_keywords_that_it_takes(hybridized):
    class Own(Encoder):
        def infer_shape(self, x, *args, shift):
            self.weight.shape = shift.shape[1], x.shape[1]

    net = made(Own, hybridized)
    assert net(scale=2, shift=sample(2, 3), **batch_of())["logits"].shape == (2, 3)


@both_ways
def test_hooks_see_positions_or_keywords(hybridized):
    net, seen, (ids, mask) = made(hybridized=hybridized), [], batch_of().values()
    for with_kwargs in False, True:
        net.register_forward_pre_hook(lambda block, *rest: seen.append(rest), with_kwargs=with_kwargs)
        net.register_forward_hook(lambda block, *rest: seen.append(rest), with_kwargs=with_kwargs)
    result = net(ids, mask=mask, scale=2)
    plain, spelled = ((ids, None, mask),), ((ids,), {"mask": mask, "scale": 2})
    assert seen == [plain, spelled, (*plain, result), (*spelled, result)]


def test_a_hook_with_keywords_can_be_pickled(capsys):
    net = Plain()
    net.register_forward_pre_hook(print, with_kwargs=True)
    pickle.loads(pickle.dumps(net))(1, shift=2)
    assert "(1,) {'shift': 2}" in capsys.readouterr().out


def test_summary_shows_keys(capsys):
    made().summary(sample(2, 4), mask=sample(1, 4))
    text = capsys.readouterr().out
    assert "(2, 4), mask: (1, 4)" in text and "logits: (2, 3), hidden: [(2, 4), (2, 3)]" in text


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (Encoder, ["ids", "mask", "types", "shift"]),
        (Encoder, ["data0", "data1"]),
        (Whole, ["batch"]),
        (Whole, ["ids", "mask"]),
    ],
)
def test_dynamic_goes_by_arguments_and_keys(kind, names):
    net = made(kind, dynamic={name: {0: "rows"} for name in names})
    for rows in 2, 3, 5:
        result = net(batch_of(rows)) if kind is Whole else net(**batch_of(rows))
        assert_close(result["logits"], logits(net, **batch_of(rows)))
    assert len(net._cache.programs) == 1


def test_dynamic_refuses_an_unknown_key():
    with pytest.raises(mx.MXNetError, match=r"no input 'idz'; there are .*ids"):
        made(Whole, dynamic={"idz": {0: "rows"}})(batch_of())


def test_export_names_follow_the_latest_call(tmp_path):
    net, (ids, mask) = made(), batch_of().values()
    for call, names in [
        (lambda: net(ids, mask=mask), ["ids", "mask"]),
        (lambda: net(ids, None, mask), ["data0", "data1"]),
        (lambda: net(mask=mask, ids=ids), ["ids", "mask"]),
        (lambda: net(ids, mask=None, scale=2), ["data"]),
        (lambda: net(ids, shift=sample(3)), ["ids", "shift"]),
    ]:
        call()
        path, _ = net.export(tmp_path / "net")
        assert inputs_of(path) == names
        assert mx.sym.load(path).list_outputs() == ["logits_output", "hidden_0_output", "hidden_1_output"]


def test_export_numbers_the_arrays_of_a_named_tuple_unless_it_went_by_keyword(tmp_path):
    net, x = Advance(), sample(2)
    net.hybridize()
    net(x, Past(x, x))
    assert inputs_of(net.export(tmp_path / "net")[0]) == ["data0", "data1", "data2"]
    net(x, past=Past(x, x))
    path, _ = net.export(tmp_path / "net")
    assert inputs_of(path) == ["x", "past_key", "past_value"]
    imported = gluon.SymbolBlock.imports(path, inputs_of(path))
    assert_close(imported(x, past=Past(x * 2, x * 5))[0], x * 3)


def test_export_tells_equal_keys_apart(tmp_path):
    net = Function(lambda F, a, b: [a["x"] - b["x"], {"y": b["y"] * a["x"].shape[0], "same": b["y"], "again": b["y"]}])
    net.hybridize()
    net({"x": sample(2)}, {"x": sample(2), "y": sample(2)})
    path, _ = net.export(tmp_path / "net")
    assert sorted(inputs_of(path)) == ["a_x", "b_x", "y"]
    assert mx.sym.load(path).list_outputs() == ["output0_output", "y_output", "same_output", "again_output"]
    x = sample(5)
    found = gluon.SymbolBlock.imports(path, inputs_of(path))(b={"x": x, "y": x}, a={"x": x * 3})
    assert_close(nd.stack(*found), nd.stack(x * 2, x * 5, x, x))


def test_a_symbol_block_takes_inputs_by_name(tmp_path):
    net, a, b = Function(lambda F, batch: batch["a"] - batch["b"]), sample(2), sample(2, seed=1)
    net.hybridize()
    net({"b": b, "a": a})
    block = gluon.SymbolBlock.imports(net.export(tmp_path / "net")[0], ["a", "b"])
    for found in block(a, b), block(a, b=b), block(b=b, a=a, c=None):
        assert_close(found, a - b)
    assert len(block._cache.programs) == 1
    outer = Function(lambda F, x, y: block(b=x, a=y) + block({"b": x, "a": y}))
    outer.hybridize()
    assert_close(outer(b, a), (a - b) * 2)
    assert_close(block({"b": b, "a": a}), a - b)
    assert inputs_of(block.export(tmp_path / "again")[0]) == ["a", "b"]
    for call in lambda: block(b, a=a), lambda: block(a=a), lambda: block(a, c=b), lambda: block({"a": a, "c": b}):
        with pytest.raises(mx.MXNetError, match=r"takes the inputs \(a, b\), but got \(a"):
            call()
    with pytest.raises(TypeError, match="takes only arrays, but 'scale' is 2"):
        block(a, b, scale=2)


def test_a_symbol_block_returns_a_dict():
    x = mx.sym.var("x")
    block = pickle.loads(pickle.dumps(gluon.SymbolBlock({"twice": x * 2, "more": [x + 1]}, x)))
    assert_close(block(x=sample(2))["more"][0], sample(2) + 1)


@both_ways
def test_the_inspectors_take_keywords(hybridized):
    net, batch = made(hybridized=hybridized), {"mask": sample(1, 4).asnumpy(), "ids": sample(2, 4)}
    assert mx.explain(net, view="ir", **batch) == mx.explain(net, batch["ids"], None, batch["mask"], view="ir")
    assert mx.profile(net, repeats=1, scale=2, **batch).kernels
    assert mx.verify(net, **batch) and mx.verify(made(Whole, hybridized), batch)
    with pytest.raises(TypeError, match="takes no keyword 'veiw'"):
        mx.explain(net, veiw="ir", **batch)


@pytest.mark.parametrize("kind", [Encoder, Whole])
def test_a_compiled_model_is_named_after_keys(kind, tmp_path):
    net, path = made(kind), tmp_path / "net.so"
    example = dict(reversed(batch_of().items()))
    mx.deploy.compile(net, example, path, dynamic={"ids": {0: "rows"}, "mask": {0: "rows"}})
    model = mx.deploy.load(path)
    inputs, outputs = ([spec.name for spec in side] for side in model.signatures[0])
    assert inputs == (list(example) if kind is Whole else ["ids", "mask"])
    assert outputs == ["logits", "hidden_0", "hidden_1"]
    assert_close(model(**batch_of(5))[0], logits(net, **batch_of(5)))


def test_signatures_cannot_mix_up_the_arrays_of_dicts(tmp_path):
    examples, path = [batch_of(2), dict(reversed(batch_of(3).items()))], tmp_path / "net.so"
    with pytest.raises(mx.MXNetError, match="same inputs in the same order"):
        mx.deploy.compile(made(Whole), examples, path)
    turning = Function(lambda F, x: {"a": x, "b": -x} if len(x) == 2 else {"b": -x, "a": x})
    with pytest.raises(mx.MXNetError, match="same outputs in the same order"):
        mx.deploy.compile(turning, [(sample(2),), (sample(3),)], path)
    mx.deploy.compile(
        net := made(), examples, path, input_names=["x", "y"], dynamic=[None, {"y": {0: "n"}, "x": {0: "n"}}]
    )
    assert_close(mx.deploy.load(path)(*batch_of(4).values())[0], logits(net, **batch_of(4)))


def squares(outputs, label, weight=1):
    return ((outputs["logits"] - label) ** 2 * weight).sum(axis=1)


class OwnLoss(Whole):
    def hybrid_forward(self, F, ids, label, mask=None):
        outputs = self.encoder(ids, mask=mask)
        return {"logits": outputs["logits"], "loss": squares(outputs, label, 2)}


@pytest.mark.parametrize("kind", [Encoder, Whole, OwnLoss])
def test_a_train_step_takes_a_dict(kind):
    net, twin = made(kind, dynamic={"ids": {0: "rows"}, "mask": {0: "rows"}}), made(hybridized=False)
    step = gluon.TrainStep(net, None if kind is OwnLoss else squares, gluon.Trainer(net.collect_params(), "sgd"))
    trainer = gluon.Trainer(twin.collect_params(), "sgd")
    for parameter in *net.collect_params().values(), twin.weight:
        parameter.set_data(sample(3, 4))
    for rows in 2, 3, 4:
        batch, label = batch_of(rows), sample(rows, 3)
        with autograd.record():
            wanted = squares(twin(**batch), label, 2)
        wanted.backward()
        trainer.step(rows)
        if kind is OwnLoss:
            assert_close(step({"label": label, **batch})["loss"], wanted)
        else:
            assert_close(step(batch, {"weight": 2, "label": label}), wanted)
    assert_close(logits(net, **batch), logits(twin, **batch))


def test_a_train_step_does_not_guess():
    net = made(OwnLoss)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with pytest.raises(TypeError, match="the label must go by keyword"):
        gluon.TrainStep(net, None, trainer)(batch_of(), sample(2, 3))
    with pytest.raises(TypeError, match=r"the item 'loss' of a dict, but this one has \['logits', 'hidden'\]"):
        gluon.TrainStep(net.encoder, None, trainer)(batch_of())


@pytest.mark.parametrize("kind", [Encoder, Whole])
def test_a_checkpoint_holds_the_versions_of_such_calls(kind, tmp_path):
    def arguments(rows):
        return {"batch": batch_of(rows)} if kind is Whole else {"scale": 2, **batch_of(rows)}

    net, resumed = made(kind), made(kind)
    net(**arguments(2)), net(**arguments(7))
    mx.checkpoint.save(tmp_path / "run", net=net)
    mx.checkpoint.load(tmp_path / "run", net=resumed)
    assert "= 3 (tuned for 7)" in mx.explain(resumed, **dict(reversed(arguments(3).items())))


def test_checkpoints_know_a_named_tuple_as_they_did_when_it_was_traced_as_a_list():
    net, x = Advance(), sample(2)
    net.hybridize()
    net(x, Past(x, x))
    other = Function(lambda F, x, past: x + past[0])
    other.hybridize()
    other(x, [x, x, None])
    assert net._cache.histories._table.keys() == other._cache.histories._table.keys()

import itertools
import json
import pickle

import numpy as np
import pytest

import hybrid as mx
from decoding import Decoder, tokens
from graph_helpers import Function, assert_same, sample
from hybrid import autograd, nd, sym
from hybrid._array.binding import Binding
from hybrid._ops import OPERATORS
from hybrid.gluon import nn
from operator_references import attend

both_ways = pytest.mark.parametrize("hybridized", [False, True])


def layer(hybridized=False, units=12, heads=4, **options):
    mx.random.seed(0)
    attention = nn.MultiHeadAttention(units, heads, bias_initializer=mx.init.Normal(0.3), **options)
    attention.initialize(mx.init.Normal(0.3))
    attention.hybridize(hybridized)
    return attention


def contents(*caches):
    return [array.asnumpy().tolist() for cache in caches for array in cache]


@both_ways
@pytest.mark.parametrize("mask_shape", [None, (2, 5, 7), (1, 4, 5, 7), (2, 1, 7)])
@pytest.mark.parametrize("options", [{}, {"num_kv_heads": 2, "causal": True, "scale": 0.4, "head_units": 5}])
def test_the_layer_is_four_dense_layers_around_attention(hybridized, mask_shape, options):
    attention = layer(hybridized, use_bias=not options, **options)
    query, key, value, valid = sample(2, 5, 6), sample(2, 7, 3), sample(2, 7, 9), nd.array([7, 3])
    mask = mask_shape and sample(*mask_shape) > -0.3
    got = attention(query, key, value, mask, valid)
    projected = (x.asnumpy() for x in (attention.query(query), attention.key(key), attention.value(value)))
    settings = [options.get(name) for name in ("num_kv_heads", "causal", "scale")]
    mixed = attend(*projected, 4, *settings, None if mask is None else mask.asnumpy(), valid.asnumpy())
    assert_same(got, attention.output(nd.array(mixed)))


@both_ways
def test_a_query_without_keys_gives_zeros_and_no_gradient(hybridized):
    attention, x = layer(hybridized, use_bias=False), sample(2, 3, 12)
    x.attach_grad()
    with autograd.record():
        y = attention(x, valid_length=nd.array([0, 2]))
    y.backward()
    assert not y[0].asnumpy().any() and not x.grad[0].asnumpy().any()
    assert np.isfinite(x.grad.asnumpy()).all() and x.grad[1].asnumpy().all()


def test_dropout_acts_on_the_weights_and_only_in_training():
    def weights(F, x, identity):
        return F.contrib.attention(x, x, identity, dropout=0.25)

    arguments, results = (sample(1, 60, 4), nd.eye(60)[None]), []
    for hybridized in False, True:
        mx.random.seed(1)
        with autograd.train_mode():
            results.append(Function(weights, hybridized)(*arguments).asnumpy())
    plain, kept = weights(nd, *arguments).asnumpy(), results[0] != 0
    assert_same(*results)
    assert_same(results[0], np.where(kept, plain / 0.75, 0))
    assert 0.7 < kept.mean() < 0.8


@both_ways
@pytest.mark.parametrize("options", [{}, {"rotary": True}])
def test_steps_with_a_cache_give_what_the_whole_sequence_does(hybridized, options):
    net, text = Decoder(**options), tokens(2, 9)
    wanted, caches = net(text), net.begin_caches(2, 9)
    net.hybridize(hybridized)
    for cuts in [0, 4, 5, 6, 9], [0, 1, 8, 9]:
        parts = [net(text[:, begin:end], caches) for begin, end in itertools.pairwise(cuts)]
        assert_same(nd.concat(*parts, dim=1), wanted)
        assert [cache.length.asnumpy().tolist() for cache in caches] == [[9, 9]] * 2
        for cache in caches:
            cache.reset()
        assert contents(*caches) == contents(*net.begin_caches(2, caches[0].capacity))


@both_ways
def test_prompts_of_unequal_length_share_a_batch(hybridized):
    net, prompts, lengths, later = Decoder(), tokens(3, 5), [2, 5, 0], tokens(3, 2, seed=1)
    rows = [np.r_[prompts.asnumpy()[at, :length], later.asnumpy()[at]] for at, length in enumerate(lengths)]
    wanted = [net(nd.array([row], dtype="int32"))[:, -2:] for row in rows]
    net.hybridize(hybridized)
    caches = net.begin_caches(3, 7)
    net(prompts, caches, nd.array(lengths))
    assert_same(nd.concat(net(later[:, :1], caches), net(later[:, 1:], caches), dim=1), nd.concat(*wanted, dim=0))
    assert caches[1].length.asnumpy().tolist() == [4, 7, 2]


def test_without_causal_a_query_sees_all_of_the_cache():
    attention, x = layer(True), sample(2, 6, 12)
    cache = attention.begin_cache(2, 10)
    attention(x[:, :2], cache=cache)
    assert_same(attention(x[:, 2:], cache=cache), attention(x)[:, 2:])


@both_ways
def test_a_full_cache_is_an_error_that_changes_nothing(hybridized):
    net = Decoder()
    net.hybridize(hybridized)
    caches = net.begin_caches(2, 6)
    net(tokens(2, 4), caches, nd.array([1, 4]))
    before = contents(*caches)
    with pytest.raises(IndexError, match="a cache of capacity 6 cannot hold 7 positions"):
        net(tokens(2, 3), caches)
    assert contents(*caches) == before
    caches[0].length[0] = -1
    with pytest.raises(IndexError, match="the length of a cache is negative"):
        net(tokens(2, 2), caches)


def test_generating_compiles_nothing_more_and_packs_the_weights_once(monkeypatch):
    net = Decoder()
    net.hybridize()
    caches = net.begin_caches(1, 30)
    for length in 5, 1:
        net(tokens(1, length), caches)
    programs, addresses = dict(net._cache.programs), [x._data.ctypes.data for x in caches[0]]
    with monkeypatch.context() as patch:
        patch.delattr(Binding, "of")
        patch.delattr(Binding, "serves")
        for _ in range(20):
            net(tokens(1, 1), caches)
    assert net._cache.programs == programs and [x._data.ctypes.data for x in caches[0]] == addresses
    net.scores.weight.set_data(nd.zeros((11, 16)))
    assert not net(tokens(1, 1), caches).asnumpy().any()


@both_ways
def test_a_block_reads_a_cache_as_it_is_at_that_line(hybridized):
    attention = layer(causal=True, in_units=12)

    def twice(F, x, cache):
        before = cache[2] * 1
        first = attention(x, cache=cache)
        between = cache[2] * 1
        return before, between, cache[2], first, attention(x * 2, cache=cache)

    x = sample(1, 3, 12)
    *lengths, first, second = Function(twice, hybridized)(x, attention.begin_cache(1, 6))
    assert [length.asscalar() for length in lengths] == [0, 3, 6]
    assert_same(nd.concat(first, second, dim=1), attention(nd.concat(x, x * 2, dim=1)))


@both_ways
def test_a_loop_may_fill_a_cache(hybridized):
    attention = layer(causal=True, in_units=12)

    def loop(F, steps, cache):
        outputs, _ = F.contrib.foreach(lambda x, _: (attention(x, cache=cache), []), steps, [])
        return outputs, cache[2] * 1

    x, cache = sample(2, 4, 12), attention.begin_cache(2, 4)
    outputs, length = Function(loop, hybridized)(x.transpose((1, 0, 2)).expand_dims(2), cache)
    assert_same(outputs[:, :, 0].transpose((1, 0, 2)), attention(x))
    assert length.asnumpy().tolist() == cache.length.asnumpy().tolist() == [4, 4]


@pytest.mark.parametrize("recording", [False, True])
def test_caches_that_share_memory_are_refused(recording):
    attention, x = layer(in_units=12), sample(1, 3, 12)
    stack = Function(lambda F, x, first, second: attention(attention(x, cache=first), cache=second))
    step = mx.gluon.TrainStep(stack, None, mx.gluon.Trainer(attention.collect_params(), "sgd"))
    cache, other = attention.begin_cache(1, 8), attention.begin_cache(1, 8)
    bound = stack(sym.var("x"), *([sym.var(side + part) for part in "kvn"] for side in "ab"))
    arrays = {x.name: x.data() for x in attention.collect_params().values()} | {"x": x}
    states = {side + part: array for side in "ab" for part, array in zip("kvn", cache, strict=True)}
    for call in (
        lambda: stack(x, cache, cache),
        lambda: stack(x, cache, other._replace(length=cache.length[:])),
        lambda: step((x, cache, cache)),
        lambda: attention(x, cache=cache._replace(values=cache.keys)),
        lambda: bound.bind(mx.cpu(), arrays, aux_states=states).forward(),
    ):
        with autograd.record() if recording else autograd.pause(), pytest.raises(mx.MXNetError, match="share memory"):
            call()
    assert contents(cache, other) == contents(attention.begin_cache(1, 8)) * 2


def test_a_view_of_a_cache_that_is_read_after_a_write_warns():
    attention, x = layer(in_units=12), sample(1, 3, 12)

    def late(F, x, cache, copies):
        start = cache.length.reshape((-1, 1, 1))
        start = start.copy() if copies else start
        return attention(x, cache=cache) + start.astype("float32") + cache.length[:1].astype("float32")

    with pytest.warns(UserWarning, match="a view of a cache"):
        Function(late)(x, attention.begin_cache(1, 8), False)
    assert_same(Function(late)(x, attention.begin_cache(1, 8), True), late(nd, x, attention.begin_cache(1, 8), True))


def test_caches_may_be_parts_of_one_array():
    attention, x = layer(in_units=12), sample(1, 3, 12)
    stack = Function(lambda F, x, first, second: attention(attention(x, cache=first), cache=second))
    apart = [attention.begin_cache(1, 8) for _ in range(2)]
    pool, lengths = nd.zeros((2, 2, *apart[0].keys.shape)), nd.zeros((2, 1), dtype="int32")
    joined = [nn.KeyValueCache(pool[at][0], pool[at][1], lengths[at]) for at in range(2)]
    assert_same(stack(x, *joined), stack(x, *apart))
    assert contents(*joined) == contents(*apart)


def test_a_write_that_a_graph_would_lose_is_refused():
    attention, x = layer(in_units=12), sample(1, 3, 12)

    def computed(F, x, cache):
        return attention(x, cache=[cache[0][:, :, :4], cache[1][:, :, :4], cache[2]])

    def unused(F, x, cache):
        attention(x, cache=cache)
        return attention(x, cache=cache)

    def carried(F, x, cache):
        return F.contrib.foreach(lambda y, state: (attention(y[None], cache=state), state), x, list(cache))[0]

    for function, message in (computed, "be an input as it is"), (unused, "is not used"), (carried, "cannot carry it"):
        with pytest.raises(mx.MXNetError, match=message):
            Function(function)(x, attention.begin_cache(1, 8))


@both_ways
def test_gradients_stop_at_what_earlier_calls_cached(hybridized):
    attention, x = layer(hybridized, causal=True), sample(2, 5, 12)
    old, new, cache = x[:, :3], x[:, 3:], attention.begin_cache(2, 8)
    old.attach_grad()
    new.attach_grad()
    with autograd.record():
        wanted = attention(nd.concat(old.detach(), new, dim=1))[:, 3:] ** 2
    wanted = autograd.grad(wanted, [new])[0]
    with autograd.record():
        attention(old, cache=cache)
        y = attention(new, cache=cache) ** 2
    cache.reset()
    y.backward()
    assert_same(new.grad, wanted)
    assert not old.grad.asnumpy().any()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_cache_has_the_dtype_of_its_layer(dtype):
    attention, x = layer(True, causal=True), sample(1, 4, 12)
    wanted = attention(x).asnumpy()
    attention.cast(dtype)
    cache = pickle.loads(pickle.dumps(attention.begin_cache(1, 5)))
    got = attention(x.astype(dtype), cache=cache).asnumpy()
    assert got.dtype == cache.keys.asnumpy().dtype == dtype
    np.testing.assert_allclose(got, wanted, atol=1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.MultiHeadAttention(10, 4), r"num_heads \(4\) must divide units \(10\)"),
        (lambda x: nn.MultiHeadAttention(8, 4, num_kv_heads=3), r"num_kv_heads \(3\) must divide"),
        (lambda x: nn.MultiHeadAttention(8, 0), "num_heads must be at least 1"),
        (lambda x: nn.MultiHeadAttention(8, 2, dropout=2), "dropout must be between"),
        (lambda x: layer().begin_cache(1, 2.5), "capacity must be an integer"),
        (lambda x: layer()(x[0]), "query must have 3 axes"),
        (lambda x: layer()(x, x[:1]), "key must have the shape"),
        (lambda x: layer()(x, x, x, nd.ones((2, 3))), r"mask must be \(batch, queries, keys\)"),
        (lambda x: layer()(x, x, x, None, nd.ones(3)), r"valid_length must have the shape \(2,\)"),
        (lambda x: layer()(x, x, x, None, None, layer().begin_cache(1, 9)), "cached_keys must have the shape"),
        (lambda x: layer()(x, x, x, None, None, [layer().begin_cache(2, 9)]), "must be what its begin_cache gives"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError, mx.MXNetError), match=message):
        call(sample(2, 3, 12))


def exported(net, folder, *arguments):
    net.hybridize()
    net(*arguments)
    graph, weights = net.export(folder / "net")
    with open(graph) as file:
        return json.load(file), weights


def imported(graph, weights, count, marks=True):
    """Without the marks, it is the graph that MXNet sees."""
    graph = json.loads(json.dumps(graph))
    for node in [] if marks else graph["nodes"]:
        node["attrs"] = {k: v for k, v in node.get("attrs", {}).items() if k not in ("__stands_for__", "__updates__")}
    block = nn.SymbolBlock(sym.load_json(json.dumps(graph)), [sym.var(f"data{at}") for at in range(count)])
    block.params.load(weights)
    return block


@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize("per_head", [(), (4,)])
def test_a_file_holds_mxnets_operators_for_any_size(tmp_path, marks, per_head):
    def arguments(batch, queries, keys):
        key, mask = sample(batch, keys, 6), sample(batch, *per_head, queries, keys) > -0.3
        return sample(batch, queries, 12), key, key * 2, mask, nd.arange(batch) * 3

    attention = layer(num_kv_heads=2, causal=True, dropout=0.1)
    graph, weights = exported(attention, tmp_path, *arguments(2, 3, 4))
    assert not any(OPERATORS[node["op"]].written_as for node in graph["nodes"] if node["op"] != "null")
    assert_same(imported(graph, weights, 5, marks)(*arguments(3, 7, 5)), attention(*arguments(3, 7, 5)))


def test_a_file_gives_the_new_cache_as_outputs_and_hybrid_updates_it_in_place(tmp_path):
    net = Decoder(rotary=True)
    graph, weights = exported(net, tmp_path, tokens(1, 3), net.begin_caches(1, 4), nd.array([3]))
    updated = [graph["nodes"][node].get("attrs", {}).get("__updates__") for node, *_ in graph["heads"]]
    assert updated == [None, *(f"data{at}" for at in range(1, 7))]
    plain, marked = (imported(graph, weights, 8, marks) for marks in (False, True))
    ours, theirs = net.begin_caches(2, 9), net.begin_caches(2, 9)
    carried = [array for cache in net.begin_caches(2, 9) for array in cache]
    for length, valid in (5, nd.array([5, 2])), (1, nd.array([1, 1])), (3, nd.array([3, 0])):
        text = tokens(2, length)
        wanted = net(text, ours, valid)
        scores, *carried = plain(text, *carried, valid)
        assert_same(scores, wanted)
        assert_same(marked(text, theirs, valid), wanted)
        for at, array in enumerate(array for cache in ours for array in cache):
            assert_same(carried[at], array)
            assert_same(theirs[at // 3][at % 3], array)


@pytest.mark.parametrize("marks", [False, True])
def test_a_file_tells_reads_before_a_write_from_those_after_it(tmp_path, marks):
    attention, x = layer(in_units=12), sample(1, 3, 12)

    def step(F, x, cache):
        before = cache.length * 1
        return attention(x, cache=cache), before, cache.length * 1, cache.length

    net, cache = Function(step), attention.begin_cache(1, 9)
    results = imported(*exported(net, tmp_path, x, cache), 4, marks)(x, *cache)
    assert [length.asscalar() for length in results[1:4]] == [3, 6, 6]


def test_rotary_turns_each_head_by_its_position():
    turn = nn.RotaryEmbedding(100, interleaved=True)
    attention, x = layer(units=16, rotary=turn), sample(2, 5, 16)
    got = attention(x)
    query, key = (turn(y(x).reshape(2, 5, 4, 4).swapaxes(1, 2)) for y in (attention.query, attention.key))
    projected = [y.swapaxes(1, 2).reshape(2, 5, 16) for y in (query, key)] + [attention.value(x)]
    assert_same(got, attention.output(nd.array(attend(*(y.asnumpy() for y in projected), 4))))


def test_a_file_cannot_hold_two_writes_to_one_cache(tmp_path):
    attention = layer(in_units=12)
    twice = Function(lambda F, x, cache: [attention(y, cache=cache) for y in (x, x * 2)])
    with pytest.raises(mx.MXNetError, match="data1 is updated twice"):
        exported(twice, tmp_path, sample(1, 2, 12), attention.begin_cache(1, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mark: "{", "__stands_for__ is"),
        (lambda mark: [], "must give an operator"),
        (lambda mark: mark | {"op": "Custom"}, "unknown operator 'Custom'"),
        (lambda mark: mark | {"attrs": {"num_heads": 2}}, "must be strings"),
        (lambda mark: mark | {"attrs": {"num_heads": "0"}}, "num_heads must be"),
        (lambda mark: mark | {"inputs": mark["inputs"][1:]}, "gives 5"),
        (lambda mark: mark | {"inputs": [[]] * 6}, "must be a list of positions"),
        (lambda mark: mark | {"inputs": [[0, -1]] * 6}, "does not have"),
        (lambda mark: mark | {"inputs": [[0] * 99] * 6}, "does not have"),
        (lambda mark: mark | {"inputs": [[0]] * 6}, "no operator's state"),
    ],
)
def test_a_damaged_mark_is_refused(change, message):
    graph = json.loads(sym.contrib.attention(*map(sym.var, "qkv"), use_cache=True).tojson())
    (attrs,) = (node["attrs"] for node in graph["nodes"] if "__stands_for__" in node.get("attrs", {}))
    changed = change(json.loads(attrs["__stands_for__"]))
    attrs["__stands_for__"] = changed if isinstance(changed, str) else json.dumps(changed)
    with pytest.raises(mx.MXNetError, match=message):
        sym.load_json(json.dumps(graph))

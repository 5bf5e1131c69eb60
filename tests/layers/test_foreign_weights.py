"""`gluon.weights.load`: rules, reports, shards and refusals."""

import json
import os
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import hybrid as mx
from graph_helpers import assert_same, chain
from hybrid import nd
from hybrid.gluon import nn
from hybrid.gluon.weights import Copy, Ignore, Join, Split, Transpose, load

INDEX = "model.safetensors.index.json"


def random(*shape):
    return np.random.default_rng(shape).uniform(1, 2, shape).astype("float32")


def values(net):
    parameters = net._collect_params_with_prefix().items()
    return {name: x.data().asnumpy().tolist() if x._data else x.shape for name, x in parameters}


@pytest.fixture
def saved(tmp_path):
    def save(arrays, name="model.safetensors"):
        save_file(arrays, tmp_path / name)
        return tmp_path / name

    return save


class Decoder(nn.HybridBlock):
    def __init__(self, tied=True):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(5, 4), nn.LayerNorm()
        self.query, self.key, self.value, self.output = (nn.Dense(4, flatten=False) for _ in range(4))
        self.head = nn.Dense(5, use_bias=False, flatten=False, params=self.tokens.params if tied else None)
        self.steps = self.params.get_constant("steps", [1, 2])


GPT = {
    "transformer.wte.weight": random(5, 4),
    "transformer.ln.weight": random(4),
    "transformer.ln.bias": random(4) + 1,
    "transformer.attn.bias": np.tri(3, dtype=bool),
    "transformer.attn.c_attn.weight": random(4, 12),
    "transformer.attn.c_attn.bias": random(12),
    "transformer.attn.c_proj.weight": random(4, 4),
    "transformer.attn.c_proj.bias": random(4) + 2,
}
RULES = [
    Ignore(r"\.attn\.bias"),
    Transpose(r"\.c_"),
    Split("attn.c_attn", ["query", "key", "value"]),
    *{r"^transformer\.": "", "wte": "tokens", "ln": "norm", "attn.c_proj": "output"}.items(),
]


@pytest.mark.parametrize("initialized", [False, True])
def test_rules_rename_transpose_and_split_into_deferred_shapes(saved, initialized):
    net = Decoder()
    if initialized:
        net.initialize()
    report = load(net, saved(GPT), RULES)
    assert_array_equal(net.key.weight.data(), GPT["transformer.attn.c_attn.weight"][:, 4:8].T)
    assert_array_equal(net.value.bias.data(), GPT["transformer.attn.c_attn.bias"][8:])
    assert_array_equal(net.output.weight.data(), GPT["transformer.attn.c_proj.weight"].T)
    assert_array_equal(net.norm.beta.data(), GPT["transformer.ln.bias"])
    assert_array_equal(net.head.weight.data(), GPT["transformer.wte.weight"])
    assert_array_equal(net.steps.data(), [1, 2])
    assert report.loaded["norm.gamma"] == ("transformer.ln.weight",)
    assert report.transposed == ["query.weight", "key.weight", "value.weight", "output.weight"]
    assert (report.missing, report.unused, report.ignored) == ([], [], ["transformer.attn.bias"])
    assert str(report).startswith("11 parameters loaded\n4 transposed: query.weight")
    assert pickle.loads(pickle.dumps((report, RULES))) == (report, RULES)


def test_tied_weights(saved):
    apart, embedding = Decoder(tied=False), GPT["transformer.wte.weight"]
    load(apart, saved(GPT), [*RULES, Copy("tokens", "head")])
    apart.tokens.weight.data()[:] = 0
    assert_array_equal(apart.head.weight.data(), embedding)
    report = load(Decoder(), saved(GPT | {"head.weight": embedding}), RULES)
    assert set(report.loaded["tokens.weight"]) == {"head.weight", "transformer.wte.weight"}
    with pytest.raises(mx.MXNetError, match=r"differ, but both are for 'tokens\.weight'"):
        load(Decoder(), saved(GPT | {"head.weight": embedding + 1}), RULES)


def test_joins_uneven_splits_and_axes():
    fused, parts = nn.Dense(5, use_bias=False), {"k.weight": random(2, 3), "q.weight": random(3, 3)}
    assert load(fused, parts, [Join([r"q\.", r"k\."], "")]).loaded == {"weight": ("q.weight", "k.weight")}
    assert_array_equal(fused.weight.data(), np.concatenate([parts["q.weight"], parts["k.weight"]]))
    net = chain(nn.Dense(3, use_bias=False), nn.Dense(2, use_bias=False))
    load(net, {"qk.weight": fused.weight.data()}, [Split("qk", ["0", "1"], sizes=[3, 2])])
    assert_array_equal(net[1].weight.data(), parts["k.weight"])
    conv, kernel = nn.Conv1D(4, 2, use_bias=False), random(2, 3, 4)
    load(conv, {"kernel": kernel}, [Transpose("kernel", (2, 1, 0)), ("kernel", "weight")])
    assert_array_equal(conv.weight.data(), kernel.T)


def test_norms_need_no_rules_and_a_hybridized_block_sees_the_new_values(saved):
    net, x = chain(nn.BatchNorm(epsilon=0), nn.PReLU()), nd.array([[-1, 5]])
    net.initialize()
    net.hybridize()
    net(x)
    arrays = {"weight": [2, 2], "bias": [0, 1], "running_mean": [1, 1], "running_var": [4, 4]}
    arrays = {f"0.{name}": np.float32(array) for name, array in arrays.items()}
    report = load(net, saved(arrays | {"0.num_batches_tracked": np.array(7), "1.weight": np.array(0.5)}))
    assert report.ignored == ["0.num_batches_tracked"]
    assert_same(net(x * 3), [[-2, 15]])


def test_arrays_that_are_the_blocks_own_can_be_swapped():
    net = chain(nn.Dense(2, in_units=2, use_bias=False), nn.Dense(2, in_units=2, use_bias=False))
    net.initialize()
    before = values(net)
    load(net, {"1.weight": net[0].weight.data(), "0.weight": net[1].weight.data()})
    assert list(values(net).values()) == list(before.values())[::-1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("stored", "data"), [("BF16", "c03f00c0"), ("F16", "003e00c0")])
def test_floats_take_the_parameters_dtype(tmp_path, stored, data, dtype):
    header = json.dumps({"weight": {"dtype": stored, "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    (tmp_path / "half.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes.fromhex(data))
    net = nn.Dense(1, use_bias=False, dtype=dtype)
    load(net, tmp_path)
    assert_array_equal(net.weight.data().asnumpy(), np.array([[1.5, -2]], dtype), strict=True)


def test_what_may_be_missing_or_unused_is_reported(saved):
    net, path = Decoder(tied=False), saved(GPT | {"pooler.weight": random(2)})
    with pytest.raises(mx.MXNetError, match=r"'head\.weight'"):
        load(net, path, RULES, allow_missing="^norm", ignore_extra=True)
    for allowed in "^head", True:
        report = load(net, path, RULES, allow_missing=allowed, ignore_extra=True)
        assert (report.missing, report.unused) == (["head.weight"], ["pooler.weight"])


LAST = "transformer.attn.c_proj.bias"


@pytest.mark.parametrize(
    ("changes", "rules", "words"),
    [
        ({}, [*RULES, ("norm", "nrom")], r"Missing.*'norm.gamma' \(0,\); nearest: 'nrom.*Unused.*ln.bias' in .*model"),
        ({}, [*RULES, Ignore("^key"), ("typo", "")], r"'key.weight' \(4, 0\).*No name matches Rename\(pattern='typo'"),
        ({}, [Ignore("attn.bias"), *RULES[1:]], r"Missing.*query.bias.*Left out by Ignore.*c_attn.bias"),
        ({}, [*RULES, Transpose("c_proj")], r"No name matches Transpose\(pattern='c_proj'"),
        ({"transformer.wte.weight": random(4, 5)}, [RULES[0], Transpose("c_attn"), *RULES[2:]], "Transp.*Square.*c_pr"),
        ({}, [*RULES, Transpose("tokens")], r"is \(4, 5\) after Transpose, but 'tokens.weight' is \(5, 4\)"),
        ({LAST: random(3)}, RULES, r"another shape.*c_proj.bias.* is \(3,\), but 'output.bias' is \(4,\)"),
        ({"transformer.ln.bias": random(0)}, RULES, "another shape"),
        ({LAST: np.ones(4, "int8")}, RULES, "c_proj.bias.* holds int8, but 'output.bias' is float32"),
        ({LAST: np.full(4, 1e300)}, RULES, r"c_proj.bias.* holds 1e\+300, which is too large"),
        ({}, [Split("wte", ["a", "b"])], r"wte.weight.*\(5, 4\): axis 0 does not divide"),
        ({}, [Split("ln", ["a", "b"], axis=1)], "ln.bias.*axis"),
        ({"cube": random(2, 2, 2)}, [Transpose("cube")], "give axes for all 3"),
        ({}, [Join(["wte", "wpe"], "both")], "one tensor for 'wpe', and has 0"),
        ({}, [Join(["c_attn", "c_proj"], "both")], "differ only on axis 0"),
        ({"\x1b[2J\nx": random(1)}, RULES, r"\\x1b\[2J\\nx"),
    ],
)
def test_a_misfit_is_named_and_changes_nothing(saved, changes, rules, words):
    net = Decoder()
    net.initialize()
    before = values(net)
    with pytest.raises(mx.MXNetError, match=rf"(?s)cannot load .*model\.safetensors.*{words}"):
        load(net, saved(GPT | changes), rules)
    assert values(net) == before


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Ignore("("), "not valid"),
        (lambda: Copy("a", r"\1"), "not valid"),
        (lambda: Split("a", "bc"), "list"),
        (lambda: Split("a", ["b", "c"], sizes=[1]), "one positive size"),
        (lambda: Transpose("a", (1, 1)), "each once"),
        (lambda: load(Decoder(), GPT, ("ab", "cd")), "list of pairs"),
        (lambda: load(Decoder(), {"a": "text"}), "arrays of numbers"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


@pytest.fixture
def shards(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    places = {name: f"part{at % 2}.safetensors" for at, name in enumerate(GPT)}
    for shard in set(places.values()):
        save_file({name: GPT[name] for name in GPT if places[name] == shard}, folder / shard)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def test_shards_load_by_index_folder_list_and_links_as_in_a_cache(shards, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for file in shards.iterdir():
        (snapshot / file.name).symlink_to(file)
    wanted = Decoder()
    load(wanted, GPT, RULES)
    for source in shards, str(shards / INDEX), list(shards.glob("*.safetensors")), snapshot:
        load(net := Decoder(), source, RULES)
        assert values(net) == values(wanted)


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        ("../outside.safetensors", "outside its folder"),
        ("..\\outside.safetensors", "outside its folder"),
        ("{}/outside.safetensors", "outside its folder"),
        ("link.safetensors", "outside its folder"),
        ("gone.safetensors", "'gone.safetensors' is missing"),
        ("part0.safetensors", "places 'extra' in part0.safetensors, which does not hold it"),
        ("a\0b", "name of a file"),
        (None, "name of a file"),
    ],
)
def test_a_bad_index_is_refused(shards, saved, tmp_path, shard, words):
    (shards / "link.safetensors").symlink_to(saved({"extra": random(1)}, "outside.safetensors"))
    index = json.loads((shards / INDEX).read_text())
    index["weight_map"]["extra"] = shard and shard.format(tmp_path)
    (shards / INDEX).write_text(json.dumps(index))
    with pytest.raises(mx.MXNetError, match=f"{INDEX}.*{words}"):
        load(Decoder(), shards, RULES, ignore_extra=True)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("part1.safetensors", lambda content: content[:-1], "cut short"),
        ("part1.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("part1.safetensors", lambda _: b"", "empty"),
        (INDEX, lambda content: content[:-9], "cut short"),
        (INDEX, lambda _: b"[]", "weight_map"),
    ],
)
def test_a_damaged_file_is_named(shards, name, damage, words):
    (shards / name).write_bytes(damage((shards / name).read_bytes()))
    with pytest.raises(mx.MXNetError, match=f"{name}.*{words}"):
        load(Decoder(), shards, RULES)


def test_a_folder_must_say_what_to_load(shards, tmp_path):
    (shards / INDEX).unlink()
    os.mkfifo(tmp_path / "pipe")
    cases = {
        shards: "name the file",
        tmp_path: "no .safetensors",
        tmp_path / "x": "No such",
        tmp_path / "pipe": "regul",
    }
    for source, words in cases.items():
        with pytest.raises(mx.MXNetError, match=words):
            load(Decoder(), source)


def test_pytorch_pickles_are_refused_with_the_way_to_convert(tmp_path):
    with zipfile.ZipFile(tmp_path / "pytorch_model.bin", "w") as archive:
        archive.writestr("pytorch_model/data.pkl", pickle.dumps({}, 2))
    (tmp_path / "old.pt").write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2))
    for source in tmp_path, *tmp_path.iterdir():
        with pytest.raises(mx.MXNetError, match=r"PyTorch pickle.*safetensors\.torch\.save_file"):
            load(Decoder(), source)


def test_no_read_can_fail_once_a_parameter_has_changed(saved, monkeypatch):
    net = chain(*(nn.Dense(256, in_units=256, use_bias=False) for _ in range(3)))
    net.initialize()
    path, write = saved({f"{at}.weight": random(256, 256) for at in range(3)}), mx.gluon.Parameter._load_init
    monkeypatch.setattr(mx.gluon.Parameter, "_load_init", lambda *given: [write(*given), os.truncate(path, 0)])
    load(net, path)
    assert list(values(net).values()) == [random(256, 256).tolist()] * 3


def test_a_load_holds_the_new_values_only_once(saved):
    net = chain(*(nn.Dense(256, in_units=256, use_bias=False) for _ in range(32)))
    net.initialize()
    path = saved({f"{at}.weight": random(256, 256) for at in range(32)})
    load(net, path)
    tracemalloc.start()
    load(net, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size * 1.25

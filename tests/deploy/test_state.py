"""Compiled models that keep a cache between runs."""

import json
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from decoding import Decoder, tokens
from deploying import exported, refusal, succeeds
from graph_helpers import Function, assert_same, sample
from hybrid import nd
from hybrid.gluon import nn

CAPACITY = 12


@pytest.fixture(scope="module")
def net():
    return Decoder(rotary=True)


@pytest.fixture(scope="module")
def files(net, tmp_path_factory):
    stem = tmp_path_factory.mktemp("state") / "net"
    paths = exported(net, stem, tokens(1, 3), net.begin_caches(1, CAPACITY))
    net.hybridize(False)
    return paths


@pytest.fixture(scope="module", params=["block", "files"])
def path(request, net, files):
    """A model for any batch and length, with code of its own for one token."""
    model = files[0].with_name(f"{request.param}.so")
    if request.param == "files":
        succeeds("compile", *files, "--input", "data0:batch,length:int32", "--input", "data0:1,1:int32", "-o", model)
    else:
        examples = [(tokens(*shape), net.begin_caches(shape[0], CAPACITY)) for shape in ((2, 5), (1, 1))]
        axes = {"data0": {0: "batch", 1: "length"}, "caches": {0: "batch"}}
        mx.deploy.compile(net, examples, model, input_names=["data0"], dynamic=[axes, None])
    return model


def in_steps(context, text):
    return nd.concat(context(text[:, :4]), context(text[:, 4:5]), context(data0=text[:, 5:]), dim=1)


def test_a_context_goes_on_from_its_last_run_until_it_is_reset(net, path):
    model = mx.deploy.load(path)
    assert [spec.name for spec in model.signatures[0].inputs] == ["data0"]
    assert list(model.state) == [f"data{number}" for number in range(1, 7)]
    for text in tokens(1, 9), tokens(3, CAPACITY, seed=1), tokens(3, 7, seed=2):
        assert_same(in_steps(model, text), net(text))
        assert model.state["data6"].asnumpy().tolist() == [text.shape[1]] * len(text)
        model.reset()
        assert not any(array.asnumpy().any() for array in model.state.values())


def test_contexts_are_independent(net, path):
    model, texts, results = mx.deploy.load(path), [tokens(1, 9, seed) for seed in range(4)], {}
    model(tokens(1, 2))

    def converse(number):
        results[number] = in_steps(model.context(), texts[number])

    threads = [threading.Thread(target=converse, args=[number]) for number in range(len(texts))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number, text in enumerate(texts):
        assert_same(results[number], net(text))
    assert model.state["data3"].asscalar() == 2


def test_a_refused_run_leaves_the_state(net, path):
    model, text = mx.deploy.load(path), tokens(1, CAPACITY)
    model(text[:, :10])
    before = [array.asnumpy().tolist() for array in model.state.values()]
    with pytest.raises(IndexError, match="a cache of capacity 12 cannot hold 13 positions"):
        model(tokens(1, 3))
    with pytest.raises(mx.MXNetError, match=r"'data1' is in use with the shape \(1, 2, 12, 4\).*reset it first"):
        model(tokens(2, 1))
    assert [array.asnumpy().tolist() for array in model.state.values()] == before
    assert_same(model(text[:, 10:]), net(text)[:, 10:])


def test_writing_the_lengths_rewinds(net, path):
    model, text = mx.deploy.load(path), tokens(1, 6)
    model(nd.concat(text[:, :3], tokens(1, 5, seed=1), dim=1))
    for name in "data3", "data6":
        model.state[name][:] = 3
    assert_same(model(text[:, 3:]), net(text)[:, 3:])


def test_inspect_lists_the_state(path):
    found = json.loads(succeeds("inspect", path, "--json"))
    assert found["format"] == 3
    assert found["signatures"][0]["states"][0] == {"name": "data1", "shape": ["batch", 2, 12, 4], "dtype": "float32"}


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_cpp_generates_the_same_tokens(net, files, tmp_path):
    model, program = tmp_path / "model.so", tmp_path / "generate"
    succeeds("compile", *files, "--input", "data0:1,length:int32", "-o", model)
    flags, libraries = (shlex.split(succeeds("config", option)) for option in ("--cxxflags", "--libs"))
    source = Path(__file__).with_name("generate.cpp")
    subprocess.run(
        ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", *flags, source, *libraries, "-o", program], check=True
    )
    text = [3, 1, 4]
    while len(text) <= CAPACITY:
        text.append(int(net(nd.array([text], dtype="int32")).asnumpy()[0, -1].argmax()))
    line = f"{' '.join(map(str, text[3:]))} a cache of capacity 12 cannot hold 13 positions"
    printed = subprocess.run([program, model, "3", "1", "4"], capture_output=True, text=True, check=True).stdout
    assert [found[: len(line)] for found in printed.splitlines()] == [line, line]


@pytest.mark.parametrize("command", ["explain", "profile", "verify", "inspect"])
def test_the_tools_take_a_graph_with_state(files, command):
    paths = files[:1] if command == "inspect" else files
    assert "agrees" in (out := succeeds(command, *paths, "--input", "data0:2,5:int32")) or "attention1_fwd" in out


def test_inspecting_a_block_leaves_its_cache(net):
    caches = net.begin_caches(1, 4)
    assert "in place" in mx.explain(net, tokens(1, 3), caches)
    assert mx.profile(net, tokens(1, 3), caches).kernels and mx.verify(net, tokens(1, 3), caches)
    assert not any(array.asnumpy().any() for cache in caches for array in cache)


def test_code_that_reads_shapes_exports_for_any_length(tmp_path):
    attention = nn.MultiHeadAttention(8, 2, causal=True, in_units=8)
    attention.initialize()

    def step(F, x, cache):
        places = cache.length.reshape((-1, 1)) + F.arange(x.shape[1], dtype="int32")
        return attention(x + places.astype("float32").expand_dims(2), cache=cache)

    paths, x = exported(Function(step), tmp_path / "net", sample(1, 2, 8), attention.begin_cache(1, 9)), sample(2, 7, 8)
    succeeds("compile", *paths, "--input", "data0:batch,length,8", "-o", tmp_path / "model.so")
    assert_same(in_steps(mx.deploy.load(tmp_path / "model.so"), x), step(nd, x, attention.begin_cache(2, 9)))


def test_state_that_a_model_cannot_keep_is_refused(net, files, tmp_path):
    model, example = tmp_path / "model.so", (tokens(1, 3), net.begin_caches(1, 8))
    axes = {f"data{number}": {2: "capacity"} for number in (1, 2)}
    with pytest.raises(mx.MXNetError, match="'data1' is named capacity, but no input has that size"):
        mx.deploy.compile(net, example, model, dynamic=axes)
    with pytest.raises(mx.MXNetError, match="is given twice"):
        mx.deploy.compile(net, [example, (tokens(1, 3), net.begin_caches(1, 9))], model)
    unshaped = tmp_path / "net-symbol.json"
    unshaped.write_text(files[0].read_text().replace("__state_shape__", "__other__"))
    assert "updates 'data1'; give its shape" in refusal(
        "compile", unshaped, files[1], "--input", "data0:1,1", "-o", model
    )
    assert not model.exists()


def test_a_model_without_state_has_none_to_reset(tmp_path):
    mx.deploy.compile(Function(lambda F, x: x * 2), sample(3), tmp_path / "model.so")
    context = mx.deploy.load(tmp_path / "model.so").context()
    context.reset()
    assert context.state == {} and context(np.float32([1, 2, 3])).asnumpy().tolist() == [2, 4, 6]

"""The examples on published weights, which they download. The expected numbers and tokens are those of transformers."""

import importlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from deploying import succeeds

EXAMPLES = Path(__file__).parents[1] / "examples"
LONG_TEXT = "The quick brown fox jumps over the lazy dog. " * 70  # more than 512 tokens
# Every 96th number.
EMBEDDINGS = {
    "Hello.": [-0.073433, 0.073982, -0.111199, 0.00518],
    LONG_TEXT: [0.070195, 0.069407, 0.099484, -0.031442],
    "A naïve café in 東京 serves crêpes, doesn't it?": [0.09909, -0.031817, 0.045353, 0.066171],
}
CONTINUATIONS = {
    "Hello": " The first time I saw a new game, I was really excited to see it. I was really",
    "The history of computing is full of machines that were built for one purpose and then": (
        " replaced by machines that were built for another.\n\n\n\nThe first computer was the IBM Watson"
    ),
    "こんにちは、": "それば、それば、それば、そ",  # some of these characters take two tokens
    "Follow me on Twitter @example.": "",  # the end token comes at once
}


def example(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module(name)


pretrained, bert = example("pretrained"), example("bert")
search, generation, finetuning = map(example, ["semantic_search", "generate_text", "finetune_classifier"])


@pytest.fixture
def run(monkeypatch, capsys):
    """What an example prints."""

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(run, capsys):
    def refusal(module, *arguments):
        with pytest.raises(SystemExit, match="2"):
            run(module, *arguments)
        return capsys.readouterr().err

    return refusal


@pytest.fixture(scope="module")
def minilm():
    return pretrained.fetch(bert.MINILM)


@pytest.fixture(scope="module")
def distilgpt2():
    return pretrained.fetch(generation.DISTILGPT2)


def shrunk(folder, into, model, **sizes):
    """A folder with the same tokenizer, and a tiny network with random weights."""
    config = pretrained.read_config(folder) | sizes
    (into / "config.json").write_text(json.dumps(config))
    shutil.copy(folder / "tokenizer.json", into)
    net = model(config)
    net.initialize()
    return net


@pytest.fixture
def tiny_bert(minilm, tmp_path):
    net = shrunk(minilm, tmp_path, bert.Bert, hidden_size=12, intermediate_size=8, num_hidden_layers=1)
    net(mx.nd.ones((1, 2)), mx.nd.ones(1))
    net.save_parameters(tmp_path / "model.safetensors")
    return tmp_path


def test_embeddings_are_those_of_transformers(minilm):
    found = search.embed(*search.load(minilm), list(EMBEDDINGS))
    np.testing.assert_allclose(found[:, ::96], list(EMBEDDINGS.values()), atol=1e-5)


def test_one_program_embeds_every_length(tiny_bert, compiles):
    net, batcher = search.load(tiny_bert)
    for texts in ["a b"], ["", "a b c d"], ["a " * count for count in range(40)]:
        assert search.embed(net, batcher, texts).shape == (len(texts), 12)
    assert len(compiles) == 1
    with pytest.raises(IndexError, match="512"):
        net(mx.nd.ones((1, 513), dtype="int32"), mx.nd.array([513], dtype="int32")).asnumpy()


def test_search_refuses_what_it_cannot_read(refusal, minilm, distilgpt2, tmp_path):
    documents = tmp_path / "documents.txt"
    for content, message in {b"\n \n": "holds no documents", b"caf\xe9": "documents.txt is not UTF-8"}.items():
        documents.write_bytes(content)
        assert message in refusal(search, "query", "--documents", documents)
    assert "model_type='gpt2'" in refusal(search, "query", "--model", distilgpt2)
    assert "invalid utf8_text" in refusal(search, "caf\udce9")
    assert "is not a folder" in refusal(search, "query", "--model", tmp_path / "missing")
    for config, message in {"{": "config.json is not JSON", (minilm / "config.json").read_text(): "holds no"}.items():
        (tmp_path / "config.json").write_text(config)
        assert message in refusal(search, "query", "--model", tmp_path)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.filterwarnings("error::UserWarning")
def test_cpp_finds_what_python_finds(run, tmp_path):
    documents, program = tmp_path / "documents.txt", tmp_path / "search"
    lines = ["Can I get a REFUND?", "", "Unaffable x86_64\t$3.50 [SEP] isn't " + "z" * 101, LONG_TEXT]
    documents.write_text("\r\n".join(lines), encoding="utf-8-sig")
    queries = ["how do I get my money back", "animals", ""]
    expected = run(search, *queries, "--documents", documents, "--compile", tmp_path).splitlines()
    assert expected[1].endswith(lines[0]) and expected[5].endswith(LONG_TEXT)

    flags, libraries = (shlex.split(succeeds("config", option)) for option in ("--cxxflags", "--libs"))
    source = EXAMPLES / "cpp/semantic_search.cpp"
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", *flags, source, *libraries, "-o", program], check=True)
    found = subprocess.check_output([program, tmp_path, documents, *queries], text=True).splitlines()
    for ours, theirs in zip(found, expected, strict=True):
        if theirs in queries:
            assert ours == theirs
        else:
            assert (float(ours[:8]), ours[8:]) == (pytest.approx(float(theirs[:8]), abs=1.5e-4), theirs[8:])

    documents.write_text("tea\n\ncafé\n", encoding="utf-8")
    for path, message in {documents: "line 3, column 4: this tokenizer takes only", tmp_path: "cannot read"}.items():
        refused = subprocess.run([program, tmp_path, path, "drink"], capture_output=True, text=True)
        assert refused.returncode == 1 and message in refused.stderr


def test_greedy_text_is_that_of_transformers(distilgpt2):
    tokenizer, net = pretrained.read_tokenizer(distilgpt2), generation.load(distilgpt2)
    for prompt, expected in CONTINUATIONS.items():
        tokens = generation.generate(net, list(tokenizer.encode(prompt).ids), 20)
        assert "".join(generation.as_text(tokenizer, tokens)) == expected


def test_a_character_waits_for_all_of_its_tokens(distilgpt2):
    tokenizer = pretrained.read_tokenizer(distilgpt2)
    tokens = list(tokenizer.encode("a🦊b").ids)
    assert len(tokens) > 3
    assert list(generation.as_text(tokenizer, tokens)) == ["a", "🦊", "b", ""]
    assert list(generation.as_text(tokenizer, tokens[:2])) == ["a", "\N{REPLACEMENT CHARACTER}"]


def test_sampling_follows_the_temperature_among_the_top_k():
    scores, random = np.log(np.float32([2, 1, 4, 3])), np.random.default_rng(0)
    for temperature, top_k, weights in (1, None, [2, 1, 4, 3]), (0.5, 2, [0, 0, 16, 9]), (1e-6, 9, [0, 0, 1, 0]):
        drawn = [generation.sample(scores, temperature, top_k, random) for _ in range(2000)]
        np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 2000, np.divide(weights, sum(weights)), atol=0.04)


@pytest.fixture
def tiny_gpt2(distilgpt2, tmp_path):
    """With a context of 24 tokens."""
    net = shrunk(distilgpt2, tmp_path, generation.GPT2, n_embd=12, n_layer=1, n_positions=24)
    net(mx.nd.ones((1, 1), dtype="int32"), net.begin_caches())
    net.save_parameters(tmp_path / "model.safetensors")
    arrays = mx.nd.load(tmp_path / "model.safetensors")
    arrays["h.0.mlp.c_fc.weight"] = arrays.pop("h.0.mlp.0.weight").T
    mx.nd.save(tmp_path / "model.safetensors", arrays)
    return tmp_path


def test_no_prompt_or_token_compiles_anything(tiny_gpt2, compiles):
    net = generation.load(tiny_gpt2)
    for length in 7, 1, 20:
        assert len(list(generation.generate(net, [5] * length, 4))) == 4
    assert len(compiles) == 2


def test_generation_keeps_to_the_context_and_prints_only_text(run, refusal, tiny_gpt2):
    sampling = "--model", tiny_gpt2, "--temperature=1", "--top-k=50", "--seed=0"
    text = run(generation, "red \x1b[31m\r", *sampling)
    assert text.startswith(r"red \x1b[31m\x0d") and len(text) > 40
    assert run(generation, "red \x1b[31m\r", *sampling) == text
    assert "has 24 tokens, and may have at most 23" in refusal(generation, " a" * 24, *sampling)
    assert "give --temperature" in refusal(generation, "a", "--top-k=5")
    assert "above 0" in refusal(generation, "a", "--temperature=nan")


def test_the_classifier_learns(run, minilm):
    lines = run(finetuning, "--model", minilm, "--epochs=2", "--classify", "Where is my box?").splitlines()
    before, *_, after = (float(line.partition("accuracy ")[2].partition("%")[0]) for line in lines[1:-1])
    assert before < 60 and after > 80
    assert lines[-1] == "delivery\tWhere is my box?"


def test_one_program_trains_on_every_length(run, tiny_bert, compiles):
    assert "epoch 1" in run(finetuning, "--model", tiny_bert, "--epochs=1", "--batch-size=7")
    assert len(compiles) == 2  # the other one predicts


def test_labelled_lines_may_be_untidy(tmp_path):
    path = tmp_path / "lines.tsv"
    lines = ["é\tone", "", ' a \t"two", too\t', "\t", "é\tone", "e\u0301\tthree", '"a"\t"a ""four"""']
    path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert finetuning.read_labelled(path) == {"a": ['"two", too', 'a "four"'], "é": ["one", "three"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tone\n\na,two\n", "line 3: expected a label, one tab and a text, not 'a,two'"),
        ("\tone\n", "line 1: expected"),
        ("a\t\n", "line 1: expected"),
        ("1\ta\tone\n", "line 1: expected"),
        ("label\ttext\na\tone\na\ttwo\n", "line 1: the label 'label' has one text"),
        ("a\tone\na\ttwo\n", "needs at least two labels, and has 1"),
        ("", "has 0"),
    ],
)
def test_bad_labelled_lines_are_named(refusal, tmp_path, content, message):
    (tmp_path / "lines.tsv").write_text(content)
    assert message in refusal(finetuning, tmp_path / "lines.tsv")

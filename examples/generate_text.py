"""Continue a text with GPT-2, and print each token as it comes.

    python examples/generate_text.py "The best way to learn a language is" [--temperature 0.8 --top-k 40]

Without --temperature, each token is the likeliest one.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pretrained import fetch, read_config, read_tokenizer, utf8_text, visible

import hybrid as mx
from hybrid import gluon, nd
from hybrid.gluon import nn
from hybrid.gluon.weights import Ignore, Split, Transpose

DISTILGPT2 = "distilbert/distilgpt2"
RULES = [
    (r"^transformer\.", ""),
    Ignore(r"\.attn\.(masked_)?bias"),  # the causal mask
    Transpose(r"\.c_"),  # GPT-2 stores its matrices as (inputs, outputs)
    Split(r"attn\.c_attn", ["attn.query", "attn.key", "attn.value"]),
    (r"attn\.c_proj", "attn.output"),
    (r"mlp\.c_fc", "mlp.0"),
    (r"mlp\.c_proj", "mlp.2"),
]


class Layer(gluon.HybridBlock):
    def __init__(self, units: int, heads: int, epsilon: float) -> None:
        super().__init__()
        with self.name_scope():
            self.ln_1, self.ln_2 = nn.LayerNorm(epsilon=epsilon), nn.LayerNorm(epsilon=epsilon)
            self.attn = nn.MultiHeadAttention(units, heads, causal=True)
            self.mlp = nn.HybridSequential()
            self.mlp.add(nn.Dense(4 * units, flatten=False), nn.GELU(approximation="tanh"))
            self.mlp.add(nn.Dense(units, flatten=False))

    def hybrid_forward(self, F: Any, x: Any, cache: Any) -> Any:
        x = x + self.attn(self.ln_1(x), cache=cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(gluon.HybridBlock):
    """From tokens `(batch, length)` that follow those in the caches, to scores for the next one."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.context_length, self.end_token = config["n_positions"], config["eos_token_id"]
        words, units, epsilon = config["vocab_size"], config["n_embd"], config["layer_norm_epsilon"]
        with self.name_scope():
            self.wte, self.wpe = nn.Embedding(words, units), nn.Embedding(self.context_length, units)
            self.h = nn.HybridSequential()
            self.h.add(*(Layer(units, config["n_head"], epsilon) for _ in range(config["n_layer"])))
            self.ln_f = nn.LayerNorm(epsilon=epsilon)
            self.lm_head = nn.Dense(words, use_bias=False, params=self.wte.params)

    def begin_caches(self) -> list[nn.KeyValueCache]:
        return [layer.attn.begin_cache(1, self.context_length) for layer in self.h]

    def hybrid_forward(self, F: Any, tokens: Any, caches: Any) -> Any:
        positions = caches[0].length.expand_dims(1) + F.contrib.arange_like(tokens, axis=1)
        x = self.wte(tokens) + self.wpe(positions)
        for layer, cache in zip(self.h, caches, strict=True):
            x = layer(x, cache)
        return self.lm_head(self.ln_f(x[:, -1]))


def load(folder: Path) -> GPT2:
    net = GPT2(read_config(folder, model_type="gpt2", activation_function="gelu_new"))
    gluon.weights.load(net, folder, RULES)
    net.hybridize()
    # The first shape gets a program of its own, so let that be one token. The second program serves every prompt,
    # and as it is always tuned for the same length, the next process finds it on disk.
    caches = net.begin_caches()
    for length in 1, 16:
        net(nd.zeros((1, length), dtype="int32"), caches)
    return net


def sample(scores: np.ndarray, temperature: float, top_k: int | None, random: np.random.Generator) -> int:
    candidates = np.argpartition(-scores, top_k)[:top_k] if top_k and top_k < len(scores) else np.arange(len(scores))
    weights = np.exp((scores[candidates].astype("float64") - scores.max()) / temperature)
    return int(random.choice(candidates, p=weights / weights.sum()))


def generate(net: GPT2, prompt: list[int], count: int, choose: Callable[..., Any] = np.argmax) -> Iterator[int]:
    """The `count` tokens after `prompt`, or those before the end token."""
    caches, unread = net.begin_caches(), prompt
    for _ in range(count):
        token = int(choose(net(nd.array([unread], dtype="int32"), caches).asnumpy()[0]))
        if token == net.end_token:
            return
        yield token
        unread = [token]


def as_text(tokenizer: Any, tokens: Iterable[int]) -> Iterator[str]:
    """A token may end in the middle of a character. It then waits for the rest."""
    waiting = []
    for token in tokens:
        waiting.append(token)
        if not (text := tokenizer.decode(waiting)).endswith("\N{REPLACEMENT CHARACTER}"):
            yield text
            waiting.clear()
    yield tokenizer.decode(waiting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", type=utf8_text)
    parser.add_argument("--tokens", type=int, default=50, help="the most tokens to add")
    parser.add_argument("--temperature", type=float, help="sample; lower gives a more predictable text")
    parser.add_argument("--top-k", type=int, help="sample among this many of the likeliest tokens")
    parser.add_argument("--seed", type=int, help="for a sample that can be repeated")
    parser.add_argument("--model", default=DISTILGPT2, help="a name on Hugging Face, or a folder")
    args = parser.parse_args()
    if not all(value is None or value > 0 for value in (args.tokens, args.temperature, args.top_k)):
        parser.error("--tokens, --temperature and --top-k must be above 0")
    if args.temperature is None and (args.top_k, args.seed) != (None, None):
        parser.error("--top-k and --seed are for sampling, so give --temperature too")
    try:
        random, folder = np.random.default_rng(args.seed), fetch(args.model)
        tokenizer, net = read_tokenizer(folder), load(folder)
        prompt = list(tokenizer.encode(args.prompt).ids) or [net.end_token]  # which also starts a text
    except (OSError, ValueError, mx.MXNetError) as error:
        parser.error(visible(str(error)))
    room = net.context_length - len(prompt)
    if room < 1:
        parser.error(f"the prompt has {len(prompt)} tokens, and may have at most {net.context_length - 1}")
    if room < args.tokens:
        print(f"The model's context has room for only {room} more tokens.", file=sys.stderr)

    sampler = functools.partial(sample, temperature=args.temperature, top_k=args.top_k, random=random)
    tokens = generate(net, prompt, min(args.tokens, room), sampler if args.temperature else np.argmax)
    print(visible(args.prompt), end="", flush=True)
    for text in as_text(tokenizer, tokens):
        print(visible(text), end="", flush=True)
    print()


if __name__ == "__main__":
    main()

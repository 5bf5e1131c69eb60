"""BERT with mean pooling, for semantic_search.py and finetune_classifier.py."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pretrained import read_config, read_tokenizer
from tokenizers import Padding, Truncation

from hybrid import gluon, nd
from hybrid.gluon import nn
from hybrid.gluon.weights import Ignore

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# One program serves every batch size and length.
DYNAMIC = {"tokens": {0: "batch", 1: "length"}, "lengths": {0: "batch"}}
RULES = [
    (r"^bert\.", ""),
    Ignore(r"^(pooler|cls)\.|position_ids"),
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^embeddings\.position_embeddings\.weight", "positions"),
    (r"^embeddings\.(\w+)_embeddings", r"\1s"),
    (r"^encoder\.layer", "layers"),
    (r"attention\.self", "attention"),
    (r"attention\.output\.dense", "attention.output"),
    (r"attention\.output\.LayerNorm", "attention_norm"),
    (r"intermediate\.dense", "expand"),
    (r"output\.dense", "contract"),
    (r"output\.LayerNorm", "output_norm"),
]


class Layer(gluon.HybridBlock):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        units, heads, epsilon = config["hidden_size"], config["num_attention_heads"], config["layer_norm_eps"]
        with self.name_scope():
            self.attention = nn.MultiHeadAttention(units, heads, dropout=config["attention_probs_dropout_prob"])
            self.attention_norm = nn.LayerNorm(epsilon=epsilon)
            self.expand = nn.Dense(config["intermediate_size"], flatten=False)
            self.gelu = nn.GELU()
            self.contract = nn.Dense(units, flatten=False)
            self.output_norm = nn.LayerNorm(epsilon=epsilon)
            self.dropout = nn.Dropout(config["hidden_dropout_prob"])

    def hybrid_forward(self, F: Any, x: Any, lengths: Any) -> Any:
        x = self.attention_norm(x + self.dropout(self.attention(x, valid_length=lengths)))
        return self.output_norm(x + self.dropout(self.contract(self.gelu(self.expand(x)))))


class Bert(gluon.HybridBlock):
    """From padded tokens `(batch, length)` and their lengths `(batch,)`, to the mean of each text's features."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        units, self.max_length = config["hidden_size"], config["max_position_embeddings"]
        with self.name_scope():
            self.words = nn.Embedding(config["vocab_size"], units)
            self.positions = self.params.get("positions", shape=(self.max_length, units))
            self.token_types = nn.Embedding(config["type_vocab_size"], units)
            self.norm = nn.LayerNorm(epsilon=config["layer_norm_eps"])
            self.dropout = nn.Dropout(config["hidden_dropout_prob"])
            self.layers = nn.HybridSequential()
            self.layers.add(*(Layer(config) for _ in range(config["num_hidden_layers"])))

    def hybrid_forward(self, F: Any, tokens: Any, lengths: Any, positions: Any) -> Any:
        # Indexing refuses a text that is too long, where an Embedding would repeat its last row.
        positions = positions[F.arange(tokens.shape[1], dtype="int64")]
        x = self.dropout(self.norm(self.words(tokens) + self.token_types(F.zeros(1)) + positions))
        for layer in self.layers:
            x = layer(x, lengths)
        total = F.SequenceMask(x, lengths, use_sequence_length=True, axis=1).sum(axis=1)
        return total / lengths.astype("float32").expand_dims(1)


class Batcher:
    """From texts to the arguments of `Bert`. A text is cut at `max_length` tokens."""

    def __init__(self, folder: Path, max_length: int) -> None:
        self.tokenizer, self.truncation = read_tokenizer(folder), Truncation(max_length)

    def __call__(self, texts: Sequence[str]) -> tuple[nd.NDArray, nd.NDArray]:
        # With encode_special_tokens, a "[SEP]" in a text is only text.
        encoded = self.tokenizer.encode_batch(
            list(texts), padding=Padding(), truncation=self.truncation, encode_special_tokens=True
        )
        tokens, lengths = [text.ids for text in encoded], [sum(text.attention_mask) for text in encoded]
        return nd.array(tokens, dtype="int32"), nd.array(lengths, dtype="int32")


def load(folder: Path) -> tuple[Bert, Batcher]:
    net = Bert(read_config(folder, model_type="bert", hidden_act="gelu", position_embedding_type="absolute"))
    gluon.weights.load(net, folder, RULES)
    return net, Batcher(folder, net.max_length)

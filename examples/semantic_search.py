"""Find the lines of a file that are nearest in meaning to each query, with all-MiniLM-L6-v2.

    python examples/semantic_search.py "how do I get my money back" [--documents lines.txt] [--compile folder]

The default documents are the model-written requests in support_requests.tsv.
Only the first 512 tokens of a line count, which are about 400 words.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bert
import numpy as np
from pretrained import fetch, read_lines, utf8_text, visible

import hybrid as mx

BATCH_SIZE = 32
SAMPLE = Path(__file__).with_name("support_requests.tsv")


class Embedder(mx.gluon.HybridBlock):
    """Vectors of length 1, so that the product of two is their cosine."""

    def __init__(self, encoder: bert.Bert) -> None:
        super().__init__()
        self.encoder = encoder

    def hybrid_forward(self, F: Any, tokens: Any, lengths: Any) -> Any:
        return F.L2Normalization(self.encoder(tokens, lengths))


def load(folder: Path) -> tuple[Embedder, bert.Batcher]:
    encoder, batcher = bert.load(folder)
    net = Embedder(encoder)
    net.hybridize(dynamic=bert.DYNAMIC)
    return net, batcher


def embed(net: Embedder, batcher: bert.Batcher, texts: Sequence[str]) -> np.ndarray:
    # Texts of like length share a batch, so that little of it is padding.
    order = np.argsort([-len(text) for text in texts])
    batches = ([texts[at] for at in order[start : start + BATCH_SIZE]] for start in range(0, len(texts), BATCH_SIZE))
    return np.concatenate([net(*batcher(batch)).asnumpy() for batch in batches])[order.argsort()]


def compile_for_cpp(net: Embedder, batcher: bert.Batcher, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    typical = mx.nd.ones((BATCH_SIZE, 32), dtype="int32"), mx.nd.full((BATCH_SIZE,), 32, dtype="int32")
    mx.deploy.compile(net, typical, folder / "embedder.so", input_names=["tokens", "lengths"], dynamic=bert.DYNAMIC)
    pieces = map(batcher.tokenizer.id_to_token, range(batcher.tokenizer.get_vocab_size()))
    (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in pieces), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("queries", nargs="*", type=utf8_text)
    parser.add_argument("--documents", type=Path, help="a UTF-8 file with one document a line")
    parser.add_argument("--top", type=int, default=3, help="documents to show for a query")
    parser.add_argument("--model", default=bert.MINILM, help="a name on Hugging Face, or a folder")
    parser.add_argument("--compile", type=Path, metavar="FOLDER", help="write what cpp/semantic_search.cpp needs")
    args = parser.parse_args()
    if not args.queries and not args.compile:
        parser.error("give a query, or --compile")
    if args.top < 1:
        parser.error("--top must be at least 1")
    try:
        lines = read_lines(args.documents or SAMPLE)
        if not lines:
            raise ValueError(f"{args.documents} holds no documents")
        net, batcher = load(fetch(args.model))
        if args.compile:
            compile_for_cpp(net, batcher, args.compile)
    except (OSError, ValueError, mx.MXNetError) as error:
        parser.error(visible(str(error)))

    if args.queries:
        documents = [line if args.documents else line.partition("\t")[2] for _, line in lines]
        cosines = embed(net, batcher, documents) @ embed(net, batcher, args.queries).T
        for query, scores in zip(args.queries, cosines.T, strict=True):
            print(visible(query))
            for at in np.argsort(-scores, kind="stable")[: args.top]:
                print(f"{scores[at]:8.4f}  {visible(documents[at])}")


if __name__ == "__main__":
    main()

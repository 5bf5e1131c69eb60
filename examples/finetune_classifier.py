"""Fine-tune all of MiniLM to classify texts, and test it on a quarter of each label's lines.

    python examples/finetune_classifier.py [labelled.tsv] [--classify "Where is my parcel?"]

Each line of the UTF-8 file is a label, a tab and a text, and there is no header.
The default, support_requests.tsv, is a toy: its texts are model-written and model-labelled.
"""

import argparse
import random
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import bert
from pretrained import fetch, read_lines, utf8_text, visible

import hybrid as mx
from hybrid import gluon, nd

Sample = tuple[str, int]  # a text, and the number of its label


class Classifier(gluon.HybridBlock):
    def __init__(self, encoder: bert.Bert, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        with self.name_scope():
            self.dropout = gluon.nn.Dropout(0.1)
            self.output = gluon.nn.Dense(classes)

    def hybrid_forward(self, F: Any, tokens: Any, lengths: Any) -> Any:
        return self.output(self.dropout(self.encoder(tokens, lengths)))


def tidied(field: str) -> str:
    """Without the quotes that a spreadsheet puts around it, and with one spelling for each accent."""
    field = unicodedata.normalize("NFC", field.strip())
    return field[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', field) else field


def read_labelled(path: Path) -> dict[str, list[str]]:
    """The texts of each label, without repeats, which could land on both sides of the test."""
    found: dict[str, dict[str, int]] = {}
    for number, line in read_lines(path):
        fields = [tidied(field) for field in line.rstrip().split("\t")]
        if len(fields) != 2 or not all(fields):
            raise ValueError(f"{path}, line {number}: expected a label, one tab and a text, not {line!r:.80}")
        found.setdefault(fields[0], {}).setdefault(fields[1], number)
    for label, texts in found.items():
        if len(texts) < 2:
            raise ValueError(
                f"{path}, line {min(texts.values())}: the label {label!r:.80} has one text, and needs two to train and "
                "test on. Is it a header or a misspelling, or does the text come before the label?"
            )
    if len(found) < 2:
        raise ValueError(f"{path} needs at least two labels, and has {len(found)}")
    return {label: list(found[label]) for label in sorted(found)}


def split(labelled: dict[str, list[str]]) -> tuple[list[Sample], list[Sample]]:
    training, held_out = [], []
    for label, texts in enumerate(labelled.values()):
        samples, count = [(text, label) for text in random.sample(texts, len(texts))], max(1, len(texts) // 4)
        held_out += samples[:count]
        training += samples[count:]
    return training, held_out


def batches(samples: Sequence[Sample], batcher: bert.Batcher, size: int) -> Iterator[tuple[Any, nd.NDArray]]:
    """Each is as long as its longest text."""
    for start in range(0, len(samples), size):
        texts, labels = zip(*samples[start : start + size], strict=True)
        yield batcher(texts), nd.array(labels)


def accuracy(net: Classifier, tests: Iterator[tuple[Any, nd.NDArray]]) -> float:
    metric = mx.metric.Accuracy()
    for inputs, labels in tests:
        metric.update(labels, net(*inputs))
    return float(metric.get()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_name("support_requests.tsv"))
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--model", default=bert.MINILM, help="a name on Hugging Face, or a folder")
    parser.add_argument("--classify", type=utf8_text, action="append", default=[], help="a text to label afterwards")
    args = parser.parse_args()
    if not min(args.epochs, args.batch_size, args.learning_rate) > 0:
        parser.error("--epochs, --batch-size and --learning-rate must be above 0")
    try:
        labelled = read_labelled(args.file)
        encoder, batcher = bert.load(fetch(args.model))
    except (OSError, ValueError, mx.MXNetError) as error:
        parser.error(visible(str(error)))

    random.seed(0)
    mx.random.seed(0)
    training, held_out = split(labelled)
    print("labels:", visible(", ".join(f"{label} ({len(texts)})" for label, texts in labelled.items())))
    net = Classifier(encoder, len(labelled))
    net.output.initialize(mx.init.Normal(0.02))
    net.hybridize(dynamic=bert.DYNAMIC)
    net.collect_params(".*(bias|beta|gamma)").setattr("wd_mult", 0)
    trainer = gluon.Trainer(net.collect_params(), "adamw", {"learning_rate": args.learning_rate}, clip_global_norm=1.0)
    step = gluon.TrainStep(net, gluon.loss.SoftmaxCrossEntropyLoss(), trainer)

    print(f"before: held-out accuracy {accuracy(net, batches(held_out, batcher, args.batch_size)):.1%}")
    for epoch in range(1, args.epochs + 1):
        random.shuffle(training)
        loss = sum(step(*batch).sum().asscalar() for batch in batches(training, batcher, args.batch_size))
        right = accuracy(net, batches(held_out, batcher, args.batch_size))
        print(f"epoch {epoch}: loss {loss / len(training):.3f}, held-out accuracy {right:.1%} of {len(held_out)}")
    for text in args.classify:
        print(visible(f"{list(labelled)[net(*batcher([text])).asnumpy().argmax()]}\t{text}"))


if __name__ == "__main__":
    main()

"""Train a character LSTM on a text file, and sample from it.

    python examples/char_lstm.py [book.txt] [--start "The "]

The default text is the help on the language that comes with Python.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from tqdm import tqdm

import hybrid as mx
from hybrid import gluon, nd

BATCH_SIZE, STEPS = 32, 35


class CharLSTM(gluon.HybridBlock):
    """From characters `(time, batch)` and states, to scores for each next character and the new states."""

    def __init__(self, letters: int, hidden: int, layers: int) -> None:
        super().__init__()
        with self.name_scope():
            self.embedding = gluon.nn.Embedding(letters, hidden)
            self.lstm = gluon.rnn.LSTM(hidden, layers)
            self.output = gluon.nn.Dense(letters, flatten=False)

    def hybrid_forward(self, F: Any, characters: Any, states: Any) -> Any:
        features, states = self.lstm(self.embedding(characters), states)
        return self.output(features), states


def train(net: CharLSTM, codes: list[int], epochs: int, learning_rate: float) -> None:
    # Each column is one long stretch of the text, so that a batch can start from the states of the one before.
    columns = nd.array(codes[: len(codes) // BATCH_SIZE * BATCH_SIZE]).reshape((BATCH_SIZE, -1)).T
    loss = gluon.loss.SoftmaxCrossEntropyLoss(batch_axis=1)
    loss.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": learning_rate, "clip_gradient": 1})
    for epoch in range(1, epochs + 1):
        states, history = net.lstm.begin_state(BATCH_SIZE), []
        for start in tqdm(range(0, len(columns) - STEPS, STEPS), desc=f"epoch {epoch}", unit="batch", leave=False):
            window = columns[start : start + STEPS + 1]
            with mx.autograd.record():
                scores, states = net(window[:-1], [state.detach() for state in states])
                losses = loss(scores, window[1:])
            losses.backward()
            trainer.step(BATCH_SIZE)
            history.append(losses.mean().asscalar())
        print(f"epoch {epoch}: training perplexity {np.exp(np.mean(history)):.2f}")


def sample(net: CharLSTM, start: list[int], length: int, temperature: float) -> list[int]:
    codes, unread, states = list(start), start, net.lstm.begin_state(1)
    for _ in range(length):
        scores, states = net(nd.array(unread).reshape((-1, 1)), states)
        unread = [int(nd.random.multinomial(scores[-1, 0].softmax(temperature=temperature)).asscalar())]
        codes += unread
    return codes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 text file")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--hidden", type=int, default=256, help="units in a layer")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=0.003)
    parser.add_argument("--start", help="the sample's first characters (default: those of the text)")
    parser.add_argument("--length", type=int, default=400, help="characters to sample")
    parser.add_argument("--temperature", type=float, default=0.6, help="lower gives a more predictable sample")
    args = parser.parse_args()
    text = args.text.read_text(encoding="utf-8-sig") if args.text else "\n".join(topics.values())
    letters, start = sorted(set(text)), args.start or text[:4]
    if len(text) < BATCH_SIZE * (STEPS + 1):
        parser.error(f"the text has {len(text)} characters, and one batch takes {BATCH_SIZE * (STEPS + 1)}")
    if unknown := sorted(set(start) - set(letters)):
        parser.error(f"--start holds characters that the text does not: {unknown}")
    code_of = {letter: code for code, letter in enumerate(letters)}

    mx.random.seed(0)
    net = CharLSTM(len(letters), args.hidden, args.layers)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    train(net, [code_of[letter] for letter in text], args.epochs, args.learning_rate)
    codes = sample(net, [code_of[letter] for letter in start], args.length, args.temperature)
    print("".join(letters[code] for code in codes))


if __name__ == "__main__":
    main()

"""Run the training loops of d2lzh, unmodified, under the alias. Nothing is downloaded.

    pip install --no-deps --target packages d2lzh && pip install "ipython<9" matplotlib
    PYTHONPATH=packages python benchmarks/d2lzh_check.py FOLDER_WITH_FASHION_MNIST

Each loop prints its own progress. The exit status is 1 if one raises or does not learn.
"""

import argparse
import importlib
import itertools
from pathlib import Path
from typing import Any

import matplotlib

import hybrid.compat
from hybrid import gluon, init, nd, random
from hybrid.gluon import nn

BATCH = 64


def classify(d2l: Any, root: Path) -> None:
    train, test = (list(itertools.islice(part, 60)) for part in d2l.load_data_fashion_mnist(BATCH, root=str(root)))
    loss = gluon.loss.SoftmaxCrossEntropyLoss()

    def fresh(*layers: nn.Block) -> tuple[nn.Block, gluon.Trainer]:
        net = nn.Sequential()
        net.add(*layers)
        net.initialize(init.Xavier())
        return net, gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})

    weight = nd.zeros((784, 10))
    weight.attach_grad()

    def linear(x: Any) -> Any:
        return nd.dot(x.reshape((-1, 784)), weight)

    d2l.train_ch3(linear, train, test, loss, 1, BATCH, [weight], 0.1)
    convolutional, trainer = fresh(nn.Conv2D(6, 5, activation="relu"), nn.MaxPool2D(), nn.Dense(10))
    d2l.train_ch5(convolutional, train, test, BATCH, trainer, d2l.try_gpu(), 1)
    residual, trainer = fresh(d2l.Residual(8, use_1x1conv=True, strides=2), nn.Dense(10))
    d2l.train(train, test, residual, loss, trainer, d2l.try_all_gpus(), 1)
    for net in linear, convolutional, residual:
        assert d2l.evaluate_accuracy(test, net) > 0.6


def regress(d2l: Any) -> None:
    features = nd.random.normal(shape=(500, 3))
    labels = features.sum(axis=1)
    learned: list[Any] = []

    def step(params: list[Any], states: None, hyperparams: dict[str, float]) -> None:
        d2l.sgd(params, hyperparams["lr"], 1)
        learned[:] = params

    d2l.train_ch7(step, None, {"lr": 0.1}, features, labels)
    assert (learned[0] - 1).abs().max() < 0.01
    d2l.train_gluon_ch7("adam", {"learning_rate": 0.05}, features, labels)


def predict_text(d2l: Any) -> None:
    letters, hidden, ctx = "abcde", 16, d2l.try_gpu()
    size, corpus, index = len(letters), list(range(5)) * 200, {letter: i for i, letter in enumerate(letters)}
    schedule = 10, 8, 10, 0.1, 4, 10, 9, ["a"]  # epochs, steps, rate, clipping, batch, and what to sample when

    model = d2l.RNNModel(gluon.rnn.LSTM(hidden), size)
    d2l.train_and_predict_rnn_gluon(model, hidden, size, ctx, corpus, letters, index, *schedule)
    assert d2l.predict_rnn_gluon("a", 9, model, size, ctx, letters, index) == letters * 2

    params = [nd.random.normal(scale=0.1, shape=shape) for shape in [(size, hidden), (hidden, hidden), (hidden, size)]]
    for param in params:
        param.attach_grad()

    def rnn(inputs: list[Any], state: tuple[Any], params: list[Any]) -> tuple[list[Any], tuple[Any]]:
        outputs = []
        for x in inputs:
            state = (nd.tanh(nd.dot(x, params[0]) + nd.dot(state[0], params[1])),)
            outputs.append(nd.dot(state[0], params[2]))
        return outputs, state

    def begin(batch: int, hidden: int, ctx: Any) -> tuple[Any]:
        return (nd.zeros((batch, hidden), ctx),)

    d2l.train_and_predict_rnn(rnn, lambda: params, begin, hidden, size, ctx, corpus, letters, index, True, *schedule)
    assert d2l.predict_rnn("a", 9, rnn, params, begin, hidden, size, ctx, letters, index) == letters * 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="a folder with Fashion-MNIST's four .gz files")
    root = parser.parse_args().root
    if len(list(root.glob("*-ubyte.gz"))) != 4:
        parser.error(f"{root} does not hold Fashion-MNIST's four .gz files")
    matplotlib.use("agg")
    hybrid.compat.install()
    d2l = importlib.import_module("d2lzh")
    random.seed(0)
    classify(d2l, root)
    predict_text(d2l)
    regress(d2l)


if __name__ == "__main__":
    main()

"""Measure `Module.fit` on LeNet against `TrainStep` on the same graph and batches. Run it on idle cores."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import hybrid as mx
from hybrid.gluon import nn

SETTINGS = {"learning_rate": 0.001, "momentum": 0.9}


def lenet() -> nn.HybridSequential:
    net = nn.HybridSequential()
    for channels in 20, 50:
        net.add(nn.Conv2D(channels, 5, activation="tanh"), nn.MaxPool2D(2))
    net.add(nn.Dense(500, activation="tanh"), nn.Dense(10))
    return net


def small_lenet() -> nn.HybridSequential:
    net = nn.HybridSequential()
    for channels in 6, 16:
        net.add(nn.Conv2D(channels, 5, activation="relu"), nn.MaxPool2D(2))
    net.add(nn.Dense(120, activation="relu"), nn.Dense(84, activation="relu"), nn.Dense(10))
    return net


def epochs(net: nn.HybridSequential, data: mx.io.DataIter) -> dict[str, Callable[[], object]]:
    """`fit` also fetches each batch and counts its accuracy. TrainStep's batches are ready, and it counts nothing."""
    module = mx.mod.Module(mx.sym.SoftmaxOutput(net(mx.sym.var("data")), name="softmax"))
    net.initialize(mx.init.Xavier())
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", SETTINGS)
    step = mx.gluon.TrainStep(net, mx.gluon.loss.SoftmaxCrossEntropyLoss(), trainer)
    ready = [(batch.data[0], batch.label[0]) for batch in data]
    data.reset()
    return {
        "fit": lambda: module.fit(data, num_epoch=1, initializer=mx.init.Xavier(), optimizer_params=SETTINGS),
        "TrainStep": lambda: [step(*batch) for batch in ready],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=50, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=21, help="of one epoch for each, in turn")
    args = parser.parse_args()
    random, count = np.random.default_rng(0), args.batch_size * args.batches
    images, labels = random.random((count, 1, 28, 28), "float32"), random.integers(0, 10, count).astype("float32")
    for name, build in {"20 and 50 channels": lenet, "6 and 16 channels": small_lenet}.items():
        runs = epochs(build(), mx.io.NDArrayIter(images, labels, args.batch_size))
        times: dict[str, list[float]] = {way: [] for way in runs}
        for _ in range(args.rounds + 1):
            for way, run in runs.items():
                start = time.perf_counter()
                run()
                times[way].append(1e3 * (time.perf_counter() - start) / args.batches)
        fit, step = (statistics.median(each[1:]) for each in times.values())  # the first epoch compiles
        # Neighbouring epochs share the machine's slow spells.
        ratio = statistics.median(a / b for a, b in list(zip(*times.values(), strict=True))[1:])
        print(f"LeNet, {name}: fit {fit:.2f} ms a batch, TrainStep {step:.2f} ms, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()

"""Time a training step in bfloat16 against float32 and, given Fashion-MNIST, score a network in each precision."""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import hybrid as mx
from hybrid.gluon import nn
from hybrid.gluon.data.vision import FashionMNIST

# The engines import each other by their bare names.
sys.path.insert(0, str(Path(__file__).with_name("engines")))
import cases
import with_gluon

STEPS = {
    "ResNet-50, 8 pictures of 128x128": cases.find("resnet50-b1:8x3x128x128"),
    "Encoder layer, 256 tokens": cases.find("train-encoder"),
}
ROUNDS, BATCH, EPOCHS, SEEDS = 7, 128, 4, (0, 1)


def train_step(net, optimizer, **settings):
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), optimizer, settings)
    return mx.gluon.TrainStep(net, mx.gluon.loss.SoftmaxCrossEntropyLoss(), trainer)


def time_steps():
    print("| step | float32, ms | bfloat16, ms | speed-up |\n|---|--:|--:|--:|")
    for name, case in STEPS.items():
        data, labels = map(mx.nd.array, cases.inputs(case)[0])
        net = with_gluon.build(mx, case.layers)
        net.initialize(mx.init.Xavier())
        net(data)
        steps = [train_step(x, "sgd", learning_rate=1e-3, momentum=0.9) for x in (net, mx.optimize(net, "bfloat16"))]

        def seconds(step, data=data, labels=labels):
            start = time.perf_counter()
            step(data, labels, batch_size=len(labels))
            return time.perf_counter() - start

        # They take turns, so that both meet the same noise.
        wide, narrow = np.transpose([[min(seconds(step) for _ in range(3)) for step in steps] for _ in range(ROUNDS)])
        ratio = np.median(wide / narrow)
        print(f"| {name} | {np.median(wide) * 1e3:.1f} | {np.median(narrow) * 1e3:.1f} | {ratio:.2f} |", flush=True)


def network():
    """With a depthwise layer, which is the hardest to quantize."""
    net = nn.HybridSequential()
    for channels, size, groups, pools in (32, 3, 1, True), (32, 3, 32, False), (64, 1, 1, False), (64, 3, 1, True):
        net.add(nn.Conv2D(channels, size, padding=size // 2, groups=groups), nn.BatchNorm(), nn.Activation("relu"))
        net.add(*[nn.MaxPool2D()] * pools)
    net.add(nn.Dense(128, activation="relu"), nn.Dense(10))
    net.initialize(mx.init.Xavier())
    return net


def trained(net, pictures, labels, seed):
    order, steps = np.random.default_rng(seed), EPOCHS * (len(labels) // BATCH)
    step = train_step(
        net, "adam", lr_scheduler=mx.lr_scheduler.CosineScheduler(steps, base_lr=2e-3), learning_rate=2e-3
    )
    for _ in range(EPOCHS):
        for batch in order.permutation(len(labels))[: len(labels) // BATCH * BATCH].reshape(-1, BATCH):
            step(mx.nd.array(pictures[batch]), mx.nd.array(labels[batch]), batch_size=BATCH)
    return net


def accuracy(net, pictures, labels):
    guesses = [net(mx.nd.array(part)).asnumpy().argmax(1) for part in np.split(pictures, 20)]
    return 100 * np.mean(np.concatenate(guesses) == labels)


def score(root):
    def arrays(train):
        pictures, labels = FashionMNIST(root, train=train)[:]
        return pictures.asnumpy().transpose(0, 3, 1, 2) / np.float32(255), labels

    training, test = arrays(True), arrays(False)
    print("\n| seed | float32 | trained in bfloat16 | quantized to int8 |\n|---|--:|--:|--:|")
    rows = []
    for seed in SEEDS:
        mx.random.seed(seed)
        net = network()
        net(mx.nd.array(test[0][:1]))
        narrow = trained(mx.optimize(net, "bfloat16"), *training, seed)
        quantized = mx.optimize(trained(net, *training, seed), "int8", calibration=np.split(training[0][:512], 4))
        rows.append([accuracy(x, *test) for x in (net, narrow, quantized)])
        print(f"| {seed} | {' | '.join(f'{x:.2f}' for x in rows[-1])} |", flush=True)
    print(f"| mean | {' | '.join(f'{statistics.mean(x):.2f}' for x in zip(*rows, strict=True))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", help="a folder with Fashion-MNIST's four .gz files")
    root = parser.parse_args().root
    time_steps()
    if root:
        score(root)


if __name__ == "__main__":
    main()

"""A run on batches of many shapes, with sums long enough that programs differ in their bits.

As a script, it resumes the checkpoint of each style in a folder, and prints how they end.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np

import hybrid as mx
from hybrid import gluon, nd
from hybrid.gluon import nn
from training_helpers import weights

STYLES = ["hybridized", "children", "step", "eager"]
SHAPES = [(16, 40), (16, 33), (9, 300), (16, 40), (3, 21), (16, 33), (16, 40), (24, 70), (16, 7)]


class Run:
    def __init__(self, style, seed=0, ready=True):
        mx.random.seed(seed)
        np.random.seed(seed)
        self.style, self.step = style, None
        self.net = nn.Sequential() if style == "children" else nn.HybridSequential()
        self.net.add(*(nn.Dense(units, flatten=False, activation="tanh") for units in (64, 64, 64, 48)))
        self.net.initialize(mx.init.Xavier())
        self.trainer = gluon.Trainer(self.net.collect_params(), "adam")
        if ready:
            self.get_ready()

    def get_ready(self):
        self.loss = gluon.loss.L2Loss()
        if self.style == "step":
            self.step = gluon.TrainStep(self.net, self.loss, self.trainer)
        elif self.style != "eager":
            for block in self.net if self.style == "children" else [self.net]:
                block.hybridize()
            self.loss.hybridize()

    def batch(self, number):
        random = np.random.default_rng(number)
        return [nd.array(random.standard_normal((*SHAPES[number], width))) for width in (64, 48)]

    def gradients(self, number):
        data, label = self.batch(number)
        with mx.autograd.record():
            loss = self.loss(self.net(data), label)
        loss.backward()
        return loss

    def train(self, first, last):
        """A digest of the losses and of the last weights."""
        digest = hashlib.sha256()
        for number in range(first, last):
            if self.step:
                loss = self.step(*self.batch(number))
            else:
                loss = self.gradients(number)
                self.trainer.step(len(loss))
            digest.update(loss.asnumpy().tobytes())
        digest.update(weights(self.net).tobytes())
        return digest.hexdigest()


if __name__ == "__main__":
    for style in STYLES:
        run = Run(style, seed=3)
        mx.checkpoint.load(Path(sys.argv[1]) / style, run.net, run.trainer)
        print(run.train(4, len(SHAPES)))

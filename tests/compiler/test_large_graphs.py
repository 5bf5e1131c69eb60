"""Random networks that are large enough for strips, cache blocks, Winograd and threads, with weights updated in place.

`HYBRID_GRAPH_SEEDS=start:stop` runs other seeds.
"""

import dataclasses
import math
import os

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import assert_same, fenced
from hybrid_codegen import compiled, current_target

SEEDS = range(*map(int, os.environ.get("HYBRID_GRAPH_SEEDS", "0:6").split(":")))


class Network:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.inputs, self.arrays = [], []
        self.output = self.new((self.pick(1, 2, 5, 17), self.width(), *self.random.integers(2, 30, 2).tolist()))
        for _ in range(self.pick(2, 3, 4)):
            layers = self.convolve, self.convolve, self.convolve, self.dense, self.standardize, self.join, self.loop
            self.output = self.pick(*layers)(self.output)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def width(self):
        return self.pick(3, 16, 24, 35, 64, 80, 130)

    def new(self, shape, terms=1):
        self.arrays.append(self.random.standard_normal(shape, "float32") / math.sqrt(terms))
        self.inputs.append(ir.placeholder(shape, "float32"))
        return self.inputs[-1]

    def convolve(self, x):
        size, channels = self.pick(1, 3, 3, 3, 5), x.shape[1]
        stride, gap, groups = self.pick(1, 1, 1, 2), self.pick(1, 1, 1, 2), self.pick(1, 1, 1, channels)
        window = ir.Window(*((n, n) for n in (size, stride, gap, size // 2 * gap, size // 2 * gap)))
        shape = (self.pick(channels, self.width()) if groups == 1 else channels, channels // groups, size, size)
        y = ir.Conv(window, groups)(x, self.new(shape, math.prod(shape[1:])))
        return ir.tanh(y + x if y.shape == x.shape else y)

    def dense(self, x):
        hidden, rows = self.pick(7, 96, 700), x.moveaxis(1, -1).reshape((-1, x.shape[1]))
        rows = ir.tanh(rows @ self.new((hidden, x.shape[1]), x.shape[1]).mT) @ self.new((hidden, self.width()), hidden)
        return rows.reshape((x.shape[0], *x.shape[2:], rows.shape[1])).moveaxis(-1, 1)

    def standardize(self, x):
        axes = self.pick((1,), (0, 2, 3), (2, 3))
        x = x - x.mean(axes, keepdims=True) * 0.5
        return x / ir.sqrt((x * x).mean(axes, keepdims=True) + 1)

    def join(self, x):
        means = ir.Unfold(ir.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1)))(x).mean((-1, -2))
        return ir.concat([means, x[:, ::2]], 1)

    def loop(self, x):
        weight, sequence = self.new((x.shape[1],) * 2, x.shape[1]), x.transpose((2, 0, 3, 1))
        sequence = sequence.reshape((x.shape[2], -1, x.shape[1]))

        def step(state, items):
            gates = ir.tanh(state[0] @ weight + items[0])
            return [gates * 0.5, state[1] * 0.5 + gates], [state[1] - gates]

        _, (stacked,) = ir.scan(step, [sequence[0]] * 2, [sequence], x.shape[2], self.pick(False, True))
        return stacked.reshape((x.shape[2], x.shape[0], x.shape[3], x.shape[1])).transpose((1, 3, 0, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_inference_and_a_training_step(seed, monkeypatch):
    net = Network(seed)
    target = dataclasses.replace(current_target(), cache_bytes=net.pick(32, 256, 1024) << 10)
    monkeypatch.setattr(compiled, "current_target", lambda: target)
    inference = ir.Graph(net.inputs, [net.output])
    got = compiled.Compiled(inference, len(net.inputs) - 1)([fenced(array) for array in net.arrays])
    assert_same(got, ir.Interpreted(inference)(net.arrays), 1e-4)

    grads = ir.gradients([net.output], [net.output], net.inputs)
    updates = {at: x * 0.5 - grad for at, (x, grad) in enumerate(zip(net.inputs, grads, strict=True)) if at}
    training, results = ir.Graph(net.inputs, [net.output, grads[0]], updates), []
    for runner in compiled.Compiled(training), ir.Interpreted(training):
        arrays = [fenced(array) for array in net.arrays]
        results.append(runner(arrays) + arrays)
    assert_same(*results, 2e-4)

"""Time eager calls on small arrays, in microseconds. Give `mxnet` or `torch`, in its interpreter, to time that one."""

import importlib
import sys
import timeit

import numpy as np

engine = sys.argv[1] if sys.argv[1:] else "hybrid"
package = importlib.import_module(engine)
random = np.random.default_rng(0)
values = [random.random(shape, "float32") for shape in [(16, 16)] * 4 + [(16,), (16, 384), (384,)]]

if engine == "torch":
    F, N = package, package.nn.functional
    a, b, x, weight, bias, rows, scale = map(F.from_numpy, values)
    weight.requires_grad_()
    calls = {
        "softmax": lambda: a.softmax(1),
        "dot": lambda: a @ b,
        "concat": lambda: F.cat((a, b), 1),
        "layer norm": lambda: N.layer_norm(rows, (384,), scale, scale),
    }

    def train(depth):
        weight.grad, y = None, x
        for _ in range(depth):
            y = N.linear(y, weight, bias).tanh()
        y.sum().backward()

else:
    F = package.nd
    a, b, x, weight, bias, rows, scale = map(F.array, values)
    weight.attach_grad()
    calls = {
        "softmax": lambda: F.softmax(a),
        "dot": lambda: F.dot(a, b),
        "concat": lambda: F.concat(a, b, dim=1),
        "layer norm": lambda: F.LayerNorm(rows, scale, scale),
    }

    def train(depth):
        with package.autograd.record():
            y = x
            for _ in range(depth):
                y = F.FullyConnected(y, weight, bias, num_hidden=16).tanh()
            loss = y.sum()
        loss.backward()


calls = {"a + b": lambda: a + b, "relu": lambda: F.relu(a), "sum": lambda: a.sum(), **calls}
calls["1 dense layer, forward and backward"] = lambda: train(1)
calls["10 dense layers, forward and backward"] = lambda: train(10)
for name, call in calls.items():

    def batch(call=call):
        for _ in range(200):
            call()
        if engine == "mxnet":
            F.waitall()

    print(f"{name:40}{min(timeit.repeat(batch, number=1, repeat=25)) / 200 * 1e6:8.1f}")

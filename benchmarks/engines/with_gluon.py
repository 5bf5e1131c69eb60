"""Runs a case in Gluon, on hybrid or on MXNet."""

import importlib
from collections.abc import Callable
from typing import Any

import cases
import numpy as np


def build(mx: Any, layers: list[cases.Layer]) -> Any:
    nn = mx.gluon.nn

    class Sum(nn.HybridBlock):
        def __init__(self, first: list[cases.Layer], second: list[cases.Layer]) -> None:
            super().__init__()
            self.first, self.second = build(mx, first), build(mx, second)

        def hybrid_forward(self, F: Any, x: Any) -> Any:
            return self.first(x) + (self.second(x) if len(self.second) else x)

    def attention(heads: int, size: int) -> Any:
        def attend(F: Any, x: Any) -> Any:
            query, key, value = x.reshape((0, 3 * heads, size)).swapaxes(0, 1).split(3, axis=0)
            shares = (F.batch_dot(query, key, transpose_b=True) * size**-0.5).softmax()
            return F.batch_dot(shares, value).swapaxes(0, 1).flatten()

        return nn.HybridLambda(attend)

    makers: dict[str, Callable[..., Any]] = {
        "conv": lambda i, o, size, stride, pad, g: nn.Conv2D(o, size, stride, pad, groups=g, use_bias=False),
        "dense": lambda _, outputs: nn.Dense(outputs),
        "batch_norm": lambda _: nn.BatchNorm(),
        "layer_norm": lambda _: nn.LayerNorm(),
        "lstm": mx.gluon.rnn.LSTM,
        "last": lambda: nn.HybridLambda(lambda F, x: F.SequenceLast(x)),
        "relu": lambda: nn.Activation("relu"),
        "gelu": nn.GELU,
        "pool": nn.MaxPool2D,
        "mean": nn.GlobalAvgPool2D,
        "flatten": nn.Flatten,
        "sum": Sum,
        "attention": attention,
    }
    net = nn.HybridSequential()
    net.add(*(makers[kind](*arguments) for kind, *arguments in layers))
    return net


def load(engine: str, case: cases.Case, threads: int) -> Callable[[], np.ndarray]:
    mx: Any = importlib.import_module(engine.partition("-")[0])
    calls = [list(map(mx.nd.array, call)) for call in cases.inputs(case)]
    return cases.one_pass(prepare(mx, engine, case, calls[0][0]), calls)


def prepare(mx: Any, engine: str, case: cases.Case, data: Any, **options: Any) -> Callable[[Any, Any], np.ndarray]:
    """A function of data and labels. `options` are those of `hybridize`."""
    mode, hints = engine.partition("-")[2], {"static_alloc": True, "static_shape": not case.varying}
    net, loss = build(mx, case.layers), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize()
    net(data[:256])  # for the shapes of the weights; eagerly, attention on a long input would take gigabytes
    for number, (name, parameter) in enumerate(net.collect_params().items()):
        parameter.set_data(mx.nd.array(cases.weights(number, name, parameter.shape)))
    for block in net, loss:
        block.hybridize(mode != "eager", **hints, **options)
    if not case.trains:
        if engine == "mxnet":
            net.optimize_for(data, backend="MKLDNN", **hints)
        return lambda data, _: net(data).asnumpy()
    settings = {"learning_rate": cases.LEARNING_RATE, "momentum": cases.MOMENTUM}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", settings)
    if mode == "step":
        step = mx.gluon.TrainStep(net, loss, trainer)
        return lambda data, labels: step(data, labels, batch_size=len(labels)).asnumpy()

    def loop(data: Any, labels: Any) -> np.ndarray:
        with mx.autograd.record():
            losses = loss(net(data), labels)
        losses.backward()
        trainer.step(len(labels))
        mx.nd.waitall()
        return losses.asnumpy()

    return loop

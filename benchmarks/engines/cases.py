"""The benchmarked networks as plain data, from which each framework builds its own, with the same weights."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

# A name and its arguments. `sum` adds the results of its two lists of layers.
Layer = tuple[Any, ...]
RELU: Layer = ("relu",)
CLASSES = 10
LEARNING_RATE, MOMENTUM = 0.01, 0.9


class Case(NamedTuple):
    layers: list[Layer]
    shape: tuple[int, ...]
    trains: bool = False
    # A stream makes so many calls, in which the `varying` axes are from a quarter of `shape`'s to all of it.
    calls: int = 1
    varying: tuple[int, ...] = ()


def perceptron(*widths: int) -> list[Layer]:
    layers = [("dense", inputs, outputs) for inputs, outputs in zip(widths, (*widths[1:], CLASSES), strict=True)]
    return [("flatten",), *(part for layer in layers for part in (layer, RELU))][:-1]


def lenet() -> list[Layer]:
    stages = [[("conv", inputs, outputs, 5, 1, 0, 1), RELU, ("pool", 2, 2, 0)] for inputs, outputs in ((1, 6), (6, 16))]
    return [*stages[0], *stages[1], *perceptron(400, 120, 84)]


def normed(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[Layer]:
    return [("conv", inputs, outputs, size, stride, size // 2, groups), ("batch_norm", outputs)]


def resnet(units: tuple[int, ...], expansion: int) -> list[Layer]:
    layers, inputs = [*normed(3, 64, 7, 2), RELU, ("pool", 3, 2, 1)], 64
    for width, count in zip((64, 128, 256, 512), units, strict=True):
        for stride in [1 if width == 64 else 2] + [1] * (count - 1):
            outputs = width * expansion
            if expansion == 1:
                body = [*normed(inputs, width, 3, stride), RELU, *normed(width, width, 3)]
            else:
                body = [*normed(inputs, width, 1), RELU, *normed(width, width, 3, stride), RELU]
                body += normed(width, outputs, 1)
            layers += [("sum", body, normed(inputs, outputs, 1, stride) if inputs != outputs else []), RELU]
            inputs = outputs
    return [*layers, ("mean",), ("flatten",), ("dense", inputs, 1000)]


def mobilenet() -> list[Layer]:
    layers, inputs = [*normed(3, 32, 3, 2), RELU], 32
    for outputs in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if outputs > inputs > 32 else 1
        layers += [*normed(inputs, inputs, 3, stride, inputs), RELU, *normed(inputs, outputs, 1), RELU]
        inputs = outputs
    return [*layers, ("mean",), ("flatten",), ("dense", inputs, 1000)]


def encoder(width: int, heads: int) -> list[Layer]:
    attend = [("dense", width, 3 * width), ("attention", heads, width // heads), ("dense", width, width)]
    feed = [("dense", width, 4 * width), ("gelu",), ("dense", 4 * width, width)]
    return [("sum", attend, []), ("layer_norm", width), ("sum", feed, []), ("layer_norm", width)]


_IMAGE = (1, 3, 224, 224)
_LSTM: list[Layer] = [("lstm", 256, 2)]
CASES = {
    "mlp-b1": Case(perceptron(784, 256, 128), (1, 784)),
    "lenet-b1": Case(lenet(), (1, 1, 32, 32)),
    "lenet-b64": Case(lenet(), (64, 1, 32, 32)),
    "gelu-norm": Case([("sum", [("gelu",)], []), ("layer_norm", 768)], (2048, 768)),
    "resnet18-b1": Case(resnet((2, 2, 2, 2), 1), _IMAGE),
    "resnet50-b1": Case(resnet((3, 4, 6, 3), 4), _IMAGE),
    "mobilenet-b1": Case(mobilenet(), _IMAGE),
    "encoder-s128": Case(encoder(768, 12), (128, 768)),
    "lstm": Case(_LSTM, (35, 32, 256)),
    "train-mlp": Case(perceptron(784, 256, 128), (128, 784), True),
    "train-lenet": Case(lenet(), (64, 1, 32, 32), True),
    "train-resnet18": Case(resnet((2, 2, 2, 2), 1), (16, 3, 64, 64), True),
    "train-encoder": Case(encoder(768, 12), (256, 768), True),
    "train-lstm": Case([*_LSTM, ("last",), ("dense", 256, CLASSES)], (35, 32, 256), True),
    "lenet-stream": Case(lenet(), (128, 1, 32, 32), False, 200, (0,)),
    "encoder-stream": Case(encoder(768, 12), (256, 768), False, 50, (0,)),
    "resnet18-stream": Case(resnet((2, 2, 2, 2), 1), (1, 3, 320, 320), False, 40, (2, 3)),
    "train-encoder-stream": Case(encoder(768, 12), (256, 768), True, 20, (0,)),
    "train-resnet18-stream": Case(resnet((2, 2, 2, 2), 1), (16, 3, 64, 64), True, 20, (0,)),
}


def find(name: str) -> Case:
    """A case, or with a suffix such as `:4x3x97x131` the same network on another input."""
    name, _, shape = name.partition(":")
    return CASES[name]._replace(shape=tuple(int(n) for n in shape.split("x"))) if shape else CASES[name]


def shapes(case: Case) -> list[tuple[int, ...]]:
    """Of the data in each call."""
    rng = np.random.default_rng(0)
    return [
        tuple(int(rng.integers(n // 4, n + 1)) if axis in case.varying else n for axis, n in enumerate(case.shape))
        for _ in range(case.calls)
    ]


def inputs(case: Case) -> list[tuple[np.ndarray, np.ndarray]]:
    """The data and the labels of each call."""
    rng, batch_axis = np.random.default_rng(0), int(case.layers[0][0] == "lstm")
    return [(rng.standard_normal(shape, "float32"), np.arange(shape[batch_axis]) % CLASSES) for shape in shapes(case)]


def one_pass(function: Callable[..., np.ndarray], calls: Sequence[Sequence[Any]]) -> Callable[[], np.ndarray]:
    """It makes all the calls. Of a stream it gives the second result, the first that follows a change of shape."""
    if len(calls) == 1:
        return functools.partial(function, *calls[0])

    def run() -> np.ndarray:
        function(*calls[0])
        second = function(*calls[1]).copy()
        for call in calls[2:]:
            function(*call)
        return second

    return run


def weights(number: int, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """For the parameter `number` of a network. Scales and variances are near 1, and shifts near 0."""
    noise = np.random.default_rng(number + 1).uniform(-1, 1, shape).astype("float32")
    if len(shape) > 1:
        return noise * math.sqrt(3 / math.prod(shape[1:]))
    return 0.1 * noise + name.endswith(("weight", "gamma", "var"))


def multiply_adds(layers: list[Layer], shape: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    """Those of the products and direct convolutions of one forward pass, and the shape of its result."""
    total = 0
    for kind, *numbers in layers:
        if kind == "sum":
            (first, shape), (second, _) = (multiply_adds(branch, shape) for branch in numbers)
            total += first + second
        elif kind in ("conv", "pool"):
            size, stride, pad = numbers[2:5] if kind == "conv" else numbers
            channels = numbers[1] if kind == "conv" else shape[1]
            shape = (shape[0], channels, *((n + 2 * pad - size) // stride + 1 for n in shape[2:]))
            total += math.prod(shape) * size * size * numbers[0] // numbers[5] if kind == "conv" else 0
        elif kind == "dense":
            total, shape = total + math.prod(shape) * numbers[1], (shape[0], numbers[1])
        elif kind == "attention":
            shape = (shape[0], shape[1] // 3)
            total += 2 * shape[0] * math.prod(shape)
        elif kind == "lstm":
            total += 8 * math.prod(shape) * math.prod(numbers)
        else:
            changes = {"mean": shape[:2], "flatten": (shape[0], math.prod(shape[1:])), "last": shape[1:]}
            shape = changes.get(kind, shape)
    return total, shape

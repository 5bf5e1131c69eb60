"""MobileNet 1 and 2: depthwise convolutions between pointwise ones."""

from collections.abc import Callable
from typing import Any

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.model_zoo.vision._parts import Classifier, Contexts, chain, finish, relu, variant

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# Channels, repeats, and the stride of the first repeat.
_V1_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_V2_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
_MULTIPLIERS = 1.0, 0.75, 0.5, 0.25


def _units(stages: list[tuple[int, int, int]], multiplier: float) -> list[tuple[int, int, int]]:
    """The input channels, output channels and stride of each unit."""
    units, inputs = [], int(32 * multiplier)
    for channels, repeats, stride in stages:
        outputs = int(channels * multiplier)
        units += [(inputs, outputs, stride)] + [(outputs, outputs, 1)] * (repeats - 1)
        inputs = outputs
    return units


def _conv(
    activation: Callable[[], nn.Block] | None, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Block]:
    conv = nn.Conv2D(channels, kernel, stride, kernel // 2, groups=groups, use_bias=False)
    return [conv, nn.BatchNorm(), *([activation()] if activation else [])]


class RELU6(nn.HybridBlock):
    """Clips to between 0 and 6."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(nn.HybridBlock):
    """Widens `t` times, filters each channel and narrows again, adding the input if the shape is kept."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = stride == 1 and in_channels == channels
        wide = in_channels * t
        with self.name_scope():
            layers = _conv(RELU6, wide) + _conv(RELU6, wide, 3, stride, wide) + _conv(None, channels)
            self.out = chain(*layers, prefix=None)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """`multiplier` scales the channels of every layer."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(*_conv(relu, int(32 * multiplier), 3, 2))
            for inputs, outputs, stride in _units(_V1_STAGES, multiplier):
                self.features.add(*_conv(relu, inputs, 3, stride, inputs), *_conv(relu, outputs))
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    """`multiplier` scales the channels of every layer, but never narrows the last."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = chain(prefix="features_"), (head := chain(prefix="output_"))
        with self.features.name_scope():
            self.features.add(*_conv(RELU6, int(32 * multiplier), 3, 2))
            for number, (inputs, outputs, stride) in enumerate(_units(_V2_STAGES, multiplier)):
                self.features.add(LinearBottleneck(inputs, outputs, 6 if number else 1, stride))
            self.features.add(*_conv(RELU6, int(1280 * max(multiplier, 1))), nn.GlobalAvgPool2D())
        with head.name_scope():
            head.add(nn.Conv2D(classes, 1, use_bias=False, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float, pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any
) -> MobileNet:
    """MobileNet 1. Weights were published for multipliers 1, 0.75, 0.5 and 0.25."""
    return finish(MobileNet(multiplier, **kwargs), f"mobilenet{float(multiplier)}", pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float, pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any
) -> MobileNetV2:
    """MobileNet 2. Weights were published for multipliers 1, 0.75, 0.5 and 0.25."""
    return finish(MobileNetV2(multiplier, **kwargs), f"mobilenetv2_{float(multiplier)}", pretrained, ctx, root)


mobilenet1_0, mobilenet0_75, mobilenet0_5, mobilenet0_25 = (variant(get_mobilenet, size) for size in _MULTIPLIERS)
mobilenet_v2_1_0, mobilenet_v2_0_75, mobilenet_v2_0_5, mobilenet_v2_0_25 = (
    variant(get_mobilenet_v2, size) for size in _MULTIPLIERS
)

"""SqueezeNet: few weights, from 1x1 convolutions ahead of the 3x3 ones."""

from typing import Any

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    chain,
    finish,
    look_up,
    relu,
    side_by_side,
    variant,
)

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# Channels and kernel of the first convolution, and the squeezed channels of the fire modules after each pooling.
_VERSIONS = {
    "1.0": (96, 7, [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1.1": (64, 3, [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


def _fire(squeezed: int) -> nn.Block:
    def conv(channels: int, kernel: int) -> nn.Block:
        return chain(nn.Conv2D(channels, kernel, padding=kernel // 2), relu())

    return chain(conv(squeezed, 1), side_by_side(conv(4 * squeezed, 1), conv(4 * squeezed, 3)))


class SqueezeNet(Classifier):
    """`version` is "1.0" or "1.1". Takes 224x224 images."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        channels, kernel, stages = look_up(_VERSIONS, "version", version)
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(nn.Conv2D(channels, kernel, 2), relu())
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = chain(nn.Conv2D(classes, 1), relu(), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any
) -> SqueezeNet:
    """SqueezeNet "1.0" or "1.1"."""
    return finish(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


squeezenet1_0, squeezenet1_1 = (variant(get_squeezenet, version) for version in _VERSIONS)

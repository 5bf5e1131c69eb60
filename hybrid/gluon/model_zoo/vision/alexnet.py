"""AlexNet, in its form for one device."""

from typing import Any

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.model_zoo.vision._parts import Classifier, Contexts, chain, finish

__all__ = ["AlexNet", "alexnet"]

# Before each pooling: channels, kernel, stride and padding of the convolutions.
_STAGES = [[(64, 11, 4, 2)], [(192, 5, 1, 2)], [(384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1)]]


class AlexNet(Classifier):
    """Five convolutions and three dense layers."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain()
            for stage in _STAGES:
                self.features.add(*[nn.Conv2D(*conv, activation="relu") for conv in stage], nn.MaxPool2D(3, 2))
            self.features.add(nn.Flatten())
            for _ in range(2):
                self.features.add(nn.Dense(4096, activation="relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any) -> AlexNet:
    """AlexNet, with its ImageNet weights if `pretrained`."""
    return finish(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)

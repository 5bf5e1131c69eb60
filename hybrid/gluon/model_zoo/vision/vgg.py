"""VGG: stacks of 3x3 convolutions."""

from collections.abc import Sequence
from typing import Any

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.model_zoo.vision._parts import Classifier, Contexts, chain, finish, look_up, relu, variant
from hybrid.initializer import Xavier

__all__ = ["VGG", "get_vgg", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn"]

_DEPTHS = {11: [1, 1, 2, 2, 2], 13: [2, 2, 2, 2, 2], 16: [2, 2, 3, 3, 3], 19: [2, 2, 4, 4, 4]}
vgg_spec = {size: (depths, [64, 128, 256, 512, 512]) for size, depths in _DEPTHS.items()}


class VGG(Classifier):
    """Stage i has `layers[i]` convolutions of `filters[i]` channels, and then halves the image."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        he = Xavier("gaussian", "out", 2)
        with self.name_scope():
            self.features = chain()
            for depth, channels in zip(layers, filters, strict=True):
                for _ in range(depth):
                    conv = nn.Conv2D(channels, 3, padding=1, weight_initializer=he)
                    self.features.add(conv, *[nn.BatchNorm()] if batch_norm else [], relu())
                self.features.add(nn.MaxPool2D())
            for _ in range(2):
                self.features.add(nn.Dense(4096, activation="relu", weight_initializer="normal"), nn.Dropout(0.5))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(
    num_layers: int, pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any
) -> VGG:
    """A VGG of 11, 13, 16 or 19 layers."""
    net = VGG(*look_up(vgg_spec, "num_layers", num_layers), **kwargs)
    return finish(net, f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}", pretrained, ctx, root)


vgg11, vgg13, vgg16, vgg19 = (variant(get_vgg, size) for size in vgg_spec)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (variant(get_vgg, size, batch_norm=True) for size in vgg_spec)

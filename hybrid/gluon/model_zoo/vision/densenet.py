"""DenseNet: each layer appends its channels to those that it was given."""

from collections.abc import Sequence
from typing import Any

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.contrib.nn import Identity
from hybrid.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    chain,
    finish,
    look_up,
    relu,
    side_by_side,
    stem,
    variant,
)

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

# Opening channels, growth rate, and layers in each stage.
densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _preactivated(channels: int, kernel: int) -> list[nn.Block]:
    return [nn.BatchNorm(), relu(), nn.Conv2D(channels, kernel, padding=kernel // 2, use_bias=False)]


class DenseNet(Classifier):
    """Each layer narrows to `bn_size * growth_rate` channels and adds `growth_rate`. Takes 224x224 images."""

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        channels = num_init_features
        with self.name_scope():
            self.features = chain(*stem(channels))
            for number, depth in enumerate(block_config, 1):
                stage = chain(prefix=f"stage{number}_")
                with stage.name_scope():
                    for _ in range(depth):
                        grown = chain(*_preactivated(bn_size * growth_rate, 1), *_preactivated(growth_rate, 3))
                        if dropout:
                            grown.add(nn.Dropout(dropout))
                        stage.add(side_by_side(Identity(), grown))
                self.features.add(stage)
                if number < len(block_config):
                    channels = (channels + depth * growth_rate) // 2
                    self.features.add(chain(*_preactivated(channels, 1), nn.AvgPool2D()))
            self.features.add(nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int, pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any
) -> DenseNet:
    """A DenseNet of 121, 161, 169 or 201 layers."""
    net = DenseNet(*look_up(densenet_spec, "num_layers", num_layers), **kwargs)
    return finish(net, f"densenet{num_layers}", pretrained, ctx, root)


densenet121, densenet161, densenet169, densenet201 = (variant(get_densenet, size) for size in densenet_spec)

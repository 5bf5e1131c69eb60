"""ResNet. Version 1 normalizes after each convolution, and version 2 before it."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.model_zoo.vision._parts import Classifier, Contexts, chain, finish, look_up, relu, stem, variant

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]

_NARROW, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _NARROW),
    34: ("basic_block", [3, 4, 6, 3], _NARROW),
    50: ("bottle_neck", [3, 4, 6, 3], _WIDE),
    101: ("bottle_neck", [3, 4, 23, 3], _WIDE),
    152: ("bottle_neck", [3, 8, 36, 3], _WIDE),
}


def _conv3x3(channels: int, stride: int, in_channels: int) -> nn.Conv2D:
    return nn.Conv2D(channels, 3, stride, 1, use_bias=False, in_channels=in_channels)


def _conv1x1(channels: int, stride: int = 1, in_channels: int = 0) -> nn.Conv2D:
    return nn.Conv2D(channels, 1, stride, use_bias=False, in_channels=in_channels)


class _Unit(nn.HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        """`downsample` puts a convolution on the shortcut, for a unit that changes the shape."""
        super().__init__(**kwargs)
        self._add_branch(self._convolutions(channels, stride, in_channels))
        self.downsample = self._shortcut(_conv1x1(channels, stride, in_channels)) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        return [_conv3x3(channels, stride, in_channels), _conv3x3(channels, 1, channels)]

    def _add_branch(self, convolutions: list[nn.Block]) -> None:
        raise NotImplementedError

    def _shortcut(self, conv: nn.Block) -> nn.Block:
        return conv


class _UnitV1(_Unit):
    def _add_branch(self, convolutions: list[nn.Block]) -> None:
        self.body = chain(convolutions[0], nn.BatchNorm())
        for conv in convolutions[1:]:
            self.body.add(relu(), conv, nn.BatchNorm())

    def _shortcut(self, conv: nn.Block) -> nn.Block:
        return chain(conv, nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(self.body(x) + (x if self.downsample is None else self.downsample(x)), act_type="relu")


class _UnitV2(_Unit):
    def _add_branch(self, convolutions: list[nn.Block]) -> None:
        self._depth = len(convolutions)
        for number, conv in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BasicBlockV1(_UnitV1):
    """Two 3x3 convolutions and a shortcut."""


class BasicBlockV2(_UnitV2):
    """Two pre-activated 3x3 convolutions and a shortcut."""


class BottleneckV1(_UnitV1):
    """A narrow 3x3 convolution between two 1x1 ones, of which the first takes the stride."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        narrow = channels // 4
        return [nn.Conv2D(narrow, 1, stride), _conv3x3(narrow, 1, narrow), nn.Conv2D(channels, 1)]


class BottleneckV2(_UnitV2):
    """A narrow 3x3 convolution, which takes the stride, between two 1x1 ones, all pre-activated."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        narrow = channels // 4
        return [_conv1x1(narrow), _conv3x3(narrow, stride, narrow), _conv1x1(channels)]


class _ResNet(Classifier):
    _preactivated: ClassVar[bool]

    def __init__(
        self,
        block: Callable[..., nn.Block],
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        """`channels` has the opening's width and then each stage's. `thumbnail` keeps a small image's resolution."""
        if len(channels) != len(layers) + 1:
            raise ValueError(f"{len(layers)} stages need {len(layers) + 1} channel counts, not {len(channels)}")
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(nn.BatchNorm(scale=False, center=False)) if self._preactivated else chain()
            self.features.add(*[_conv3x3(channels[0], 1, 0)] if thumbnail else stem(channels[0]))
            for number, depth in enumerate(layers, 1):
                inputs, width = channels[number - 1 : number + 1]
                stage = chain(prefix=f"stage{number}_")
                with stage.name_scope():
                    stage.add(block(width, 1 if number == 1 else 2, width != inputs, in_channels=inputs, prefix=""))
                    stage.add(*[block(width, 1, False, in_channels=width, prefix="") for _ in range(depth - 1)])
                self.features.add(stage)
            if self._preactivated:
                self.features.add(nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV1(_ResNet):
    """Stages of `layers[i]` units of `block`, which is `BasicBlockV1` or `BottleneckV1`."""

    _preactivated = False


class ResNetV2(_ResNet):
    """Stages of `layers[i]` units of `block`, which is `BasicBlockV2` or `BottleneckV2`."""

    _preactivated = True


_VERSIONS: dict[int, tuple[type[_ResNet], dict[str, type[_Unit]]]] = {
    1: (ResNetV1, {"basic_block": BasicBlockV1, "bottle_neck": BottleneckV1}),
    2: (ResNetV2, {"basic_block": BasicBlockV2, "bottle_neck": BottleneckV2}),
}


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: PathLike | None = None,
    **kwargs: Any,
) -> Classifier:
    """A ResNet of version 1 or 2, with 18, 34, 50, 101 or 152 layers."""
    network, units = look_up(_VERSIONS, "version", version)
    kind, layers, channels = look_up(resnet_spec, "num_layers", num_layers)
    net = network(units[kind], layers, channels, **kwargs)
    return finish(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (variant(get_resnet, 1, n) for n in resnet_spec)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (variant(get_resnet, 2, n) for n in resnet_spec)

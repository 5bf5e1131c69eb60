"""Inception 3: modules of parallel branches."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hybrid._formats.files import PathLike
from hybrid.gluon import nn
from hybrid.gluon.model_zoo.vision._parts import Classifier, Contexts, chain, finish, relu, side_by_side

__all__ = ["Inception3", "inception_v3"]

_ROW, _COLUMN = (1, 7), (7, 1)


def _conv(channels: int, kernel: int | tuple[int, int] = 1, stride: int = 1, padded: bool = True) -> nn.Block:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = (height // 2, width // 2) if padded and stride == 1 else 0
    conv = nn.Conv2D(channels, kernel, stride, padding, use_bias=False)
    return chain(conv, nn.BatchNorm(epsilon=0.001), relu())


def _branch(*convolutions: tuple[Any, ...]) -> nn.Block:
    return chain(*[_conv(*conv) for conv in convolutions])


def _averaged(channels: int) -> nn.Block:
    return chain(nn.AvgPool2D(3, 1, 1), _conv(channels))


def _module_a(pooled: int) -> list[nn.Block]:
    return [_branch((64, 1)), _branch((48, 1), (64, 5)), _branch((64, 1), (96, 3), (96, 3)), _averaged(pooled)]


def _module_b() -> list[nn.Block]:
    return [_branch((384, 3, 2)), _branch((64, 1), (96, 3), (96, 3, 2)), chain(nn.MaxPool2D(3, 2))]


def _module_c(inner: int) -> list[nn.Block]:
    return [
        _branch((192, 1)),
        _branch((inner, 1), (inner, _ROW), (192, _COLUMN)),
        _branch((inner, 1), (inner, _COLUMN), (inner, _ROW), (inner, _COLUMN), (192, _ROW)),
        _averaged(192),
    ]


def _module_d() -> list[nn.Block]:
    return [
        _branch((192, 1), (320, 3, 2)),
        _branch((192, 1), (192, _ROW), (192, _COLUMN), (192, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _module_e() -> list[nn.Block]:
    def forked(*trunk: tuple[int, int]) -> nn.Block:
        return chain(_branch(*trunk), side_by_side(_branch((384, (1, 3))), _branch((384, (3, 1)))))

    return [_branch((320, 1)), forked((384, 1)), forked((448, 1), (384, 3)), _averaged(192)]


_MODULES: dict[str, Callable[[], list[nn.Block]]] = {
    **{f"A{number}_": partial(_module_a, pooled) for number, pooled in enumerate([32, 64, 64], 1)},
    "B_": _module_b,
    **{f"C{number}_": partial(_module_c, inner) for number, inner in enumerate([128, 160, 160, 192], 1)},
    "D_": _module_d,
    "E1_": _module_e,
    "E2_": _module_e,
}


class Inception3(Classifier):
    """Takes 299x299 images."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(_conv(32, 3, 2), _conv(32, 3, padded=False), _conv(64, 3), nn.MaxPool2D(3, 2))
            self.features.add(_conv(80), _conv(192, 3, padded=False), nn.MaxPool2D(3, 2))
            for prefix, branches in _MODULES.items():
                module = side_by_side(prefix=prefix)
                with module.name_scope():
                    module.add(*branches())
                self.features.add(module)
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any
) -> Inception3:
    """Inception 3, with its ImageNet weights if `pretrained`."""
    return finish(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)

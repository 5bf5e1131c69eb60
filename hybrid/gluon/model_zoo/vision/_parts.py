"""What the architectures share.

Full parameter names follow the order in which layers are made and structural names follow their nesting, so both
are fixed by the published files.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hybrid._formats.files import PathLike
from hybrid.context import Context
from hybrid.gluon import nn
from hybrid.gluon.contrib.nn import HybridConcurrent
from hybrid.gluon.model_zoo.model_store import get_model_file

Contexts = Context | list[Context] | None
_Key = TypeVar("_Key")
_Row = TypeVar("_Row")
_Net = TypeVar("_Net", bound=nn.HybridBlock)


class Classifier(nn.HybridBlock):
    """`features`, and then `output`, which is the part to replace for other classes."""

    _takes_either_kind = True
    features: nn.HybridSequential
    output: nn.HybridBlock

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*blocks: nn.Block, prefix: str | None = "") -> nn.HybridSequential:
    sequence = nn.HybridSequential(prefix=prefix)
    sequence.add(*blocks)
    return sequence


def side_by_side(*blocks: nn.Block, prefix: str = "") -> HybridConcurrent:
    branches = HybridConcurrent(axis=1, prefix=prefix)
    branches.add(*blocks)
    return branches


def relu() -> nn.HybridBlock:
    return nn.Activation("relu")


def stem(channels: int) -> list[nn.Block]:
    """The opening of ResNet and DenseNet, which shrinks the image four times."""
    return [nn.Conv2D(channels, 7, 2, 3, use_bias=False), nn.BatchNorm(), relu(), nn.MaxPool2D(3, 2, 1)]


def look_up(table: Mapping[_Key, _Row], argument: str, key: _Key) -> _Row:
    if key not in table:
        raise ValueError(f"{argument} must be one of {', '.join(map(str, table))}, not {key!r}")
    return table[key]


def variant(build: Callable[..., _Net], *args: Any, **fixed: Any) -> Callable[..., _Net]:
    """The public function of one size of an architecture."""

    def model(pretrained: bool = False, ctx: Contexts = None, root: PathLike | None = None, **kwargs: Any) -> _Net:
        """Build the network. `pretrained` loads its ImageNet weights from `root`, downloading them if need be."""
        return build(*args, pretrained=pretrained, ctx=ctx, root=root, **fixed | kwargs)

    return model


def finish(net: _Net, published_name: str, pretrained: bool, ctx: Contexts, root: PathLike | None) -> _Net:
    if pretrained:
        net.load_parameters(get_model_file(published_name, root), ctx=ctx)
    return net

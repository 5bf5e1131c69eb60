"""Parallel branches, pixel shuffles, SparseEmbedding and SyncBatchNorm."""

from typing import Any, ClassVar, Self

from hybrid import autograd, ndarray
from hybrid._numpy.kinds import on_classic_views
from hybrid.base import MXNetError
from hybrid.gluon.block import HybridBlock
from hybrid.gluon.nn._arguments import Extents, Init, per_axis
from hybrid.gluon.nn.basic_layers import BatchNorm, Embedding, HybridSequential, Sequential, _Stack
from hybrid.gluon.parameter import ParameterDict

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class _Branches(_Stack):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def _empty_like(self) -> Self:
        part = type(self)(prefix=self._prefix)
        part.axis = self.axis
        return part

    def _join(self, F: Any, x: Any) -> Any:
        return F.concat(*[child(x) for child in self._children.values()], dim=self.axis)


class Concurrent(_Branches, Sequential):
    """Gives its input to every child, and joins their outputs along `axis`."""

    @on_classic_views
    def forward(self, x: Any) -> Any:
        return self._join(ndarray, x)


class HybridConcurrent(_Branches, HybridSequential):
    """Gives its input to every child, and joins their outputs along `axis`, as one graph once hybridized."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._join(F, x)


class SparseEmbedding(Embedding):
    """`nn.Embedding` with a row-sparse gradient and a row-sparse weight, which is saved as one."""

    _weight_options: ClassVar[dict[str, str]] = {"stype": "row_sparse"}

    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Init = None, **kwargs: Any
    ) -> None:
        super().__init__(input_dim, output_dim, dtype, weight_initializer, sparse_grad=True, **kwargs)


class Identity(HybridBlock):
    """Returns its input: the skip connection of a `HybridConcurrent`."""

    _takes_either_kind = True

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` by the statistics of the whole batch, which one context holds.

    Contexts run one after another and cannot share statistics, so training is refused on several of them if they are
    GPUs or `num_devices` is above 1.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Init = "zeros",
        gamma_initializer: Init = "ones",
        running_mean_initializer: Init = "zeros",
        running_variance_initializer: Init = "ones",
        **kwargs: Any,
    ) -> None:
        initializers = beta_initializer, gamma_initializer, running_mean_initializer, running_variance_initializer
        super().__init__(1, momentum, epsilon, center, scale, use_global_stats, *initializers, in_channels, **kwargs)
        del self._kwargs["axis"]
        self._kwargs |= {"ndev": num_devices or 1, "key": self.prefix}

    def _operator(self, F: Any) -> Any:
        contexts = self.gamma.list_ctx() if self.gamma._data or self.gamma._deferred_init else []
        should_share = len(contexts) > 1 and (self._kwargs["ndev"] > 1 or contexts[0].device_type == "gpu")
        if should_share and not self._kwargs["use_global_stats"] and autograd.is_training():
            raise MXNetError(
                f"SyncBatchNorm cannot share statistics among {contexts}; "
                "train on one context, which gives the same numbers"
            )
        return F.contrib.SyncBatchNorm


class _PixelShuffle(HybridBlock):
    _rank: ClassVar[int]

    def __init__(self, factor: Extents, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._factors = per_axis("factor", factor, self._rank)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # MXNet runs the exported graph with at most six axes, so a volume goes one spatial axis at a time, last first.
        every = range(self._rank)
        for axes in [every] if self._rank < 3 else [range(axis, axis + 1) for axis in reversed(every)]:
            for axis in reversed(axes):
                x = F.reshape(x, (0, -4, -1, self._factors[axis], -2))
            spatial = [2 + len(axes) + axis for axis in every]
            for place, axis in enumerate(axes):
                spatial.insert(axis + place + 1, 2 + place)
            x = F.reshape(F.transpose(x, (0, 1, *spatial)), (0,) * (2 + axes[0]) + (-3,) * len(axes) + (-2,))
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    """Moves channels into space: (N, C * f, W) becomes (N, C, W * f)."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """Moves channels into space: (N, C * f1 * f2, H, W) becomes (N, C, H * f1, W * f2)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """Moves channels into space: (N, C * f1 * f2 * f3, D, H, W) becomes (N, C, D * f1, H * f2, W * f3)."""

    _rank = 3

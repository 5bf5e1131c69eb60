"""Convolution, pooling and padding."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar

from hybrid._ops import OPERATORS
from hybrid.gluon.block import HybridBlock
from hybrid.gluon.nn._arguments import Extents, Init, per_axis
from hybrid.gluon.nn.activations import Activation as Activation
from hybrid.gluon.nn.activations import _optional_activation
from hybrid.gluon.nn.basic_layers import _mapping
from hybrid.gluon.parameter import Parameter, ParameterDict

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ReflectionPad2D",
]

_LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def _checked_layout(layout: str | None, rank: int) -> str:
    if layout is not None and layout not in _LAYOUTS[rank]:
        raise ValueError(f"layout must be {' or '.join(_LAYOUTS[rank])}, not {layout!r}")
    return layout or _LAYOUTS[rank][0]


class _Conv(HybridBlock):
    """Any convolution. Libraries subclass this, so it keeps MXNet's arguments."""

    def __init__(
        self,
        channels: int,
        kernel_size: Extents,
        strides: Extents,
        padding: Extents,
        dilation: Extents,
        groups: int,
        layout: str,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Init = None,
        bias_initializer: Init = "zeros",
        op_name: str = "Convolution",
        adj: Extents | None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        in_channels = 0 if in_channels == -1 else in_channels  # unknown, as `mx.np` spells it
        if groups < 1 or channels % groups or in_channels % groups:
            raise ValueError(
                f"{self.name}: groups ({groups}) must divide channels ({channels}) and in_channels ({in_channels})"
            )
        rank = len(layout) - 2
        kernel = per_axis("kernel_size", kernel_size, rank)
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": per_axis("strides", strides, rank),
            "dilate": per_axis("dilation", dilation, rank),
            "pad": per_axis("padding", padding, rank),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
        }
        if adj is not None:
            self._kwargs["adj"] = per_axis("output_padding", adj, rank)

        shape_rule = OPERATORS[op_name].input_shapes
        assert shape_rule
        data_shape = tuple(in_channels if axis == "C" else 0 for axis in layout)
        shape = shape_rule(self._kwargs, [data_shape], [None])["weight"]
        parameter = functools.partial(self.params.get, allow_deferred_init=True)
        with self.name_scope():
            self.weight = parameter("weight", shape=shape, init=weight_initializer)
            self.bias = parameter("bias", shape=(channels,), init=bias_initializer) if use_bias else None
            self.act = _optional_activation(activation)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        inputs = (x, weight) if bias is None else (x, weight, bias)
        y = getattr(F, self._op_name)(*inputs, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        return _described(self, self._kwargs, self.weight, self.act)


def _described(layer: HybridBlock, given: dict[str, Any], weight: Parameter, act: HybridBlock | None) -> str:
    """The repr of a convolution with the attributes `given`."""
    parts = [
        _mapping(weight),
        f"kernel_size={given['kernel']}",
        f"stride={given['stride']}",
        any(given["pad"]) and f"padding={given['pad']}",
        set(given["dilate"]) != {1} and f"dilation={given['dilate']}",
        given["num_group"] != 1 and f"groups={given['num_group']}",
        given["no_bias"] and "bias=False",
        act and repr(act),
    ]
    return f"{type(layer).__name__}({', '.join(str(part) for part in parts if part)})"


class _Direct(_Conv):
    _rank: ClassVar[int]

    def __init__(
        self,
        channels: int,
        kernel_size: Extents,
        strides: Extents = 1,
        padding: Extents = 0,
        dilation: Extents = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Init = None,
        bias_initializer: Init = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        """Extents are one integer or one for each spatial axis. With `in_channels=0` the first input decides."""
        geometry = kernel_size, strides, padding, dilation, groups, _checked_layout(layout, self._rank)
        weights = use_bias, weight_initializer, bias_initializer
        super().__init__(channels, *geometry, in_channels, activation, *weights, **kwargs)


class Conv1D(_Direct):
    """Convolution over (batch, channel, width)."""

    _rank = 1


class Conv2D(_Direct):
    """Convolution over (batch, channel, height, width)."""

    _rank = 2


class Conv3D(_Direct):
    """Convolution over (batch, channel, depth, height, width)."""

    _rank = 3


class _Transposed(_Conv):
    _rank: ClassVar[int]

    def __init__(
        self,
        channels: int,
        kernel_size: Extents,
        strides: Extents = 1,
        padding: Extents = 0,
        output_padding: Extents = 0,
        dilation: Extents = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Init = None,
        bias_initializer: Init = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        """`padding` is cut from both ends of the output, and `output_padding` is added at the far end."""
        geometry = kernel_size, strides, padding, dilation, groups, _checked_layout(layout, self._rank)
        weights = use_bias, weight_initializer, bias_initializer
        super().__init__(
            channels, *geometry, in_channels, activation, *weights, "Deconvolution", output_padding, **kwargs
        )
        self.outpad = self._kwargs["adj"]


class Conv1DTranspose(_Transposed):
    """Transposed convolution over (batch, channel, width)."""

    _rank = 1


class Conv2DTranspose(_Transposed):
    """Transposed convolution over (batch, channel, height, width)."""

    _rank = 2


class Conv3DTranspose(_Transposed):
    """Transposed convolution over (batch, channel, depth, height, width)."""

    _rank = 3


class _Pooling(HybridBlock):
    """`strides` defaults to `pool_size`, and `ceil_mode` keeps a last window that hangs over the edge."""

    _rank: ClassVar[int]
    _pool_type: ClassVar[str]

    def __init__(
        self,
        pool_size: Extents,
        strides: Extents | None,
        padding: Extents,
        ceil_mode: bool,
        layout: str | None,
        count_include_pad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "kernel": per_axis("pool_size", pool_size, self._rank),
            "stride": per_axis("strides", pool_size if strides is None else strides, self._rank),
            "pad": per_axis("padding", padding, self._rank),
            "global_pool": isinstance(self, _GlobalPooling),
            "pool_type": self._pool_type,
            "layout": _checked_layout(layout, self._rank),
            "pooling_convention": "full" if ceil_mode else "valid",
        }
        if count_include_pad is not None:
            self._kwargs["count_include_pad"] = count_include_pad

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return (
            "{}(size={kernel}, stride={stride}, padding={pad}, ceil_mode={}, "
            "global_pool={global_pool}, pool_type={pool_type}, layout={layout})"
        ).format(type(self).__name__, self._kwargs["pooling_convention"] == "full", **self._kwargs)


# MXNet orders `layout` and `ceil_mode` differently from class to class, and callers pass them by position.
class _MaxLayoutFirst(_Pooling):
    _pool_type = "max"

    def __init__(
        self,
        pool_size: Extents = 2,
        strides: Extents | None = None,
        padding: Extents = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, None, **kwargs)


class MaxPool1D(_MaxLayoutFirst):
    """The largest value of each window along the width."""

    _rank = 1


class MaxPool2D(_MaxLayoutFirst):
    """The largest value of each window over height and width."""

    _rank = 2


class MaxPool3D(_Pooling):
    """The largest value of each window over depth, height and width."""

    _rank, _pool_type = 3, "max"

    def __init__(
        self,
        pool_size: Extents = 2,
        strides: Extents | None = None,
        padding: Extents = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, None, **kwargs)


class AvgPool1D(_Pooling):
    """The mean of each window along the width."""

    _rank, _pool_type = 1, "avg"

    def __init__(
        self,
        pool_size: Extents = 2,
        strides: Extents | None = None,
        padding: Extents = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad, **kwargs)


class _AvgCeilModeFirst(_Pooling):
    _pool_type = "avg"

    def __init__(
        self,
        pool_size: Extents = 2,
        strides: Extents | None = None,
        padding: Extents = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad, **kwargs)


class AvgPool2D(_AvgCeilModeFirst):
    """The mean of each window over height and width."""

    _rank = 2


class AvgPool3D(_AvgCeilModeFirst):
    """The mean of each window over depth, height and width."""

    _rank = 3


class _GlobalPooling(_Pooling):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, None, 0, True, layout, None, **kwargs)


class GlobalMaxPool1D(_GlobalPooling):
    """The largest value along the width, which becomes 1."""

    _rank, _pool_type = 1, "max"


class GlobalMaxPool2D(_GlobalPooling):
    """The largest value over height and width, which become 1."""

    _rank, _pool_type = 2, "max"


class GlobalMaxPool3D(_GlobalPooling):
    """The largest value over depth, height and width, which become 1."""

    _rank, _pool_type = 3, "max"


class GlobalAvgPool1D(_GlobalPooling):
    """The mean along the width, which becomes 1."""

    _rank, _pool_type = 1, "avg"


class GlobalAvgPool2D(_GlobalPooling):
    """The mean over height and width, which become 1."""

    _rank, _pool_type = 2, "avg"


class GlobalAvgPool3D(_GlobalPooling):
    """The mean over depth, height and width, which become 1."""

    _rank, _pool_type = 3, "avg"


class ReflectionPad2D(HybridBlock):
    """Mirrors an image at its borders, by one amount or by eight: before and after each of the four axes."""

    def __init__(self, padding: Extents = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = per_axis("padding", padding if isinstance(padding, Iterable) else [0] * 4 + [padding] * 4, 8)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)

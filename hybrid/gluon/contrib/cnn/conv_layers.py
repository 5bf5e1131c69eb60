"""Convolutions that learn where each tap reads."""

import functools
import math
from typing import Any

from hybrid.gluon.block import HybridBlock
from hybrid.gluon.nn._arguments import Extents, Init, per_axis
from hybrid.gluon.nn.activations import _optional_activation
from hybrid.gluon.nn.conv_layers import _described
from hybrid.gluon.parameter import ParameterDict

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(HybridBlock):
    # What the inner convolution predicts for each tap: y and x, and perhaps a scale.
    _values_per_tap: int
    _op_name: str

    def __init__(
        self,
        channels: int,
        kernel_size: Extents = (1, 1),
        strides: Extents = (1, 1),
        padding: Extents = (0, 0),
        dilation: Extents = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Init = None,
        bias_initializer: Init = "zeros",
        offset_weight_initializer: Init = "zeros",
        offset_bias_initializer: Init = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        """Each of `num_deformable_group` parts of the input's channels has offsets of its own."""
        super().__init__(prefix=prefix, params=params)
        if layout != "NCHW":
            raise ValueError(f"{self.name}: layout must be NCHW, not {layout!r}")
        if op_name not in (None, self._op_name):
            raise ValueError(f"{self.name}: op_name must be {self._op_name!r}, not {op_name!r}")
        if adj is not None:
            raise ValueError(f"{self.name}: adj is for transposed convolutions, and must be None")
        kernel, in_channels = per_axis("kernel_size", kernel_size, 2), max(in_channels, 0)
        self._channels, self._in_channels = channels, in_channels
        self._taps = math.prod(kernel) * num_deformable_group
        predicted = self._values_per_tap * self._taps
        if groups < 1 or any(count % groups for count in (channels, in_channels, predicted)):
            raise ValueError(
                f"{self.name}: groups ({groups}) must divide channels ({channels}), in_channels ({in_channels}) "
                f"and the channels of the offsets ({predicted})"
            )
        shared = {
            "kernel": kernel,
            "stride": per_axis("strides", strides, 2),
            "dilate": per_axis("dilation", dilation, 2),
            "pad": per_axis("padding", padding, 2),
            "num_group": groups,
            "layout": layout,
        }
        self._kwargs_offset = shared | {"num_filter": predicted, "no_bias": not offset_use_bias}
        own = {"num_filter": channels, "num_deformable_group": num_deformable_group, "no_bias": not use_bias}
        self._kwargs_deformable_conv = shared | own
        parameter, window = (
            functools.partial(self.params.get, allow_deferred_init=True),
            (in_channels // groups, *kernel),
        )
        with self.name_scope():
            self.offset_weight = parameter("offset_weight", shape=(predicted, *window), init=offset_weight_initializer)
            self.offset_bias = (
                parameter("offset_bias", shape=(predicted,), init=offset_bias_initializer) if offset_use_bias else None
            )
            self.deformable_conv_weight = parameter(
                "deformable_conv_weight", shape=(channels, *window), init=weight_initializer
            )
            self.deformable_conv_bias = (
                parameter("deformable_conv_bias", shape=(channels,), init=bias_initializer) if use_bias else None
            )
            self.act = _optional_activation(activation)

    def __repr__(self) -> str:
        return _described(self, self._kwargs_deformable_conv, self.deformable_conv_weight, self.act)

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        placement = self._placement(F, F.Convolution(x, offset_weight, offset_bias, **self._kwargs_offset))
        inputs = x, *placement, deformable_conv_weight, deformable_conv_bias
        y = getattr(F.contrib, self._op_name)(*inputs, name="fwd", **self._kwargs_deformable_conv)
        return y if self.act is None else self.act(y)

    def _placement(self, F: Any, predicted: Any) -> list[Any]:
        return [predicted]


class DeformableConvolution(_Deformable):
    """A 2-D convolution whose taps move by offsets, which a plain convolution predicts from the input."""

    _values_per_tap, _op_name = 2, "DeformableConvolution"

    def _alias(self) -> str:
        return "deformable_conv"


class ModulatedDeformableConvolution(_Deformable):
    """As `DeformableConvolution`, and each tap is also scaled by a predicted factor between 0 and 2."""

    _values_per_tap, _op_name = 3, "ModulatedDeformableConvolution"

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _placement(self, F: Any, predicted: Any) -> list[Any]:
        offsets = F.slice_axis(predicted, axis=1, begin=0, end=2 * self._taps)
        return [offsets, F.sigmoid(F.slice_axis(predicted, axis=1, begin=2 * self._taps, end=None)) * 2]

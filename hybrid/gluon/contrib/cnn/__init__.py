"""Convolutions that MXNet kept outside `gluon.nn`."""

from hybrid.gluon.contrib.cnn import conv_layers
from hybrid.gluon.contrib.cnn.conv_layers import DeformableConvolution, ModulatedDeformableConvolution

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution", "conv_layers"]

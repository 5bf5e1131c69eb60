"""Gluon's layers."""

from hybrid.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid.gluon.nn import activations, basic_layers, conv_layers
from hybrid.gluon.nn.activations import *  # noqa: F403
from hybrid.gluon.nn.attention import KeyValueCache, MultiHeadAttention
from hybrid.gluon.nn.basic_layers import *  # noqa: F403
from hybrid.gluon.nn.conv_layers import *  # noqa: F403
from hybrid.gluon.nn.positions import RotaryEmbedding

__all__ = ["Block", "HybridBlock", "SymbolBlock", "activations", "basic_layers", "conv_layers"]
__all__ += ["RotaryEmbedding"]
__all__ += ["KeyValueCache", "MultiHeadAttention"]
__all__ += activations.__all__
__all__ += basic_layers.__all__
__all__ += conv_layers.__all__

"""Layers, models and the tools that train them."""

from hybrid.gluon import block, parameter
from hybrid.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid.gluon.parameter import Constant, DeferredInitializationError, Parameter, ParameterDict

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "block",
    "parameter",
]

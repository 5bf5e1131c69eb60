"""Layers, models and the tools that train them."""

from hybrid._base.publishing import publish
from hybrid.gluon import block, contrib, data, loss, model_zoo, nn, parameter, rnn, trainer, utils, weights
from hybrid.gluon._train_step import TrainStep
from hybrid.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid.gluon.parameter import Constant, DeferredInitializationError, Parameter, ParameterDict
from hybrid.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "TrainStep",
    "Trainer",
    "block",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "parameter",
    "rnn",
    "trainer",
    "utils",
    "weights",
]
publish(globals())

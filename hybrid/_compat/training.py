"""MXNet's private names for parameters, trainers and optimizers."""

from hybrid._compat.adding import add
from hybrid.gluon import parameter
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol


def install() -> None:
    add(parameter, tensor_types=(Symbol, NDArray))

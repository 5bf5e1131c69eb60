"""An ONNX file as a block."""

import numpy as np

from hybrid._exec import memory
from hybrid._formats.files import PathLike
from hybrid._onnx.model import Model, read_model
from hybrid.gluon import ParameterDict, SymbolBlock
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol
from hybrid_ir import Array, collector


def load(path: PathLike) -> SymbolBlock:
    """A hybridized block that takes the graph's inputs, in order or by name, and gives an array or a list of them.

    The file's float initializers are its parameters, under their own names, and the file's named axes vary from the
    first call. A model that needs anything unsupported is refused here, with a list of it all.
    """
    with collector.paused():
        return block_of(read_model(path))


def block_of(model: Model) -> SymbolBlock:
    parameters = ParameterDict()
    for name, array in model.arrays.items():
        request = "null" if name in model.frozen else "write"
        parameters.get(name, grad_req=request, shape=array.shape, dtype=array.dtype.type)._adopt(owned(array))
    outputs, inputs = [Symbol([head]) for head in model.heads], [Symbol(node.outputs) for node in model.variables]
    return SymbolBlock(outputs, inputs, parameters)


def owned(array: Array) -> NDArray:
    return NDArray(array if array.flags.writeable else memory.copy(np.require(array, requirements="A")))

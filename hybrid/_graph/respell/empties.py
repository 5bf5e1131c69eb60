"""What has elements, though an operand has none. MXNet's classic operators take no empty arrays."""

import hybrid_ir as ir
from hybrid._graph.respell.speller import Speller, is_empty
from hybrid_ir import Tensor


def without_empty_operands(w: Speller, tensor: Tensor) -> Tensor | None:
    operands = tensor.node.operands
    if not any(map(is_empty, operands)):
        return None
    match tensor.node.primitive:
        case ir.Reduce("add") | ir.MatMul():
            return ir.full(tensor.shape, 0, tensor.dtype)
        case ir.Reduce("mul"):
            return ir.full(tensor.shape, 1, tensor.dtype)
        case ir.Reduce(op):
            return ir.full(tensor.shape, (ir.lowest if op == "max" else ir.highest)(tensor.dtype), tensor.dtype)
        case ir.Scatter() | ir.ScatterAdd():
            return operands[0]
    return None

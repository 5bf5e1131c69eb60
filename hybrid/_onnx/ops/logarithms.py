"""Log and LogSoftmax. ONNX asks that the logarithm of a probability near 1 does not round to 0."""

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._onnx.ops.layers import normalized
from hybrid._ops import formulas
from hybrid._ops.attributes import Ints
from hybrid_ir import Tensor


def _log_of_total(shifted: Tensor, axes: Ints) -> Tensor:
    """`log(sum(exp(shifted)))`, where the largest term is 1. That is left to `log1p`."""
    is_largest = ir.equal(shifted, 0)
    ties = is_largest.astype(shifted.dtype).sum(axes, keepdims=True) - 1
    return ir.elementwise("log1p", ir.where(is_largest, 0, ir.exp(shifted)).sum(axes, keepdims=True) + ties)


def log_probabilities(scores: Tensor, axis: int) -> Tensor:
    shifted = scores - scores.max(axis, keepdims=True)
    value = shifted - _log_of_total(shifted, (axis,))
    return ir.with_gradient(value, lambda g, y, x: [g - ir.exp(y) * g.sum(axis, keepdims=True)], scores)


@onnx_operator("LogSoftmax")
def log_softmax(data: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return normalized(log_probabilities, data, axis, opset)


@onnx_operator("Log")
def log(data: Tensor) -> Tensor:
    x, total = formulas.widened(data), _uncast(data).node
    if isinstance(total.primitive, ir.Reduce) and total.primitive.op == "add":
        power = _uncast(total.operands[0]).node
        if power.primitive == ir.Elementwise("exp") and _is_less_its_maximum(power.operands[0], total.primitive.axes):
            exact = _log_of_total(power.operands[0], total.primitive.axes).astype(x.dtype)
            return ir.with_gradient(exact, lambda g, y, x: [g / x], x).astype(data.dtype)
    return ir.log(x).astype(data.dtype)


def _uncast(tensor: Tensor) -> Tensor:
    """Operators widen float16 and narrow it again."""
    while isinstance(tensor.node.primitive, ir.Cast) and tensor.dtype.kind == tensor.node.operands[0].dtype.kind == "f":
        (tensor,) = tensor.node.operands
    return tensor


def _is_less_its_maximum(shifted: Tensor, axes: Ints) -> bool:
    difference = _uncast(shifted).node
    if difference.primitive != ir.Elementwise("sub"):
        return False
    data, largest = difference.operands
    return largest.node.primitive == ir.Reduce("max", axes) and largest.node.operands[0] is data

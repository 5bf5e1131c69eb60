"""The softmax, and how to recognise one."""

from dataclasses import dataclass
from typing import NamedTuple

from hybrid_ir.graph import ancestors
from hybrid_ir.primitives.custom import WithGradient, with_gradient
from hybrid_ir.primitives.elementwise import Elementwise, exp
from hybrid_ir.primitives.reductions import Reduce
from hybrid_ir.primitives.sources import holds_only
from hybrid_ir.primitives.views import Broadcast, Reshape
from hybrid_ir.tensor import Gradients, Tensor


@dataclass(frozen=True)
class _Gradient:
    axis: int

    def __call__(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [result * (grad - (grad * result).sum(self.axis, keepdims=True))]


def softmax(x: Tensor, axis: int) -> Tensor:
    scores = exp(x - x.max(axis, keepdims=True))
    return with_gradient(scores * (1 / scores.sum(axis, keepdims=True)), _Gradient(axis), x)


class Softmax(NamedTuple):
    logits: Tensor
    axis: int
    steps: list[Tensor]  # all that is computed from the logits, the result included


def as_softmax(result: Tensor) -> Softmax | None:
    """Also of one that is spelled out, as `e / sum(e)` for `e = exp(x - max(x))`."""
    marker = result.node.primitive
    is_marked = isinstance(marker, WithGradient) and isinstance(marker.rule, _Gradient)
    if not (quotient := _as_quotient(result.node.operands[0] if is_marked else result)):
        return None
    scores, divisor = quotient
    if not (exponent := _operands("exp", scores)) or not (difference := _operands("sub", exponent[0])):
        return None
    logits, shift = difference
    if shift.node.primitive == WithGradient(None):  # it cancels, so its gradient is zero anyway
        shift = shift.node.operands[0]
    axes = _reduced_axes("add", divisor, scores)
    if len(axes) != 1 or _reduced_axes("max", shift, logits) != axes or result.shape != logits.shape:
        return None
    steps = [logits]
    for node in ancestors([result], {logits}):
        if any(operand in steps for operand in node.operands):
            steps += node.results
    return Softmax(logits, axes[0], steps[1:])


def _operands(op: str, tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.node.operands if tensor.node.primitive == Elementwise(op) else ()


def _as_quotient(tensor: Tensor) -> tuple[Tensor, ...]:
    if product := _operands("mul", tensor):
        reciprocal = _operands("div", product[1])
        return (product[0], reciprocal[1]) if reciprocal and holds_only(reciprocal[0], 1) else ()
    return _operands("div", tensor)


def _reduced_axes(op: str, total: Tensor, data: Tensor) -> tuple[int, ...]:
    """Those along which `total` combines `data`, if that is what it does."""
    if isinstance(total.node.primitive, Broadcast):
        total = total.node.operands[0]
    shape = total.shape
    total = total.under(Reshape)
    primitive = total.node.primitive
    matches = isinstance(primitive, Reduce) and primitive.op == op and total.node.operands[0] is data
    return primitive.axes if matches and isinstance(primitive, Reduce) and total.shape == shape else ()

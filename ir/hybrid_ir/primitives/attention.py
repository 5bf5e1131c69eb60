"""Attention as one step, so that a compiler need not store a weight for each pair of a query and a key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_ir.autodiff import gradients
from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.primitives.elementwise import exp
from hybrid_ir.primitives.sources import placeholder, zeros_like
from hybrid_ir.softmax import softmax
from hybrid_ir.tensor import Gradients, Node, Primitive, Tensor
from hybrid_ir.types import Array, TensorType


@dataclass(frozen=True)
class _Bodies(Primitive):
    """Each body takes a value for each pair, and then the sides: masks, scales and keys of random numbers.

    It works on each pair alone, and reads that value once. The sides get no gradient.
    """

    logits: Graph  # from the products of queries and keys
    weights: Graph  # from the softmax of the logits, in which it is linear

    def _plain(self, query: Tensor, key: Tensor, value: Tensor, sides: Sequence[Tensor]) -> list[Tensor]:
        (logits,) = self.logits.inline([query @ key.mT, *sides])
        (weights,) = self.weights.inline([softmax(logits, -1), *sides])
        peak = logits.max(-1, keepdims=True)
        return [weights @ value, peak, exp(logits - peak).sum(-1, keepdims=True)]


@dataclass(frozen=True)
class Attention(_Bodies):
    """From queries `(..., rows, width)`, keys, values and the sides. The leading axes broadcast.

    After the mixed values come each query's largest logit and its sum of `exp(logit - largest)`, for the gradient.
    """

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        (*rows, _), dtype = self.logits.inputs[0].type
        return [TensorType((*rows, width), dtype) for width in (operands[2].shape[-1], 1, 1)]

    def evaluate_all(self, operands: Sequence[Array]) -> Sequence[Array]:
        return _evaluate(lambda query, key, value, *sides: self._plain(query, key, value, sides), operands)

    def vjp_all(self, grads: Gradients, node: Node) -> Gradients:
        assert grads[0] is not None
        backward = Node(AttentionGradient(self.logits, self.weights), [grads[0], *node.results, *node.operands])
        return [*backward.results, *[None] * (len(node.operands) - 3)]


@dataclass(frozen=True)
class AttentionGradient(_Bodies):
    """From the gradient of `Attention`'s first result, its results and its operands, to the first three's gradients.

    They all have the leading axes of the result.
    """

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(operands[0].shape[:-2] + shape[-2:], dtype) for shape, dtype in operands[4:7]]

    def evaluate_all(self, operands: Sequence[Array]) -> Sequence[Array]:
        def backward(grad: Tensor, *others: Tensor) -> list[Tensor]:
            inputs = [x.broadcast_to(grad.shape[:-2] + x.shape[-2:]) for x in others[:3]]
            query, key, value = inputs
            found = gradients(self._plain(query, key, value, others[3:])[:1], [grad], inputs)
            return [zeros_like(x) if part is None else part for part, x in zip(found, inputs, strict=True)]

        return _evaluate(backward, [operands[0], *operands[4:]])


def _evaluate(function: Callable[..., Sequence[Tensor]], arrays: Sequence[Array]) -> list[Array]:
    values = {placeholder(array.shape, array.dtype): array for array in arrays}
    results = function(*values)
    for node in ancestors(results, set(values)):
        found = node.primitive.evaluate_all([values[operand] for operand in node.operands])
        values.update(zip(node.results, map(np.asarray, found), strict=True))
    return [values[result] for result in results]

"""Reverse-mode differentiation. Gradients are ordinary tensors, so they can be differentiated again."""

from collections.abc import Sequence
from typing import NamedTuple

from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.primitives.sources import placeholder, zeros_like
from hybrid_ir.tensor import Gradients, Tensor


def gradients(outputs: Sequence[Tensor], seeds: Gradients, inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradient of each input, given that of each output. None where nothing flows."""
    nodes = ancestors(outputs, set(inputs))
    active = {tensor for tensor in inputs if tensor.dtype.kind == "f"}
    for node in nodes:
        if not active.isdisjoint(node.operands):
            active.update(result for result in node.results if result.dtype.kind == "f")
    totals: dict[Tensor, Tensor] = {}

    def accumulate(tensors: Sequence[Tensor], grads: Gradients, label: str) -> None:
        for tensor, grad in zip(tensors, grads, strict=True):
            if grad is not None and tensor in active:
                grad = _unbroadcast(grad, tensor)
                totals[tensor] = totals[tensor] + grad if tensor in totals else grad
                grad.node.label = grad.node.label or label

    accumulate(outputs, seeds, "")
    for node in reversed(nodes):
        grads = [totals.get(result) for result in node.results]
        if any(grad is not None for grad in grads):
            accumulate(node.operands, node.primitive.vjp_all(grads, node), node.label and f"{node.label} gradient")
    return [totals.get(tensor) for tensor in inputs]


def _unbroadcast(grad: Tensor, tensor: Tensor) -> Tensor:
    if grad.shape == tensor.shape:
        return grad
    shape = (1,) * (grad.ndim - tensor.ndim) + tensor.shape
    stretched = [axis for axis, extent in enumerate(shape) if extent == 1]
    return grad.sum(stretched, keepdims=True).reshape(tensor.shape)


class Joint(NamedTuple):
    """A graph and its backward pass as one graph.

    Its inputs are the `inputs` original ones, then a gradient for each output. Its outputs are the `outputs` original
    ones, then the wanted gradients.
    """

    graph: Graph
    inputs: int
    outputs: int


def differentiate(graph: Graph, wanted: Sequence[int]) -> Joint:
    """Add the gradients of the inputs at the positions `wanted`. One that nothing flows to is zero."""
    seeds = [placeholder(*output.type) for output in graph.outputs]
    inputs = [graph.inputs[position] for position in wanted]
    found = gradients(graph.outputs, seeds, inputs)
    grads = [zeros_like(tensor) if grad is None else grad for grad, tensor in zip(found, inputs, strict=True)]
    joint = Graph([*graph.inputs, *seeds], [*graph.outputs, *grads], graph.updates)
    return Joint(joint, len(graph.inputs), len(graph.outputs))

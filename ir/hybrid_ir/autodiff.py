"""Reverse-mode differentiation. Gradients are ordinary tensors, so they can be differentiated again."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.primitives.sources import placeholder, zeros_like
from hybrid_ir.primitives.views import Pad, concat
from hybrid_ir.tensor import Gradients, Tensor


def gradients(outputs: Sequence[Tensor], seeds: Gradients, inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradient of each input, given that of each output. None where nothing flows."""
    nodes = ancestors(outputs, set(inputs))
    active = {tensor for tensor in inputs if tensor.dtype.kind == "f"}
    for node in nodes:
        if not active.isdisjoint(node.operands):
            active.update(result for result in node.results if result.dtype.kind == "f")
    parts: dict[Tensor, list[Tensor]] = {}

    def total(tensor: Tensor) -> Tensor | None:
        if tensor not in parts:
            return None
        parts[tensor] = [_sum(parts[tensor])]
        return parts[tensor][0]

    def accumulate(tensors: Sequence[Tensor], grads: Gradients, label: str) -> None:
        for tensor, grad in zip(tensors, grads, strict=True):
            if grad is not None and tensor in active:
                grad = _unbroadcast(grad, tensor)
                parts.setdefault(tensor, []).append(grad)
                grad.node.label = grad.node.label or label

    accumulate(outputs, seeds, "")
    for node in reversed(nodes):
        grads = [total(result) for result in node.results]
        if any(grad is not None for grad in grads):
            accumulate(node.operands, node.primitive.vjp_all(grads, node), node.label and f"{node.label} gradient")
    return [total(tensor) for tensor in inputs]


def _sum(parts: Sequence[Tensor]) -> Tensor:
    """The gradients of slices that tile an axis, as those of a split do, are joined, not padded and added."""
    pads = [(part, pad) for part in parts if isinstance(pad := part.node.primitive, Pad) and pad.fill == 0]
    axes = {axis for _, pad in pads for axis, width in enumerate(pad.widths) if any(width)}
    if len(pads) > 1 and len(axes) == 1:
        (axis,) = axes
        pads.sort(key=lambda entry: entry[1].widths[axis])
        pieces = [part.node.operands[0] for part, _ in pads]
        edges = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
        if edges == [*(pad.widths[axis][0] for _, pad in pads), parts[0].shape[axis]]:
            joined = {part for part, _ in pads}
            parts = [concat(pieces, axis), *(part for part in parts if part not in joined)]
    return functools.reduce(operator.add, parts)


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

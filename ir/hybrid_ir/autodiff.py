"""Reverse-mode differentiation. Gradients are ordinary tensors, so they can be differentiated again."""

from collections.abc import Collection, Iterable, Sequence

from hybrid_ir.flows import Condition, Flow, Flows, add_flows, either
from hybrid_ir.graph import ancestors
from hybrid_ir.primitives.custom import depending_on, losses_among
from hybrid_ir.primitives.elementwise import Select
from hybrid_ir.primitives.sources import zeros_like
from hybrid_ir.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from hybrid_ir.tensor import Gradients, Node, Primitive, Tensor

# Their gradients only move or add elements, so zeros give zeros.
_MOVES = (Broadcast, Concat, Pad, Reshape, Slice, Transpose)


class ControlFlow(Primitive):
    """A primitive that decides at run time which of its operands get a gradient."""

    def pull_back(self, flows: Flows, node: Node, active: Collection[Tensor], final: bool) -> Flows:
        """One flow for each operand, of which only the `active` matter. `final` is as in `pull_back` below."""
        raise NotImplementedError


def gradients(outputs: Sequence[Tensor], seeds: Gradients, inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradient of each input, given that of each output. None where nothing flows."""
    flows = pull_back(outputs, [None if seed is None else Flow(seed) for seed in seeds], inputs, final=True)
    return [flow and flow.masked() for flow in flows]


def pull_back(outputs: Sequence[Tensor], seeds: Flows, inputs: Sequence[Tensor], final: bool) -> list[Flow | None]:
    """As `gradients`, with the condition under which each exists.

    Only if the result is `final`, and will not be differentiated, may a gradient of zeros count as absent.
    """
    nodes = ancestors(outputs, set(inputs))
    active = influenced(nodes, inputs)
    parts: dict[Tensor, list[Flow]] = {}

    def total(tensor: Tensor) -> Flow | None:
        if tensor not in parts:
            return None
        parts[tensor] = [add_flows(parts[tensor])]
        return parts[tensor][0]

    def accumulate(tensors: Sequence[Tensor], flows: Flows, label: str) -> None:
        for tensor, flow in zip(tensors, flows, strict=True):
            if flow and tensor in active:
                grad = _unbroadcast(flow.value, tensor)
                parts.setdefault(tensor, []).append(flow._replace(value=grad))
                grad.node.label = grad.node.label or label

    accumulate(outputs, seeds, "")
    for loss in losses_among(nodes):
        accumulate(loss.results, _zeros_where_needed(loss, nodes, outputs, seeds), "")
    for node in reversed(nodes):
        flows = [total(result) for result in node.results]
        if any(flows):
            accumulate(node.operands, _through(node, flows, active, final), node.label and f"{node.label} gradient")
    return [total(tensor) for tensor in inputs]


def _zeros_where_needed(node: Node, nodes: Iterable[Node], outputs: Sequence[Tensor], seeds: Flows) -> Flows:
    """For each result of `node`, a gradient of zeros that exists when that of any output that depends on it does."""
    dependent = depending_on([node], nodes)
    conditions = [seed.when for output, seed in zip(outputs, seeds, strict=True) if seed and output in dependent]
    return [Flow(zeros_like(x), either(conditions), True) if conditions else None for x in node.results]


def influenced(nodes: Iterable[Node], inputs: Iterable[Tensor]) -> set[Tensor]:
    """The tensors that a gradient may pass through on its way to `inputs`. Integers can be among them, as in MXNet."""
    active = {tensor for tensor in inputs if tensor.dtype.kind != "b"}
    for node in nodes:
        if not active.isdisjoint(node.operands):
            active.update(result for result in node.results if result.dtype.kind != "b")
    return active


def _through(node: Node, flows: Flows, active: Collection[Tensor], final: bool) -> Flows:
    primitive = node.primitive
    if isinstance(primitive, ControlFlow):
        return primitive.pull_back(flows, node, active, final)
    given = [flow for flow in flows if flow]
    when = either(flow.when for flow in given)
    grads = primitive.vjp_all([flow and flow.under(when) for flow in flows], node)
    if isinstance(primitive, Select) and not node.operands[0].shape:
        # One choice for all elements, so the operand that lost gets no gradient at all.
        chosen = [node.operands[0], ~node.operands[0]]
        conditions = [Condition.of(flag & when.holds if when else flag) for flag in chosen]
        zeros = when is None or given[0].zero_if_absent
        return [None, *(Flow(x, c, zeros) for x, c in zip(grads[1:], conditions, strict=True) if x is not None)]
    zeros = isinstance(primitive, _MOVES) and given[0].zero_if_absent
    return [None if grad is None else Flow(grad, when, zeros) for grad in grads]


def _unbroadcast(grad: Tensor, tensor: Tensor) -> Tensor:
    if grad.shape == tensor.shape:
        return grad
    shape = (1,) * (grad.ndim - tensor.ndim) + tensor.shape
    stretched = [axis for axis, extent in enumerate(shape) if extent == 1]
    return grad.sum(stretched, keepdims=True).reshape(tensor.shape)

"""The bodies of attention, as expressions for one pair of a query and a key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import hybrid_ir as ir
from hybrid_codegen.kernel.expr import ZERO, Axis, Clamp, Expr, Index, Indices, Position, apply, weighted_sum
from hybrid_codegen.kernel.view import View, dense_strides
from hybrid_codegen.lower.context import Scope
from hybrid_codegen.lower.fusion import only_splits
from hybrid_ir import Graph, Shape, Tensor

_MONOTONIC = ("add", "sub", "mul", "neg", "max", "min", "tanh")
_SHIFTS = (ir.Elementwise("add"), ir.Elementwise("sub"))


@dataclass
class PairScope(Scope):
    """`given` holds the inputs of a body that have a value for each pair, and `sides` the others."""

    given: dict[Tensor, Expr] = field(default_factory=dict)
    sides: dict[Tensor, View] = field(default_factory=dict)
    lanes: Axis | None = None

    def element(self, tensor: Tensor, indices: Indices) -> Expr:
        if tensor in self.given:
            return self.given[tensor]
        if tensor in self.sides:
            along_lanes = [index for index in indices if self.lanes and index.stride(self.lanes) == 1]
            return self.load(
                Scope(self.lowering, along_lanes=along_lanes).for_lanes(self.sides[tensor], indices), indices
            )
        if isinstance(tensor.node.primitive, ir.Reshape):
            (source,) = tensor.node.operands
            # Elsewhere this would be stored, which for a mask takes memory for every pair.
            if not only_splits(source.shape, tensor.shape):
                return self.element(source, _reshaped(indices, tensor.shape, source.shape))
        return super().element(tensor, indices)


def _reshaped(indices: Indices, shape: Shape, source: Shape) -> Indices:
    """The same element in `source`. The last axes, which as a rule stay as they are, need no division."""
    if shape and source and shape[-1] == source[-1]:
        return (*_reshaped(indices[:-1], shape[:-1], source[:-1]), indices[-1])
    flat = Position(weighted_sum(zip(indices, dense_strides(shape), strict=True)))

    def digit(extent: int, stride: int) -> Index:
        position = apply("rem", flat / Position(ZERO + stride), Position(ZERO + extent))
        return ZERO if extent == 1 else Index({Clamp(position, extent): 1})

    return tuple(map(digit, source, dense_strides(source)))


def with_gradient(body: Graph) -> Graph:
    """From the inputs of `body` and the gradient of its result, to the gradient of its first input."""
    seed = ir.placeholder(*body.outputs[0].type)
    (grad,) = ir.gradients(body.outputs, [seed], body.inputs[:1])
    return ir.simplify(Graph([*body.inputs, seed], [ir.zeros_like(seed) if grad is None else grad]))


def _steps(body: Graph) -> Sequence[tuple[ir.Node, int]]:
    """The nodes that lead from the first input to the result, each with the position of that operand."""
    steps, current = [], body.inputs[0]
    for node in body.nodes:
        if current in node.operands:
            steps.append((node, node.operands.index(current)))
            (current,) = node.results
    return steps


def keeps_numbers(body: Graph) -> bool:
    """Whether it changes nothing, or only NaN."""
    (result,) = body.outputs
    result = result.under(ir.Reshape)
    if isinstance(result.node.primitive, ir.Select):
        test, _, result = result.node.operands
        if test.node.primitive != ir.Elementwise("ne") or test.node.operands != (result, result):
            return False
    return result.under(ir.Reshape) is body.inputs[0]


def can_mask(body: Graph) -> bool:
    """Whether it tells keys apart, and the results for two inputs enclose those for any input between them."""

    def is_monotonic(node: ir.Node, position: int) -> bool:
        primitive = node.primitive
        if not isinstance(primitive, ir.Elementwise):
            return True
        return primitive.op in _MONOTONIC or (primitive.op == "div" and position == 0)

    steps = _steps(body)
    reads_more = any(math.prod(x.shape) != 1 for node, at in steps for x in node.operands if x is not node.operands[at])
    return reads_more and all(is_monotonic(*step) for step in steps)


def masks_by_adding(body: Graph) -> bool:
    """Then a logit is small enough only if its product is."""
    shifts = ((node, at) for node, at in _steps(body) if node.primitive in _SHIFTS)
    return any(node.operands[1 - at].size != 1 for node, at in shifts)

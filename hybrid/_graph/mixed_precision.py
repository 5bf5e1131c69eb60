"""Which inputs of a graph's nodes `contrib.amp` rounds."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, rebuild
from hybrid._ops import OPERATORS
from hybrid._ops.mixed_precision import Selection
from hybrid._ops.narrow_weights import QUANTIZED, ROUNDED


def weights_to_round(node: SymbolNode, selection: Selection, is_parameter: Callable[[SymbolNode], object]) -> list[int]:
    """Their positions. ONNX's operators do not say which inputs are weights, so those must be views of variables."""
    assert node.op
    uses = selection.uses(node.op, node.attrs)

    def is_weight(position: int) -> bool:
        source = node.inputs[position].node
        while source.op and source.op.axis_order:
            source = source.inputs[0].node
        # Either side of a matrix product may be the weight, or neither.
        return source.op is None and (uses[position].kind != "matrix" or bool(is_parameter(source)))

    return [at for at in uses if node.op.weights or is_weight(at)]


def with_rounded_weights(
    heads: Sequence[NodeEntry], selection: Selection, excluded: Collection[str], inputs: Collection[str] | None
) -> list[NodeEntry]:
    """A graph that itself says what the switch would do, but for the `excluded` nodes.

    The variables other than `inputs` are parameters. If those are not known, none is taken for one.
    """
    rounded: dict[NodeEntry, NodeEntry] = {}

    def is_parameter(variable: SymbolNode) -> bool:
        return inputs is not None and variable.name not in inputs

    def replace(node: SymbolNode, operands: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op is None:
            return node.outputs
        for at in () if node.name in excluded else weights_to_round(node, selection, is_parameter):
            weight = operands[at]
            if weight not in rounded and not any(x.op in (ROUNDED, QUANTIZED) for x in depth_first([node.inputs[at]])):
                rounded[weight] = NodeEntry(SymbolNode(ROUNDED, f"{weight.node.name}_bfloat16", [weight]))
            operands[at] = rounded.get(weight, weight)
        return node.copy(operands).outputs

    return rebuild(heads, replace)


def with_float16_layers(
    heads: Sequence[NodeEntry], selection: Selection, excluded: Collection[str]
) -> tuple[list[NodeEntry], set[str]]:
    """A graph with MXNet's casts around its layers, and the names of the variables that are only read in float16."""
    narrow: set[SymbolNode] = set()
    wide = {head.node for head in heads}

    def cast(entry: NodeEntry, dtype: str) -> NodeEntry:
        name = f"{entry.node.name}_{entry.position}_amp_cast"
        return NodeEntry(SymbolNode(OPERATORS["amp_cast"], name, [entry], {"dtype": np.dtype(dtype)}))

    def replace(node: SymbolNode, operands: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op is None:
            return node.outputs
        if node.name in excluded or not selection.uses(node.op, node.attrs):
            wide.update(entry.node for entry in operands)
            return node.copy(operands).outputs
        if not node.op.weights:
            raise MXNetError(f"{printable(node.name)} is ONNX's, whose dtypes are fixed; pass target_dtype='bfloat16'")
        for at, name in enumerate(node.op.given_inputs(node.attrs)):
            is_a_count = name == "sequence_length"
            (wide if is_a_count else narrow).add(operands[at].node)
            operands[at] = operands[at] if is_a_count else cast(operands[at], "float16")
        return [cast(entry, "float32") for entry in node.copy(operands).outputs]

    return rebuild(heads, replace), {node.name for node in narrow - wide if node.op is None}

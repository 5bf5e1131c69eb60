"""Sequences never reach a graph. A node that reads one becomes a node that first repeats the steps which made it."""

from typing import Any, NamedTuple

from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._onnx.catalogue import OnnxOperator, find_operator
from hybrid._onnx.operators import OWN
from hybrid._onnx.tensors import UnsupportedError


class Step(NamedTuple):
    op: OnnxOperator
    attrs: dict[str, Any]
    tensors: int  # how many of the node's inputs are its own


def is_sequence(entry: NodeEntry) -> bool:
    return isinstance(entry.node.op, OnnxOperator) and entry.node.op.gives_sequence


def without_sequences(node: SymbolNode) -> SymbolNode:
    op = node.op
    assert isinstance(op, OnnxOperator)
    if any(map(is_sequence, node.inputs[op.takes_sequence :])):
        raise UnsupportedError(f"a sequence as an input of {op.name}")
    if op.takes_sequence and not is_sequence(node.inputs[0]):
        raise UnsupportedError(f"{op.name} of a sequence that comes from an input, a loop or a branch")
    if op.gives_sequence or not op.takes_sequence:
        return node
    steps, inputs, source = list[Step](), list[NodeEntry](), node
    while True:
        assert isinstance(source.op, OnnxOperator)
        own = source.inputs[source.op.takes_sequence :]
        steps.append(Step(source.op, {key: x for key, x in source.attrs.items() if key != "wiring"}, len(own)))
        inputs += reversed(own)
        if not source.op.takes_sequence:
            break
        source = source.inputs[0].node
    attrs = {"steps": steps[::-1], "wiring": node.attrs["wiring"]}
    return SymbolNode(find_operator(OWN, "FromSequence"), node.name, inputs[::-1], attrs)

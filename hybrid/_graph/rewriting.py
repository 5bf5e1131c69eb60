"""Replacing one node of a graph that is being written: by its `written_as` rule, or with new bodies."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._base.errors import MXNetError
from hybrid._graph import stand_ins
from hybrid._graph.infer import FLOAT32, Solver
from hybrid._graph.nodes import Body, NodeEntry, SymbolNode
from hybrid._ops import OPERATORS
from hybrid_ir import ShapeError, TensorType


def make(name: str, kind: str, /, *operands: NodeEntry, **attrs: Any) -> NodeEntry:
    op = OPERATORS[kind]
    if "num_args" in op.kinds:
        attrs["num_args"] = len(operands)
    return NodeEntry(SymbolNode(op, name, operands, op.check(attrs)))


def known_types(node: SymbolNode, solver: Solver) -> list[TensorType]:
    """Of the inputs and then of the result, as a `written_as` rule takes them."""
    entries = (*node.inputs, NodeEntry(node))
    return [TensorType(solver.shapes.get(entry, ()), solver.dtypes.get(entry, FLOAT32)) for entry in entries]


def rewritten(node: SymbolNode, inputs: Sequence[NodeEntry], types: Sequence[TensorType]) -> list[NodeEntry]:
    """The output of the nodes that stand for an operator that MXNet lacks, and then the new values of its state."""
    assert node.op and node.op.written_as
    numbers = itertools.count()

    def numbered(kind: str, /, *operands: NodeEntry, **attrs: Any) -> NodeEntry:
        made = make(f"{node.name}_{next(numbers)}", kind, *operands, **attrs)
        made.node.origin = node.origin
        return made

    try:
        made = node.op.written_as(numbered, inputs, {**node.op.defaults, **node.attrs}, types)
    except (ShapeError, IndexError) as error:
        raise MXNetError(f"cannot save {node.name}: {error}{node.origin}") from None
    results: list[NodeEntry] = made if isinstance(made, list) else [made]
    if results[0] in inputs:
        results[0] = numbered("identity", results[0])  # to bear the name
    results[0].node.name = node.name
    if node.op.restored_when_read:
        stand_ins.mark(results[0].node, node, inputs)
    return results


def with_bodies(node: SymbolNode, bodies: Sequence[Body], fed: Sequence[Mapping[SymbolNode, int]]) -> SymbolNode:
    """`node` itself, changed. `fed` has for each body the input of `node` that feeds each of its variables.

    A body's variables are ordered by their use, so the attributes that say what feeds them change with it.
    """
    assert node.op and node.op.with_body_inputs
    feeding = [tuple(places[x] for x in body.variables) for body, places in zip(bodies, fed, strict=True)]
    rewired = node.op.with_body_inputs(node.attrs, feeding)
    node.attrs = {**node.attrs, **rewired, "subgraphs": tuple(bodies)}
    return node

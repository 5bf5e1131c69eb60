"""Graphs that also give out their inner values and the gradients of those, for hooks and monitors."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from hybrid._graph.infer import Solver
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, rebuild
from hybrid._graph.spelling import output_name
from hybrid._ops import OPERATORS
from hybrid._ops.packed_csr import UNPACK
from hybrid_ir import TensorType


class Watched(NamedTuple):
    name: str
    operator: str
    entry: NodeEntry


class Tap(NamedTuple):
    """A variable of zeros that is added to one input of one node, and so receives that input's gradient."""

    name: str
    type: TensorType


def watched(heads: Sequence[NodeEntry], with_inputs: bool, with_variables: bool = False) -> Iterator[Watched]:
    """The outputs of each operator, after its inputs. A variable among those may come under its own name first."""
    for node in as_created(heads):
        if node.op is None or node.op is UNPACK:
            continue
        names = node.op.input_names(node.attrs)
        for at, entry in enumerate(node.inputs if with_inputs else ()):
            if with_variables and entry.node.op is None:
                yield Watched(entry.node.name, node.op.name, entry)
            argument = names[at] if len(names) == len(node.inputs) else f"input{at}"
            yield Watched(f"{node.name}_{argument}", node.op.name, entry)
        for entry in node.outputs:
            yield Watched(output_name(entry), node.op.name, entry)


def as_outputs(values: Iterable[Watched]) -> list[NodeEntry]:
    """They never get a gradient, so the backward pass need not provide for one."""
    return [NodeEntry(SymbolNode(OPERATORS["BlockGrad"], value.name, [value.entry])) for value in values]


def with_taps(heads: Sequence[NodeEntry], trained: Container[str], solver: Solver) -> tuple[list[NodeEntry], list[Tap]]:
    """A copy with taps on the nodes that follow a `trained` variable, and the taps in the order of a backward pass."""
    follows: set[SymbolNode] = set()
    taps: dict[str, Tap] = {}

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op is None:
            if node.name in trained:
                follows.add(node)
            return node.outputs
        if node.op is OPERATORS["BlockGrad"] or follows.isdisjoint(entry.node for entry in node.inputs):
            return node.copy(inputs).outputs
        follows.add(node)
        updated = {*node.op.auxiliary_positions(node.attrs), *node.state_positions}
        for at in reversed(range(len(inputs))):
            name = f"{node.name}_backward_output{at if len(inputs) > 1 else ''}"
            kind = solver.type_of(node.inputs[at])
            if kind and kind.dtype.kind == "f" and at not in updated and name not in taps:
                taps[name] = Tap(name, kind)
                operands = [inputs[at], NodeEntry(SymbolNode(None, name))]
                inputs[at] = NodeEntry(SymbolNode(OPERATORS["elemwise_add"], name, operands))
        return node.copy(inputs).outputs

    return rebuild(heads, replace), list(reversed(taps.values()))

"""A graph: the nodes between chosen inputs and outputs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from hybrid_ir.forks import cached_property
from hybrid_ir.primitives.sources import Input
from hybrid_ir.tensor import Node, Tensor, next_serial


def ancestors(outputs: Iterable[Tensor], stop: Collection[Tensor] = (), since: int = 0) -> list[Node]:
    """The nodes that `outputs` need, operands first, without passing `stop` or any node older than serial `since`."""
    found: set[Node] = set()
    waiting = list(outputs)
    while waiting:
        tensor = waiting.pop()
        if tensor.node not in found and tensor not in stop and tensor.node.serial >= since:
            found.add(tensor.node)
            waiting += tensor.node.operands
    return sorted(found, key=lambda node: node.serial)


def _replacement_of(
    node: Node, rule: Callable[..., Tensor | Sequence[Tensor] | None], *arguments: object
) -> tuple[Tensor, ...] | None:
    """What `rule(node, *arguments)` gives in place of the node's results. The nodes that it makes take the label."""
    first = next_serial()
    if (found := rule(node, *arguments)) is None:
        return None
    results = (found,) if isinstance(found, Tensor) else tuple(found)
    for made in ancestors(results, since=first):
        made.label = made.label or node.label
    return results


def label_nodes(outputs: Iterable[Tensor], inputs: Iterable[Tensor], label: str) -> None:
    """Name the nodes between `inputs` and `outputs` after the layer that made them, for explanations and profiles."""
    for node in ancestors(outputs, set(inputs)):
        node.label = node.label or label


# From a node and the copy of each earlier tensor, to the node's copy.
Rebuild = Callable[[Node, Mapping[Tensor, Tensor]], Node]
# From a node and its new operands, to its new result. None keeps its primitive.
Rewrite = Callable[[Node, Sequence[Tensor]], Tensor | Sequence[Tensor] | None]


def copy_node(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
    return Node(node.primitive, [copies[operand] for operand in node.operands], node.label)


class Graph:
    """A function of `inputs`. `updates` maps an input's position to the value that replaces its content after a run."""

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], updates: Mapping[int, Tensor] | None = None
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.updates = dict(updates or {})
        for position, value in self.updates.items():
            if value.type != self.inputs[position].type:
                raise ValueError(f"input {position} is {self.inputs[position].type}, but its update is {value.type}")

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *self.updates.values())

    @cached_property
    def nodes(self) -> list[Node]:
        nodes = ancestors(self.results, set(self.inputs))
        if any(isinstance(node.primitive, Input) for node in nodes):
            raise ValueError("the graph uses a placeholder that is not among its inputs")
        return nodes

    @cached_property
    def pure(self) -> bool:
        return all(node.primitive.pure for node in self.nodes)

    @cached_property
    def repeatable(self) -> bool:
        return all(node.primitive.repeatable for node in self.nodes)

    def readers(self) -> defaultdict[Tensor, list[Node | None]]:
        """For each tensor, the nodes that read it, and None for each time that it is a result."""
        readers: defaultdict[Tensor, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for operand in node.operands:
                readers[operand].append(node)
        for result in self.results:
            readers[result].append(None)
        return readers

    def rewritten(self, rewrite: Rewrite) -> "Graph":
        """The same inputs, with what `rewrite` gives in place of each node's result, or results."""
        copies = {tensor: tensor for tensor in self.inputs}
        for node in self.nodes:
            operands = [copies[operand] for operand in node.operands]
            if (results := _replacement_of(node, rewrite, operands)) is None:
                results = Node(node.primitive, operands, node.label).results
            copies.update(zip(node.results, results, strict=True))
        updates = {position: copies[value] for position, value in self.updates.items()}
        return Graph(self.inputs, [copies[output] for output in self.outputs], updates)

    def inline(self, arguments: Sequence[Tensor], rebuild: Rebuild = copy_node) -> list[Tensor]:
        """Build the graph again on `arguments`, and return its outputs followed by its updates."""
        copies = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            copy = rebuild(node, copies)
            for result, copied in zip(node.results, copy.results, strict=True):
                copies.setdefault(result, copied)
        return [copies[result] for result in self.results]

    def __str__(self) -> str:
        tensors = itertools.chain(self.inputs, *(node.results for node in self.nodes))
        names = {tensor: f"%{number}" for number, tensor in enumerate(tensors)}

        def listed(tensors: Iterable[Tensor], typed: bool = False) -> str:
            return ", ".join(f"{names[tensor]}: {tensor.type}" if typed else names[tensor] for tensor in tensors)

        lines = [f"graph({listed(self.inputs, True)}):"]
        for node in self.nodes:
            note = f"  # {node.label}" if node.label else ""
            lines.append(f"  {listed(node.results, True)} = {node.primitive}({listed(node.operands)}){note}")
        lines += [f"  {names[self.inputs[position]]} <- {names[value]}" for position, value in self.updates.items()]
        return "\n".join([*lines, f"  return {listed(self.outputs)}"])

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes>"

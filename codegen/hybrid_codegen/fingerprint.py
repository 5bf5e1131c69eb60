"""A digest of all that the compiler reads from a graph."""

import hashlib
from collections.abc import Iterable

import hybrid_ir as ir
from hybrid_ir import Graph, Primitive, Tensor


class Fingerprint:
    """Graphs with equal digests compile to the same plan, which refers to constants and callbacks by their numbers.

    Attributes are found by reflection, so a new primitive or field needs nothing here.
    """

    def __init__(self, graph: Graph) -> None:
        self.constants: dict[ir.Constant, int] = {}
        self.callbacks: dict[ir.Callback, int] = {}
        self._bodies: dict[Graph, str] = {}
        self.digest = self._graph(graph)
        if sizes := ir.sizes_of(graph):
            self.digest += f" {sizes.digest} {[size.hint for size in sizes.declared]}"

    def _graph(self, graph: Graph) -> str:
        numbers = {tensor: number for number, tensor in enumerate(graph.inputs)}

        def numbered(tensors: Iterable[Tensor]) -> list[int]:
            return [numbers[tensor] for tensor in tensors]

        parts: list[object] = [[self._attribute(tensor.type) for tensor in graph.inputs]]
        count = len(graph.inputs)
        for node in graph.nodes:
            # A plan holds no other label, and a second copy of a network has new ones.
            label = node.label if isinstance(node.primitive, ir.CheckIndex) else None
            parts.append((self._primitive(node.primitive), numbered(node.operands), label))
            for result in node.results:
                numbers.setdefault(result, count)
                count += 1
        parts += [numbered(graph.outputs), list(graph.updates), numbered(graph.updates.values())]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _primitive(self, primitive: Primitive) -> object:
        parts = [type(primitive).__name__, *map(self._attribute, vars(primitive).values())]
        if isinstance(primitive, ir.Constant):
            self.constants.setdefault(primitive, len(self.constants))
        elif isinstance(primitive, ir.Callback):
            parts.append(self.callbacks.setdefault(primitive, len(self.callbacks)))
        return parts

    def _attribute(self, value: object) -> object:
        if isinstance(value, ir.TensorType):
            return value.shape, value.dtype.str  # a dtype's own repr is slow
        if isinstance(value, bytes):
            return hashlib.sha256(value).digest()
        if isinstance(value, Graph):
            if value not in self._bodies:
                self._bodies[value] = self._graph(value)
            return self._bodies[value]
        # The compiler calls neither a gradient's rule nor a callback's function.
        return None if callable(value) else value

"""Running Python once on symbols, and lowering what it recorded for given input types."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._graph.infer import Solver
from hybrid._graph.lower import lower_graph
from hybrid._graph.nodes import Entry, Node, variables
from hybrid._graph.spelling import output_name
from hybrid._jit import in_place, nesting, tracing
from hybrid._jit.owners import BlockBase, Weight
from hybrid._jit.revision import Snapshot, clock
from hybrid._jit.symbol import Symbol


class Signature(NamedTuple):
    """All that a trace may depend on."""

    pattern: nesting.Pattern
    types: tuple[ir.TensorType, ...]
    training: bool
    recording: bool

    @classmethod
    def of(cls, arguments: Sequence[Any]) -> Signature:
        arrays: list[NDArray] = []
        pattern = nesting.flatten(arguments, arrays)
        return cls(pattern, tuple(map(_type, arrays)), modes.current.training, modes.current.recording)

    def seen_by(self, asked: set[str]) -> tuple[Any, ...]:
        """The part that matters to code that has read what `asked` names."""
        shapes = [shape for shape, _ in self.types] if "shape" in asked else None
        dtypes = [dtype for _, dtype in self.types] if "dtype" in asked else None
        return self.pattern, shapes, dtypes, (self.training, self.recording) if "mode" in asked else None


def _type(array: NDArray) -> ir.TensorType:
    return ir.TensorType(array._data.shape, array._data.dtype)


def _parameters(nodes: Iterable[Node]) -> dict[Node, Weight]:
    return {node: parameter for node in nodes if node.owner and (parameter := node.owner())}


class Recording:
    """The graph that `function` made from symbols. It serves every signature that `fits`."""

    def __init__(self, signature: Signature, names: Sequence[str] | None = None, hooks: bool = True) -> None:
        count = len(signature.types)
        names = names or (["data"] if count == 1 else [f"data{number}" for number in range(count)])
        self.signature = signature
        self.inputs = [Node(None, name) for name in names]
        self._trace = tracing.Trace(dict(zip(self.inputs, signature.types, strict=True)), hooks)
        self.asked = self._trace.asked
        self.heads: list[Entry] = []

    def run(self, function: Callable[..., Any]) -> Recording:
        symbols = (Symbol(node.outputs) for node in self.inputs)
        outputs: list[Any] = []
        with modes.Scope(self.signature.recording, self.signature.training), self._trace:
            try:
                result = function(*nesting.unflatten(self.signature.pattern, symbols))
            except (TypeError, AttributeError) as error:
                tracing.explain(error)
                raise
            self.pattern = nesting.flatten(result, outputs)
            if not all(isinstance(output, Symbol) for output in outputs):
                raise tracing.captured_array()
            for output in outputs:
                in_place.note_read(output)
        self.heads = [output._entry for output in outputs]
        used = dict.fromkeys(variables(self.heads))
        self.parameters = _parameters(node for node in (*self._trace.nodes, *used) if node in used)
        if free := used.keys() - self.parameters.keys() - set(self.inputs):
            raise MXNetError(
                f"the graph needs {', '.join(sorted(node.name for node in free))}, which is neither an input nor "
                "a parameter; pass every input of each operator, and make weights with self.params.get"
            )
        owner = getattr(function, "__self__", function)
        blocks = [*self._trace.blocks.values(), *(owner._descendants() if isinstance(owner, BlockBase) else ())]
        self._trace.blocks.clear()
        self.blocks = Snapshot([revision for block in blocks for revision in block._revisions()])
        return self

    def fits(self, signature: Signature) -> bool:
        return signature.seen_by(self.asked) == self.signature.seen_by(self.asked)

    def types(self, signature: Signature) -> dict[Node, ir.TensorType]:
        """Of the inputs, and then of the parameters."""
        types = dict(zip(self.inputs, signature.types, strict=True))
        return types | {node: _type(parameter.data()) for node, parameter in self.parameters.items()}

    def infer_shapes(self, signature: Signature) -> list[Weight]:
        """Complete the shapes of the parameters met so far, even in a trace that failed. Returns those parameters."""
        met = _parameters([*self._trace.nodes, *variables(self.heads)])
        unknown = {node: parameter for node, parameter in met.items() if not parameter._has_shape}
        if unknown:
            solver = Solver()
            solver.give(dict(zip(self.inputs, signature.types, strict=True)))
            for parameter in met.values():
                parameter._describe()
            solver.solve([*map(Entry, self._trace.nodes), *self.heads])
            solver.close()
            for node, parameter in unknown.items():
                if found := solver.type_of(Entry(node)):
                    parameter.shape = found.shape
        return list(met.values())

    def lower(self, signature: Signature) -> Traced:
        """Settle deferred parameters, and build the IR."""
        needed = set(self.parameters.values())
        for parameter in self.infer_shapes(signature):
            if parameter._has_shape or parameter in needed:
                parameter._finish_deferred_init()
        arrays = Snapshot([parameter._revision for parameter in self.parameters.values()])
        inputs = [([node], tensor_type) for node, tensor_type in self.types(signature).items()]
        graph, draws = lower_graph(self.heads, inputs, signature.training)
        input_names, output_names = [node.name for node in self.inputs], list(map(output_name, self.heads))
        parameters = list(self.parameters.values())
        return Traced(graph, draws, parameters, input_names, output_names, self.pattern, (self.blocks, arrays))


@dataclass
class Traced:
    """The inputs of `graph` are the random key if it `draws`, the flat data inputs, and then `parameters`."""

    graph: ir.Graph
    draws: int
    parameters: list[Weight]
    input_names: list[str]
    output_names: list[str]
    pattern: nesting.Pattern
    snapshots: Sequence[Snapshot]
    _checked_at: int = -1

    def unflatten(self, outputs: Iterable[Any]) -> Any:
        """The graph's outputs, nested as the function returned them."""
        return nesting.unflatten(self.pattern, iter(outputs))

    def is_current(self) -> bool:
        """False once a child, a dtype or a parameter's array has been replaced."""
        ticks = clock.ticks
        if ticks != self._checked_at and not all(snapshot.is_current() for snapshot in self.snapshots):
            return False
        self._checked_at = ticks
        return True


def trace_function(function: Callable[..., Any], examples: Sequence[Any], training: bool) -> Traced:
    """Trace `function(*examples)` for the types of these nested arrays, with the blocks that it calls inlined."""
    signature = Signature.of([examples] if isinstance(examples, NDArray) else examples)
    signature = signature._replace(training=training, recording=training)
    with clock.lock:
        names = function._input_names(len(signature.types)) if isinstance(function, BlockBase) else None
        return Recording(signature, names).run(function).lower(signature)

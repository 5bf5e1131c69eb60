"""Running Python once on symbols, and lowering what it recorded for given input types."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import hybrid_ir as ir
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._graph.infer import Solver
from hybrid._graph.lower import lower_graph
from hybrid._graph.nodes import NodeEntry, SymbolNode, variables
from hybrid._graph.spelling import output_name
from hybrid._jit import in_place, nesting, tracing
from hybrid._jit.owners import BlockBase, Weight
from hybrid._jit.revision import Snapshot, clock
from hybrid._jit.signature import CallSignature, type_of
from hybrid._jit.symbol import Symbol


def _parameters(nodes: Iterable[SymbolNode]) -> dict[SymbolNode, Weight]:
    return {node: parameter for node in nodes if node.owner and (parameter := node.owner())}


class Recording:
    """The graph that `function` made from symbols. It serves every signature that `fits`."""

    def __init__(self, signature: CallSignature, names: Sequence[str] | None = None, hooks: bool = True) -> None:
        count = len(signature.types)
        names = names or (["data"] if count == 1 else [f"data{number}" for number in range(count)])
        self.signature = signature
        self.inputs = [SymbolNode(None, name) for name in names]
        self._trace = tracing.Trace(dict(zip(self.inputs, signature.types, strict=True)), hooks)
        self.asked = self._trace.asked
        self.heads: list[NodeEntry] = []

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
        self._blocks = Snapshot([revision for block in blocks for revision in block._revisions()])
        self._arrays = Snapshot([parameter._revision for parameter in self.parameters.values()])
        # What the code read of a value may have followed from a parameter's dtype.
        read = _parameters([*self._trace.nodes, *used]).values() if self.asked & {"dtype", "parameter"} else ()
        self._read = Snapshot([parameter._revision for parameter in read])
        return self

    def is_current(self) -> bool:
        return self._blocks.is_current() and self._read.is_current()

    def fits(self, signature: CallSignature) -> bool:
        return signature.seen_by(self.asked) == self.signature.seen_by(self.asked)

    def types(self, signature: CallSignature) -> dict[SymbolNode, ir.TensorType]:
        """Of the inputs, and then of the parameters."""
        types = dict(zip(self.inputs, signature.types, strict=True))
        return types | {node: type_of(parameter.data()) for node, parameter in self.parameters.items()}

    def infer_shapes(self, signature: CallSignature) -> list[Weight]:
        """Complete the shapes of the parameters met so far, even in a trace that failed. Returns those parameters."""
        met = _parameters([*self._trace.nodes, *variables(self.heads)])
        unknown = {node: parameter for node, parameter in met.items() if not parameter._has_shape}
        if unknown:
            solver = Solver()
            solver.give(dict(zip(self.inputs, signature.types, strict=True)))
            for parameter in met.values():
                parameter._describe()
            solver.solve([*map(NodeEntry, self._trace.nodes), *self.heads])
            solver.close()
            for node, parameter in unknown.items():
                if found := solver.type_of(NodeEntry(node)):
                    parameter.shape = found.shape
        return list(met.values())

    def lower(self, signature: CallSignature) -> Traced:
        """Settle deferred parameters, and build the IR."""
        needed = set(self.parameters.values())
        for parameter in self.infer_shapes(signature):
            if parameter._has_shape or parameter in needed:
                parameter._finish_deferred_init()
        self._read.renew()  # settling a parameter changes nothing that the code has read of it
        if not self._arrays.is_current():
            self._arrays = Snapshot([parameter._revision for parameter in self.parameters.values()])
        inputs = [([node], tensor_type) for node, tensor_type in self.types(signature).items()]
        graph, draws = lower_graph(self.heads, inputs, signature.training)
        input_names, output_names = [node.name for node in self.inputs], list(map(output_name, self.heads))
        parameters = list(self.parameters.values())
        snapshots = self._blocks, self._arrays, copy.copy(self._read)
        return Traced(graph, draws, parameters, input_names, output_names, self.pattern, snapshots)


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

    def unflatten(self, outputs: Iterable[Any]) -> Any:
        """The graph's outputs, nested as the function returned them."""
        return nesting.unflatten(self.pattern, iter(outputs))

    def is_current(self) -> bool:
        """False once a child, a dtype or a parameter's array has been replaced."""
        return all(snapshot.is_current() for snapshot in self.snapshots)


@runtime_checkable
class KeepsRecordings(Protocol):
    def _kept_recording(self, signature: CallSignature, arguments: Sequence[Any]) -> Recording | None:
        """The graph that a call would run, if a call is just that."""


def trace(function: Callable[..., Any], arguments: Sequence[Any], training: bool) -> tuple[Recording, Traced]:
    """`function(*arguments)` for the types of these nested arrays, with the blocks that it calls inlined."""
    signature = CallSignature.of(arguments).in_mode(training)
    with clock.lock:
        recording = function._kept_recording(signature, arguments) if isinstance(function, KeepsRecordings) else None
        if recording is None:
            names = function._input_names(len(signature.types)) if isinstance(function, BlockBase) else None
            recording = Recording(signature, names).run(function)
        return recording, recording.lower(signature)

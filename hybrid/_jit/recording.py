"""Running Python once on symbols, and lowering what it recorded for given input types."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

import hybrid_ir as ir
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._exec.versions import Choice, Recipe, describe
from hybrid._graph.infer import Solver
from hybrid._graph.lower import lower_graph, static_graph
from hybrid._graph.nodes import NodeEntry, SymbolNode, state_among, variables
from hybrid._graph.origin import Origin, locate, user_stacklevel
from hybrid._graph.spelling import output_name
from hybrid._jit import in_place, naming, nesting, tracing
from hybrid._jit.arguments import call_with
from hybrid._jit.dynamic import declared_recipe
from hybrid._jit.owners import BlockBase, Weight, input_aliases, input_names
from hybrid._jit.revision import Snapshot, clock
from hybrid._jit.signature import CallSignature, type_of
from hybrid._jit.symbol import Symbol
from hybrid._jit.tracing import Varying as Varying

Found = TypeVar("Found")


def _parameters(nodes: Iterable[SymbolNode]) -> dict[SymbolNode, Weight]:
    return {node: parameter for node in nodes if node.owner and (parameter := node.owner())}


class Recording:
    """The graph that `function` made from symbols. It serves every signature that `fits`."""

    def __init__(
        self,
        signature: CallSignature,
        names: Sequence[str] | None = None,
        varying: Varying | None = None,
        hooks: bool = True,
    ) -> None:
        self.signature = signature
        self.inputs = [SymbolNode(None, name) for name in names or naming.numbered(len(signature.types))]
        self._trace = tracing.Trace(dict(zip(self.inputs, signature.types, strict=True)), hooks, varying)
        self.asked = self._trace.asked
        self.heads: list[NodeEntry] = []

    def run(self, function: Callable[..., Any]) -> Recording:
        symbols = (Symbol(node.outputs) for node in self.inputs)
        outputs: list[Any] = []
        with modes.Scope(self.signature.recording, self.signature.training), self._trace:
            arguments = nesting.unflatten(self.signature.pattern, symbols)
            check_dicts = in_place.watch_dicts(arguments)
            try:
                result = call_with(function, arguments)
            except (TypeError, AttributeError) as error:
                tracing.explain(error)
                if self._trace.sizes:  # the error may be reported as text, without its traceback
                    locate(error, Origin())
                raise
            self.pattern = nesting.flatten(result, outputs)
            if not all(isinstance(output, Symbol) for output in outputs):
                raise tracing.captured_array()
            for output in outputs:
                in_place.note_read(output)
            check_dicts()
        self.heads = [output._entry for output in outputs]
        in_place.require_writes_reached(self._trace.nodes, self.heads)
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

    @property
    def is_tied(self) -> bool:
        """Whether it serves just the version whose sizes its code read."""
        return self._trace.sizes is not None and "shape" in self.asked

    @property
    def sizes(self) -> ir.Sizes | None:
        return self._trace.sizes

    def fits(self, signature: CallSignature, varies: bool) -> bool:
        if varies and "shape" in self.asked:
            return False
        return signature.seen_by(self.asked) == self.signature.seen_by(self.asked)

    def types(self, signature: CallSignature) -> dict[SymbolNode, ir.TensorType]:
        """Of the inputs, and then of the parameters."""
        types = dict(zip(self.inputs, signature.types, strict=True))
        return types | {node: type_of(parameter._copies()[0]) for node, parameter in self.parameters.items()}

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

    @property
    def snapshots(self) -> Sequence[Snapshot]:
        """What a program of it depends on."""
        return self._blocks, self._arrays, copy.copy(self._read)

    def lower(self, signature: CallSignature, varying: Varying | None = None) -> Traced:
        """Settle deferred parameters, and build the IR."""
        needed = set(self.parameters.values())
        for parameter in self.infer_shapes(signature):
            if parameter._has_shape or parameter in needed:
                parameter._finish_deferred_init()
        self._read.renew()  # settling a parameter changes nothing that the code has read of it
        if not self._arrays.is_current():
            self._arrays = Snapshot([parameter._revision for parameter in self.parameters.values()])
        types = self.types(signature._replace(types=tuple(varying.types)) if varying else signature)
        inputs, sizes = [([node], tensor_type) for node, tensor_type in types.items()], varying and varying.sizes
        training, recorded = signature.training, signature.recording
        graph, draws = lower_graph(self.heads, inputs, training, sizes, recorded)
        return Traced(
            graph,
            draws,
            list(self.parameters.values()),
            [node.name for node in self.inputs],
            self.heads,
            self.pattern,
            self.snapshots,
            sizes,
            functools.partial(static_graph, self.heads, inputs, training, sizes, recorded=recorded) if sizes else None,
            state_among((nodes for nodes, _ in inputs), self.heads),
        )


@dataclass
class Traced:
    """The inputs of `graph` are the random key if it `draws`, the flat data inputs, and then `parameters`."""

    graph: ir.Graph
    draws: int
    parameters: list[Weight]
    input_names: list[str]
    heads: Sequence[NodeEntry]
    pattern: nesting.Pattern
    snapshots: Sequence[Snapshot]
    sizes: ir.Sizes | None
    # If there are sizes: the graph, lowered afresh for values of them.
    graph_at: Callable[[Sequence[int]], ir.Graph] | None
    state: Sequence[int]  # the inputs that it updates and that are no weights, not counting the key

    @property
    def output_names(self) -> list[str]:
        return naming.result_names(self.pattern) or list(map(output_name, self.heads))

    def unflatten(self, outputs: Iterable[Any]) -> Any:
        """The graph's outputs, nested as the function returned them."""
        return nesting.unflatten(self.pattern, iter(outputs))

    def is_current(self) -> bool:
        """False once a child, a dtype or a parameter's array has been replaced."""
        return all(snapshot.is_current() for snapshot in self.snapshots)


@runtime_checkable
class KeepsRecordings(Protocol):
    def _kept_recording(
        self, signature: CallSignature, varying: Varying | None, arguments: Sequence[Any]
    ) -> Recording | None:
        """The graph that a call would run, if a call is just that."""

    def _kept_version(self, signature: CallSignature, arguments: Sequence[Any]) -> Choice[Traced] | None:
        """The version that a call would run, if a call is just that."""


def trace(
    function: Callable[..., Any], arguments: Sequence[Any], training: bool, dynamic: Any = None
) -> Choice[Traced]:
    """`function` for the types of the arrays in its bound `arguments`, with the blocks that it calls inlined.

    The axes that `dynamic` names vary, and no others.
    """
    signature = CallSignature.of(arguments).in_mode(training)
    names, recipe = input_names(function, signature.pattern), Recipe(signature.shapes)
    if dynamic is not None:
        recipe = declared_recipe(dynamic, names, signature.shapes, input_aliases(function, signature.pattern))
    varying = Varying.of(recipe, signature.types)
    with clock.lock:
        keeps = isinstance(function, KeepsRecordings)
        kept = function._kept_recording(signature, varying, arguments) if keeps else None  # type: ignore[attr-defined]
        recording = kept or Recording(signature, names, varying).run(function)
        return Choice(recipe, recording.lower(signature, varying), recipe.values(signature.shapes) or ())


def inspect_call(
    function: Callable[..., Any], arguments: Sequence[Any], training: bool, inspect: Callable[[Choice[Traced]], Found]
) -> Found:
    """`inspect` what `trace` gives or, for a hybridized block, the version that this call would run."""
    signature = CallSignature.of(arguments).in_mode(training)
    kept = function._kept_version(signature, arguments) if isinstance(function, KeepsRecordings) else None
    if kept is None or kept.version.sizes is None:
        return inspect(kept or trace(function, arguments, training))
    try:
        return inspect(kept)
    except AssertionError:
        raise  # a finding
    except Exception as error:  # from the compiler, so the call too would get a static program
        recipe = Recipe(signature.shapes, refusal=describe(error))
    found = inspect(trace(function, arguments, training)._replace(recipe=recipe))
    message = f"this is the program for one shape, as building it for every size raised {recipe.refusal}"
    warnings.warn(message, stacklevel=user_stacklevel())
    return found

"""One version of a hybridized block."""

from collections.abc import Sequence
from dataclasses import replace

from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._exec.versions import Recipe
from hybrid._graph.nodes import NodeEntry
from hybrid._graph.storage import storage_types
from hybrid._jit.cache import Builder, FlatCall, Specialization
from hybrid._jit.copies import with_parameters
from hybrid._jit.op_hook import OpHook
from hybrid._jit.recording import Recording, Traced, Varying
from hybrid._jit.signature import CallSignature
from hybrid._jit.staged import Stages
from hybrid._ops.values import DependsOnData
from hybrid_ir import Graph


class BlockProgram(Specialization):
    """`run` takes and returns flat lists of arrays, and `pattern` says how the results nest."""

    __slots__ = ("_traced", "pattern", "run")

    def __init__(
        self,
        recording: Recording,
        signature: CallSignature,
        recipe: Recipe,
        varying: Varying | None,
        hook: OpHook | None,
        builder: Builder["BlockProgram"],
    ) -> None:
        whole, name = hook.widen(recording) if hook else recording, builder.label
        self.pattern = recording.pattern
        self._traced: Traced | DependsOnData
        run: FlatCall
        try:
            traced = whole.lower(signature, varying)
        except DependsOnData as need:
            stages = run = Stages(whole, signature, recipe, builder.dynamic is not False, name)
            # Each stage has guards and versions of its own.
            super().__init__(stages.read_sizes or (recipe.open()[0] if varying else None), whole.snapshots)
            self._traced = need.with_traceback(None)
        else:
            super().__init__(traced.sizes, traced.snapshots)
            program = Program(
                NDArray, traced.graph, traced.draws, len(traced.parameters), True, name, traced.graph_at, traced.state
            )
            run = with_parameters(program, traced.parameters)
            self._traced = traced
            if hook:
                graph = Graph(traced.graph.inputs, traced.graph.outputs[: len(recording.heads)], traced.graph.updates)
                self._traced = replace(traced, graph=graph, heads=recording.heads)
        self.run: FlatCall = _with_storage_types(hook.report(recording, run) if hook else run, recording.heads)

    @property
    def traced(self) -> Traced:
        """For the inspectors, which want one graph, with no outputs but the block's."""
        if isinstance(self._traced, DependsOnData):
            raise self._traced.with_traceback(None)
        return self._traced


def _with_storage_types(run: FlatCall, heads: Sequence[NodeEntry]) -> FlatCall:
    """A program gives dense arrays, even where the operators would give sparse ones."""
    found = storage_types(heads)
    stypes = [found[head.node] for head in heads]
    if set(stypes) <= {"default"}:
        return run

    def converting(arrays: Sequence[NDArray], sizes: Sequence[int]) -> list[NDArray]:
        pairs = zip(run(arrays, sizes), stypes, strict=True)
        return [result if stype == "default" else result.tostype(stype) for result, stype in pairs]

    return converting

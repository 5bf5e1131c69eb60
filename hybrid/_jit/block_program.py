"""One version of a hybridized block."""

from dataclasses import replace

from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._jit.cache import FlatCall, Specialization
from hybrid._jit.op_hook import OpHook
from hybrid._jit.recording import Recording, Varying
from hybrid._jit.signature import CallSignature
from hybrid_ir import Graph


class BlockProgram(Specialization):
    """`run` takes and returns flat lists of arrays, and `pattern` says how the results nest."""

    __slots__ = ("pattern", "run", "traced")

    def __init__(
        self, recording: Recording, signature: CallSignature, varying: Varying | None, hook: OpHook | None, name: str
    ) -> None:
        traced = (hook.widen(recording) if hook else recording).lower(signature, varying)
        super().__init__(traced.sizes, traced.snapshots)
        weights = [parameter.data() for parameter in traced.parameters]
        program = Program(
            NDArray, traced.graph, traced.draws, len(weights), name=name, graph_at=traced.graph_at, state=traced.state
        )
        run = program.with_weights(weights)
        self.run: FlatCall = hook.report(recording, run) if hook else run
        self.pattern = traced.pattern
        # For the inspectors, which want no outputs but the block's.
        self.traced = traced
        if hook:
            graph = Graph(traced.graph.inputs, traced.graph.outputs[: len(recording.heads)], traced.graph.updates)
            self.traced = replace(traced, graph=graph, heads=recording.heads)

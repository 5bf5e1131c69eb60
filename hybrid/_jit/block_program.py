"""A hybridized block, compiled for one signature."""

from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._jit.cache import FlatCall, Specialization
from hybrid._jit.op_hook import OpHook
from hybrid._jit.recording import Recording
from hybrid._jit.signature import CallSignature


class BlockProgram(Specialization):
    """`run` takes and returns flat lists of arrays, and `pattern` says how the results nest."""

    __slots__ = ("pattern", "run")

    def __init__(self, recording: Recording, signature: CallSignature, hook: OpHook | None, name: str) -> None:
        traced = (hook.widen(recording) if hook else recording).lower(signature)
        super().__init__(signature, traced.snapshots)
        weights = [parameter.data() for parameter in traced.parameters]
        run = Program(NDArray, traced.graph, traced.draws, len(weights), name=name).with_weights(weights)
        self.run: FlatCall = hook.report(recording, run) if hook else run
        self.pattern = traced.pattern

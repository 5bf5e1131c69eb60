"""A graph lowered to passes, and which buffers the passes share."""

import os
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid_codegen.assemble import Assembly, assemble, touched
from hybrid_codegen.kernel.expr import PER_CALL, STATIC, Buffer, aligned
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower import loops  # noqa: F401  (registers its rules)
from hybrid_codegen.lower.context import Lowering
from hybrid_codegen.lower.graph import GraphLowering
from hybrid_codegen.lower.steps import Work
from hybrid_codegen.lower.unfolding import unfold_small_convolutions
from hybrid_codegen.plan import Operand
from hybrid_codegen.target import Target
from hybrid_ir import Graph, Tensor

_SAVED_SLOT = 1


def _winograd_allowed() -> bool:
    setting = os.environ.get("HYBRID_WINOGRAD") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"HYBRID_WINOGRAD must be 0 or 1, not {setting!r}")
    return setting == "1"


class Module:
    """`prepare` derives buffers from the weights, `forward` gives the first outputs, and `backward` any others.

    Every buffer that outlives a pass has the same slot in all of them. What `forward` leaves for `backward` lies in
    one block, at `saved_slot`.
    """

    saved_slot = _SAVED_SLOT

    def __init__(self, graph: Graph, target: Target, weights: int = 0, forward_outputs: int | None = None) -> None:
        self.target = target
        lowering = Lowering(target, _winograd_allowed())
        first_weight = len(graph.inputs) - weights
        levels = [
            STATIC if at >= first_weight and at not in graph.updates else PER_CALL for at in range(len(graph.inputs))
        ]
        constant = [tensor for tensor, level in zip(graph.inputs, levels, strict=True) if level == STATIC]
        self.graph = graph = ir.simplify(unfold_small_convolutions(graph, constant, target.costs))
        inputs = [_whole(tensor, level) for tensor, level in zip(graph.inputs, levels, strict=True)]
        outputs = [_whole(tensor, PER_CALL) for tensor in graph.outputs]
        edge = len(outputs) if forward_outputs is None else forward_outputs
        parts = GraphLowering(lowering, graph, inputs)
        parts.run(graph.outputs[:edge], outputs[:edge])
        forward, lowering.blocks[PER_CALL] = lowering.blocks[PER_CALL], []
        parts.run(graph.outputs[edge:], outputs[edge:], update=False)
        prepare, backward = lowering.blocks

        self.inputs = [view.buffer for view in inputs]
        self.outputs = [view.buffer for view in outputs]
        self.constants = lowering.constants
        self.read_forward, self.read_backward = touched(forward), touched(backward)
        given = dict.fromkeys([*self.inputs, *self.outputs, *self.constants])
        later = {**self.read_forward, **self.read_backward}
        self.derived = [buffer for buffer in later if buffer.level == STATIC and buffer not in given]
        self.slots = {buffer: slot for slot, buffer in enumerate([*given, *self.derived], _SAVED_SLOT + 1)}
        places = {buffer: Operand(slot, 0) for buffer, slot in self.slots.items()}
        self.saved_bytes = 0
        for buffer in self.read_forward:
            if buffer in self.read_backward and buffer not in places:
                places[buffer] = Operand(_SAVED_SLOT, self.saved_bytes)
                self.saved_bytes += aligned(buffer.nbytes)
        self.prepare, self.forward, self.backward = (self._assemble(x, places) for x in (prepare, forward, backward))

    def _assemble(self, steps: Sequence[Work], places: dict[Buffer, Operand]) -> Assembly:
        return assemble(steps, places, _SAVED_SLOT + 1 + len(self.slots), self.target)


def _whole(tensor: Tensor, level: int) -> View:
    return View.dense(tensor.shape, tensor.dtype, level)

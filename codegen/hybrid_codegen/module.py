"""A graph lowered to passes, and which buffers the passes share."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import hybrid_ir as ir
from hybrid_codegen.arena import Ports
from hybrid_codegen.assemble import Assembly, assemble, touched
from hybrid_codegen.fingerprint import Fingerprint
from hybrid_codegen.forecast import Forecast
from hybrid_codegen.formulas import Amount, Formulas, Operation
from hybrid_codegen.image import Image, Packed, Packer, Pass, Port
from hybrid_codegen.kernel.expr import PER_CALL, STATIC, Buffer, aligned, storage_dtype
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.kernel.strips import Fuser
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower import attention, loops  # noqa: F401  (they register their rules)
from hybrid_codegen.lower.context import Lowering
from hybrid_codegen.lower.epilogues import move_into_epilogues
from hybrid_codegen.lower.graph import GraphLowering
from hybrid_codegen.lower.in_place import write_in_place
from hybrid_codegen.lower.joined_updates import join_updates
from hybrid_codegen.lower.narrow_operands import suit_operands
from hybrid_codegen.lower.steps import Work
from hybrid_codegen.lower.unfolding import unfold_small_convolutions
from hybrid_codegen.packers import Packing, plan_packing
from hybrid_codegen.plan import Operand
from hybrid_codegen.progress import Progress
from hybrid_codegen.target import Target, winograd_allowed
from hybrid_ir import Graph, Tensor

_SAVED_SLOT = 1


class Module:
    """`packings` work on the last `weights` inputs, `forward` gives the first outputs, and `backward` any others.

    Every buffer that outlives `forward` or `backward` has the same slot in both. What the one leaves for the other
    lies in one block. `expect` is told early of kernels that the passes will probably have.
    """

    def __init__(
        self,
        graph: Graph,
        target: Target,
        weights: int = 0,
        forward_outputs: int | None = None,
        progress: Progress | None = None,
        expect: Callable[[Sequence[Kernel]], None] | None = None,
    ) -> None:
        self.target = target
        self._fuser = Fuser(target)
        self.sizes = ir.sizes_of(graph)
        self._formulas = Formulas(self.sizes)
        first_weight = len(graph.inputs) - weights
        levels = [
            STATIC if at >= first_weight and at not in graph.updates else PER_CALL for at in range(len(graph.inputs))
        ]
        constant = [tensor for tensor, level in zip(graph.inputs, levels, strict=True) if level == STATIC]
        graph = suit_operands(unfold_small_convolutions(graph, constant, target.costs), constant, target)
        graph = ir.fuse_attention(ir.simplify(graph))
        self.graph = graph = move_into_epilogues(graph)
        inputs = [_whole(tensor, level) for tensor, level in zip(graph.inputs, levels, strict=True)]
        outputs = [_whole(tensor, PER_CALL) for tensor in graph.outputs]
        self._inputs = [view.buffer for view in inputs]
        self._outputs = [view.buffer for view in outputs]
        self._weights = {buffer: at for at, buffer in enumerate(self._inputs[first_weight:])}

        lowering = Lowering(target, winograd_allowed() and target.winograd, self.sizes is not None)
        edge = len(outputs) if forward_outputs is None else forward_outputs
        parts = GraphLowering(lowering, graph, inputs)

        def lower(which: slice, update: bool) -> list[Work]:
            steps = lowering.blocks[PER_CALL] = []
            forecast = Forecast(steps, lambda: [*self._outputs, *parts.still_needed()], self._fuser)

            def after_node(done: int) -> None:
                if progress:
                    progress.show("planning", done, len(graph.nodes))
                if expect and (kernels := forecast.new_kernels()):
                    expect(kernels)

            parts.run(graph.outputs[which], outputs[which], update, after_node)
            return steps

        forward = lower(slice(0, edge), update=True)
        backward = lower(slice(edge, None), update=False)
        ports, in_forward = [*self._inputs, *self._outputs], touched(forward)
        kept = {*ports, *touched(backward)}
        forward = write_in_place(join_updates(forward, kept, target), lowering.duplicates, kept, set(self._inputs))
        # It may run again, so it leaves alone what the forward pass saved.
        backward = write_in_place(backward, lowering.duplicates, [*ports, *in_forward])
        self._constants = lowering.constants
        self._formulas.require_small(tensor.shape for tensor in lowering.levels)
        for tensor in lowering.levels:
            if isinstance(tensor.node.primitive, ir.ExtentValue):
                self._formulas.of(tensor.node.primitive.extent)  # so that the runtime checks it for overflow
        self._assemble(lowering.blocks[STATIC], forward, backward)

    def _assemble(self, packing: Sequence[Work], forward: Sequence[Work], backward: Sequence[Work]) -> None:
        self._in_forward, self._in_backward = touched(forward), touched(backward)
        used = self._in_forward | self._in_backward
        given = dict.fromkeys([*self._inputs, *self._outputs, *(x for x in self._constants if x in used)])
        packed = dict.fromkeys(buffer for buffer in used if buffer.level == STATIC and buffer not in given)
        self._slots = {buffer: slot for slot, buffer in enumerate([*given, *packed], _SAVED_SLOT + 1)}
        places = {buffer: Operand(slot, 0) for buffer, slot in self._slots.items()}
        formulas = self._formulas
        self._saved_bytes: Amount = 0
        for buffer in self._in_forward:
            if buffer in self._in_backward and buffer not in places:
                places[buffer] = Operand(_SAVED_SLOT, self._saved_bytes)
                self._saved_bytes = formulas.apply(
                    Operation.ADD, self._saved_bytes, formulas.of(aligned(buffer.nbytes))
                )
        contents = {buffer: constant.content for buffer, constant in self._constants.items()}
        self.packings = plan_packing(packing, self._weights, contents, packed, self.target)
        slots = _SAVED_SLOT + 1 + len(self._slots)
        ports = Ports([buffer for buffer in self._inputs if buffer not in self._weights], self._outputs)
        self.forward = assemble(forward, places, slots, self._fuser, formulas, ports)
        self.backward = assemble(backward, places, slots, self._fuser, formulas)
        assemblies = [*(packing.assembly for packing in self.packings), self.forward, self.backward]
        self.kernels = {kernel.name: kernel for assembly in assemblies for kernel in assembly.kernels}

    def image(self, fingerprint: Fingerprint) -> Image:
        """`fingerprint` is that of the graph that was given."""
        slots = self._slots
        constants = {buffer: fingerprint.constants[constant] for buffer, constant in self._constants.items()}
        # Their amounts join the formulas, so they come before the passes are encoded.
        inputs = list(map(self._port, self._inputs, self.graph.inputs))
        outputs = list(map(self._port, self._outputs, self.graph.outputs))
        return Image(
            packers=[self._packer(packing, constants, fingerprint) for packing in self.packings],
            forward=_pass(self.forward, fingerprint, self._formulas, self._inputs),
            backward=_pass(self.backward, fingerprint, self._formulas),
            inputs=inputs,
            outputs=outputs,
            constants=[(slots[buffer], number) for buffer, number in constants.items() if buffer in slots],
            saved_slot=_SAVED_SLOT,
            saved_bytes=self._saved_bytes,
            forward_slots=[slots[buffer] for buffer in self._in_forward if buffer in slots],
            backward_slots=[slots[buffer] for buffer in self._in_backward if buffer in slots],
        )

    def _port(self, buffer: Buffer, tensor: Tensor) -> Port:
        return Port(self._slots[buffer], self._formulas.of(buffer.nbytes), list(map(self._formulas.of, tensor.shape)))

    def _packer(self, packing: Packing, constants: Mapping[Buffer, int], fingerprint: Fingerprint) -> Packer:
        def positions(weights: Iterable[Buffer]) -> list[int]:
            return [self._weights[weight] for weight in weights]

        results = [
            Packed(self._slots[x], x.size, storage_dtype(x.dtype).str, recipe.digest, positions(recipe.weights))
            for x, recipe in packing.results.items()
        ]
        numbers = [constants[buffer] for buffer in packing.constants]
        work = None if packing.moves else _pass(packing.assembly, fingerprint, Formulas())
        return Packer(work, packing.moves, positions(packing.weights), numbers, results)


def _pass(assembly: Assembly, fingerprint: Fingerprint, formulas: Formulas, updated: Iterable[Buffer] = ()) -> Pass:
    callbacks = [
        (fingerprint.callbacks[call.callback], [(view.shape, view.buffer.dtype.str) for view in call.inputs])
        for call in assembly.callbacks
        if call.callback
    ]
    # Ctrl-C must not leave some inputs updated and others not.
    committed = assembly.steps_from_first_write(updated)
    names = [kernel.name for kernel in assembly.kernels]
    return Pass(assembly.plan.encode(formulas), names, callbacks, assembly.arena_bytes, committed)


def _whole(tensor: Tensor, level: int) -> View:
    return View.dense(tensor.shape, tensor.dtype, level)

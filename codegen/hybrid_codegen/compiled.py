"""Graphs as native code. The interfaces are those of `hybrid_ir.Interpreted` and `InterpretedJoint`."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import hybrid_runtime
import numpy as np

from hybrid_codegen.build import build
from hybrid_codegen.formulas import Amount
from hybrid_codegen.image import UNUSED, Port
from hybrid_codegen.loaded import Loaded, Stamps
from hybrid_codegen.plan import Frozen
from hybrid_codegen.symbols import Symbol
from hybrid_codegen.target import Target, current_target, precisions_in
from hybrid_ir import Array, DType, Graph, Joint, Tensor

if TYPE_CHECKING:  # reports need the whole compiler, which a plan from the cache does not
    from hybrid_codegen.report import KernelProfile

# Is told the nanoseconds of each step, after each run of a plan.
Observer = Callable[[Sequence[int]], None]


def _observed(call: hybrid_runtime.Call, observe: Observer) -> Any:
    def run(*arguments: Any) -> list[Array]:
        results, times = call.timed(*arguments)
        observe(times)
        return results

    return run


def _given(ports: Sequence[Port]) -> list[tuple[int, Amount]]:
    return [(port.slot, port.nbytes) for port in ports]


def _wanted(ports: Sequence[Port], tensors: Sequence[Tensor]) -> list[tuple[int, Sequence[Amount], DType]]:
    return [(port.slot, port.shape, tensor.dtype) for port, tensor in zip(ports, tensors, strict=True)]


def _positions(ports: Sequence[Port], used: Collection[int]) -> tuple[int, ...]:
    return tuple(position for position, port in enumerate(ports) if port.slot in used)


class Compiled:
    def __init__(self, graph: Graph, weights: int = 0) -> None:
        self.graph, self.weights = graph, weights
        self._target = target = current_target().for_graphs(graph)
        self._loaded = Loaded(build(graph, weights, None, target, target), target)
        image = self._loaded.image
        self.arena_bytes = image.forward.arena_bytes
        self._make_call: Callable[..., hybrid_runtime.Call] = self._loaded.link(image.forward)
        given = _given(image.inputs)
        self._inputs, self._weights = given[: len(given) - weights], given[len(given) - weights :]
        self._outputs = _wanted(image.outputs, graph.outputs)
        self._call = None if weights else self.bind([])

    def bind(self, weights: Sequence[Array], stamps: Stamps | None = None) -> hybrid_runtime.Call:
        """A function of the other inputs and the sizes. What is packed from weights with equal `stamps` is shared."""
        if [weight.nbytes for weight in weights] != [nbytes for _, nbytes in self._weights]:
            raise ValueError("the weights do not have the sizes that the graph was compiled for")
        return self._make_call(self._inputs, self._outputs, self._loaded.fixed_slots(weights, stamps))

    def __call__(self, inputs: Sequence[Array], sizes: Sequence[int] = ()) -> list[Array]:
        if self._call:
            return self._call(inputs, sizes)
        return self.bind(inputs[-self.weights :])(inputs[: -self.weights], sizes)

    def timed(self, observe: Observer) -> "Compiled":
        """A twin with the same code, whose runs are observed."""
        twin = copy.copy(self)
        twin._make_call = lambda *slots: _observed(self._make_call(*slots), observe)
        twin._call = self._call and _observed(self._call, observe)
        return twin

    def step_names(self) -> list[str]:
        from hybrid_codegen import report
        from hybrid_codegen.module import Module

        return report.step_names(Module(self.graph, self._target, self.weights).forward)

    def explain(self, view: str) -> str:
        """The graph (`ir`), what fused with what (`fusion`), or the kernels as `llvm` or `asm`."""
        from hybrid_codegen import report
        from hybrid_codegen.module import Module

        return report.explain(Module(self.graph, self._target, self.weights), view)

    def profile(
        self, inputs: Sequence[Array], repeats: int = 20, alone: bool = False, sizes: Sequence[int] = ()
    ) -> list["KernelProfile"]:
        """The median time of each step, on one thread if `alone`. `inputs` include the weights."""
        from hybrid_codegen import report
        from hybrid_codegen.module import Module

        edge = len(inputs) - self.weights
        times = self.bind(inputs[edge:]).profile(inputs[:edge], repeats, alone, sizes)
        return report.profile(Module(self.graph, self._target, self.weights).forward, times, sizes)


class CompiledJoint:
    def __init__(self, joint: Joint) -> None:
        target, graph, self._presence = current_target().for_graphs(joint.graph), joint.graph, joint.presence
        self._target = target
        loaded = Loaded(build(graph, 0, joint.outputs, target, target), target)
        image, fixed = loaded.image, loaded.fixed_slots([])
        given, wanted = _given(image.inputs), _wanted(image.outputs, graph.outputs)
        inputs, seeds = given[: joint.inputs], given[joint.inputs :]
        saved = (image.saved_slot, (image.saved_bytes,), np.dtype("uint8"))
        self._forward = loaded.link(image.forward)(inputs, [*wanted[: joint.outputs], saved], fixed)

        used = set(image.backward_slots)
        self.needed_inputs = _positions(image.inputs[: joint.inputs], used)
        self.needed_outputs = _positions(image.outputs[: joint.outputs], used)
        outputs = _given(image.outputs)[: joint.outputs]
        read = [(slot if slot in used else UNUSED, nbytes) for slot, nbytes in (*inputs, *outputs, *seeds)]
        self._backward = loaded.link(image.backward)(
            [(image.saved_slot, image.saved_bytes), *read], wanted[joint.outputs :], fixed
        )

    def timed(self, observe_forward: Observer, observe_backward: Observer) -> "CompiledJoint":
        """A twin with the same code, whose runs are observed."""
        twin = copy.copy(self)
        twin._forward = _observed(self._forward, observe_forward)
        twin._backward = _observed(self._backward, observe_backward)
        return twin

    def step_names(self, joint: Joint) -> tuple[list[str], list[str]]:
        """Of the two passes, given what they were compiled from."""
        from hybrid_codegen import report
        from hybrid_codegen.module import Module

        module = Module(joint.graph, self._target, 0, joint.outputs)
        return report.step_names(module.forward), report.step_names(module.backward)

    def forward(self, inputs: Sequence[Array], sizes: Sequence[int] = ()) -> tuple[list[Array], Any]:
        outputs = self._forward(inputs, sizes)
        return outputs, outputs.pop()

    def backward(
        self,
        saved: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        seeds: Sequence[Array | None],
        into: Sequence[Array | None] | None = None,
        sizes: Sequence[int] = (),
    ) -> list[Array | None]:
        presence = self._presence
        given = [saved, *inputs, *outputs, *presence.seeds(seeds, sizes)]
        grads = self._backward(given, sizes, None, presence.targets(into))
        return presence.gradients(grads, grads[-1])


def freeze(graph: Graph, weights: Sequence[Array], target: Target) -> Frozen:
    """Compile for any target. The weights, the graph's last inputs, are packed here, to that target's layout."""
    if any(position >= len(graph.inputs) - len(weights) for position in graph.updates):
        raise ValueError("a graph that updates its weights cannot be deployed; pass a cache as an argument")
    target, host = target.for_graphs(graph), current_target().for_graphs(graph)
    if "bfloat16" in precisions_in(graph):
        # Its transformed weights need float32, and would take up to eight times the room.
        target = replace(target, winograd=False)
    built = build(graph, len(weights), None, target, host)
    image = built.image
    if image.forward.callbacks:
        raise ValueError("a graph that calls back into Python, as a custom operator does, cannot be deployed")
    # Gaps in packed panels are zeroed, so that equal weights give equal bytes.
    fixed = Loaded(built, host).fixed_slots(weights, zeroed=True)
    used, inputs = set(image.forward_slots), image.inputs[: len(image.inputs) - len(weights)]
    return Frozen(
        image.forward.words,
        tuple((name, built.codes[Symbol(name, target)]) for name in image.forward.kernels),
        image.forward.arena_bytes,
        tuple(port.slot for port in inputs),
        tuple(port.slot for port in image.outputs),
        [port.shape for port in inputs],
        [port.shape for port in image.outputs],
        tuple((slot, array) for slot, array in fixed if slot in used),
        image.forward.committed_steps,
    )

"""Graphs as native code. The interfaces are those of `hybrid_ir.Interpreted` and `InterpretedJoint`."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hybrid_runtime
import numpy as np

from hybrid_codegen import report
from hybrid_codegen.assemble import Assembly
from hybrid_codegen.kernel.expr import Buffer
from hybrid_codegen.module import Module
from hybrid_codegen.native import Library, object_codes
from hybrid_codegen.plan import Frozen
from hybrid_codegen.target import Target, current_target
from hybrid_ir import Array, Callback, Graph, Joint, Shape, TensorType

_UNUSED = -1


def _call_back(primitive: Callback, operands: Sequence[TensorType], addresses: Sequence[int]) -> None:
    arrays = [
        np.ctypeslib.as_array((ctypes.c_uint8 * kind.nbytes).from_address(address)).view(kind.dtype).reshape(kind.shape)
        for kind, address in zip([*operands, *primitive.types], addresses, strict=True)
    ]
    # Copies, because a traceback or the function itself may keep them after the arena is gone.
    results = primitive.evaluate_all([array.copy() for array in arrays[: len(operands)]])
    for array, result in zip(arrays[len(operands) :], results, strict=True):
        array[...] = result


class _Pass:
    """One plan, loaded. It keeps nothing of the compiler's data, which is far larger than the code."""

    def __init__(self, assembly: Assembly, target: Target, updated: Iterable[Buffer] = ()) -> None:
        library = Library(assembly.kernels, target)
        callbacks = [
            functools.partial(_call_back, call.callback, [TensorType(x.shape, x.buffer.dtype) for x in call.inputs])
            for call in assembly.callbacks
            if call.callback
        ]
        # Ctrl-C must not leave some inputs updated and others not.
        committed = assembly.steps_from_first_write(updated)
        plan = hybrid_runtime.Plan(assembly.plan.encode(), library.addresses, callbacks, library, committed)
        self.call = functools.partial(hybrid_runtime.Call, plan, assembly.arena_bytes)


def _inputs(module: Module, buffers: Iterable[Buffer], read: dict[Buffer, None] | None = None) -> list[tuple[int, int]]:
    return [(module.slots[x] if read is None or x in read else _UNUSED, x.nbytes) for x in buffers]


def _outputs(module: Module) -> list[tuple[int, Shape, Any]]:
    pairs = zip(module.outputs, module.graph.outputs, strict=True)
    return [(module.slots[buffer], tensor.shape, tensor.dtype) for buffer, tensor in pairs]


class _Preparation:
    """Runs the pass that packs weights, and lists all that the other passes read besides their own inputs."""

    def __init__(self, module: Module, weights: int, target: Target) -> None:
        self._weights = _inputs(module, module.inputs[len(module.inputs) - weights :])
        self._constants = [(module.slots[x], hybrid_runtime.copy(array)) for x, array in module.constants.items()]
        self._derived = [(module.slots[x], (x.size,), x.dtype) for x in module.derived]
        self._call = _Pass(module.prepare, target).call(self._weights, self._derived, self._constants)

    def __call__(self, weights: Sequence[Array], zeroed: bool = False) -> list[tuple[int, Array]]:
        into = [np.zeros(shape, dtype) for _, shape, dtype in self._derived] if zeroed else None
        arrays = [*weights, *self._call(weights, None, into)]
        slots = [slot for slot, _ in self._weights] + [slot for slot, _, _ in self._derived]
        return [*self._constants, *zip(slots, arrays, strict=True)]


class Compiled:
    def __init__(self, graph: Graph, weights: int = 0) -> None:
        self.graph, self.weights = graph, weights
        self._target = current_target()
        module = Module(graph, self._target, weights)
        self.arena_bytes = module.forward.arena_bytes
        self._prepare = _Preparation(module, weights, self._target)
        inputs = _inputs(module, module.inputs[: len(module.inputs) - weights])
        forward = _Pass(module.forward, self._target, module.inputs)
        self._new_call = functools.partial(forward.call, inputs, _outputs(module))
        self._call = None if weights else self.bind([])

    def bind(self, weights: Sequence[Array]) -> Callable[[Sequence[Array]], list[Array]]:
        return self._new_call(self._prepare(weights))

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._call:
            return self._call(inputs)
        return self.bind(inputs[-self.weights :])(inputs[: -self.weights])

    def explain(self, view: str) -> str:
        """The graph (`ir`), what fused with what (`fusion`), or the kernels as `llvm` or `asm`."""
        return report.explain(Module(self.graph, self._target, self.weights), view)

    def profile(self, inputs: Sequence[Array], repeats: int = 20) -> list[report.KernelProfile]:
        """The median time of each step. `inputs` include the weights."""
        edge = len(inputs) - self.weights
        seconds = self._new_call(self._prepare(inputs[edge:])).profile(inputs[:edge], repeats)
        return report.profile(Module(self.graph, self._target, self.weights).forward, seconds)


class CompiledJoint:
    def __init__(self, joint: Joint) -> None:
        target, self._presence = current_target(), joint.presence
        module = Module(joint.graph, target, forward_outputs=joint.outputs)
        bound = _Preparation(module, 0, target)([])
        inputs, seeds = module.inputs[: joint.inputs], module.inputs[joint.inputs :]
        outputs, results, read = module.outputs[: joint.outputs], _outputs(module), module.read_backward
        self.needed_inputs = tuple(position for position, buffer in enumerate(inputs) if buffer in read)
        self.needed_outputs = tuple(position for position, buffer in enumerate(outputs) if buffer in read)
        saved = (module.saved_slot, (module.saved_bytes,), np.dtype("uint8"))
        self._forward = _Pass(module.forward, target, inputs).call(
            _inputs(module, inputs), [*results[: joint.outputs], saved], bound
        )
        given = [(module.saved_slot, module.saved_bytes), *_inputs(module, [*inputs, *outputs, *seeds], read)]
        self._backward = _Pass(module.backward, target).call(given, results[joint.outputs :], bound)

    def forward(self, inputs: Sequence[Array]) -> tuple[list[Array], Any]:
        outputs = self._forward(inputs)
        return outputs, outputs.pop()

    def backward(
        self,
        saved: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        seeds: Sequence[Array | None],
        into: Sequence[Array | None] | None = None,
    ) -> list[Array | None]:
        presence = self._presence
        grads = self._backward([saved, *inputs, *outputs, *presence.seeds(seeds)], None, presence.targets(into))
        return presence.gradients(grads, grads[-1])


def freeze(graph: Graph, weights: Sequence[Array], target: Target) -> Frozen:
    """Compile for any target. The weights, the graph's last inputs, are packed here, to that target's layout."""
    if graph.updates:
        raise ValueError("a graph that updates its inputs cannot be deployed")
    module = Module(graph, target, len(weights))
    if module.forward.callbacks:
        raise ValueError("a graph that calls back into Python, as a custom operator does, cannot be deployed")
    # Gaps in packed panels are zeroed, so that equal weights give equal bytes.
    bound = _Preparation(module, len(weights), current_target())(weights, zeroed=True)
    used = {module.slots[buffer] for buffer in module.read_forward if buffer in module.slots}
    kernels = module.forward.kernels
    return Frozen(
        module.forward.plan,
        tuple(zip((kernel.name for kernel in kernels), object_codes(kernels, target), strict=True)),
        module.forward.arena_bytes,
        tuple(module.slots[buffer] for buffer in module.inputs[: len(module.inputs) - len(weights)]),
        tuple(module.slots[buffer] for buffer in module.outputs),
        tuple((slot, array) for slot, array in bound if slot in used),
    )

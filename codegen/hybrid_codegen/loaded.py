"""A build in this process: its passes as calls, and the packed weights, which all builds share."""

import ctypes
import functools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import hybrid_runtime
import numpy as np

from hybrid_codegen.build import Build
from hybrid_codegen.image import Packed, Packer, Pass
from hybrid_codegen.native import Library
from hybrid_codegen.target import Target
from hybrid_ir import Array, Callback, Shape, TensorType

# For each weight, a value that stands for its present content, or None if that may change unnoticed.
Stamps = Sequence[Hashable | None]

# By recipe and stamps. An array lives as long as some call is bound to it.
_packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


class Loaded:
    """It keeps nothing of the compiler's data, which is far larger than the code."""

    def __init__(self, build: Build, host: Target) -> None:
        self.image = build.image
        self._callbacks = build.callbacks
        self._library = Library(
            {symbol.name: code for symbol, code in build.codes.items() if symbol.target == host}, host
        )
        numbers = {number for _, number in self.image.constants}
        numbers.update(number for packer in self.image.packers for number in packer.constants)
        self._constants = {number: hybrid_runtime.copy(build.constants[number].evaluate()) for number in numbers}

    def link(self, work: Pass) -> "functools.partial[hybrid_runtime.Call]":
        """A maker of calls, which takes what fills the slots."""
        addresses = [self._library.addresses[name] for name in work.kernels]
        callbacks = [functools.partial(_call_back, self._callbacks[at], types) for at, types in work.callbacks]
        plan = hybrid_runtime.Plan(work.words, addresses, callbacks, self._library, work.committed_steps)
        return functools.partial(hybrid_runtime.Call, plan, work.arena_bytes)

    def fixed_slots(
        self, weights: Sequence[Array], stamps: Stamps | None = None, zeroed: bool = False
    ) -> list[tuple[int, Array]]:
        """All that stays the same from call to call: constants, the weights, and what is packed from them.

        `zeroed` packs afresh, and clears the gaps in panels.
        """
        image = self.image
        slots = [(slot, self._constants[number]) for slot, number in image.constants]
        ports = image.inputs[len(image.inputs) - len(weights) :]
        slots += [(port.slot, weight) for port, weight in zip(ports, weights, strict=True)]
        for packer in image.packers:
            keys = [None if zeroed else _key(result, stamps) for result in packer.results]
            arrays = [None if key is None else _packed.get(key) for key in keys]
            fresh = self._pack(packer, weights, zeroed) if any(array is None for array in arrays) else []
            for at, (result, key, array) in enumerate(zip(packer.results, keys, arrays, strict=True)):
                if array is None:
                    array = fresh[at] if key is None else _packed.setdefault(key, fresh[at])
                slots.append((result.slot, array))
        return slots

    def _pack(self, packer: Packer, weights: Sequence[Array], zeroed: bool) -> list[Array]:
        given = [*(weights[at] for at in packer.weights), *(self._constants[at] for at in packer.constants)]
        results = [(slot, (x.size,), x.dtype) for slot, x in enumerate(packer.results, 1 + len(given))]
        into = [np.zeros(x.size, x.dtype) for x in packer.results] if zeroed else None
        if packer.work is None:
            (source,), (result,) = given, packer.results
            (target,) = into or [hybrid_runtime.empty((result.size,), np.dtype(result.dtype))]
            for move in packer.moves:
                taken = _block(source.view(target.dtype), move.shape, move.source_start, move.source_strides)
                _block(target, move.shape, move.target_start, move.target_strides)[...] = taken
            return [target]
        return self.link(packer.work)([], results, list(enumerate(given, 1)))([], (), None, into)


def _block(array: Array, shape: Shape, start: int, strides: Sequence[int]) -> Array:
    size = array.itemsize
    return np.ndarray(shape, array.dtype, array, start * size, [stride * size for stride in strides])


def _key(result: Packed, stamps: Stamps | None) -> Hashable | None:
    used = [stamps[at] if stamps else None for at in result.weights]
    return None if None in used else (result.recipe, *used)


def _call_back(primitive: Callback, operands: Sequence[tuple[Shape, Any]], addresses: Sequence[int]) -> None:
    types = [*(TensorType(shape, np.dtype(dtype)) for shape, dtype in operands), *primitive.types]
    arrays = [
        np.ctypeslib.as_array((ctypes.c_uint8 * kind.nbytes).from_address(address)).view(kind.dtype).reshape(kind.shape)
        for kind, address in zip(types, addresses, strict=True)
    ]
    # Copies, because a traceback or the function itself may keep them after the arena is gone.
    results = primitive.evaluate_all([array.copy() for array in arrays[: len(operands)]])
    for array, result in zip(arrays[len(operands) :], results, strict=True):
        array[...] = result

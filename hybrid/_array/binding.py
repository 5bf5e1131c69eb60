"""An executor with its weights packed, for as long as none of them is written."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from hybrid._array.base import NDArrayBase
from hybrid_ir import Array

Run = Callable[..., list[Array]]  # of the other inputs and, if there are any, the values of the sizes


class Binding:
    """A write to any weight sets `run` to None, which also lets go of the packed arrays.

    So a call checks one field however many weights there are, and a program that is not called again holds no old copy.
    """

    def __init__(self) -> None:
        self.run: Run | None = None
        self._expired = False
        self._executor: Any = None
        self._values: list[Array] = []

    def expire(self) -> None:
        self._expired = True
        self.run = None

    def serves(self, executor: Any, weights: Sequence[NDArrayBase]) -> bool:
        values = (weight._data for weight in weights)
        return executor is self._executor and all(map(operator.is_, self._values, values))

    @staticmethod
    def of(executor: Any, weights: Sequence[NDArrayBase]) -> tuple["Binding", Run]:
        """The function is good for one call even if the binding has expired already, as that of lent memory has."""
        binding = Binding()
        binding._executor, binding._values = executor, [weight._data for weight in weights]
        versions = [weight._storage.watch(binding) for weight in weights]
        # Views share a storage, so the address tells them apart.
        stamps = [version and (version, x.ctypes.data) for version, x in zip(versions, binding._values, strict=True)]
        binding.run = run = executor.bind(binding._values, stamps)
        if binding._expired:
            binding.run = None
        return binding, run

"""Showing a callback the values inside a compiled graph, by making each of them an output."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._graph.watching import as_outputs, watched
from hybrid._jit import nesting
from hybrid._jit.cache import FlatCall
from hybrid._jit.recording import Recording


def _has_numpy(pattern: nesting.Pattern) -> bool:
    return pattern == nesting.NUMPY or any(map(_has_numpy, nesting.parts_of(pattern)))


class OpHook(NamedTuple):
    callback: Callable[..., object]
    with_inputs: bool

    def widen(self, recording: Recording) -> Recording:
        """The same graph, with the watched values after its outputs."""
        widened = copy.copy(recording)
        widened.heads = recording.heads + as_outputs(watched(recording.heads, self.with_inputs))
        return widened

    def report(self, recording: Recording, run: FlatCall) -> FlatCall:
        """From `run`, which computes the widened graph, a function that gives the outputs of `recording` alone."""
        count = len(recording.heads)
        labels = [(value.name, value.operator) for value in watched(recording.heads, self.with_inputs)]
        is_numpy = _has_numpy(recording.signature.pattern)

        def reporting(inputs: Sequence[NDArray], sizes: Sequence[int]) -> list[NDArray]:
            outputs = run(inputs, sizes)
            with modes.Scope(False, None):
                for label, array in zip(labels, outputs[count:], strict=True):
                    self.callback(*label, (array.as_np_ndarray() if is_numpy else array).detach())
            return outputs[:count]

        return reporting

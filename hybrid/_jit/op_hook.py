"""Showing a callback the values inside a compiled graph, by making each of them an output."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created
from hybrid._graph.spelling import output_name
from hybrid._jit import nesting
from hybrid._jit.cache import FlatCall
from hybrid._jit.recording import Recording
from hybrid._ops import OPERATORS


def _has_numpy(pattern: nesting.Pattern) -> bool:
    return pattern == nesting.NUMPY or any(map(_has_numpy, nesting.parts_of(pattern)))


class OpHook(NamedTuple):
    callback: Callable[..., object]
    with_inputs: bool

    def _watched(self, recording: Recording) -> Iterator[tuple[str, str, NodeEntry]]:
        for node in as_created(recording.heads):
            if node.op is None:
                continue
            names = node.op.input_names(node.attrs)
            for at, entry in enumerate(node.inputs if self.with_inputs else ()):
                argument = names[at] if len(names) == len(node.inputs) else f"input{at}"
                yield f"{node.name}_{argument}", node.op.name, entry
            for entry in node.outputs:
                yield output_name(entry), node.op.name, entry

    def widen(self, recording: Recording) -> Recording:
        """The same graph, with the watched values after its outputs."""
        widened, stop = copy.copy(recording), OPERATORS["BlockGrad"]
        # They never get a gradient, so the backward pass need not provide for one.
        extra = [NodeEntry(SymbolNode(stop, name, [entry])) for name, _, entry in self._watched(recording)]
        widened.heads = recording.heads + extra
        return widened

    def report(self, recording: Recording, run: FlatCall) -> FlatCall:
        """From `run`, which computes the widened graph, a function that gives the outputs of `recording` alone."""
        count, labels = len(recording.heads), [(name, operator) for name, operator, _ in self._watched(recording)]
        is_numpy = _has_numpy(recording.signature.pattern)

        def reporting(inputs: Sequence[NDArray], sizes: Sequence[int]) -> list[NDArray]:
            outputs = run(inputs, sizes)
            with modes.Scope(False, None):
                for label, array in zip(labels, outputs[count:], strict=True):
                    self.callback(*label, (array.as_np_ndarray() if is_numpy else array).detach())
            return outputs[:count]

        return reporting

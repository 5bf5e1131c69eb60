"""Measuring a compiled graph, by giving it further outputs: the ranges of its layers' inputs, or the layers' errors."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError, printable
from hybrid._graph.nodes import NodeEntry, SymbolNode, rebuild, variables
from hybrid._jit.cache import FlatCall
from hybrid._jit.owners import Weight
from hybrid._jit.recording import Recording
from hybrid._ops import Operator, formulas
from hybrid._precision.layers import Layers, Reading, owner_of, readings
from hybrid._precision.observed import Observed
from hybrid_ir import Array, Tensor

# A node that measures, and the function that takes its outputs after each call.
Gauge = tuple[SymbolNode, Callable[..., None]]
_ROWS_OF_A_BATCH = 2048
# A prime, so that its multiples visit every row once, in no pattern that an image or a batch has.
_SCATTER = 2_654_435_761


def _observation(data: Tensor, *, axis: int | None) -> list[Tensor]:
    """The least and the greatest of each channel, a sample of the rows, and the counts of rows and of samples."""
    data = formulas.rows(data, 1) if axis is None else data
    data = (data if data.ndim > 1 else data[None]).moveaxis(axis or -1, -1).astype("float32")
    rows, others = formulas.rows(data, -1), range(data.ndim - 1)
    count = ir.constant(rows.shape[0], "int64")
    places = ir.iota(ir.smaller(rows.shape[0], _ROWS_OF_A_BATCH)).astype("int64") * _SCATTER % ir.maximum(count, 1)
    return [data.min(others), data.max(others), ir.take(rows, places, 0), count, ir.constant(data.shape[0], "int64")]


def _squared_error(exact: Tensor, narrow: Tensor) -> list[Tensor]:
    exact, narrow = exact.astype("float32"), narrow.astype("float32")
    return [((narrow - exact) * (narrow - exact)).sum(), (exact * exact).sum()]


# No file holds these, so they are not registered.
_OBSERVATION = Operator("observation", _observation, outputs=5)
_SQUARED_ERROR = Operator("squared_error", _squared_error, outputs=2)


class Probe:
    """Takes the place of a block's `OpHook`."""

    def __init__(self) -> None:
        self._latest: list[Gauge] = []

    def _readings(self, heads: Sequence[NodeEntry]) -> list[Reading]:
        """Those to measure, of a new graph."""
        raise NotImplementedError

    def _gauges(self, reading: Reading, layer: SymbolNode) -> Iterator[Gauge]:
        """`layer` is a copy of the reading's node."""
        raise NotImplementedError

    def widen(self, recording: Recording) -> Recording:
        by_node = defaultdict(list)
        for reading in self._readings(recording.heads):
            by_node[reading.node].append(reading)
        gauges: list[Gauge] = []

        # Nodes run in the order of their making. In a copy, each gauge follows its layer, and keeps no value waiting.
        def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
            twin = node.copy(inputs) if node.op else node
            gauges.extend(gauge for reading in by_node.get(node, ()) for gauge in self._gauges(reading, twin))
            return twin.outputs

        widened = copy.copy(recording)
        widened.heads = rebuild(recording.heads, replace) + [x for node, _ in gauges for x in node.outputs]
        owners = {node: weight for node in variables(widened.heads) if (weight := owner_of(node))}
        widened.parameters, self._latest = recording.parameters | owners, gauges
        return widened

    def report(self, recording: Recording, run: FlatCall) -> FlatCall:
        """`run` computes what `widen` gave last."""
        count, takers = len(recording.heads), [(node.width, take) for node, take in self._latest]
        self._latest = []  # which refer to this probe, and would keep its samples until a collection

        def measuring(inputs: Sequence[NDArray], sizes: Sequence[int]) -> list[NDArray]:
            outputs = run(inputs, sizes)
            measured = (output._data for output in outputs[count:])
            for width, take in takers:
                take(*(next(measured) for _ in range(width)))
            return outputs[:count]

        return measuring


class InputProbe(Probe):
    """Adds to `layers` what it meets, and observes the inputs of the weights that it `measures`."""

    def __init__(self, layers: Layers, measures: Callable[[Weight], bool]) -> None:
        super().__init__()
        self._layers, self._measures = layers, measures
        # By the weights that read a tensor, and the number of its channels.
        self.inputs: dict[tuple[frozenset[Weight], int], Observed] = {}
        self.unscalable: set[Weight] = set()  # those with an input whose channels cannot be given scales
        self._waiting: dict[Hashable, set[Weight]] = {}

    def _readings(self, heads: Sequence[NodeEntry]) -> list[Reading]:
        found = [reading for reading in self._layers.add(heads) if self._measures(reading.weight)]
        self.unscalable.update(x.weight for x in found if x.data is None and x.kind != "table")
        found = [reading for reading in found if reading.data is not None]
        for reading in found:
            self._waiting.setdefault(_tensor_of(reading), set()).add(reading.weight)
        return found

    def _gauges(self, reading: Reading, layer: SymbolNode) -> Iterator[Gauge]:
        if reading.data is not None and (readers := self._waiting.pop(_tensor_of(reading), None)):
            node = SymbolNode(_OBSERVATION, layer.name, [layer.inputs[reading.data]], {"axis": reading.data_axis})
            yield node, functools.partial(self._take, frozenset(readers), reading.weight.name)

    def _take(
        self, readers: frozenset[Weight], name: str, low: Array, high: Array, rows: Array, *counts: Array
    ) -> None:
        if not rows.size:
            return
        if not np.isfinite([low, high]).all():
            raise MXNetError(f"the input of the layer of {printable(name)} holds NaN or infinity, so it has no range")
        if (readers, low.size) not in self.inputs:
            self.inputs[readers, low.size] = Observed(low.size)
        self.inputs[readers, low.size].add(low, high, rows, *(int(count[0]) for count in counts))


def _tensor_of(reading: Reading) -> Hashable:
    return reading.node.inputs[reading.data or 0], reading.data_axis, reading.kind


class ErrorProbe(Probe):
    """Runs each layer again, on the same float32 input, with each of the `values` that may replace its weight."""

    def __init__(self, values: Mapping[Weight, Sequence[NodeEntry]]) -> None:
        super().__init__()
        self._values = values
        # For a weight and the number of a value: the sums of the squares of the errors, and of the exact results.
        self.squares: dict[tuple[Weight, int], Array] = {}

    def _readings(self, heads: Sequence[NodeEntry]) -> list[Reading]:
        # A node that updates state cannot run twice.
        return [reading for reading in readings(heads) if not reading.node.state_positions]

    def _gauges(self, reading: Reading, layer: SymbolNode) -> Iterator[Gauge]:
        is_in_body = not (layer.op and layer.op.weight_uses)
        for number, value in enumerate(self._values.get(reading.weight, ())):
            inputs = list(layer.inputs)
            inputs[reading.position] = _with_value(inputs[reading.position], reading.weight, value)
            node = SymbolNode(_SQUARED_ERROR, layer.name, map(NodeEntry, (layer, layer.copy(inputs))))
            yield node, functools.partial(self._take, (reading.weight, number), is_in_body)

    def _take(self, key: tuple[Weight, int], is_in_body: bool, *sums: Array) -> None:
        if is_in_body and not sums[0].any():
            return  # its branch was not taken
        self.squares[key] = self.squares.get(key, 0) + np.concatenate(sums, dtype="float64")


def _with_value(entry: NodeEntry, weight: Weight, value: NodeEntry) -> NodeEntry:
    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op:
            return node.copy(inputs).outputs
        return [value] if owner_of(node) is weight else node.outputs

    return rebuild([entry], replace)[0]

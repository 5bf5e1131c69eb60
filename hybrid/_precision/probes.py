"""Measuring a compiled graph, by giving it further outputs: the ranges of its layers' inputs, or the layers' errors."""

import copy
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError, printable
from hybrid._graph.nodes import NodeEntry, SymbolNode, rebuild, variables
from hybrid._jit.cache import FlatCall
from hybrid._jit.owners import Weight
from hybrid._jit.recording import Recording
from hybrid._ops import Operator, formulas
from hybrid._precision.input_scales import Ranges
from hybrid._precision.layers import Layers, Reading, owner_of, readings
from hybrid_ir import Array, Tensor

# A node that measures, and the function that takes its outputs after each call.
Gauge = tuple[SymbolNode, Callable[..., None]]


def _channel_ranges(data: Tensor, *, axis: int | None) -> list[Tensor]:
    """The fields of `Ranges`."""
    data = formulas.rows(data, 1) if axis is None else data
    data = (data if data.ndim > 1 else data[None]).moveaxis(axis or -1, -1).astype("float32")
    others = range(data.ndim - 1)
    counts = math.prod(data.shape[:-1]), data.shape[0]
    extremes = [data.min(others), data.max(others)]
    return [*extremes, (data * data).sum(others), *(ir.constant(count, "int64") for count in counts)]


def _squared_error(exact: Tensor, narrow: Tensor) -> list[Tensor]:
    exact, narrow = exact.astype("float32"), narrow.astype("float32")
    return [((narrow - exact) * (narrow - exact)).sum(), (exact * exact).sum()]


# No file holds these, so they are not registered.
_CHANNEL_RANGES = Operator("channel_ranges", _channel_ranges, outputs=len(Ranges._fields))
_SQUARED_ERROR = Operator("squared_error", _squared_error, outputs=2)


class Probe:
    """Takes the place of a block's `OpHook`."""

    def __init__(self) -> None:
        self._latest: list[Gauge] = []

    def _readings(self, heads: Sequence[NodeEntry]) -> list[Reading]:
        return readings(heads)

    def _gauges(self, found: Sequence[Reading], layer: SymbolNode, kept: dict[object, Gauge]) -> None:
        """Add to `kept` what measures `layer`, which is a copy of the node of these readings."""
        raise NotImplementedError

    def widen(self, recording: Recording) -> Recording:
        by_node = defaultdict(list)
        for reading in self._readings(recording.heads):
            by_node[reading.node].append(reading)
        gauges: dict[object, Gauge] = {}

        # Nodes run in the order of their making. In a copy, each gauge follows its layer, and keeps no value waiting.
        def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
            twin = node.copy(inputs) if node.op else node
            if node in by_node:
                self._gauges(by_node[node], twin, gauges)
            return twin.outputs

        widened = copy.copy(recording)
        widened.heads = rebuild(recording.heads, replace) + [x for node, _ in gauges.values() for x in node.outputs]
        owners = {node: weight for node in variables(widened.heads) if (weight := owner_of(node))}
        widened.parameters, self._latest = recording.parameters | owners, list(gauges.values())
        return widened

    def report(self, recording: Recording, run: FlatCall) -> FlatCall:
        """`run` computes what `widen` gave last."""
        count, takers = len(recording.heads), [(node.width, take) for node, take in self._latest]

        def measuring(inputs: Sequence[NDArray], sizes: Sequence[int]) -> list[NDArray]:
            outputs = run(inputs, sizes)
            measured = (output.asnumpy() for output in outputs[count:])
            for width, take in takers:
                take(*(next(measured) for _ in range(width)))
            return outputs[:count]

        return measuring


class RangeProbe(Probe):
    """Adds to `layers` what it meets. If it `measures`, it also finds the range of each channel of their inputs."""

    def __init__(self, layers: Layers, measures: Callable[[Weight], bool]) -> None:
        super().__init__()
        self._layers, self._measures = layers, measures
        self.ranges: dict[Weight, Ranges] = {}
        # The sets of weights that read one tensor, and those whose inputs cannot be given scales.
        self.siblings: list[set[Weight]] = []
        self.unscalable: set[Weight] = set()

    def _readings(self, heads: Sequence[NodeEntry]) -> list[Reading]:
        return [reading for reading in self._layers.add(heads) if self._measures(reading.weight)]

    def _gauges(self, found: Sequence[Reading], layer: SymbolNode, kept: dict[object, Gauge]) -> None:
        for reading in found:
            if reading.data is None:
                self.unscalable.add(reading.weight)
                continue
            data = layer.inputs[reading.data]
            if (key := (data, reading.data_axis, reading.kind)) not in kept:
                self.siblings.append(readers := set())
                node = SymbolNode(_CHANNEL_RANGES, f"{layer.name}_ranges", [data], {"axis": reading.data_axis})
                kept[key] = node, functools.partial(self._take, readers)
            taker = kept[key][1]
            assert isinstance(taker, functools.partial)
            taker.args[0].add(reading.weight)

    def _take(self, readers: Collection[Weight], low: Array, high: Array, squares: Array, *counts: Array) -> None:
        seen = Ranges(low, high, squares.astype("float64"), *(int(count[0]) for count in counts))
        for weight in readers if seen.count else ():
            if not np.isfinite(squares).all():
                raise MXNetError(
                    f"the input of the layer {printable(weight.name)} holds NaN, or infinite or huge numbers"
                )
            old = self.ranges.get(weight)
            if old and old.low.shape != low.shape:
                self.unscalable.add(weight)
            else:
                self.ranges[weight] = old.joined(seen) if old else seen


class ErrorProbe(Probe):
    """Runs each layer again, on the same float32 input, with each of the `values` that may replace its weight."""

    def __init__(self, values: Mapping[Weight, Sequence[NodeEntry]]) -> None:
        super().__init__()
        self._values = values
        # For a weight and the number of a value: the sums of the squares of the errors, and of the exact results.
        self.squares: dict[tuple[Weight, int], Array] = {}

    def _gauges(self, found: Sequence[Reading], layer: SymbolNode, kept: dict[object, Gauge]) -> None:
        if layer.state_positions:
            return  # running it again would write twice
        for reading in found:
            for number, value in enumerate(self._values.get(reading.weight, ())):
                inputs = list(layer.inputs)
                inputs[reading.position] = _with_value(inputs[reading.position], reading.weight, value)
                node = SymbolNode(_SQUARED_ERROR, f"{layer.name}_error", map(NodeEntry, (layer, layer.copy(inputs))))
                kept[node] = node, functools.partial(self._take, (reading.weight, number))

    def _take(self, key: tuple[Weight, int], *sums: Array) -> None:
        self.squares[key] = self.squares.get(key, 0) + np.concatenate(sums, dtype="float64")


def _with_value(entry: NodeEntry, weight: Weight, value: NodeEntry) -> NodeEntry:
    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op:
            return node.copy(inputs).outputs
        return [value] if owner_of(node) is weight else node.outputs

    return rebuild([entry], replace)[0]

"""A symbol's executors for one set of input shapes: one for each context, with its share of the batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hybrid import ndarray
from hybrid._graph.nodes import SymbolNode, depth_first
from hybrid.base import MXNetError
from hybrid.executor import Executor
from hybrid.io import DataBatch, DataDesc
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Shape


def described(shapes: Iterable[Any] | None) -> list[DataDesc]:
    return [item if isinstance(item, DataDesc) else DataDesc(item[0], tuple(item[1])) for item in shapes or ()]


def bound_to(executor: Executor, names: Iterable[str]) -> list[DataDesc]:
    return [DataDesc(name, executor.arg_dict[name].shape, executor.arg_dict[name].dtype) for name in names]


def batch_axis(description: DataDesc) -> int:
    """-1 for an input that every context gets whole."""
    axis = DataDesc.get_batch_axis(description.layout)
    return axis if axis < len(description.shape) else -1


def _taken_as_ones(node: SymbolNode) -> list[str]:
    if not (node.op and node.op.taken_as_ones):
        return []
    inputs = dict(zip(node.op.input_names(node.attrs), node.inputs, strict=False))
    return [inputs[name].node.name for name in node.op.taken_as_ones({**node.op.defaults, **node.attrs})]


class Shares(NamedTuple):
    """The samples of a batch that each context takes."""

    size: int
    parts: list[slice]

    @classmethod
    def of(cls, inputs: Sequence[DataDesc], loads: Sequence[float]) -> Shares:
        sizes = {x.name: x.shape[batch_axis(x)] for x in inputs if batch_axis(x) >= 0}
        size = next(iter(sizes.values()), 1)
        if len(loads) == 1:
            return cls(size, [slice(0, size)])
        if len(set(sizes.values())) != 1:
            raise MXNetError(f"several contexts need inputs of one batch size, but the sizes are {sizes}")
        return cls.of_size(size, loads)

    @classmethod
    def of_size(cls, size: int, loads: Sequence[float]) -> Shares:
        """The last context takes what rounding has left."""
        ends = [min(end, size) for end in itertools.accumulate(round(load * size / sum(loads)) for load in loads)]
        parts = list(map(slice, [0, *ends[:-1]], [*ends[:-1], size]))
        if any(part.start >= part.stop for part in parts):
            raise ValueError(f"a batch of {size} is too small to give each of {len(loads)} contexts its share")
        return cls(size, parts)

    def shape(self, description: DataDesc, at: int) -> Shape:
        shape, axis, part = tuple(description.shape), batch_axis(description), self.parts[at]
        if len(self.parts) == 1 or axis < 0:
            return shape
        return (*shape[:axis], part.stop - part.start, *shape[axis + 1 :])

    def cut(self, array: Any, axis: int, at: int) -> Any:
        return array if len(self.parts) == 1 or axis < 0 else array[(*[slice(None)] * axis, self.parts[at])]


class ExecutorGroup:
    def __init__(self, executors: list[Executor], data: list[DataDesc], labels: list[DataDesc], shares: Shares) -> None:
        self.executors, self.data, self.labels, self.shares = executors, data, labels, shares
        symbol = executors[0]._symbol
        self._output_names = symbol.list_outputs()
        layouts = (head.node.annotations.get("__layout__") for head in symbol._heads)
        self._output_axes = list(map(DataDesc.get_batch_axis, layouts))
        ones = {name for node in depth_first(symbol._heads) for name in _taken_as_ones(node)}
        self._ones = [x.arg_dict[name] for x in executors for name in ones & x._requests.keys()]

    @property
    def key(self) -> tuple[Shape, ...]:
        return tuple(tuple(description.shape) for description in self.data)

    def fits(self, batch: Any) -> bool:
        """Whether it is a plain batch of just the bound shapes, as nearly all are."""
        if type(batch) is not DataBatch or batch.provide_data or batch.provide_label:
            return False
        shapes = [[x.shape for x in arrays or ()] for arrays in (batch.data, batch.label, self.data, self.labels)]
        return shapes[:2] == shapes[2:]

    def inputs(self, batch: Any) -> list[dict[str, Any]]:
        """What each executor gets of a batch, or of a list with a batch for each."""
        if isinstance(batch, list):
            return [{x.name: array for x, array in self._paired(part)} for part in batch]
        pairs, cut = self._paired(batch), self.shares.cut
        return [{x.name: cut(array, batch_axis(x), at) for x, array in pairs} for at in range(len(self.executors))]

    def _paired(self, batch: Any) -> list[tuple[DataDesc, Any]]:
        labels = zip(self.labels, getattr(batch, "label", None) or (), strict=False)
        arguments = self.executors[0].arg_dict
        return [*zip(self.data, batch.data, strict=True), *(pair for pair in labels if pair[0].name in arguments)]

    def forward(self, batch: Any, training: bool) -> None:
        if training:
            self.write_ones()
        for executor, arrays in zip(self.executors, self.inputs(batch), strict=True):
            executor.forward(training, **arrays)

    def write_ones(self) -> None:
        """Make true what the graph assumes of a weight that is trained, as MXNet does, so that checkpoints agree."""
        for array in self._ones:
            array[...] = 1

    def backward(self, out_grads: Any) -> None:
        if isinstance(out_grads, NDArray):
            out_grads = [out_grads]
        for at, executor in enumerate(self.executors):
            axes = itertools.chain(self._output_axes, itertools.repeat(-1))  # the executor refuses too many
            executor.backward([self.shares.cut(grad, next(axes), at) for grad in out_grads or ()])

    def outputs(self, merges: bool) -> list[Any]:
        return _gathered([executor.outputs for executor in self.executors], self._output_axes, merges)

    def output_shapes(self) -> list[tuple[str, Shape]]:
        return [(name, output.shape) for name, output in zip(self._output_names, self.outputs(True), strict=True)]

    def input_grads(self, names: Sequence[str], merges: bool) -> list[Any]:
        axes = {description.name: batch_axis(description) for description in self.data}
        grads = [[executor.grad_dict[name] for name in names] for executor in self.executors]
        return _gathered(grads, [axes[name] for name in names], merges)

    def states(self, names: Sequence[str], merges: bool) -> list[Any]:
        arrays = [[executor.arg_dict[name] for name in names] for executor in self.executors]
        return _gathered(arrays, [0] * len(names), merges)

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool, names: Sequence[str]) -> None:
        """`names` are for labels that were not bound."""
        for at, executor in enumerate(self.executors):
            own = (labels[at] if pre_sliced else labels) or ()
            descriptions = self.labels
            if len(descriptions) != len(own):
                known = names if len(names) == len(own) else map(str, range(len(own)))
                descriptions = [DataDesc(name, label.shape) for name, label in zip(known, own, strict=True)]
            named = {
                x.name: label if pre_sliced else self.shares.cut(label, batch_axis(x), at)
                for x, label in zip(descriptions, own, strict=True)
            }
            eval_metric.update_dict(named, dict(zip(self._output_names, executor.outputs, strict=True)))


def _gathered(by_context: Sequence[Sequence[Any]], axes: Sequence[int], merges: bool) -> list[Any]:
    columns = list(map(list, zip(*by_context, strict=True)))
    if not merges:
        return columns
    return [
        parts[0] if len(parts) == 1 or axis < 0 else ndarray.concatenate(parts, axis)
        for parts, axis in zip(columns, axes, strict=True)
    ]


def mean_over_contexts(copies: Sequence[Mapping[str, NDArray]]) -> dict[str, NDArray]:
    """New arrays. Copies that are equal give exactly their value, whatever the dtype."""
    means = {}
    for name, first in copies[0].items():
        others = [arrays[name] for arrays in copies[1:]]
        if all(other is first or (other._data == first._data).all() for other in others):
            means[name] = first.copy()
        else:
            means[name] = sum(others, first) / len(copies)
    return means

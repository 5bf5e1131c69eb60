"""The order of elements."""

from dataclasses import dataclass

import numpy as np

from hybrid_ir.tensor import Gradients, Primitive, Tensor
from hybrid_ir.types import Array, TensorType

# For fewer elements, or a larger share of them, NumPy's sort is faster than the several passes of a selection.
_WORTH_SELECTING, _SELECTED_ONE_IN = 1024, 4


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The stable order of the last axis, as int64. NaN goes last in both directions.

    With a `count`, which must not exceed the axis, it gives only the first so many positions.
    """

    descending: bool = False
    count: int | None = None

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(data.shape if self.count is None else (*data.shape[:-1], self.count), np.dtype("int64"))

    def evaluate(self, data: Array) -> Array:
        if self.descending:
            data = -data if data.dtype.kind == "f" else ~data
        if not self.count or data.size < _WORTH_SELECTING or _SELECTED_ONE_IN * self.count > data.shape[-1]:
            return np.argsort(data, -1, kind="stable")[..., : self.count]
        rows = data.reshape(-1, data.shape[-1])
        places = np.flatnonzero(_among_least(rows, self.count)).reshape(-1, self.count)
        order = np.argsort(rows.take(places), -1, kind="stable")
        return (np.take_along_axis(places, order, -1) % rows.shape[1]).reshape(*data.shape[:-1], self.count)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [None]


def _among_least(rows: Array, count: int) -> Array:
    """Marks exactly `count` elements of each row: those that a stable sort puts first."""
    last = np.partition(rows, count - 1)[:, count - 1 : count]
    reaches: Array = rows <= last
    last_is_nan = last != last
    if np.count_nonzero(reaches) == len(rows) * count and not last_is_nan.any():
        return reaches
    ties = (rows == last) | (last_is_nan & (rows != rows))
    ahead: Array = (reaches | last_is_nan) & ~ties
    places_left = count - ahead.sum(1, keepdims=True)
    first_ties: Array = ties & (ties.cumsum(1) <= places_left)
    return ahead | first_ties

"""Adding up arrays of one shape, of which row-sparse gradients cost only their rows."""

from collections.abc import Sequence

import numpy as np

from hybrid._array.rows import RowGradient
from hybrid.ndarray.ndarray import NDArray


def clear(array: NDArray) -> None:
    if array._rows:
        array._rows.clear()
    else:
        with array._storage:
            array._data[...] = 0


def add_into(total: NDArray, others: Sequence[NDArray]) -> None:
    for other in others:
        if total._rows:
            total._rows.receive(_rows_of(other) if other._rows else other._data, adds=True)
        else:
            with total._storage, np.errstate(all="ignore"):
                np.add(total._data, other._data, out=total._data, casting="unsafe")


def copy_into(targets: Sequence[NDArray], source: NDArray) -> None:
    for target in targets:
        if target._rows:
            target._rows.receive(_rows_of(source) if source._rows else source._data, adds=False)
        else:
            with target._storage:
                target._data[...] = source._data


def _rows_of(array: NDArray) -> RowGradient:
    assert array._rows
    return RowGradient(array.shape, [(array._rows.numbers, array._rows.values())])

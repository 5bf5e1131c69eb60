"""Adding up arrays of one shape, of which row-sparse gradients cost only their rows."""

from collections.abc import Sequence

import numpy as np

from hybrid._array.rows import RowGradient
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array


def clear(array: NDArray) -> None:
    if array._rows:
        array._rows.clear()
    else:
        with array._storage:
            array._data[...] = 0


def add_into(total: NDArray, others: Sequence[NDArray]) -> None:
    for other in others:
        if total._rows:
            total._rows.receive(_as_gradient(other), adds=True)
        else:
            with total._storage, np.errstate(all="ignore"):
                np.add(total._data, other._table(), out=total._data, casting="unsafe")


def copy_into(targets: Sequence[NDArray], source: NDArray) -> None:
    for target in targets:
        if target._rows:
            target._rows.receive(_as_gradient(source), adds=False)
        elif target._is_sparse:
            target[:] = source.detach()
        else:
            with target._storage:
                target._data[...] = source._table()


def _as_gradient(array: NDArray) -> RowGradient | Array:
    table = array._table()
    return RowGradient(array.shape, [(array._rows.numbers, array._rows.values())]) if array._rows else table

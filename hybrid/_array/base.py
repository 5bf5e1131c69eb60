"""What the tape, programs and indexing know of an array. NDArray's methods call them, so they cannot import it."""

from typing import Any, Self, TypeVar

import numpy as np

from hybrid._array.methods import OperatorMethods
from hybrid._array.rows import UsedRows
from hybrid._array.storage import Storage
from hybrid._base.context import _CPU, Context
from hybrid._exec import memory
from hybrid_ir import Array, Shape


class Producer:
    """Where an array came from. Gradients flow to it only while it is `alive`."""

    alive = False
    fresh = False
    grad: Any = None


# A producer, and which of its outputs an array is. Producers never hold their arrays, so the tape has no cycles.
Port = tuple[Producer, int]
UNTRACKED: Port = (Producer(), 0)


class NDArrayBase(OperatorMethods):
    """NumPy's array, its context, its storage and its place on the tape."""

    _port = UNTRACKED
    _is_sparse = False
    _rows: UsedRows | None = None  # if `_data` is the table of a row-sparse array

    def __init__(self, data: Array, context: Context = _CPU, storage: Storage | None = None) -> None:
        self._data = data
        self._context = context
        self._storage = storage or Storage()

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def dtype(self) -> Any:
        """A NumPy scalar type, such as `numpy.float32`."""
        return self._data.dtype.type

    @property
    def __numpy_dtype__(self) -> Any:
        """Old code gives an array for its dtype, as in `x.astype(y)`. Newer NumPy no longer takes that from `dtype`."""
        return np.dtype(self.dtype)

    def asnumpy(self) -> Array:
        """A copy as a NumPy array."""
        data = self._data
        return data.copy() if data.nbytes < memory.LARGE else memory.copy(data)

    def _table(self) -> Array:
        """Its dense memory, for code that has a right to it even if the array is sparse."""
        return self._data

    def _drop_grad(self) -> None:
        self._port = UNTRACKED

    def _beside(self, data: Array, storage: Storage | None = None) -> Self:
        """A new array on the same context."""
        return self._frontend.kind(data, self._context, storage)  # type: ignore[no-any-return]

    def _as(self, kind: type) -> Any:
        twin = kind(self._data, self._context, self._storage)
        twin._port, twin._rows = self._port, self._rows
        return twin

    def copy(self) -> Self:
        raise NotImplementedError

    def _view(self, shape: Shape) -> Self:
        raise NotImplementedError


AnyArray = TypeVar("AnyArray", bound=NDArrayBase)

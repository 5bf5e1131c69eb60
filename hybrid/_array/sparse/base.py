"""What both kinds of sparse array share: they hold only some entries, until something needs their dense memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from hybrid._array import indexing, tape
from hybrid._array.methods import BINARY, Binary, OperatorMethods
from hybrid._array.ndarray import NDArray
from hybrid._array.rows import UsedRows
from hybrid._array.storage import Storage
from hybrid._base.context import _CPU, Context, _resolve
from hybrid._base.errors import MXNetError
from hybrid._base.fallback import announce_fallback
from hybrid._exec import memory
from hybrid._formats.compressed import Compressed, Csr
from hybrid._ops import OPERATORS
from hybrid_ir import Array, Shape, forks


class _Backing:
    """What an array shares with `detach()`: its compressed content, or else a dense table."""

    rows: UsedRows | None = None
    # Whether it was computed from a table, such as a gradient, so that its dense form is known to fit in memory.
    fits = False

    def __init__(self, held: Compressed | Array) -> None:
        self.held = held


class BaseSparseNDArray(NDArray):
    """An array that stores only some of its entries. It can do all that a dense one can, and warns where that makes
    it dense.
    """

    _is_sparse = True
    _format: ClassVar[type[Compressed]]

    def __init__(self, held: Compressed | Array, context: Context = _CPU, storage: Storage | None = None) -> None:
        self._backing, self._context, self._storage = _Backing(held), context, storage or Storage()

    @classmethod
    def _over(cls, dense: NDArray, numbers: Array | None = None) -> Self:
        """Backed by the memory of `dense`, as gradients and parameters are. `numbers` are its rows, if known."""
        cls._format.zeros(dense.shape, dense._data.dtype)  # refuses the wrong rank
        array = cls(dense._data, dense._context, dense._storage)
        array._track_rows(numbers)
        return array

    def _track_rows(self, numbers: Array | None) -> None:
        pass

    @property
    def _has_table(self) -> bool:
        return isinstance(self._backing.held, np.ndarray)

    @property
    def _parts(self) -> Compressed:
        """As they were given, and so perhaps malformed."""
        held = self._backing.held
        return self._format.from_dense(held) if isinstance(held, np.ndarray) else held

    @property
    def _content(self) -> Compressed:
        return self._parts.canonical

    def _table(self) -> Array:
        """Its dense memory, in which it is kept from now on. Only the pages with entries take space."""
        if not isinstance(self._backing.held, np.ndarray):
            content = self._content
            table = memory.untouched_zeros(self.shape, content.dtype, huge_pages=False)
            table[content.index] = content.values
            self._backing.held = table
            self._track_rows(content.indices)
        assert isinstance(self._backing.held, np.ndarray)
        return self._backing.held

    @forks.cached_property
    def _data(self) -> Array:
        """All code that knows nothing of sparse arrays comes here, so its views and writes are as good as ever."""
        self._announce("this use")
        return self._table()

    def _announce(self, user: str) -> None:
        if not self._has_table:
            announce_fallback(user, self.stype, self.shape, self.dtype, is_limited=not self._backing.fits)

    def _made_from(self, sources: Sequence[NDArray]) -> Self:
        backings = [x._backing for x in sources if isinstance(x, BaseSparseNDArray) and x.size >= self.size]
        self._backing.fits = any(x.fits or isinstance(x.held, np.ndarray) for x in backings)
        return self

    def _densified(self, user: str | None = None) -> NDArray:
        """A dense array for reading, at the same place on the tape. It is announced if `user` did not ask for it."""
        if user:
            self._announce(user)
        dense = self._beside(self._data, self._storage) if self._has_table else self._beside(self.asnumpy())
        dense._port = self._port
        return dense

    def _assign(self, content: Compressed) -> None:
        if self._has_table:
            indexing.write(self, (...,), content.dense())
        else:
            with self._storage:
                self._backing.held = content

    @property
    def stype(self) -> str:
        """'csr' or 'row_sparse'."""
        return self._format.stype

    @property
    def shape(self) -> Shape:
        return self._backing.held.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self._backing.held.dtype.type

    @property
    def writable(self) -> bool:
        return not self._has_table or super().writable

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._beside(self._parts.values.copy())

    @property
    def indices(self) -> NDArray:
        """A copy of the int64 column of each stored value, or of the number of each stored row."""
        return self._beside(self._parts.indices.copy())

    def check_format(self, full_check: bool = True) -> None:
        """Raise MXNetError unless the parts have fitting shapes and, with `full_check`, indices in range and order."""
        self._parts.check(full_check, ordered=full_check)

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._context}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return super().__bool__() if self.size > 1 else bool(self.asnumpy().any())

    def __reduce__(self) -> tuple[Any, ...]:
        # By fields, so that pickles need not name the class of the content.
        parts = self._parts
        arrays = parts.values, parts.indices, *([parts.indptr] if isinstance(parts, Csr) else [])
        return _restore_sparse, (type(self), self.shape, arrays, self._context, self._has_table), self._attachment()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return super().__array__(dtype, copy) if copy is False else np.asarray(self.asnumpy(), dtype)

    def asnumpy(self) -> Array:
        """A dense copy as a NumPy array."""
        return super().asnumpy() if self._has_table else self._content.dense()

    def asscalar(self) -> Any:
        return self.asnumpy().flat[0] if self.size == 1 else super().asscalar()

    def astype(self, dtype: Any, copy: bool = True, *, name: str | None = None) -> NDArray:  # type: ignore[override]
        """The same entries in `dtype`. Without `copy`, an array that has that dtype is returned itself."""
        return self if not copy and np.dtype(dtype) == self.dtype else OperatorMethods.astype(self, dtype)

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Copy into an array of the same shape and of any storage type, or into a new array on a context."""
        if isinstance(other, NDArray):
            return super().copyto(other)
        copy = type(self)(self._parts, _resolve(other))._made_from([self])
        return tape.record_linear("copy", self, copy, lambda seed: seed)

    def detach(self) -> NDArray:
        twin = type(self)(self._backing.held, self._context, self._storage)
        twin._backing = self._backing
        return twin

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """As for a dense array. The gradient has this array's storage type, unless `stype` says otherwise."""
        super().attach_grad(grad_req, stype or self.stype)

    def __getitem__(self, key: Any) -> NDArray:
        return self if _is_everything(key) else super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_whole = _is_everything(key) or key is ...
        if is_whole and isinstance(value, BaseSparseNDArray) and value.shape == self.shape:
            if value is not self:
                value.copyto(self)
        elif self._has_table or not is_whole:
            super().__setitem__(key, value)
        elif np.isscalar(value) and value == 0:
            self._check_writable()
            self._assign(self._format.zeros(self.shape, np.dtype(self.dtype)))
        else:
            dense = self._beside(np.zeros(self.shape, self.dtype))
            dense[...] = value
            dense.copyto(self)

    def _binary(self, binary: Binary, other: Any, reflected: bool) -> Any:
        return OperatorMethods._binary(self, binary, other, reflected)

    def _in_place(self, name: str, other: Any) -> NDArray:
        """With `out`, an operator knows that its result is to stay sparse."""
        self._check_writable()
        if isinstance(other, NDArray) and not tape.is_recorded(other):
            return self._frontend.bind(OPERATORS[BINARY[name].arrays], (self, other), {"out": self})  # type: ignore[no-any-return]
        return self._adopt(self._binary(BINARY[name], other, False), name)

    def __imul__(self, other: Any) -> NDArray:
        return self._in_place("multiply", other)

    def __itruediv__(self, other: Any) -> NDArray:
        return self._in_place("divide", other)

    def _adopt(self, result: NDArray, name: str) -> NDArray:
        if (result.shape, result.dtype) != (self.shape, self.dtype):
            raise MXNetError(
                f"{name}: cannot write a {np.dtype(result.dtype)} result of shape {result.shape} "
                f"to a {np.dtype(self.dtype)} array of shape {self.shape}"
            )
        if isinstance(result, BaseSparseNDArray):
            self._assign(result._content.converted(self._format))
        elif self._has_table:
            return super()._adopt(result, name)
        else:
            self._assign(self._format.from_dense(result._data))
        return tape.record_linear(name, result, self, lambda seed: seed)


def _is_everything(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _restore_sparse(
    kind: type[BaseSparseNDArray], shape: Shape, arrays: tuple[Array, ...], context: Context, has_table: bool
) -> BaseSparseNDArray:
    array = kind(kind._format(shape, *(part.copy() for part in arrays)), context)
    if has_table:
        array._table()
    return array

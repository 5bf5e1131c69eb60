"""A parameter's array and gradient, of which each of its contexts has a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid._array.rows import UsedRows, no_rows
from hybrid._array.sparse.arrays import RowSparseNDArray
from hybrid._array.sparse.forms import retained
from hybrid._base.context import _resolve
from hybrid._base.errors import printable
from hybrid.base import MXNetError
from hybrid.context import Context
from hybrid.kvstore._sums import clear
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array, Shape

Contexts = Context | Sequence[Context] | None


class DeferredInitializationError(MXNetError):
    """The parameter waits for a forward pass to tell its shape."""


def listed_contexts(ctx: Any) -> list[Context]:
    """Those that a `ctx` argument names, each once."""
    contexts = list(dict.fromkeys(map(_resolve, ctx if isinstance(ctx, list | tuple) else [ctx])))
    if not contexts:
        raise MXNetError(f"ctx must name at least one context, not {ctx}")
    return contexts


def spread(array: NDArray, contexts: Sequence[Context]) -> list[NDArray]:
    """A new copy on each context."""
    return [array.detach().copyto(context) for context in contexts]


def are_alike(copies: Sequence[NDArray]) -> bool:
    return all(np.array_equal(copies[0]._data, other._data, equal_nan=True) for other in copies[1:])


class Copies:
    """The part of `Parameter` that goes by context. It never calls `data`, which subclasses override."""

    name: str
    _shape: Shape | None
    _grad_req: str
    _stype: str
    _grad_stype: str
    # An array for each context. Programs written for MXNet read these lists.
    _data: list[NDArray] | None
    _grad: list[NDArray] | None
    _deferred_init: tuple[Any, ...]  # the initializer, the contexts and the default initializer

    @property
    def _label(self) -> str:
        """The name may have come from a file."""
        return printable(str(self.name))

    def list_grad(self) -> list[NDArray]:
        """The gradient on each context, in the order of `list_ctx`."""
        self._copies()
        if not self._grad:
            raise RuntimeError(f"the parameter {self._label} has no gradient, since its grad_req is 'null'")
        return list(self._grad)

    def list_ctx(self) -> list[Context]:
        return list(self._deferred_init[1]) if self._deferred_init else [array._context for array in self._copies()]

    def grad(self, ctx: Context | None = None) -> NDArray:
        """The array that `backward` fills. `ctx` is as in `data`."""
        return self._on(ctx, self.list_grad())

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """Of a row-sparse parameter, a copy on the context of `row_id` that stores those rows. Gradients flow back."""
        return self._rows_of(row_id, [self._on(getattr(row_id, "context", None), self._copies())])[0]

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        """`row_sparse_data` on each context, in the order of `list_ctx`."""
        return self._rows_of(row_id, self._copies())

    def _rows_of(self, row_id: NDArray, copies: Sequence[NDArray]) -> list[NDArray]:
        if self._stype != "row_sparse":
            raise RuntimeError(f"the parameter {self._label} has the stype {self._stype!r}; call data() instead")
        if not isinstance(row_id, NDArray):
            raise TypeError(f"row_id must be an NDArray, not {type(row_id).__name__}")
        parts: list[NDArray] = [RowSparseNDArray(retained(x, row_id.asnumpy()), x._context) for x in copies]
        for part, array in zip(parts, copies, strict=True):
            part._table()  # as a hybridized block reads it
            part._port = array._port
        return parts

    def zero_grad(self) -> None:
        for grad in self._grad or ():
            clear(grad)

    def _copies(self) -> list[NDArray]:
        if self._data:
            return self._data
        if self._deferred_init:
            raise DeferredInitializationError(
                f"the parameter {self._label} has no values yet: it is initialized by the first forward pass, which "
                f"tells its shape (now {self._shape}). Call the block once, or give in_units or in_channels"
            )
        raise RuntimeError(
            f"the parameter {self._label} has not been initialized; "
            "call initialize() or load_parameters() on its block. "
            "A block finds only the parameters from self.params.get, and the children that are attributes or "
            "registered. After npx.set_np() it also finds a Parameter that is an attribute"
        )

    def _on(self, ctx: Context | None, arrays: Sequence[NDArray]) -> NDArray:
        """The one of `arrays` that is on a context, by default the current one. An only copy serves every context."""
        if len(arrays) == 1:
            if ctx is not None:
                _resolve(ctx)
            return arrays[0]
        context = _resolve(ctx)
        for array in arrays:
            if array._context == context:
                return array
        raise RuntimeError(f"the parameter {self._label} has no copy on {context}, only on {self.list_ctx()}")

    def _merged(self) -> NDArray:
        """The value to save: the first copy itself or, where the copies differ, their mean."""
        first, *others = copies = self._copies()
        if are_alike(copies):
            return first
        total = first._data.astype("float64")
        with np.errstate(all="ignore"):
            for other in others:
                total += other._data
            total /= len(copies)
        return first._beside(total.astype(first.dtype))

    def _reduce(self) -> NDArray:
        return self._merged().detach().copy()

    def _attach_grads(self, copies: Sequence[NDArray]) -> None:
        """Give each a gradient of zeros, or none, as `grad_req` says."""
        for array in copies:
            if self._grad_req == "null":
                array._drop_grad()
            else:
                array.attach_grad(self._grad_req, "default")
        self._grad = None if self._grad_req == "null" else [array._port[0].grad for array in copies]
        self._track_rows(copies, [no_rows()] * len(copies))

    def _track_rows(self, copies: Sequence[NDArray], used: Sequence[Array | None]) -> None:
        if not self._grad or self._grad_stype != "row_sparse":
            return
        for at, (array, grad, numbers) in enumerate(zip(copies, self._grad, used, strict=True)):
            if grad._is_numpy:  # which has no sparse kind
                grad._rows = UsedRows(grad._data, grad._storage, numbers)
            elif not grad._is_sparse:
                self._grad[at] = array._port[0].grad = RowSparseNDArray._over(grad, numbers)

    def _used_rows_of_copies(self) -> list[Array | None]:
        return [grad._rows.numbers if grad._rows else None for grad in self._grad or ()]

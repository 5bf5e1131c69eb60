"""The symbol that stands for an `np.ndarray`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from hybrid._array import eager
from hybrid._array.ndarray import NDArray
from hybrid._graph import formulas
from hybrid._graph.nodes import NodeEntry, depth_first
from hybrid._jit import in_place, nesting, tracing
from hybrid._jit.symbol import Symbol, SymbolFrontend
from hybrid._numpy.array import converted, ndarray, with_booleans_as_masks
from hybrid._numpy.values import NumpyMethods
from hybrid._ops import OPERATORS
from hybrid_ir import Array, DType


class NumpySymbol(NumpyMethods, Symbol):  # type: ignore[misc]
    """A symbol whose arithmetic, methods and indexing are those of `np.ndarray`."""

    __slots__ = ()

    @classmethod
    def _operand(cls, value: Any, what: str = "an operand", beside: Iterable[Any] = ()) -> Any:
        if isinstance(value, NDArray) and tracing.means_arrays():
            raise tracing.captured_array()
        return super()._operand(value, what, beside)

    @classmethod
    def _of_values(cls, values: Array, dtype: DType) -> Any:
        return constant(converted(values, dtype))

    def _assign(self, result: Any, name: str) -> Any:
        trace = tracing.current.trace
        old, new = (trace and (trace.peek(x._entry) or trace.outline(x._entry)) for x in (self, result))
        # Another dtype of the inputs may need the cast, so the dtypes count as read even where they agree.
        if old and new and self.dtype != result.dtype and old.shape == new.shape:
            self._require_castable(result, name)
            result = result.astype(self.dtype)
        in_place.note_write(self, result)
        return result

    def _reshape(self, shape: Any, order: str) -> Any:
        result = self._frontend.call("_np_reshape", self, newshape=shape, order=order)
        operator, attrs = OPERATORS["_np_reshape"], result._entry.node.attrs
        return self._viewed(result, lambda array: array._view(eager.output_shape(operator, array, attrs)))

    @property
    def dtype(self) -> Any:
        return tracing.dtype_of(self._entry)

    @property
    def _is_array(self) -> bool:
        return len(self._heads) == 1

    @property
    def _is_whole_split(self) -> bool:
        return False

    __hash__ = Symbol.__hash__

    def __len__(self) -> int:
        if self._is_array and tracing.current.trace and not self.ndim:
            raise TypeError("an array without axes has no length")
        return super().__len__()

    def __iter__(self) -> Iterator[Symbol]:
        if self._is_array and tracing.current.trace:
            return iter([self[row] for row in range(len(self))])
        return super().__iter__()

    def _indexed(self, key: Any) -> Symbol:
        return super()._indexed(with_booleans_as_masks(key, self._operand))

    def asnumpy(self) -> Any:
        """The values, if they follow from shapes and constants alone, as those of `np.prod(x.shape)` do."""
        nodes = depth_first([self._entry])
        if not (tracing.current.trace and all(node.op and not node.op.takes_context for node in nodes)):
            super().asnumpy()
        values: dict[NodeEntry, ndarray] = {}
        for node in nodes:
            assert node.op
            nesting.map_values(formulas.pinned, node.formulas)
            results = eager.invoke(ndarray, node.op, [values[entry] for entry in node.inputs], node.attrs)
            values.update(zip(node.outputs, results, strict=False))
        return values[self._entry].asnumpy()

    def item(self, *args: Any) -> Any:
        return self.asnumpy().item(*args)

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def __float__(self) -> float:  # type: ignore[override]
        return float(self.item())

    def __int__(self) -> int:  # type: ignore[override]
        return int(self.item())


NumpySymbol._frontend = SymbolFrontend(NumpySymbol, Symbol._frontend)


def constant(values: Array) -> Any:
    return NumpySymbol._frontend.call("_np_constant", content=values.tobytes(), shape=values.shape, dtype=values.dtype)

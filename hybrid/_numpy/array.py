"""The array type of `mx.np`."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybrid._array import creation, eager, indexing
from hybrid._array.ndarray import ArrayFrontend, NDArray, _fits_float32
from hybrid._base import modes
from hybrid._base.context import Context, _resolve
from hybrid._exec import memory
from hybrid._jit import tracing
from hybrid._jit.symbol import Symbol
from hybrid._numpy.values import NumpyMethods, is_number, is_typed
from hybrid._ops import OPERATORS
from hybrid._ops.numpy.arithmetic import BINARY
from hybrid_ir import Array, DType

_shortcuts = eager.shortcuts


class _ArrayType(type):
    def __instancecheck__(cls, value: object) -> bool:
        """A plain `forward` is written for arrays, and must take the same branches while it is traced."""
        stands_for_one = cls is ndarray and modes.current.in_traced_forward and isinstance(value, NumpyMethods)
        return stands_for_one or super().__instancecheck__(value)


class ndarray(NumpyMethods, NDArray, metaclass=_ArrayType):  # type: ignore[misc]
    """An array that follows NumPy: it may have no axes, and comparisons give booleans. Make one with `np.array`."""

    @classmethod
    def _of_values(cls, values: Array, dtype: DType) -> Any:
        return cls(converted(values, dtype), _resolve(None))

    def _combine(self, name: str, other: Any, reflected: bool = False) -> Any:
        if type(other) is not ndarray:
            if isinstance(other, Symbol) and tracing.means_arrays():
                raise tracing.captured_array()
            # With the number as an array, a new number needs no new trace.
            serves = self._data.dtype.char in "fd" and OPERATORS[BINARY[name].arrays].serves_for_numbers
            if not (serves and is_number(other) and _fits_float32(other)):
                return super()._combine(name, other, reflected)
            other = ndarray(np.array(other, self._data.dtype), self._context)
        inputs = (other, self) if reflected else (self, other)
        left, right = inputs[0]._data, inputs[1]._data
        if program := _shortcuts.get(key := (ndarray, name, left.shape, left.dtype, right.shape, right.dtype)):
            return program(inputs)[0]
        return eager.invoke(ndarray, OPERATORS[BINARY[name].arrays], inputs, {}, key)[0]

    def _assign(self, result: Any, name: str) -> Any:
        self._check_writable()
        self._require_castable(result, name)
        return self._adopt(result.astype(self._data.dtype, copy=False), name)

    def _reshape(self, shape: Any, order: str) -> Any:
        attrs = {"newshape": shape, "order": order}
        return self._view(eager.output_shape(OPERATORS["_np_reshape"], self, attrs))

    @property
    def dtype(self) -> Any:
        """A NumPy dtype."""
        return self._data.dtype

    @property
    def itemsize(self) -> int:
        return self._data.itemsize

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes. matplotlib lays windows by them over the copy that `numpy.asarray` gives, which is as dense."""
        return self._data.strides

    # matplotlib looks for this method. Without it, it takes a matrix for a list of rows, where NumPy's has columns.
    to_numpy = NDArray.asnumpy

    def __repr__(self) -> str:
        dtype = self._data.dtype
        suffix = "" if dtype in ("float32", "bool") else f", dtype={dtype}"
        suffix = f", shape={self.shape}{suffix}" if not self.size and self.ndim > 1 else suffix
        if self._context.device_type == "gpu":
            suffix += f", ctx={self._context}"
        return f"array({np.array2string(self._data, separator=', ', prefix='array(', suffix=',')}{suffix})"

    def __str__(self) -> str:
        return f"{self._data!s} @{self._context}" if self._context.device_type == "gpu" else str(self._data)

    def __format__(self, spec: str) -> str:
        return format(self._data, spec)

    def __hash__(self) -> int:
        """An element stands for a number, in a set or as a key."""
        if self.ndim:
            raise TypeError(f"an array of shape {self.shape} cannot be hashed")
        return hash(self._data.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array without axes has no length")
        return len(self._data)

    def __iter__(self) -> Iterator[ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value)._data.any())

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"an array of shape {self.shape} is not one number")
        return self._data.item()

    def __index__(self) -> int:
        return operator.index(self._data)

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. The result is a view only if it is one contiguous run picked without index arrays."""
        return super().__getitem__(with_booleans_as_masks(key, np.array))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(with_booleans_as_masks(key, np.array), value)

    def fill(self, value: float) -> None:
        """Write `value` everywhere."""
        self[...] = value

    def item(self, *args: Any) -> Any:
        """The only element, or the one at a flat position or at coordinates, as a Python number."""
        return self._data.item(*args)

    def tolist(self) -> Any:
        """As nested lists of Python numbers."""
        return self._data.tolist()


ndarray._frontend = ArrayFrontend(ndarray, NDArray._frontend)


def with_booleans_as_masks(key: Any, convert: Any) -> Any:
    """For the classic arrays, True is the position 1."""
    if isinstance(key, tuple):
        return tuple([convert(entry) if isinstance(entry, bool | np.bool_) else entry for entry in key])
    return convert(key) if isinstance(key, bool | np.bool_) else key


def converted(source: Any, dtype: Any = None) -> Array:
    """A copy for an array to own. NumPy's arrays keep their dtype, and Python's numbers become float32."""
    values = indexing.exact_array(source, creation._dtype(dtype))
    if values.dtype.kind not in "biuf" and (dtype is None or values.dtype.kind == "c" or source is None):
        raise TypeError(f"cannot make an array of {source!r:.100}")
    if dtype is None and is_typed(source):
        dtype = values.dtype.newbyteorder("=")
    data = memory.empty(values.shape, creation._dtype(dtype))
    indexing.assign(data, ..., values)
    return data


def from_numpy(values: Any, context: Context | None = None) -> ndarray:
    """A copy of what NumPy computed, in its dtype."""
    return ndarray(converted(np.asarray(values)), _resolve(context))

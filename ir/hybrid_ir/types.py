"""Tensor types and the shape arithmetic that rules share."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from hybrid_ir.extents import present, same

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = tuple(map(np.dtype, ("float32", "float64", "float16", *_INTEGERS, "bool")))
# Byte offsets must stay far inside 64 bits, whatever a graph file claims.
MAX_ELEMENTS = 1 << 48


@functools.cache
def bfloat16() -> DType:
    """For storage only: it can be cast, moved, and multiplied in a product that sums in float32."""
    import ml_dtypes  # which takes longer than all of `import hybrid`

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V"


class ShapeError(ValueError):
    """Operands do not fit the operation: their shapes, their dtypes, or an attribute that depends on them."""


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim


def normalize_axes(axes: int | Iterable[int] | None, ndim: int) -> tuple[int, ...]:
    """Sorted, non-negative axes. None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    listed = [normalize_axis(axis, ndim) for axis in ([axes] if isinstance(axes, int) else axes)]
    if len(set(listed)) != len(listed):
        raise ShapeError(f"axes {tuple(listed)} name an axis twice")
    return tuple(sorted(listed))


def with_extent(shape: Sequence[int], axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            if same(result[axis], 1):
                result[axis] = extent
            elif not broadcasts_to(extent, result[axis]):
                if not broadcasts_to(result[axis], extent):
                    raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
                result[axis] = extent
    return tuple(result)


def broadcasts_to(extent: int, wanted: int) -> bool:
    """Only what holds in this call becomes a guard, so an extent that varies is not kept from being 1."""
    if same(extent, 1):
        return True
    return extent == wanted if present(extent) == present(wanted) else present(extent) == 1 and extent == 1


def common_dtype(*types: TensorType) -> DType:
    if any(other.dtype != types[0].dtype for other in types):
        raise ShapeError(f"dtypes differ: {' and '.join(str(other.dtype) for other in types)}; cast one with astype")
    return types[0].dtype


def sum_dtype(dtype: DType) -> DType:
    """The dtype to keep a running sum in. In float16, adding ones would stall at 2048."""
    return np.dtype("float32") if dtype == "float16" else dtype


def lowest(dtype: DType) -> float:
    """The value that no element of `dtype` is below."""
    return -math.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype).min


def highest(dtype: DType) -> float:
    return math.inf if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype).max

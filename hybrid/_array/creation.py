"""Making arrays, and the other functions that only `nd` has."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._array.indexing import assign, exact_array
from hybrid._array.ndarray import NDArray, checked_stype
from hybrid._array.sparse.arrays import from_content
from hybrid._base import modes
from hybrid._base.context import Context, _resolve
from hybrid._base.errors import MXNetError
from hybrid._exec import memory
from hybrid._formats.compressed import KINDS, Csr
from hybrid._ops import attributes

ShapeLike = int | Sequence[int]
_call = NDArray._frontend.call
_FLOAT32 = np.dtype("float32")


def _dtype(dtype: Any) -> ir.DType:
    if dtype is None:
        return _FLOAT32
    try:
        checked: ir.DType = attributes.convert(ir.DType, dtype)
    except ValueError:
        raise MXNetError(f"dtype must be {attributes.describe(ir.DType)}, not {dtype!r}") from None
    return checked


def _shape(shape: Any) -> ir.Shape:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise TypeError(f"shape must be an integer or a tuple of integers, not {shape!r}") from None
    if extents and min(extents) < 0:
        raise MXNetError(f"no array can have the shape {extents}")
    return extents if modes.current.np_shape else extents or (1,)


def is_scipys(source: object) -> bool:
    """Whether it is a sparse matrix of SciPy, which is not imported to find out."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(source)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of an array or of nested lists. The dtype is by default that of an NDArray, and otherwise float32.

    A sparse array stays sparse, and a SciPy matrix becomes a CSR one of its dtype.
    """
    context = _resolve(ctx)
    if isinstance(source_array, NDArray):
        classic: NDArray = source_array.as_nd_ndarray()
        converted = classic if dtype is None else classic.astype(dtype, copy=False)
        return converted.copyto(context)
    if is_scipys(source_array):
        return from_content(Csr.from_scipy(source_array, _dtype(dtype or source_array.dtype)), context)
    dtype = _dtype(dtype)
    source = exact_array(source_array, dtype)
    if source.dtype.kind == "c" or source_array is None:
        raise TypeError(f"cannot make an NDArray of {source_array!r:.100}")
    data = memory.empty(_shape(source.shape), dtype)
    assign(data, ..., source)
    return NDArray(data, context)


def zeros(
    shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **more: Any
) -> Any:
    """An array of zeros, float32 and dense by default."""
    if stype is None or checked_stype(stype) == "default":
        return full(shape, 0, ctx, dtype, **more)
    return _sparse_zeros(stype, shape, ctx, dtype, **more)


def _sparse_zeros(
    stype: str, shape: ShapeLike, ctx: Context | None, dtype: Any, out: NDArray | None = None, name: str | None = None
) -> NDArray:
    dtype = out.dtype if out is not None and dtype is None else dtype
    result = from_content(KINDS[stype].zeros(_shape(shape), _dtype(dtype)), _resolve(ctx))
    return result if out is None else result.copyto(out)


def empty(shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    """An array to be filled later. Do not rely on its content."""
    made: NDArray = zeros(shape, ctx, dtype, stype)
    return made


def ones(shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, **more: Any) -> NDArray:
    """An array of ones, float32 by default."""
    return full(shape, 1, ctx, dtype, **more)


def full(
    shape: ShapeLike,
    val: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    *,
    name: str | None = None,
) -> NDArray:
    """An array with `val` everywhere, float32 by default. As for any operator, `name` matters only to symbols."""
    context = _resolve(ctx)
    dtype = out.dtype if out is not None and dtype is None else dtype
    result = NDArray(memory.empty(_shape(shape), _dtype(dtype)), context)
    if type(val) is int and val in (0, 1):  # which every dtype holds
        result._data.fill(val)
    else:
        result[...] = val
    return result if out is None else result.copyto(out)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = None,
    **more: Any,
) -> Any:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, each `repeat` times. float32 by default."""
    if infer_range:
        raise MXNetError("arange: infer_range has a meaning only for symbols")
    return _call("_arange", start=start, stop=stop, step=step, repeat=repeat, ctx=ctx, dtype=_dtype(dtype), **more)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Any = None,
    **more: Any,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`. float32 by default."""
    return _call("_linspace", start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=_dtype(dtype), **more)


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **more: Any) -> Any:
    """An `N` by `M` matrix, square if `M` is 0, with ones on the diagonal `k` places above the main one."""
    return _call("_eye", N=N, M=M, k=k, ctx=ctx, dtype=_dtype(dtype), **more)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> Any:
    """Join a list of arrays along `axis`. Without `always_copy`, a single array is returned itself."""
    return arrays[0] if len(arrays) == 1 and not always_copy else _call("Concat", *arrays, dim=axis)


def moveaxis(tensor: NDArray, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    """A copy with the axes `source` moved to `destination`, and the others in their order."""
    # Let NumPy move the axes of an empty array whose extents are their own numbers.
    order = np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape
    return tensor.transpose(order)


def onehot_encode(indices: NDArray, out: NDArray) -> Any:
    """Write a one-hot row for each index into the matrix `out`."""
    return _call("one_hot", indices, depth=out.shape[-1], dtype=out.dtype, out=out)


def histogram(
    a: NDArray, bins: int | NDArray = 10, range: tuple[float, float] | None = None
) -> tuple[NDArray, NDArray]:
    """The int64 counts of the elements in equal `bins` over `range`, or between given edges, and the edges."""
    counts, edges = np.histogram(a._data, bins._data if isinstance(bins, NDArray) else bins, range)
    keeps_dtype = a._data.dtype.kind == "f" or edges.dtype == a._data.dtype
    return array(counts, a.context, "int64"), array(edges, a.context, a.dtype if keeps_dtype else None)


def waitall() -> None:
    """Returns at once: every call has finished by the time that it returns."""

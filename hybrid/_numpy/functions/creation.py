"""Making arrays. Unless they take after another array, they are float32 by default."""

import math
from typing import Any

import numpy as np

from hybrid._array import creation
from hybrid._array.methods import OperatorMethods
from hybrid._base import modes
from hybrid._base.context import Context, _resolve
from hybrid._exec import memory
from hybrid._jit import nesting
from hybrid._numpy.array import converted, from_numpy, ndarray
from hybrid._numpy.attributes import as_number
from hybrid._numpy.calls import call, into, kind_for, operand
from hybrid._numpy.scalars import is_scalar, unrounded
from hybrid._numpy.symbol import constant
from hybrid._numpy.values import ANY_ORDER, NumpyMethods, require_row_major

__all__ = [
    "arange", "array", "asarray", "asnumpy", "blackman", "copy", "empty", "empty_like", "eye", "full", "full_like",
    "genfromtxt", "hamming", "hanning", "identity", "indices", "linspace", "logspace", "ones", "ones_like", "tri",
    "zeros", "zeros_like",
]  # fmt: skip


def array(object: Any, dtype: Any = None, ctx: Context | None = None, *, copy: bool = True, ndmin: int = 0) -> Any:
    """A copy of an array, which keeps its dtype, or of nested lists of numbers, which become float32."""
    context = _resolve(ctx)
    # Looking through a long list takes time, and only a gradient or a symbol needs it.
    may_matter = isinstance(object, list | tuple) and (modes.current.recording or kind_for() is not ndarray)
    if may_matter and nesting.holds(NumpyMethods, object):
        object, dtype = operand(object), creation._dtype(dtype)
    if isinstance(object, OperatorMethods):
        result = object.as_np_ndarray()
        result = result if dtype is None else result.astype(dtype, copy=False)
        if copy:
            result = result.copyto(context) if type(result) is ndarray else call("_np_copy", result)
        elif ctx is not None:
            result = result.as_in_ctx(context)
    else:
        values = converted(object, dtype)
        result = ndarray(values, context) if kind_for() is ndarray else constant(values)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if ndmin and result.ndim < ndmin else result


def asarray(a: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    """As `array`, but an array of `mx.np` that needs no conversion is returned itself."""
    return array(a, dtype, ctx, copy=False)


def asnumpy(a: Any) -> Any:
    """A copy as NumPy's array."""
    return a.asnumpy() if isinstance(a, OperatorMethods) else np.array(a)


def copy(a: Any, out: Any = None) -> Any:
    """A copy, through which gradients flow."""
    return call("_np_copy", a, out=out)


def genfromtxt(*args: Any, ctx: Context | None = None, **kwargs: Any) -> Any:
    """A table of numbers that `numpy.genfromtxt` reads with these arguments, in the dtype that it gives."""
    return from_numpy(np.genfromtxt(*args, **kwargs), ctx)


def _source(name: str, ctx: Context | None, dtype: Any, **attrs: Any) -> Any:
    return call(name, dtype=creation._dtype(dtype), ctx=ctx, **attrs)


def _filled(name: str, value: int, shape: Any, dtype: Any, order: str, ctx: Context | None) -> Any:
    require_row_major(order)
    return _blank(shape, dtype, ctx, value) if kind_for() is ndarray else _source(name, ctx, dtype, shape=shape)


def _blank(shape: Any, dtype: Any, ctx: Context | None, value: Any) -> ndarray:
    """Without an operator, a new shape needs no new trace."""
    has_axes = not (isinstance(shape, tuple | list) and len(shape) == 0)
    result = ndarray(memory.empty(creation._shape(shape) if has_axes else (), creation._dtype(dtype)), _resolve(ctx))
    if type(value) is int and value in (0, 1):  # which every dtype holds
        result._data.fill(value)
    else:
        result[...] = value
    return result


def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    """An array of zeros."""
    return _filled("_npi_zeros", 0, shape, dtype, order, ctx)


def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    """An array of ones."""
    return _filled("_npi_ones", 1, shape, dtype, order, ctx)


def empty(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    """An array to be filled later. Do not rely on its content."""
    return zeros(shape, dtype, order, ctx)


def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None
) -> Any:
    """An array with `fill_value` everywhere. A boolean or an array, which broadcasts, gives it its own dtype."""
    require_row_major(order)
    dtype = out.dtype if dtype is None and isinstance(out, ndarray) else dtype
    if not is_scalar(fill_value):
        values = operand(fill_value) if isinstance(fill_value, OperatorMethods) else array(fill_value, dtype)
        return into(out, call("_npi_broadcast_to", asarray(values, dtype, ctx), shape=shape), "full")
    dtype = bool if dtype is None and isinstance(fill_value, bool | np.bool_) else dtype
    if kind_for() is ndarray:
        return into(out, _blank(shape, dtype, ctx, fill_value), "full")
    return into(out, _source("_npi_full", ctx, dtype, shape=shape, value=fill_value), "full")


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None
) -> Any:
    """An array with `fill_value` everywhere, in the shape of `a`, and by default in its dtype."""
    require_row_major(order, ANY_ORDER)
    typed = {} if dtype is None else {"dtype": dtype}
    if is_scalar(fill_value):
        result = call("_npi_full_like", a, fill_value=fill_value, **typed)
    else:
        result = call("_np_filled_like", a, unrounded(fill_value), **typed)
    return into(out, result if ctx is None else result.as_in_ctx(_resolve(ctx)), "full_like")


def zeros_like(a: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None) -> Any:
    """Zeros in the shape of `a`, and by default in its dtype."""
    return full_like(a, 0, dtype, order, ctx, out)


def ones_like(a: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None) -> Any:
    """Ones in the shape of `a`, and by default in its dtype."""
    return full_like(a, 1, dtype, order, ctx, out)


def empty_like(prototype: Any, dtype: Any = None, order: str = "C", subok: bool = False, shape: Any = None) -> Any:
    """An array to be filled later, by default in the shape and the dtype of `prototype`. There are no subclasses."""
    if shape is None:
        return zeros_like(prototype, dtype, order)
    return zeros_like(zeros(shape), operand(prototype).dtype if dtype is None else dtype, order)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Context | None = None) -> Any:
    """The numbers from `start` up to `stop`, or from 0 up to `start`."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    return _source("_npi_arange", ctx, dtype, start=as_number(start), stop=as_number(stop), step=as_number(step))


def _spacing(start: Any, stop: Any, num: int, endpoint: bool, axis: int) -> dict[str, Any]:
    if axis not in (0, -1):
        raise ValueError(f"axis must be 0, not {axis}: the bounds are numbers, so the result has one axis")
    return {"start": as_number(start), "stop": as_number(stop), "num": as_number(num), "endpoint": endpoint}


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: Context | None = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop` and, with `retstep`, the distance between two."""
    attrs = _spacing(start, stop, num, endpoint, axis)
    numbers = _source("_npi_linspace", ctx, dtype, **attrs)
    if not retstep:
        return numbers
    gaps = attrs["num"] - bool(endpoint)
    return numbers, (attrs["stop"] - attrs["start"]) / gaps if gaps > 0 else math.nan


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: Context | None = None,
) -> Any:
    """`base` to the powers that `linspace` gives."""
    return _source("_npi_logspace", ctx, dtype, base=as_number(base), **_spacing(start, stop, num, endpoint, axis))


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C", ctx: Context | None = None
) -> Any:
    """An `N` by `M` matrix, by default square, with ones on the diagonal `k` places above the main one."""
    require_row_major(order)
    return _source("_npi_eye", ctx, dtype, N=N, M=M, k=k)


def identity(n: int, dtype: Any = None, ctx: Context | None = None) -> Any:
    """A square matrix with ones on the main diagonal."""
    return eye(n, dtype=dtype, ctx=ctx)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Context | None = None) -> Any:
    """As `eye`, with ones below that diagonal too."""
    return _source("_np_tri", ctx, dtype, N=N, M=M, k=k)


def indices(dimensions: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    """For each axis of a grid of this shape, every point's position along it. It is int32 by default."""
    return _source("_npi_indices", ctx, "int32" if dtype is None else dtype, dimensions=dimensions)


def hanning(M: int, dtype: Any = None, ctx: Context | None = None) -> Any:
    """The symmetric Hann window of `M` points."""
    return _source("_npi_hanning", ctx, dtype, M=M)


def hamming(M: int, dtype: Any = None, ctx: Context | None = None) -> Any:
    """The symmetric Hamming window of `M` points."""
    return _source("_npi_hamming", ctx, dtype, M=M)


def blackman(M: int, dtype: Any = None, ctx: Context | None = None) -> Any:
    """The symmetric Blackman window of `M` points."""
    return _source("_npi_blackman", ctx, dtype, M=M)

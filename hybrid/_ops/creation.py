"""Arrays made from attributes or shapes alone."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._formats import dtype_codes
from hybrid._ops import any_shape, integers, scalars
from hybrid._ops.attributes import Count, Range
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import all_alike
from hybrid_ir import DType, Shape, Tensor

FLOAT32 = np.dtype("float32")
Extent = Annotated[int, Range(0)]
Extents = Annotated[tuple[int, ...], Range(0)]
# The weights of the cosines of these windows.
HANN, BLACKMAN = (0.5, -0.5), (0.42, -0.5, 0.08)


@operator("_zeros", takes_extents=["shape"], for_any_shape=any_shape.filled(0))
def zeros(*, shape: Extents = (), dtype: DType = FLOAT32) -> Tensor:
    """Zeros."""
    return ir.full(shape or (1,), 0, dtype)


@operator("_zeros_without_dtype", takes_extents=["shape"], for_any_shape=any_shape.filled(0))
def zeros_without_dtype(*, shape: Extents = (), dtype: Literal[-1, 0, 1, 2, 3, 4, 5, 6] = -1) -> Tensor:
    """Zeros. `dtype` is MXNet's number for a type, and -1 gives float32."""
    return zeros(shape=shape, dtype=FLOAT32 if dtype < 0 else np.dtype(dtype_codes.readable("symbol")[dtype].name))


@operator("_ones", takes_extents=["shape"], for_any_shape=any_shape.filled(1))
def ones(*, shape: Extents = (), dtype: DType = FLOAT32) -> Tensor:
    """Ones."""
    return ir.full(shape or (1,), 1, dtype)


@operator("_full", takes_extents=["shape", "value"], for_any_shape=any_shape.filled())
def full(*, shape: Extents = (), dtype: DType = FLOAT32, value: float) -> Tensor:
    """`value` everywhere."""
    return ir.full(shape or (1,), value, dtype)


def _steps(length: int, start: float, step: ir.Operand, repeat: int, dtype: DType) -> Tensor:
    count = ir.iota(length) if ir.same(repeat, 1) else ir.iota(length) / repeat
    if dtype.kind != "f":
        return count.astype(dtype) * step + start
    return (count.astype("float64") * step + start).astype(dtype)


def _open_range(attrs: Attrs) -> Callable[[Shape], Tensor] | None:
    def in_shape(shape: Shape) -> Tensor:
        return _steps(math.prod(shape), attrs["start"], attrs["step"], attrs["repeat"], attrs["dtype"]).reshape(shape)

    return in_shape if attrs["infer_range"] and attrs["stop"] is None else None


@operator("_arange", open_source=_open_range, takes_extents=["start", "stop", "repeat"], for_any_shape=any_shape.arange)
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: Count = 1,
    infer_range: bool = False,
    dtype: DType = FLOAT32,
) -> Tensor:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, each `repeat` times.

    With `infer_range` and no `stop`, a symbol counts from `start`, in the shape that the users of the result need.
    """
    if infer_range and stop is None:
        raise ir.ShapeError("infer_range found no shape for the result; give stop, or use contrib.arange_like")
    start, stop = (0, start) if stop is None else (start, stop)
    if not step or not math.isfinite((ir.present(stop) - ir.present(start)) / step):
        raise ir.ShapeError(f"no steps of {step} lead from {start} to {stop}")
    if scalars.are_whole(start, stop, step):
        distance = scalars.whole(stop) - scalars.whole(start)
        count = ir.ceil_divide(distance if step > 0 else -distance, abs(int(step)))
    else:
        count = math.ceil((stop - start) / step)
    return _steps(ir.larger(count, 0) * repeat, start, step, repeat, dtype)


def _filled_like(data: Tensor, value: int, dtype: DType | None) -> Tensor:
    # MXNet ignores the keyword, so another dtype would make one graph mean two things.
    if dtype is not None and dtype != data.dtype:
        raise ir.ShapeError(f"dtype must be the input's, {data.dtype}, not {dtype}; cast the result instead")
    return ir.full(data.shape, value, data.dtype)


@operator(input_shapes=all_alike, shape_only=["data"], has_no_attributes_in_mxnet=True)
def zeros_like(data: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Zeros of the same shape and dtype."""
    return _filled_like(data, 0, dtype)


@operator(input_shapes=all_alike, shape_only=["data"], has_no_attributes_in_mxnet=True)
def ones_like(data: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Ones of the same shape and dtype."""
    return _filled_like(data, 1, dtype)


@operator("_contrib_arange_like", shape_only=["data"], takes_extents=["start"])
def arange_like(
    data: Tensor, *, start: float = 0, step: float = 1, repeat: Count = 1, axis: int | None = None
) -> Tensor:
    """Numbers from `start`, in the shape of `data` or as many as its `axis` is long."""
    shape = data.shape if axis is None else (data.shape[ir.normalize_axis(axis, data.ndim)],)
    length, dtype = math.prod(shape), data.dtype
    if not ir.same(length, 0) and scalars.are_whole(start, step):
        first = scalars.whole(start)
        last = first + (length - 1) // repeat * int(step)
        dtype = integers.index_dtype(dtype, *((last, first) if step > 0 else (first, last)))
    return _steps(length, start, step, repeat, dtype).reshape(shape)


@operator("_linspace", takes_extents=["start", "stop", "num"], for_any_shape=any_shape.linspace)
def linspace(*, start: float, stop: float, num: Extent, endpoint: bool = True, dtype: DType = FLOAT32) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    gaps = ir.larger(num - endpoint, 1)
    if dtype.kind not in "iu" or not scalars.are_whole(start, stop):
        spacing = (scalars.real(stop) - scalars.real(start)) / scalars.real(gaps)
        return _steps(num, start, spacing, 1, np.dtype("float64")).astype(dtype)
    step, rest = divmod(scalars.whole(stop) - scalars.whole(start), gaps)
    count = ir.iota(num)
    below = count * step + scalars.whole(start) + count * rest / gaps
    # Towards zero, as a cast would round.
    return ir.where((below < 0) & ir.not_equal(count * rest % gaps, 0), below + 1, below).astype(dtype)


def cosine_window(weights: Sequence[float], count: int, period: int) -> Tensor:
    """In float64, a weighted sum of the cosines that have 0, 1, 2 and more cycles in `period`."""
    angle = ir.iota(count, "float64") * (2 * math.pi) / period
    waves = [weight * ir.elementwise("cos", angle * multiple) for multiple, weight in enumerate(weights)]
    return sum(waves[1:], waves[0])


def on_diagonal(rows: int, columns: int, k: int) -> Tensor:
    return ir.equal(ir.iota((rows, 1)) + k, ir.iota((1, columns)))


@operator("_eye", takes_extents=["N", "M", "k"], for_any_shape=any_shape.eye)
def eye(*, N: Extent, M: Extent = 0, k: int = 0, dtype: DType = FLOAT32) -> Tensor:
    """A matrix with ones on the diagonal `k` places above the main one. It is square if `M` is 0."""
    return on_diagonal(N, scalars.unless_zero(M, N), k).astype(dtype)


@operator(shape_only=["data"])
def shape_array(data: Tensor) -> Tensor:
    """The shape, as int64."""
    return scalars.vector(data.shape, "int64")


@operator(shape_only=["data"])
def size_array(data: Tensor) -> Tensor:
    """The number of elements, as int64."""
    return scalars.vector([data.size], "int64")


@operator("_contrib_index_array", shape_only=["data"])
def index_array(data: Tensor, *, axes: tuple[int, ...] | None = None) -> Tensor:
    """Each element's coordinates along `axes`, as int64 on a new last axis."""
    chosen = axes or range(data.ndim)
    return ir.stack([ir.positions(data, axis).astype("int64").broadcast_to(data.shape) for axis in chosen], -1)

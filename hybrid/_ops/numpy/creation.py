"""Arrays made from attributes or shapes alone. MXNet's files name a `ctx` for each."""

from collections.abc import Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._ops import any_shape, creation
from hybrid._ops.attributes import Count, Hint
from hybrid._ops.creation import FLOAT32, Extent, Extents
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import Attrs
from hybrid._ops.shape_rules import all_alike
from hybrid_ir import DType, Tensor

_FLOAT64, _INT32 = np.dtype("float64"), np.dtype("int32")


def _gives_no_floats(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    """MXNet then refuses, or rounds in another way."""
    return bool(attrs["dtype"].kind != "f")


@numpy_operator("_npi_zeros", takes_extents=["shape"], for_any_shape=any_shape.filled(0))
def zeros(*, shape: Extents = (), ctx: Hint = "", dtype: DType = FLOAT32) -> Tensor:
    """Zeros."""
    return ir.full(shape, 0, dtype)


@numpy_operator("_npi_ones", takes_extents=["shape"], for_any_shape=any_shape.filled(1))
def ones(*, shape: Extents = (), ctx: Hint = "", dtype: DType = FLOAT32) -> Tensor:
    """Ones."""
    return ir.full(shape, 1, dtype)


@numpy_operator("_npi_full", takes_extents=["shape", "value"])
def full(*, shape: Extents = (), ctx: Hint = "", dtype: DType = FLOAT32, value: float) -> Tensor:
    """`value` everywhere."""
    return ir.full(shape, value, dtype)


@numpy_operator("_npi_full_like", input_shapes=all_alike, shape_only=["a"], takes_extents=["fill_value"])
def full_like(a: Tensor, *, fill_value: float, ctx: Hint = "", dtype: DType | None = None) -> Tensor:
    """`fill_value` in the shape of `a`, and by default in its dtype."""
    return ir.full(a.shape, fill_value, dtype or a.dtype)


@numpy_operator("_np_filled_like", shape_only=["a"], respelled=always)
def filled_like(a: Tensor, fill_value: Tensor, *, dtype: DType | None = None) -> Tensor:
    """The array `fill_value` broadcast to the shape of `a`, and by default in its dtype."""
    return fill_value.astype(dtype or a.dtype).broadcast_to(a.shape)


@numpy_operator("_npi_arange", takes_extents=["start", "stop"], for_any_shape=any_shape.arange)
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: Count = 1,
    infer_range: bool = False,
    ctx: Hint = "",
    dtype: DType = FLOAT32,
) -> Tensor:
    """The numbers from `start` up to `stop`, or from 0 up to `start`."""
    if dtype.kind != "f" and step != int(step):
        raise ir.ShapeError(f"a step of {step} needs a float dtype, not {dtype}")
    return creation.arange(start=start, stop=stop, step=step, repeat=repeat, infer_range=infer_range, dtype=dtype)


@numpy_operator("_npi_linspace", takes_extents=["start", "stop", "num"], respelled=_gives_no_floats)
def linspace(
    *, start: float, stop: float, num: Extent, endpoint: bool = True, ctx: Hint = "", dtype: DType = FLOAT32
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`. For an integer dtype they are rounded down."""
    steps = creation.linspace(start=start, stop=stop, num=num, endpoint=endpoint, dtype=_FLOAT64)
    if endpoint:
        steps = ir.where(ir.equal(ir.iota(num), ir.larger(num - 1, 1)), stop, steps)
    return (ir.floor(steps) if dtype.kind in "iu" else steps).astype(dtype)


@numpy_operator("_npi_logspace", takes_extents=["start", "stop", "num"], respelled=_gives_no_floats)
def logspace(
    *,
    start: float,
    stop: float,
    num: Extent,
    endpoint: bool = True,
    base: float = 10,
    ctx: Hint = "",
    dtype: DType = FLOAT32,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    return ir.power(base, linspace(start=start, stop=stop, num=num, endpoint=endpoint, dtype=_FLOAT64)).astype(dtype)


@numpy_operator("_npi_eye", takes_extents=["N", "M", "k"], for_any_shape=any_shape.eye, respelled=_gives_no_floats)
def eye(*, N: Extent, M: Extent | None = None, k: int = 0, ctx: Hint = "", dtype: DType = FLOAT32) -> Tensor:
    """A matrix with ones on the diagonal `k` places above the main one."""
    return creation.on_diagonal(N, N if M is None else M, k).astype(dtype)


@numpy_operator("_npi_identity")
def identity(*, shape: Extents, ctx: Hint = "", dtype: DType = FLOAT32) -> Tensor:
    """A matrix with ones on the main diagonal."""
    if len(shape) != 2:
        raise ir.ShapeError(f"the shape must be that of a matrix, not {shape}")
    return eye(N=shape[0], M=shape[1], dtype=dtype)


@numpy_operator("_np_tri", takes_extents=["N", "M", "k"], respelled=always)
def tri(*, N: Extent, M: Extent | None = None, k: int = 0, dtype: DType = FLOAT32) -> Tensor:
    """A matrix with ones on and below the diagonal `k` places above the main one."""
    return (ir.iota((N, 1)) + k >= ir.iota((1, N if M is None else M))).astype(dtype)


@numpy_operator("_npi_indices", takes_extents=["dimensions"])
def indices(*, dimensions: Extents, dtype: DType = _INT32, ctx: Hint = "") -> Tensor:
    """For each axis of a grid, every point's position along it."""
    if not dimensions:
        return ir.full((0,), 0, dtype)
    grid = ir.full(dimensions, 0, dtype)
    return ir.stack([ir.positions(grid, axis).astype(dtype).broadcast_to(dimensions) for axis in range(grid.ndim)])


def _define_window(name: str, weights: Sequence[float]) -> None:
    def window(*, M: int, ctx: Hint = "", dtype: DType = FLOAT32) -> Tensor:
        values = creation.cosine_window(weights, ir.larger(M, 0), ir.larger(M - 1, 1))
        return ir.where(ir.equal(ir.constant(M, "int64"), 1), 1, values).astype(dtype)

    window.__doc__ = f"The symmetric {name.title()} window of `M` points."
    numpy_operator(f"_npi_{name}", takes_extents=["M"])(window)


_define_window("hanning", creation.HANN)
_define_window("hamming", (0.54, -0.46))
_define_window("blackman", creation.BLACKMAN)

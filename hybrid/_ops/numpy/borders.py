"""Borders, triangles and diagonals."""

from collections.abc import Sequence
from typing import Literal, TypeVar

import hybrid_ir as ir
from hybrid._ops import borders, formulas, slicing
from hybrid._ops.attributes import Floats
from hybrid._ops.creation import Extents
from hybrid._ops.numpy import gaps
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.numpy.reductions import total_dtype
from hybrid._ops.registry import Attrs
from hybrid_ir import DType, Tensor

Pair = TypeVar("Pair", bound=Sequence[float])
PadMode = Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum", "wrap"]


def _for_each_axis(name: str, pairs: Sequence[Pair], rank: int) -> Sequence[Pair]:
    if len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs):
        raise ir.ShapeError(f"{name} must be one pair, or a pair for each axis, not {pairs}")
    return pairs if len(pairs) == rank else [pairs[0]] * rank


def _between(data: Tensor, axis: int, widths: Sequence[int], fills: Sequence[Tensor]) -> Tensor:
    before, after = (x.broadcast_to(ir.with_extent(data.shape, axis, n)) for x, n in zip(fills, widths, strict=True))
    return ir.concat([before, data, after], axis)


@numpy_operator("_npi_pad", takes_extents=["pad_width"], respelled=always)
def pad(
    data: Tensor,
    *,
    pad_width: tuple[Extents, ...],
    mode: PadMode = "constant",
    constant_value: float = 0,
    reflect_type: Literal["even"] = "even",
    constant_values: tuple[Floats, ...] | None = None,
) -> Tensor:
    """Add a border, as wide before and after each axis as `pad_width` says. `constant_values` are pairs like it."""
    if data.ndim == 1 and list(map(len, pad_width)) == [1, 1]:  # MXNet writes a vector's pair bare
        pad_width = (pad_width[0] + pad_width[1],)
    widths = [(low, high) for low, high in _for_each_axis("pad_width", pad_width, data.ndim)]
    if mode == "constant" and constant_values is None:
        return ir.pad(data, widths, constant_value)
    fills = _for_each_axis("constant_values", constant_values or [(0, 0)], data.ndim)
    for axis, (low, high) in enumerate(widths):
        if ir.same((low, high), (0, 0)):
            continue
        if mode == "constant":
            data = _between(data, axis, (low, high), [ir.constant(fill, data.dtype) for fill in fills[axis]])
        elif data.shape[axis] == 0:
            raise ir.ShapeError(f"the empty axis {axis} cannot be padded in the mode {mode!r}")
        elif mode in ("maximum", "minimum"):
            data = _between(data, axis, (low, high), [ir.reduce(mode[:3], data, axis, True)] * 2)
        elif ir.varies(data.shape[axis]):
            data = borders.padded_by_lookup(data, axis, low, high, mode)  # a file would not hold a least length
        else:
            data = borders.padded_from_inside(data, axis, low, high, mode)
    return data


def _triangle(data: Tensor, k: int, upper: bool) -> Tensor:
    formulas.require_rank("the array", data, 1)
    return borders.triangle(data.broadcast_to(data.shape * 2) if data.ndim == 1 else data, k, upper)


@numpy_operator("_npi_tril", takes_extents=["k"], respelled=gaps.on_booleans)
def tril(data: Tensor, *, k: int = 0) -> Tensor:
    """With zeros above diagonal `k` of each matrix. A vector is every row of a square."""
    return _triangle(data, k, upper=False)


@numpy_operator("_np_triu", takes_extents=["k"], respelled=always)
def triu(data: Tensor, *, k: int = 0) -> Tensor:
    """With zeros below diagonal `k` of each matrix. A vector is every row of a square."""
    return _triangle(data, k, upper=True)


@numpy_operator("_np_diag", respelled=gaps.on_booleans)
def diag(data: Tensor, *, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    formulas.require_rank("the array", data, 1, 2)
    return slicing.diag(data, k=k)


def _is_diagflat_lacking(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    """MXNet refuses a `k` that is not within the input's own shape."""
    return attrs["k"] != 0 or gaps.on_booleans(attrs, dtypes)


@numpy_operator("_np_diagflat", respelled=_is_diagflat_lacking)
def diagflat(data: Tensor, *, k: int = 0) -> Tensor:
    """The matrix that has the flattened array as its diagonal `k`."""
    return slicing.diag(data.reshape((data.size,)), k=k)


@numpy_operator("_np_diagonal", respelled=gaps.on_booleans)
def diagonal(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal `offset` places above the main one of two axes, on a new last axis."""
    formulas.require_rank("the array", data, 2)
    return slicing.diag(data, k=offset, axis1=axis1, axis2=axis2)


def _totalled(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    return [total_dtype(dtypes[0])]


@numpy_operator("_np_trace", operand_dtypes=_totalled)
def trace(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum along `diagonal`."""
    return diagonal(data, offset=offset, axis1=axis1, axis2=axis2).sum(-1)


@numpy_operator("_npi_diag_indices_from", shape_only=["data"])
def diag_indices_from(data: Tensor) -> Tensor:
    """The coordinates of the main diagonal, with a row for each axis."""
    formulas.require_rank("the array", data, 2)
    formulas.require_shape("the array", data, data.shape[:1] * data.ndim)
    return ir.iota(data.shape[0]).broadcast_to((data.ndim, data.shape[0]))

"""Differences between neighbours, and polynomials."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, scalars
from hybrid._ops.attributes import Range
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import Attrs
from hybrid_ir import DType, Tensor

# A polynomial with more coefficients is a loop, which does not fuse with its neighbours.
_MAX_UNROLLED = 16


@numpy_operator("_npi_diff", respelled=gaps.on_booleans)
def diff(a: Tensor, *, n: Annotated[int, Range(0)] = 1, axis: int = -1) -> Tensor:
    """Each element along `axis` less the one before, `n` times over. For booleans, whether they differ."""
    for _ in range(n):
        later, earlier = a.slice_axis(axis, 1, None), a.slice_axis(axis, None, -1)
        a = later ^ earlier if a.dtype.kind == "b" else later - earlier
    return a


@numpy_operator("_np_extended", operand_dtypes=promotion.common, respelled=always)
def extended(a: Tensor, edge: Tensor, *, axis: int, at_end: bool) -> Tensor:
    """`a` with `edge` joined to one end of `axis`. An edge without axes stands for one slice."""
    if not edge.ndim:
        edge = edge.broadcast_to(ir.with_extent(a.shape, ir.normalize_axis(axis, a.ndim), 1))
    return ir.concat([a, edge] if at_end else [edge, a], axis)


def _ediff1d_inputs(attrs: Attrs) -> list[str]:
    return ["ary", *["to_begin"] * attrs["to_begin_arr_given"], *["to_end"] * attrs["to_end_arr_given"]]


def _is_ediff1d_lacking(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    return len(set(dtypes)) > 1 or dtypes[0].kind == "b"


@numpy_operator("_npi_ediff1d", used_inputs=_ediff1d_inputs, respelled=_is_ediff1d_lacking)
def ediff1d(
    ary: Tensor,
    to_begin: Tensor | None = None,
    to_end: Tensor | None = None,
    *,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Tensor:
    """The differences along the flattened array, between two arrays or numbers that take its dtype."""

    def edge(array: Tensor | None, number: float | None) -> list[Tensor]:
        if number is not None:
            array = ir.constant(number, ary.dtype if scalars.are_whole(number) else "float64")
        if array is None:
            return []
        if not np.can_cast(array.dtype, ary.dtype, "same_kind"):
            raise ir.ShapeError(f"cannot put {array.dtype} beside differences of {ary.dtype}; cast one with astype")
        return [array.astype(ary.dtype).reshape((array.size,))]

    return ir.concat(
        [*edge(to_begin, to_begin_scalar), diff(ary.reshape((ary.size,))), *edge(to_end, to_end_scalar)], 0
    )


@numpy_operator("_npi_polyval", operand_dtypes=promotion.common, in_float32=True, respelled=gaps.on_booleans)
def polyval(p: Tensor, x: Tensor) -> Tensor:
    """The polynomial with the coefficients `p`, of the highest power first, at each element of `x`."""
    formulas.require_rank("p", p, 1)
    value = ir.full(ir.broadcast_shapes(p.shape[1:], x.shape), 0, x.dtype)
    if ir.varies(p.shape[0]) or p.shape[0] > _MAX_UNROLLED:
        (value,), _ = ir.scan(lambda state, items: ([state[0] * x + items[0]], []), [value], [p], p.shape[0])
        return value
    for position in range(p.shape[0]):
        value = value * x + p[position]
    return value

"""Sorting. It is stable, and NaN goes last."""

from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas, integers
from hybrid._ops.creation import FLOAT32
from hybrid._ops.registry import operator
from hybrid_ir import DType, Tensor


def _order(data: Tensor, axis: int | None, ascending: bool, k: int = 0) -> tuple[Tensor, int, Tensor]:
    """The data, flattened if there is no axis; the axis; and the order along it, up to a positive `k`."""
    data, axis = (data.reshape((data.size,)), 0) if axis is None else (data, ir.normalize_axis(axis, data.ndim))
    if k > data.shape[axis]:
        raise ir.ShapeError(f"k is {k}, but there are only {data.shape[axis]} elements")
    return data, axis, ir.ArgSort(not ascending, k if k > 0 else None)(data.moveaxis(axis, -1)).moveaxis(-1, axis)


@operator(numbers_single_output=True)
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    """The elements in order along `axis`. None flattens the array."""
    data, axis, order = _order(data, axis, is_ascend)
    return formulas.gather(data, order, axis)


@operator()
def argsort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType | None = None) -> Tensor:
    """The positions that put the elements in order along `axis`, by default as floats. None flattens the array."""
    data, axis, order = _order(data, axis, is_ascend)
    return order.astype(integers.index_dtype(FLOAT32, data.shape[axis] - 1, named=dtype))


@operator(
    outputs=lambda attrs: 2 if attrs["ret_typ"] == "both" else 1,
    takes_extents=["k"],
    numbers_single_output=lambda attrs: attrs["ret_typ"] == "value",
)
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["value", "indices", "mask", "both"] = "indices",
    is_ascend: bool = False,
    dtype: DType | None = None,
) -> list[Tensor]:
    """The `k` largest or smallest elements along `axis`, their positions, both, or a mask. A `k` below 1 takes all."""
    source, axis, order = _order(data, axis, is_ascend, k)
    if ret_typ == "mask":
        return [formulas.scatter(source.shape, order, ir.full(order.shape, 1, data.dtype), axis).reshape(data.shape)]
    values = formulas.gather(source, order, axis)
    if ret_typ == "value":
        return [values]
    indices = order.astype(integers.index_dtype(FLOAT32, source.shape[axis] - 1, named=dtype))
    return [values, indices] if ret_typ == "both" else [indices]

"""The norms of vectors and matrices."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import hybrid_ir as ir
from hybrid._ops import reducing, spectra
from hybrid._ops.attributes import Ints
from hybrid._ops.numpy import promotion
from hybrid._ops.numpy.defining import numpy_operator
from hybrid._ops.numpy.linalg_in_files import in_wide_floats, is_tall
from hybrid._ops.registry import Attrs, Make
from hybrid_ir import DType, Tensor

# The attribute `flag`: which norm it is. The two that go by `ord` mean the same here.
OF_ALL_ELEMENTS, BY_ORD, OF_MATRICES_BY_ORD, FROBENIUS, NUCLEAR = -2, -1, 0, 1, 2


def _extreme(sizes: Tensor, axis: int, largest: bool) -> Tensor:
    """The axis stays. Of no sizes, the largest is 0."""
    if largest:
        found = sizes.max(axis, keepdims=True)
        return found if ir.at_least(sizes.shape[axis], 1) else ir.where(found < 0, 0, found)
    if sizes.shape[axis] == 0:
        raise ir.ShapeError("an empty axis has no smallest element")
    return sizes.min(axis, keepdims=True)


def _of_powers(x: Tensor, axis: int, power: float) -> Tensor:
    def rule(grad: Tensor, result: Tensor, x: Tensor) -> ir.Gradients:
        return [ir.where(ir.equal(x, 0), 0, grad * ir.sign(x) * (abs(x) / result) ** (power - 1))]

    # Relative to the element that counts most, no power overflows.
    unit = abs(x).max(axis, keepdims=True) if power > 0 else abs(x).min(axis, keepdims=True)
    unit = ir.where((unit > 0) & (unit < math.inf), unit, 1)
    return ir.with_gradient(((abs(x) / unit) ** power).sum(axis, keepdims=True) ** (1 / power) * unit, rule, x)


def _of_vectors(x: Tensor, axis: int, power: float) -> Tensor:
    if power in (1, 2):
        return reducing.norm(x, ord=1 if power == 1 else 2, axis=(axis,), keepdims=True)
    if math.isinf(power):
        return _extreme(abs(x), axis, power > 0)
    if power == 0:
        return ir.not_equal(x, 0).astype("int64").sum(axis, keepdims=True)
    return _of_powers(x.astype("float64"), axis, power)


def _singular_values(x: Tensor, rows: int, columns: int) -> Tensor:
    order = [*(axis for axis in range(x.ndim) if axis not in (rows, columns)), rows, columns]
    return spectra.singular(x.transpose(order).astype("float64"))[1]


def _of_matrices(x: Tensor, rows: int, columns: int, power: float) -> Tensor:
    if abs(power) == 2:
        return _extreme(_singular_values(x, rows, columns), -1, power > 0)
    if abs(power) not in (1, math.inf):
        raise ir.ShapeError(f"a matrix has no norm of order {power:g}")
    summed, compared = (rows, columns) if abs(power) == 1 else (columns, rows)
    return _extreme(abs(x).sum(summed, keepdims=True), compared, power > 0)


def _is_lacking(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    return math.isinf(attrs["ord"]) or (attrs["flag"] == OF_MATRICES_BY_ORD and abs(attrs["ord"]) != 2)


def _of_wide_matrices(make: Make, inputs: Sequence[Any], attrs: Attrs, shapes: Sequence[ir.Shape]) -> Sequence[Any]:
    """MXNet finds the singular values of no others, and the transpose has the same."""
    (shape,), flag = shapes, attrs["flag"]
    axes = tuple(range(len(shape))) if attrs["axis"] is None else attrs["axis"]
    takes_singular_values = len(axes) == 2 and abs(attrs["ord"]) == 2 and flag not in (OF_ALL_ELEMENTS, FROBENIUS)
    if takes_singular_values and shape and is_tall(tuple(shape[axis] for axis in axes)):
        attrs = {**attrs, "axis": axes[::-1]}
    return [make("_npi_norm", *inputs, **attrs)]


@numpy_operator(
    "_npi_norm",
    operand_dtypes=promotion.floating,
    in_float32=True,
    numbers_single_output=True,
    respelled=_is_lacking,
    written_as=in_wide_floats(_of_wide_matrices),
)
def norm(
    data: Tensor,
    *,
    ord: float = 2,
    axis: Ints | None = None,
    keepdims: bool = False,
    flag: Literal[-2, -1, 0, 1, 2] = -1,
) -> Tensor:
    """The norm of vectors along one axis, or of matrices along two. Singular values are a host call to NumPy."""
    axes = tuple(range(data.ndim)) if axis is None else tuple(ir.normalize_axis(at, data.ndim) for at in axis)
    if len(set(axes)) < len(axes):
        raise ir.ShapeError(f"the axes {axis} name one twice")
    if flag != OF_ALL_ELEMENTS and len(axes) not in ((2,) if flag == NUCLEAR else (1, 2)):
        raise ir.ShapeError(f"this norm cannot be taken along {len(axes)} axes")
    if flag in (OF_ALL_ELEMENTS, FROBENIUS):
        value = reducing.norm(data, axis=axes, keepdims=True)
    elif flag == NUCLEAR:
        value = _singular_values(data, *axes).sum(-1)
    else:
        value = _of_vectors(data, axes[0], ord) if len(axes) == 1 else _of_matrices(data, axes[0], axes[1], ord)
    shape = (1 if at in axes else extent for at, extent in enumerate(data.shape) if keepdims or at not in axes)
    return value.reshape(shape).astype(data.dtype)

"""Sums, extremes and other summaries along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, integers
from hybrid._ops.attributes import Count, Floats, Ints
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known, first_like_result
from hybrid_ir import DType, Tensor

Reduction = Callable[[Tensor, Ints], Tensor]


def _axes(data: Tensor, axis: Ints | None, exclude: bool = False) -> Ints:
    listed = ir.normalize_axes(axis or None, data.ndim)
    return tuple(at for at in range(data.ndim) if at not in listed) if exclude and axis else listed


def _shaped(reduced: Tensor, axes: Ints, keepdims: bool) -> Tensor:
    return reduced if keepdims else reduced.reshape(reduced.squeeze(axes).shape or (1,))


def _register(name: str, summary: str, reduction: Reduction, aliases: Sequence[str] = ()) -> None:
    def definition(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
        axes = _axes(data, axis, exclude)
        if name in ("max", "min"):
            require_elements(data, axes)
        wide = data.astype("int64") if data.dtype.kind == "b" and name not in ("max", "min") else data
        return _shaped(reduction(wide, axes), axes, keepdims)

    definition.__doc__ = f"{summary} along `axis`, by default all axes, or with `exclude` along the others."
    operator(name, aliases=aliases)(definition)


def require_elements(data: Tensor, axes: Ints) -> None:
    if not all(data.shape[axis] for axis in axes):
        raise ir.ShapeError("an empty axis has no largest or smallest element")


def _without_nan(x: Tensor, fill: float) -> Tensor:
    return ir.where(ir.equal(x, x), x, fill)


def _mean(x: Tensor, axes: Ints) -> Tensor:
    return integers.mean(x, axes) if x.dtype in ("int64", "uint64") else x.mean(axes, True)


def product(x: Tensor, axes: Ints) -> Tensor:
    return formulas.summable(x).prod(axes, True).astype(x.dtype)


_register("sum", "The sum", lambda x, axes: x.sum(axes, True), ["sum_axis"])
_register("mean", "The mean", _mean)
_register("prod", "The product", product)
_register("max", "The largest element", lambda x, axes: x.max(axes, True), ["max_axis"])
_register("min", "The smallest element", lambda x, axes: x.min(axes, True), ["min_axis"])
_register("nansum", "The sum of what is not NaN", lambda x, axes: _without_nan(x, 0).sum(axes, True))
_register("nanprod", "The product of what is not NaN", lambda x, axes: product(_without_nan(x, 1), axes))


def _length(x: Tensor, axes: Ints) -> Tensor:
    # float64 keeps the squares from overflowing. At zero, the gradient is zero rather than NaN.
    value = ir.sqrt((x.astype("float64") ** 2).sum(axes, True)).astype(x.dtype)
    return ir.with_gradient(value, lambda g, y, x: [x * (g / ir.where(ir.equal(y, 0), 1, y))], x)


@operator()
def norm(
    data: Tensor,
    *,
    ord: Literal[1, 2] = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The L1 or L2 norm along `axis`, by default over all elements."""
    axes = _axes(data, axis)
    value = abs(formulas.summable(data)).sum(axes, True) if ord == 1 else _length(formulas.widened(data), axes)
    return _shaped(value, axes, keepdims).astype(out_dtype or data.dtype)


@operator()
def multi_sum_sq(*data: Tensor, num_arrays: int) -> Tensor:
    """The sum of the squares of each input, as float32."""
    if len(data) != num_arrays:
        raise ir.ShapeError(f"num_arrays is {num_arrays}, but there are {len(data)} inputs")
    return ir.stack([(formulas.widened(x) ** 2).sum().astype("float32") for x in data])


def mean_and_deviations(data: Tensor, axes: Ints) -> tuple[Tensor, Tensor]:
    """The deviations are wide floats. Integers are subtracted before they are rounded."""
    if data.dtype.kind in "iu":
        mean = _mean(data, axes)
        offsets = integers.difference(data, mean)
        return mean, offsets - offsets.mean(axes, True)
    wide = formulas.widened(data)
    mean = wide.mean(axes, True)
    return mean, wide - mean


@operator(outputs=2)
def moments(data: Tensor, *, axes: Ints | None = None, keepdims: bool = False) -> list[Tensor]:
    """The mean and the variance along `axes`."""
    axes = _axes(data, axes)
    mean, centred = mean_and_deviations(data, axes)
    return [_shaped(x, axes, keepdims).astype(data.dtype) for x in (mean, (centred**2).mean(axes, True))]


def _cumsum_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {} if attrs["axis"] is None else first_like_result(attrs, inputs, outputs)


@operator("_np_cumsum", aliases=["cumsum"], input_shapes=_cumsum_shapes)
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """Running totals along `axis`, or along the flattened array."""
    a = a.astype(dtype or ("int64" if a.dtype.kind == "b" else a.dtype))
    if axis is None:
        return ir.CumulativeSum()(a.reshape((a.size,)))
    return ir.CumulativeSum()(a.moveaxis(axis, -1)).moveaxis(-1, axis)


def first_extreme(extreme: str, data: Tensor, axes: Ints) -> Tensor:
    """Where the "max" or the "min" first stands. The axes stay, with extent 1."""
    require_elements(data, axes)
    return ir.first_position(data, ir.reduce(extreme, data, axes, True), axes)


def _position_of(extreme: str, data: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axes = ir.normalize_axes(axis, data.ndim)
    found = first_extreme(extreme, data, axes)
    last = math.prod(data.shape[axis] for axis in axes) - 1
    return _shaped(found, axes, keepdims).astype(integers.index_dtype(data.dtype, last))


def _upgrade_axis(texts: Attrs, version: int) -> dict[str, Any]:
    """Before MXNet 0.9.5, an axis of -1 meant all of them."""
    return {name: text for name, text in texts.items() if version >= 905 or (name, text) != ("axis", "-1")}


@operator(upgrade=_upgrade_axis)
def argmax(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the largest element along `axis`, in the dtype of `data` if that can hold it."""
    return _position_of("max", data, axis, keepdims)


@operator(upgrade=_upgrade_axis)
def argmin(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the smallest element along `axis`, in the dtype of `data` if that can hold it."""
    return _position_of("min", data, axis, keepdims)


@operator()
def argmax_channel(data: Tensor) -> Tensor:
    """`argmax` along axis 1."""
    return _position_of("max", data, 1, False)


def in_bins(data: Tensor, edges: Tensor) -> Tensor:
    """A row for each bin, which marks its elements of the flattened `data`. The last bin has both its edges."""
    values, low, high = data.astype(edges.dtype).reshape((1, data.size)), edges[:-1, None], edges[1:, None]
    closed = ir.equal(ir.iota(high.shape), high.size - 1)
    return (values >= low) & ((values < high) | (closed & ir.equal(values, high)))


@operator("_histogram", outputs=2, used_inputs=lambda attrs: ["data", "bins"][: 1 if attrs["bin_cnt"] else 2])
def histogram(
    data: Tensor, bins: Tensor | None = None, *, bin_cnt: Count | None = None, range: Floats | None = None
) -> list[Tensor]:
    """The int64 counts of the elements between the edges `bins`, or in equal bins over `range`, and the edges."""
    if bins is not None:
        formulas.require_rank("bins", bins, 1, 1)
        edges = bins.astype(np.promote_types(formulas.summable(data).dtype, formulas.summable(bins).dtype))
        edges = edges.astype("float64") if edges.dtype.kind == "f" else edges
    elif bin_cnt and range and len(range) == 2 and range[0] < range[1]:
        edges = ir.iota(bin_cnt + 1, "float64") * (range[1] - range[0]) / bin_cnt + range[0]
    else:
        raise ir.ShapeError(f"range must be two rising numbers, not {range}")
    return [in_bins(data, edges).astype("int64").sum(1), edges.astype(data.dtype)]

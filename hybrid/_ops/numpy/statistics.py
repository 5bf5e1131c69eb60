"""Sorting, quantiles and counts in bins."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, ordering, reducing
from hybrid._ops.attributes import Count, Floats, Ints, Range
from hybrid._ops.creation import Extent
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.numpy.reductions import axes_of, count_along, total_dtype
from hybrid._ops.registry import Attrs, OpContext
from hybrid_ir import DType, Tensor

Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]


@numpy_operator("_npi_sort", respelled=gaps.on("float16", "bool"))
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    """The elements in order along `axis`, with NaN last. None flattens the array."""
    return ordering.sort(data, axis=axis, is_ascend=is_ascend)


@numpy_operator("_npi_argsort", respelled=gaps.on("float16", "bool"))
def argsort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = promotion.INT64) -> Tensor:
    """The positions that put the elements in a stable order along `axis`. None flattens the array."""
    keys = data if data.ndim else data.reshape((1,))
    return ordering.argsort(keys, axis=axis, is_ascend=is_ascend, dtype=dtype)


def _between_ranks(ranked: Tensor, shares: Tensor, interpolation: Interpolation) -> Tensor:
    """In float64, the quantiles of rows that are in order, with those of each row along the last axis."""

    def at(rank: Tensor) -> Tensor:
        return ir.take(ranked, rank.astype("int64"), -1).astype("float64")

    rank = shares * (ranked.shape[-1] - 1)
    below, above = ir.floor(rank), ir.elementwise("ceil", rank)
    if interpolation in ("linear", "midpoint"):
        low, high, part = at(below), at(above), rank - below if interpolation == "linear" else ir.like(0.5, rank)
        # Unlike `low + (high - low) * part`, this is right beside an infinity.
        found = ir.where(ir.equal(low, high), low, low * (1 - part) + high * part)
    else:
        found = at({"lower": below, "higher": above, "nearest": ir.elementwise("rint", rank)}[interpolation])
    last = ranked[..., -1:]
    return ir.where(ir.equal(last, last) & (shares >= 0) & (shares <= 1), found, np.nan)


def _define_quantile(name: str, whole: int) -> None:
    def quantile(
        a: Tensor,
        q: Tensor | None = None,
        *,
        axis: Ints | None = None,
        interpolation: Interpolation = "linear",
        keepdims: bool = False,
        q_scalar: Annotated[float, Range(0)] | None = None,
    ) -> Tensor:
        axes = axes_of(a, axis)
        others = [at for at in range(a.ndim) if at not in axes]
        kept, count = [a.shape[at] for at in others], count_along(a, axes)
        shares = (ir.constant(q_scalar, "float64") if q is None else q.astype("float64")) / whole
        if count:
            ranked = sort(a.transpose([*others, *axes]).reshape((*kept, count)))
            found = _between_ranks(ranked, shares.reshape((shares.size,)), interpolation).moveaxis(-1, 0)
        else:
            found = ir.full((shares.size, *kept), np.nan, "float64")
        shape = [1 if at in axes else extent for at, extent in enumerate(a.shape)] if keepdims else kept
        return found.reshape((*shares.shape, *shape)).astype(promotion.as_float(a.dtype))

    def used_inputs(attrs: Attrs) -> list[str]:
        return ["a", "q"] if attrs["q_scalar"] is None else ["a"]

    quantile.__doc__ = f"The values below which `q` parts in {whole} of the elements along `axis` lie."
    numpy_operator(name, used_inputs=used_inputs, respelled=always)(quantile)


# MXNet has only the first, which fails without axes, changes float16, and gives NaN beside an infinity.
_define_quantile("_npi_percentile", 100)
_define_quantile("_np_quantile", 1)


def _equal_bins(values: Tensor, count: int, limits: Floats | None) -> Tensor:
    """Their edges in float64, by default over all of the values."""
    if limits is None and values.size:
        low, high = values.min().astype("float64"), values.max().astype("float64")
    elif limits is None or (len(limits) == 2 and -np.inf < limits[0] <= limits[1] < np.inf):
        low, high = (ir.constant(limit, "float64") for limit in limits or (0, 1))
    else:
        raise ir.ShapeError(f"range must be two finite numbers in rising order, not {limits}")
    margin = ir.equal(low, high).astype("float64") / 2
    low, high, steps = low - margin, high + margin, ir.iota(count + 1, "float64")
    return ir.stop_gradient(ir.where(steps < count, steps * ((high - low) / count) + low, high))


def _histogram_inputs(attrs: Attrs) -> list[str]:
    return ["data", *["bins"] * (attrs["bin_cnt"] is None), *["weights"] * attrs["weighted"]]


@numpy_operator("_np_histogram", outputs=2, used_inputs=_histogram_inputs, respelled=always)
def histogram(
    data: Tensor,
    bins: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    bin_cnt: Count | None = None,
    range: Floats | None = None,
    weighted: bool = False,
    density: bool = False,
) -> list[Tensor]:
    """The counts or weights of the elements between the edges `bins`, or in `bin_cnt` equal bins, and the edges."""
    real = promotion.as_float(data.dtype)
    if bins is None:
        assert bin_cnt
        exact = _equal_bins(data, bin_cnt, range)
        edges = exact.astype(real)
        # A float is counted by the edges as they are returned.
        limits = edges if data.dtype.kind == "f" else exact
    else:
        formulas.require_rank("bins", bins, 1, 1)
        edges, limits = bins, bins.astype(promotion.compared({}, [data.dtype, bins.dtype])[0])
    inside = reducing.in_bins(data, limits)
    if weights is None:
        totals = inside.astype("int64").sum(1)
    else:
        formulas.require_shape("weights", weights, data.shape)
        totals = ir.where(inside, weights.astype(total_dtype(weights.dtype)).reshape((1, data.size)), 0).sum(1)
    if density:
        shares, limits = totals.astype("float64"), limits.astype("float64")
        totals = (shares / (limits[1:] - limits[:-1]) / shares.sum()).astype(promotion.promoted(real, totals.dtype))
    return [totals, edges]


def _counted(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    """As in MXNet, the counts have the dtype of the numbers."""
    return [promotion.INT64 if dtypes[0].kind == "u" else total_dtype(dtypes[0]), *map(total_dtype, dtypes[1:])]


@numpy_operator(
    "_npi_bincount",
    operand_dtypes=_counted,
    used_inputs=lambda attrs: ["data", "weights"][: 1 + attrs["has_weights"]],
    sizes_from_data=True,
    takes_extents=["minlength"],
)
def bincount(
    data: Tensor, weights: Tensor | None = None, *, minlength: Extent = 0, has_weights: bool = False, context: OpContext
) -> Tensor:
    """How often each number from 0 up occurs, or the sum of its weights."""
    formulas.require_rank("the array", data, 1, 1)
    if data.dtype.kind == "f":
        raise ir.ShapeError(f"it counts integers, not {data.dtype}; cast them with astype")
    needed = ir.maximum(ir.maximum(data.max(), -1).astype("int64") + 1, minlength)
    ((length,),), ((has_negative,),) = context.values.together([needed], [(data < 0).max()])
    if has_negative and context.values.assumed is None:
        raise ir.ShapeError("it cannot count a negative number")
    if weights is None:
        weights = ir.full(data.shape, 1, data.dtype)
    formulas.require_shape("weights", weights, data.shape)
    # They are added one by one, at which float32 would soon stop growing.
    terms = weights.astype("float64") if weights.dtype.kind == "f" else weights
    return formulas.scatter((length,), data, terms, 0).astype(weights.dtype)

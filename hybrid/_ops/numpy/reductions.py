"""Sums, extremes, means and spreads along axes."""

import math
from collections.abc import Callable, Sequence

import hybrid_ir as ir
from hybrid._ops import formulas, reducing
from hybrid._ops.attributes import Ints
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import Attrs
from hybrid_ir import DType, Tensor


def axes_of(a: Tensor, axis: Ints | int | None) -> Ints:
    """None is all axes, and () is none. As in NumPy, an array without axes may be asked for its first or last."""
    return () if not a.ndim and axis in (0, -1, (0,), (-1,)) else ir.normalize_axes(axis, a.ndim)


def shaped(reduced: Tensor, axes: Ints, keepdims: bool) -> Tensor:
    return reduced if keepdims else reduced.squeeze(axes)


def count_along(a: Tensor, axes: Ints) -> int:
    return math.prod(a.shape[axis] for axis in axes)


def total_dtype(dtype: DType) -> DType:
    """MXNet keeps int32. A total of narrower integers would soon wrap around."""
    return dtype if dtype.kind == "f" or dtype in ("int32", "uint64") else promotion.INT64


def _totalled(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    return [attrs["dtype"] or total_dtype(dtypes[0])]


def _is_total_lacking(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    return attrs["initial"] is not None or dtypes[0].kind == "b"


def _define_total(name: str, reduction: reducing.Reduction, combine: Callable[[Tensor, float], Tensor]) -> None:
    def total(
        a: Tensor,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Tensor:
        axes = axes_of(a, axis)
        reduced = reduction(a, axes)
        return shaped(reduced if initial is None else combine(reduced, initial), axes, keepdims)

    total.__doc__ = f"The {name} of the elements along `axis`, and of `initial`."
    numpy_operator(f"_np_{name}", operand_dtypes=_totalled, respelled=_is_total_lacking)(total)


def _sum(a: Tensor, axes: Ints) -> Tensor:
    return _truths("max", a, axes) if a.dtype.kind == "b" else a.sum(axes, True)


def _truths(extreme: str, a: Tensor, axes: Ints) -> Tensor:
    return ir.reduce(extreme, a.astype("bool"), axes, True)


_define_total("sum", _sum, Tensor.__add__)
_define_total("prod", reducing.product, Tensor.__mul__)


def _define_extreme(extreme: str, word: str, truth: str) -> None:
    def value(a: Tensor, *, axis: Ints | None = None, keepdims: bool = False, initial: float | None = None) -> Tensor:
        axes = axes_of(a, axis)
        if initial is None:
            reducing.require_elements(a, axes)
        found = ir.reduce(extreme, a, axes, True)
        if initial is not None:
            # An infinity that is cast to an integer need not become its limit.
            start = initial if a.dtype.kind == "f" else min(max(initial, ir.lowest(a.dtype)), ir.highest(a.dtype))
            found = ir.elementwise(extreme, found, start)
        return shaped(found, axes, keepdims)

    def position(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        axes = axes_of(data, axis)
        return shaped(reducing.first_extreme(extreme, data, axes), axes, keepdims).astype("int64")

    def test(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        axes = axes_of(data, axis)
        return shaped(_truths(extreme, data, axes), axes, keepdims)

    value.__doc__ = f"The {word} of the elements along `axis`, and of `initial`."
    position.__doc__ = f"The first position of the {word} element along `axis`, or in the flattened array."
    test.__doc__ = f"Whether {truth} of the elements along `axis` are not 0."
    numpy_operator(f"_np_{extreme}", respelled=gaps.given("initial"))(value)
    numpy_operator(f"_npi_arg{extreme}", respelled=gaps.on_booleans)(position)
    numpy_operator(f"_np_{truth}")(test)


_define_extreme("max", "largest", "any")
_define_extreme("min", "smallest", "all")


@numpy_operator("_npi_mean")
def mean(a: Tensor, *, axis: Ints | None = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """The mean along `axis`. That of integers is float32, unless there is a `dtype`."""
    axes, dtype = axes_of(a, axis), dtype or promotion.as_float(a.dtype)
    # Integers are rounded after they have been added up, since large ones may cancel.
    wide = formulas.widened(a).astype(promotion.promoted(formulas.widened(a).dtype, dtype))
    return shaped((wide if dtype.kind == "f" else a.astype(dtype)).mean(axes, True), axes, keepdims).astype(dtype)


def _root(variance: Tensor) -> Tensor:
    """Where all elements are equal, the gradient is zero rather than NaN."""
    return ir.with_gradient(ir.sqrt(variance), lambda g, y, x: [ir.where(ir.equal(y, 0), 0, g * 0.5 / y)], variance)


def _define_spread(name: str, summary: str, of_variance: Callable[[Tensor], Tensor]) -> None:
    def spread(
        a: Tensor, *, axis: Ints | None = None, dtype: DType | None = None, ddof: int = 0, keepdims: bool = False
    ) -> Tensor:
        axes, dtype = axes_of(a, axis), dtype or promotion.as_float(a.dtype)
        widens = dtype == "float64" and a.dtype.kind not in "iu"
        _, deviations = reducing.mean_and_deviations(a.astype(dtype) if widens else a, axes)
        variance = (deviations**2).sum(axes, True) / ir.larger(count_along(a, axes) - ddof, 0)
        return shaped(of_variance(variance), axes, keepdims).astype(dtype)

    spread.__doc__ = f"{summary} along `axis`. The divisor is the number of elements less `ddof`."
    numpy_operator(f"_npi_{name}", respelled=gaps.unless_on_wide_floats)(spread)


_define_spread("var", "The variance", lambda variance: variance)
_define_spread("std", "The standard deviation", _root)


def _aligned(weights: Tensor, a: Tensor, axis: Ints | None) -> Tensor:
    if weights.shape == a.shape:
        return weights
    listed = [ir.normalize_axis(at, a.ndim) for at in axis or ()]
    if not listed or weights.shape != tuple(a.shape[at] for at in listed):
        raise ir.ShapeError("the weights must have the shape of the array, or that of the axes which `axis` names")
    in_order = weights.transpose(sorted(range(len(listed)), key=listed.__getitem__))
    return in_order.reshape(extent if at in listed else 1 for at, extent in enumerate(a.shape))


@numpy_operator(
    "_npi_average",
    operand_dtypes=promotion.floating,
    used_inputs=lambda attrs: ["a", "weights"][: 1 + attrs["weighted"]],
    outputs=lambda attrs: 1 + attrs["returned"],
    outputs_in_file=2,
    in_float32=True,
    respelled=lambda attrs, dtypes: attrs["returned"],
)
def average(
    a: Tensor, weights: Tensor | None = None, *, axis: Ints | None = None, returned: bool = False, weighted: bool = True
) -> list[Tensor]:
    """The weighted mean along `axis` and, if `returned`, the sum of the weights of each."""
    axes = axes_of(a, axis)
    if weights is None:
        total, weight = a.sum(axes), ir.like(count_along(a, axes), a)
    else:
        weights = _aligned(weights, a, axis)
        total, weight = (a * weights).sum(axes), weights.sum(axes)
    return [total / weight, weight.broadcast_to(total.shape)][: 1 + returned]


# MXNet's `_np_cumsum` is a classic operator too, and there it keeps a narrow dtype.
@numpy_operator("_npi_cumsum", operand_dtypes=_totalled, respelled=always)
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """Running totals along `axis`, or along the flattened array."""
    return reducing.cumsum(a if a.ndim else a.reshape((1,)), axis=axis).astype(a.dtype)

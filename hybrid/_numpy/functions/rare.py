"""The rare functions, which NumPy computes, and those about dtypes."""

from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._jit.symbol import Symbol
from hybrid._numpy.calls import combine, operand
from hybrid._numpy.handing_over import handed_over
from hybrid._numpy.values import is_number
from hybrid._ops.numpy import promotion
from hybrid_ir import Array, DType

_AS_IN_NUMPY = """allclose apply_along_axis apply_over_axes argpartition array_equal array_equiv corrcoef correlate cov
digitize float_power frexp heaviside histogram2d histogram_bin_edges histogramdd i0 interp intersect1d isin ix_ lexsort
min_scalar_type modf nanargmax nanargmin nancumprod nancumsum nanmax nanmedian nanmin nanpercentile nanprod nanquantile
packbits partition piecewise poly polyadd polydiv polyfit polyint polymul polysub roots searchsorted select setdiff1d
setxor1d spacing trapezoid tril_indices_from trim_zeros triu_indices_from union1d unpackbits unwrap vander"""
_HANDED_OVER = {name: handed_over(getattr(np, name), name) for name in _AS_IN_NUMPY.split()}
globals().update(_HANDED_OVER)

__all__ = ["choose", "divmod", "in1d", "msort", "promote_types", "real", "result_type", "trapz"]
__all__ += _HANDED_OVER


@handed_over
def choose(a: Any, choices: Any, out: None = None, mode: Any = "raise") -> Any:
    """At each place, the element of the choice that `a` names there."""
    return np.choose(np.asarray(a).astype("int64"), choices, out, mode)


@handed_over
def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Array:
    """As `isin`, flattened."""
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


@handed_over
def msort(a: Any) -> Array:
    """A copy that is sorted along the first axis."""
    return np.sort(a, axis=0)


@handed_over
def trapz(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The old name of `trapezoid`."""
    return np.trapezoid(y, x, dx, axis)


def divmod(x1: Any, x2: Any) -> tuple[Any, Any]:
    """`x1 // x2` and `x1 % x2`."""
    return combine("floor_divide", x1, x2), combine("mod", x1, x2)


def real(val: Any) -> Any:
    """The array itself, since none is complex."""
    return operand(val)


def promote_types(type1: Any, type2: Any) -> DType:
    """The dtype of a sum of arrays of these two."""
    return promotion.promoted(np.dtype(type1), np.dtype(type2))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of a sum of these arrays, numbers and arrays of these dtypes."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs an array or a dtype")
    typed = [x for x in arrays_and_dtypes if not is_number(x)]
    dtypes = [np.result_type(x.dtype if isinstance(x, NDArray | Symbol) else x) for x in typed]
    dtype = promotion.promoted(*dtypes or [np.dtype("bool")])
    for number in filter(is_number, arrays_and_dtypes):
        dtype = promotion.beside_number(dtype, isinstance(number, int | np.integer))
    return dtype

"""Comparing arrays, within tolerances that follow their dtypes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

# Relative and absolute, as MXNet has them. Other types must be equal.
_TOLERANCES = {"float16": (1e-2, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}


def get_rtol(rtol: float | None = None, dtype: DTypeLike = np.float64) -> float:
    """`rtol`, or the default for `dtype`."""
    return _TOLERANCES.get(np.dtype(dtype).name, (0, 0))[0] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: DTypeLike = np.float64) -> float:
    """`atol`, or the default for `dtype`."""
    return _TOLERANCES.get(np.dtype(dtype).name, (0, 0))[1] if atol is None else atol


def as_numpy(value: Any) -> Array:
    """Of an array of any kind and storage."""
    return value.asnumpy() if isinstance(value, NDArray) else np.asarray(value)


def same(a: Any, b: Any) -> bool:
    """Whether shapes and values are equal."""
    return np.array_equal(as_numpy(a), as_numpy(b))


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere. The less precise type gives the default tolerances."""
    return bool(_close(as_numpy(a), as_numpy(b), rtol, atol, equal_nan, use_broadcast).all())


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Raise AssertionError unless `almost_equal`, listing as many elements as `mismatches[0]`."""
    a, b = as_numpy(a), as_numpy(b)
    wrong = np.argwhere(np.atleast_1d(~_close(a, b, rtol, atol, equal_nan, use_broadcast)))
    if len(wrong):
        a, b = np.broadcast_arrays(np.atleast_1d(a), b)
        places = map(tuple, wrong[: mismatches[0]].tolist())
        listed = "".join(f"\n  at {place}: {names[0]} = {a[place]}, {names[1]} = {b[place]}" for place in places)
        raise AssertionError(f"{names[0]} and {names[1]} differ in {len(wrong)} of {a.size} elements{listed}")


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    """`assert_almost_equal` with NumPy's defaults."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, names: tuple[str, str] = ("a", "b")
) -> None:
    """`assert_almost_equal`, but for the places where either is NaN."""
    a, b = as_numpy(a), as_numpy(b)
    kept = ~(np.isnan(a) | np.isnan(b))
    assert_almost_equal(np.where(kept, a, 0), np.where(kept, b, 0), rtol, atol, names)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    etol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """`assert_almost_equal`, except that a share `etol` of the elements may differ."""
    close = _close(as_numpy(a), as_numpy(b), rtol, atol, equal_nan, True)
    if np.count_nonzero(~close) > (etol or 0) * close.size:
        assert_almost_equal(a, b, rtol, atol, names, equal_nan, mismatches=mismatches)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: float | None = None, atol: float | None = None) -> None:
    """`assert_almost_equal` for nested tuples, such as an optimizer's states. None matches anything."""
    if isinstance(t1, tuple | list) and t2 is not None:
        for first, second in zip(t1, t2, strict=True):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether both are the same memory, so that a write to one changes the other alike."""
    if array1 is array2 or "default" not in (array1.stype, array2.stype):
        return array1 is array2
    return array1.stype == array2.stype and array1._data.__array_interface__ == array2._data.__array_interface__


def np_reduce(
    dat: Array, axis: int | Sequence[int] | None, keepdims: bool, numpy_reduce_func: Callable[..., Any]
) -> Any:
    """Reduce along several axes with a function that takes one `axis` at a time."""
    axes = np.lib.array_utils.normalize_axis_tuple(range(dat.ndim) if axis is None else axis, dat.ndim)
    for each in sorted(axes, reverse=True):
        dat = numpy_reduce_func(dat, axis=each)
    return np.expand_dims(dat, axes) if keepdims else dat


def collapse_sum_like(a: Array, shape: Sequence[int]) -> Array:
    """Sum `a` over the axes along which `shape` was broadcast to it."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    summed: Array = a.sum(tuple(axis for axis, extent in enumerate(padded) if extent == 1), keepdims=True)
    return summed.reshape(shape)


def _close(a: Array, b: Array, rtol: float | None, atol: float | None, equal_nan: bool, broadcast: bool) -> Array:
    if not broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    relative, absolute = map(max, *(_TOLERANCES.get(array.dtype.name, (0, 0)) for array in (a, b)))
    return np.asarray(
        np.isclose(a, b, relative if rtol is None else rtol, absolute if atol is None else atol, equal_nan)
    )

"""The helpers that test suites written for MXNet import most."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hybrid import ndarray
from hybrid.context import Context, current_context
from hybrid.ndarray.ndarray import NDArray
from hybrid.util import use_np
from hybrid_ir import Array

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_exception",
    "default_context",
    "default_dtype",
    "list_gpus",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "same",
    "use_np",
]

# Relative and absolute, as MXNet has them. Other types must be equal.
_TOLERANCES = {"float16": (1e-2, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}


def default_context() -> Context:
    """The current context."""
    return current_context()


def default_dtype() -> type[np.float32]:
    """The type of a new array."""
    return np.float32


def list_gpus() -> range:
    """The numbers of the GPUs, of which there are none."""
    return range(0)


def same(a: Any, b: Any) -> bool:
    """Whether shapes and values are equal."""
    return np.array_equal(np.asarray(a), np.asarray(b))


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere. The less precise type gives the default tolerances."""
    return bool(_close(np.asarray(a), np.asarray(b), rtol, atol, equal_nan, use_broadcast).all())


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
    a, b = np.asarray(a), np.asarray(b)
    wrong = np.argwhere(np.atleast_1d(~_close(a, b, rtol, atol, equal_nan, use_broadcast)))
    if len(wrong):
        a, b = np.broadcast_arrays(np.atleast_1d(a), b)
        places = map(tuple, wrong[: mismatches[0]].tolist())
        listed = "".join(f"\n  at {place}: {names[0]} = {a[place]}, {names[1]} = {b[place]}" for place in places)
        raise AssertionError(f"{names[0]} and {names[1]} differ in {len(wrong)} of {a.size} elements{listed}")


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    """`assert_almost_equal` with NumPy's defaults."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(f: Callable[..., object], exception_type: type[BaseException], *args: Any, **kwargs: Any) -> None:
    """Raise AssertionError unless the call raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f} did not raise {exception_type.__name__}")


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """`num_dim` random extents of at most `dim`."""
    return _random_shape([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Two random extents within these limits."""
    return _random_shape([dim0, dim1], allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Three random extents within these limits."""
    return _random_shape([dim0, dim1, dim2], allow_zero_size)


def rand_ndarray(
    shape: Sequence[int], stype: str = "default", *, dtype: DTypeLike = "float32", ctx: Context | None = None
) -> NDArray:
    """An array that is uniform between -1 and 1. Like the random shapes, it follows `np.random.seed`."""
    if stype != "default":
        raise ValueError(f"hybrid has no sparse arrays, so stype must be 'default', not {stype!r}")
    return ndarray.array(np.random.uniform(-1, 1, shape), ctx=ctx, dtype=dtype)


def _random_shape(limits: Sequence[int], allow_zero_size: bool) -> tuple[int, ...]:
    return tuple(int(np.random.randint(0 if allow_zero_size else 1, limit + 1)) for limit in limits)


def _close(a: Array, b: Array, rtol: float | None, atol: float | None, equal_nan: bool, broadcast: bool) -> Array:
    if not broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    relative, absolute = map(max, *(_TOLERANCES.get(array.dtype.name, (0, 0)) for array in (a, b)))
    return np.asarray(
        np.isclose(a, b, relative if rtol is None else rtol, absolute if atol is None else atol, equal_nan)
    )

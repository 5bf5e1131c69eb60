"""The same elements in another shape or order."""

from typing import Any

import numpy as np

from hybrid._array.methods import OperatorMethods
from hybrid._array.ndarray import NDArray
from hybrid._jit import tracing
from hybrid._numpy.calls import call, into, operand, operands
from hybrid._numpy.values import NumpyMethods, method

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_to", "expand_dims", "flip", "fliplr",
    "flipud", "may_share_memory", "meshgrid", "moveaxis", "ndim", "ravel", "repeat", "reshape", "resize", "roll",
    "rollaxis", "rot90", "shape", "shares_memory", "size", "squeeze", "swapaxes", "tile", "transpose",
]  # fmt: skip


def as_list(results: Any, count: int) -> list[Any]:
    """The `count` results of a call, which gives a single one bare."""
    return [results] if count == 1 else list(results)


def reshape(a: Any, newshape: Any, order: str = "C", out: Any = None) -> Any:
    """A view in another shape, in which one extent may be -1. In the order "F" it is a copy."""
    return into(out, operand(a).reshape(newshape, order=order), "reshape")


@method
def ravel(x: Any, order: str = "C") -> Any:
    """A view with one axis. In the order "F" it is a copy."""
    return reshape(x, -1, order)


def transpose(a: Any, axes: Any = None) -> Any:
    """A copy with the axes in the order `axes`, by default the reverse."""
    return call("_np_transpose", a, axes=axes)


def _transpose_method(self: Any, *axes: Any) -> Any:
    """A copy with the axes in this order, given as a tuple or as separate numbers. By default it is the reverse."""
    return transpose(self, axes[0] if len(axes) == 1 else axes or None)


@method
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """A copy with two axes exchanged."""
    return call("_npi_swapaxes", a, dim1=axis1, dim2=axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """A copy with the axes `source` at the places `destination`. The others keep their order."""
    return call("_np_moveaxis", a, source=source, destination=destination)


def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    """A copy with `axis` moved to just before the axis `start`."""
    return call("_np_rollaxis", a, axis=axis, start=start)


def expand_dims(a: Any, axis: Any) -> Any:
    """A copy with length 1 at this axis of the result, or at each of a tuple."""
    if isinstance(axis, tuple | list):
        return call("_np_with_new_axes", a, axes=axis)
    return call("_npi_expand_dims", a, axis=axis)


@method
def squeeze(a: Any, axis: Any = None, out: Any = None) -> Any:
    """A copy without the given axes of length 1, or without all of them."""
    return call("_np_squeeze", a, axis=axis, out=out)


def _at_least(rank: int, arys: tuple[Any, ...]) -> Any:
    results = [call(f"_np_atleast_{rank}d", array) for array in operands(*arys)]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis. Several give a list."""
    return _at_least(1, arys)


def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes: a vector becomes a row. Several give a list."""
    return _at_least(2, arys)


def atleast_3d(*arys: Any) -> Any:
    """As `atleast_2d`, and then with a last axis of length 1 for each that has only two."""
    return _at_least(3, arys)


@method
def broadcast_to(array: Any, shape: Any) -> Any:
    """A copy with leading axes added, and those of length 1 repeated, to reach `shape`. There, -2 keeps an extent."""
    return call("_npi_broadcast_to", float(array) if type(array) is int else array, shape=shape)


def broadcast_arrays(*args: Any) -> list[Any]:
    """A copy of each array in the shape to which they all broadcast."""
    return as_list(call("_np_broadcast_arrays", *args), len(args)) if args else []


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Any]:
    """Grids that each vary along one axis as one vector does. With the indexing "xy", the first two axes swap."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        x.reshape(tuple(-1 if at == axis else 1 for at in range(len(xi))))
        for x, axis in zip(operands(*xi), axes, strict=True)
    ]
    if not sparse:
        return broadcast_arrays(*lines)
    return [call("_np_copy", line) for line in lines] if copy else lines


def tile(A: Any, reps: Any) -> Any:
    """The whole array repeated `reps` times along each axis, counted from the last."""
    return call("_npi_tile", A, reps=reps)


@method
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each element repeated along `axis`, or in the flattened array. `repeats` is a count, or one for each."""
    if isinstance(repeats, OperatorMethods):
        return call("_np_repeat_by_data", a, repeats, axis=axis)
    if isinstance(repeats, int):
        return call("_np_repeat", a, repeats=repeats, axis=axis)
    counts = np.asarray(repeats).astype("int64")
    if counts.ndim > 1 or (counts < 0).any():
        raise ValueError(f"repeat: repeats must be a count or a list of counts, not {repeats!r:.100}")
    if counts.size == 1:
        return repeat(a, counts.item(), axis)
    return call("_np_repeat_each", a, np.arange(counts.size).repeat(counts), length=counts.size, axis=axis)


def resize(a: Any, new_shape: Any) -> Any:
    """`new_shape` filled with the elements in order, starting again at their end."""
    return call("_np_resize", a, new_shape=new_shape)


def flip(m: Any, axis: Any = None, out: Any = None) -> Any:
    """The elements in reverse order along each `axis`, by default all."""
    return call("_npi_flip", m, axis=axis, out=out)


def flipud(m: Any) -> Any:
    """Reversed along the first axis."""
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    """Reversed along the second axis."""
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Turned by `k` right angles, from the first of `axes` towards the second."""
    return call("_npi_rot90", m, k=k, axes=axes)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """The elements moved `shift` places along each `axis`, or along the flattened array, and around its end."""
    return call("_np_roll", a, shift=shift, axis=axis)


def shape(a: Any) -> Any:
    """The length of each axis."""
    return a.shape if isinstance(a, OperatorMethods) else np.shape(a)


def ndim(a: Any) -> Any:
    """The number of axes."""
    return a.ndim if isinstance(a, OperatorMethods) else np.ndim(a)


def size(a: Any, axis: int | None = None) -> Any:
    """The number of elements, or the length of one axis."""
    if axis is not None:
        return shape(a)[axis]
    return a.size if isinstance(a, OperatorMethods) else np.size(a)


def shares_memory(a: Any, b: Any, max_work: int | None = None) -> bool:
    """Whether some element is in both arrays. They are contiguous, so the answer is exact for any `max_work`."""
    if any(isinstance(x, OperatorMethods) and not isinstance(x, NDArray) for x in (a, b)):
        raise tracing.untraceable("asking whether arrays share memory", "A graph's values have no memory of their own")
    first, second = (x._data if isinstance(x, NDArray) else x for x in (a, b))
    return bool(np.shares_memory(first, second))


may_share_memory = shares_memory
_transpose_method.__name__ = "transpose"
method(_transpose_method)
NumpyMethods.T = property(transpose, doc="A copy with the axes in reverse order.")  # type: ignore[assignment]

"""Operators that give the same elements another shape or order."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._ops import reshaping, slicing
from hybrid._ops.attributes import Count, Ints, Range
from hybrid._ops.creation import Extents
from hybrid._ops.numpy import gaps
from hybrid._ops.numpy import shapes_in_files as in_files
from hybrid._ops.numpy.basics import completed
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import OPERATORS, Attrs
from hybrid_ir import DType, Shape, Tensor

# The codes of `_npx_reshape`. In `_npi_broadcast_to`, too, -2 keeps an extent.
_INFER, _KEEP, _DROP, _KEEP_REST, _MERGE, _SPLIT = range(-1, -7, -1)


def _decoded(codes: Sequence[int], source: Shape) -> list[int]:
    """The extents that the codes stand for, with -1 left to infer."""
    extents: list[int] = []
    waiting, axes = iter(codes), iter(source)
    for code in waiting:
        if code >= _INFER:
            extents.append(code)
            next(axes, None)
        elif code == _KEEP:
            extents.append(next(axes))
        elif code == _DROP:
            if (extent := next(axes)) != 1:
                raise ir.ShapeError(f"-3 cannot drop an axis of length {extent}")
        elif code == _KEEP_REST:
            extents += axes
        elif code == _MERGE:
            extents.append(next(axes) * next(axes))
        elif code == _SPLIT:
            pair = completed((next(waiting), next(waiting)), extent := next(axes))
            extents += pair
            if math.prod(pair) != extent:
                raise ir.ShapeError(f"-6 cannot split an axis of length {extent} into {pair}")
        else:
            raise ir.ShapeError(f"{code} is no code for an extent")
    return extents


@numpy_operator(
    "_npx_reshape",
    aliases=["_npi_reshape"],
    input_shapes=reshaping.same_size,
    takes_extents=["newshape"],
    respelled=lambda attrs, _: attrs["newshape"].count(_INFER) > 1,
)
def reshape_by_codes(a: Tensor, *, newshape: Ints, reverse: bool = False, order: Literal["C"] = "C") -> Tensor:
    """The same elements in a shape whose negative numbers are codes: see `npx.reshape`."""
    direction = -1 if reverse else 1
    try:
        extents = _decoded(newshape[::direction], a.shape[::direction])[::direction]
    except StopIteration:
        raise ir.ShapeError(f"the codes in {newshape} do not fit the shape {a.shape}") from None
    return a.reshape(completed(extents, a.size))


@numpy_operator("_np_squeeze", input_shapes=reshaping.same_size, respelled=lambda attrs, _: attrs["axis"] == ())
def squeeze(a: Tensor, *, axis: Ints | None = None) -> Tensor:
    """Remove the given axes of length 1, or all of them."""
    return reshaping.without_axes(a, axis)


numpy_operator(
    "_npi_expand_dims", input_shapes=OPERATORS["expand_dims"].input_shapes, **in_files.as_classic("expand_dims")
)(reshaping.expand_dims)


@numpy_operator("_np_with_new_axes", input_shapes=reshaping.same_size, respelled=always)
def with_new_axes(a: Tensor, *, axes: Ints) -> Tensor:
    """With length 1 at these axes of the result."""
    return reshaping.with_new_axes(a, axes)


def at_least(a: Tensor, rank: int) -> Tensor:
    """With axes of length 1 where `atleast_1d` and its kin put them: a third goes last, the others first."""
    a = a.reshape((1,) * (min(rank, 2) - a.ndim) + a.shape)
    return a.expand_dims(2) if a.ndim < rank else a


def _define_at_least(rank: int) -> None:
    @numpy_operator(f"_np_atleast_{rank}d", outputs=lambda attrs: attrs["num_args"])
    def each_at_least(*arys: Tensor, num_args: Count) -> list[Tensor]:
        """Each array with axes of length 1 added, if it has too few."""
        slicing.require_count(arys, num_args)
        return [at_least(a, rank) for a in arys]


for _rank in 1, 2, 3:
    _define_at_least(_rank)


@numpy_operator(
    "_np_transpose",
    input_shapes=reshaping.untransposed,
    axis_order=OPERATORS["transpose"].axis_order,
    respelled=gaps.on_booleans,
)
def transpose(a: Tensor, *, axes: Ints | None = None) -> Tensor:
    """Put the axes in the order `axes`, by default the reverse."""
    if axes is not None and len(ir.normalize_axes(axes, a.ndim)) != a.ndim:
        raise ir.ShapeError(f"axes {axes} must name every axis")
    return reshaping.transpose(a, axes=axes or ())


_SWAP = OPERATORS["SwapAxis"]
numpy_operator(
    "_npi_swapaxes", input_shapes=_SWAP.input_shapes, axis_order=_SWAP.axis_order, **in_files.as_classic("SwapAxis")
)(reshaping.swapaxes)


def _moved(attrs: Attrs, rank: int) -> list[int]:
    sources, places = ([ir.normalize_axis(axis, rank) for axis in attrs[name]] for name in ("source", "destination"))
    if len(ir.normalize_axes(sources, rank)) != len(ir.normalize_axes(places, rank)):
        raise ir.ShapeError("source and destination must name equally many axes")
    given, others = dict(zip(places, sources, strict=True)), (axis for axis in range(rank) if axis not in sources)
    return [given[place] if place in given else next(others) for place in range(rank)]


@numpy_operator("_np_moveaxis", axis_order=_moved, respelled=gaps.on_booleans)
def moveaxis(a: Tensor, *, source: Ints, destination: Ints) -> Tensor:
    """Move the axes `source` to the places `destination`. The others keep their order."""
    return a.transpose(_moved({"source": source, "destination": destination}, a.ndim))


@numpy_operator("_np_rollaxis", respelled=always)
def rollaxis(a: Tensor, *, axis: int, start: int = 0) -> Tensor:
    """Move `axis` to just before the axis `start`."""
    if not -a.ndim <= start <= a.ndim:
        raise ir.ShapeError(f"start {start} is out of range for {a.ndim} dimensions")
    axis, start = ir.normalize_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    return a.moveaxis(axis, start - 1 if axis < start else start)


@numpy_operator("_npi_broadcast_to", takes_extents=["shape"])
def broadcast_to(array: Tensor, *, shape: Ints) -> Tensor:
    """Add leading axes, and repeat those of length 1, to reach `shape`. There, -2 keeps an extent."""
    added = len(shape) - array.ndim
    kept = [array.shape[at - added] if at >= added >= 0 and ir.same(n, _KEEP) else n for at, n in enumerate(shape)]
    if added < 0 or any(extent < 0 for extent in kept):
        raise ir.ShapeError(f"cannot broadcast to the shape {shape}")
    return array.broadcast_to(kept)


@numpy_operator("_np_broadcast_arrays", outputs=lambda attrs: attrs["num_args"], respelled=always)
def broadcast_arrays(*arrays: Tensor, num_args: Count) -> list[Tensor]:
    """Each array in the shape to which they all broadcast."""
    slicing.require_count(arrays, num_args)
    shape = ir.broadcast_shapes(*(array.shape for array in arrays))
    return [array.broadcast_to(shape) for array in arrays]


@numpy_operator("_npi_tile", takes_extents=["reps"], **in_files.as_classic("tile"))
def tile(data: Tensor, *, reps: Extents) -> Tensor:
    """Repeat the whole array `reps` times along each axis, counted from the last."""
    return reshaping.tile(data, reps=reps)


@numpy_operator("_np_repeat", takes_extents=["repeats"], **in_files.by_rule(in_files.repeat))
def repeat(data: Tensor, *, repeats: Annotated[int, Range(0)], axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or each element of the flattened array."""
    return reshaping.repeat(at_least(data, 1), repeats=repeats, axis=axis)


@numpy_operator("_np_resize", takes_extents=["new_shape"], respelled=always)
def resize(a: Tensor, *, new_shape: Extents) -> Tensor:
    """Fill `new_shape` with the elements in order, starting again at their end. Without any, it holds zeros."""
    if a.size == 0:
        return ir.full(new_shape, 0, a.dtype)
    return ir.take(a.reshape((a.size,)), ir.iota(math.prod(new_shape)) % a.size, 0).reshape(new_shape)


def _is_flip_lacking(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    return min(attrs["axis"] or [0]) < 0 or gaps.on_booleans(attrs, dtypes)


@numpy_operator("_npi_flip", respelled=_is_flip_lacking)
def flip(data: Tensor, *, axis: Ints | None) -> Tensor:
    """Reverse the order of the elements along each `axis`. None is all of them."""
    return reshaping.reverse(data, axis=ir.normalize_axes(axis, data.ndim))


@numpy_operator("_npi_rot90", respelled=gaps.on_booleans)
def rot90(data: Tensor, *, k: int = 1, axes: Ints = (0, 1)) -> Tensor:
    """Turn by `k` right angles, from the first of `axes` towards the second."""
    if len(ir.normalize_axes(axes, data.ndim)) != 2:
        raise ir.ShapeError(f"axes must be two, not {axes}")
    flipped = reshaping.reverse(data, axis=[(), axes[1:], axes, axes[:1]][k % 4])
    return reshaping.swapaxes(flipped, dim1=axes[0], dim2=axes[1]) if k % 2 else flipped


def _rolled(data: Tensor, shift: int, axis: int) -> Tensor:
    extent = data.shape[axis]
    if ir.varies(extent, shift):
        return ir.take(data, (ir.iota(extent) - shift) % extent, axis)
    cut = -shift % extent if extent else 0
    return ir.concat([data.slice_axis(axis, cut, None), data.slice_axis(axis, 0, cut)], axis) if cut else data


def _is_roll_lacking(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    """Of several axes, two may be the same one, which MXNet refuses."""
    return max(len(attrs["shift"]), len(attrs["axis"] or ())) > 1 or gaps.on_booleans(attrs, dtypes)


@numpy_operator("_np_roll", takes_extents=["shift"], respelled=_is_roll_lacking)
def roll(data: Tensor, *, shift: Ints, axis: Ints | None = None) -> Tensor:
    """Move the elements `shift` places along each `axis`, or along the flattened array, and around its end."""
    if axis is None:
        return _rolled(data.reshape((data.size,)), sum(shift), 0).reshape(data.shape)
    shifts, axes = shift * len(axis) if len(shift) == 1 else shift, axis * len(shift) if len(axis) == 1 else axis
    if len(shifts) != len(axes):
        raise ir.ShapeError(f"shift {shift} and axis {axis} must be of one length, or single")
    for amount, along in zip(shifts, axes, strict=True):
        data = _rolled(data, amount, ir.normalize_axis(along, data.ndim))
    return data

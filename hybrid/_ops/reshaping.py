"""Operators that give the same elements another shape or order."""

import math
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._ops import any_shape, formulas, scalars
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known, all_alike, is_known
from hybrid_ir import Shape, Tensor


def _decode(codes: Sequence[int], source: Shape) -> list[int]:
    """The extents that reshape's codes stand for, with -1 left to infer."""
    extents: list[int] = []
    at, waiting = 0, iter(codes)
    for code in waiting:
        if code >= 0:
            extents.append(code if ir.at_least(code, 1) else _copied_if_zero(code, source, at))
        elif code == -2:
            extents += source[at:]
            at = len(source)
            continue
        elif code == -3:
            extents.append(source[at] * source[at + 1])
            at += 1
        elif code == -4:
            first, second = next(waiting), next(waiting)
            first = source[at] // second if first == -1 else first
            second = source[at] // first if second == -1 else second
            if first * second != source[at] or first < 0:
                raise ir.ShapeError(f"-4 cannot split an axis of {source[at]} as in {tuple(codes)}")
            extents += [first, second]
        else:
            extents.append(code)
        at += 1
    return extents


def _copied_if_zero(code: int, source: Shape, at: int) -> int:
    return scalars.unless_zero(code, source[at]) if at < len(source) else code or source[at]


def same_size(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    data, result = inputs[0], outputs[0]
    if not data or not result or sum(not is_known(extent) for extent in data) != 1:
        return {}
    missing = math.prod(result) // math.prod(filter(is_known, data))
    return {0: tuple(extent if is_known(extent) else missing for extent in data)}


def _before_reshape(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    is_spelled_out = all(ir.at_least(code, 1) for code in attrs["shape"])
    return same_size(attrs, inputs, [outputs[0] or (attrs["shape"] if is_spelled_out else None)])


@operator(
    "Reshape",
    aliases=["reshape"],
    input_shapes=_before_reshape,
    takes_extents=["shape"],
    for_any_shape=any_shape.reshape,
)
def reshape(
    data: Tensor, *, shape: Ints = (), reverse: bool = False, target_shape: Ints = (), keep_highest: bool = False
) -> Tensor:
    """The same elements in another shape.

    In `shape`, 0 copies an extent, -1 infers one, -2 copies all the rest, -3 joins two axes, and -4 splits one into
    the next two numbers. `reverse` reads the codes from the right. `target_shape` is the old form: its 0 is inferred,
    and `keep_highest` copies the first extent.
    """
    if not shape and target_shape:
        shape = tuple(0 if keep_highest and not at else extent or -1 for at, extent in enumerate(target_shape))
    if not shape:
        raise ir.ShapeError("shape must not be empty")
    direction = -1 if reverse else 1
    try:
        extents = _decode(shape[::direction], data.shape[::direction])[::direction]
    except (IndexError, StopIteration, ZeroDivisionError):
        raise ir.ShapeError(f"the codes in {shape} do not fit the shape {data.shape}") from None
    return data.reshape(extents)


@operator(shape_only=["rhs"])
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    """`lhs` in the shape of `rhs`, or with a range of its axes replaced by a range of those of `rhs`."""
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return lhs.reshape(shape)


@operator("Flatten", aliases=["flatten"], input_shapes=same_size, takes_inplace=True)
def flatten(data: Tensor) -> Tensor:
    """Join all axes after the first."""
    return formulas.rows(data)


def _unexpanded(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    result = outputs[0] or ()
    return {0: tuple(extent for axis, extent in enumerate(result) if axis != attrs["axis"] % len(result))}


@operator(input_shapes=_unexpanded, takes_inplace=True)
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    """Insert an axis of length 1."""
    return data.expand_dims(axis)


@operator(input_shapes=same_size, takes_inplace=True)
def squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    """Remove the given axes of length 1, or all of them. At least one axis stays."""
    squeezed = without_axes(data, axis)
    return squeezed.reshape(squeezed.shape or (1,))


def without_axes(data: Tensor, axes: Sequence[int] | None) -> Tensor:
    """Without these axes of length 1, or without all such."""
    named = ir.normalize_axes(axes, data.ndim)
    dropped = [at for at in named if data.shape[at] == 1]
    if axes is not None and len(dropped) < len(named):
        raise ir.ShapeError(f"axis {axes} does not have length 1")
    return data.squeeze(dropped)


def with_new_axes(data: Tensor, axes: Sequence[int]) -> Tensor:
    """With length 1 at these axes of the result."""
    rank, extents = data.ndim + len(axes), iter(data.shape)
    added = ir.normalize_axes(axes, rank)
    return data.reshape(1 if axis in added else next(extents) for axis in range(rank))


def untransposed(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    result = outputs[0] or ()
    order = [ir.normalize_axis(axis, len(result)) for axis in attrs["axes"] or range(len(result))[::-1] if result]
    return {0: tuple(extent for _, extent in sorted(zip(order, result, strict=False)))}


@operator(input_shapes=untransposed, axis_order=lambda attrs, rank: attrs["axes"] or range(rank)[::-1])
def transpose(data: Tensor, *, axes: Ints = ()) -> Tensor:
    """Put the axes in the order `axes`, by default the reverse."""
    return data.transpose(axes or range(data.ndim)[::-1])


def _swapped(items: Sequence[int], first: int, second: int) -> Shape:
    first, second = ir.normalize_axis(first, len(items)), ir.normalize_axis(second, len(items))
    return tuple(items[{first: second, second: first}.get(at, at)] for at in range(len(items)))


def _unswapped(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {0: _swapped(outputs[0], attrs["dim1"], attrs["dim2"])} if outputs[0] else {}


@operator(
    "SwapAxis",
    aliases=["swapaxes"],
    input_shapes=_unswapped,
    node_stem="swapaxes",
    axis_order=lambda attrs, rank: _swapped(range(rank), attrs["dim1"], attrs["dim2"]),
)
def swapaxes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    """Exchange two axes."""
    return data.transpose(_swapped(range(data.ndim), dim1, dim2))


@operator(aliases=["flip"], node_stem="flip", input_shapes=all_alike)
def reverse(data: Tensor, *, axis: Ints) -> Tensor:
    """Reverse the order of the elements along each `axis`."""
    flipped = ir.normalize_axes(axis, data.ndim)
    return data[tuple(slice(None, None, -1 if at in flipped else 1) for at in range(data.ndim))]


@operator()
def depth_to_space(data: Tensor, *, block_size: Count) -> Tensor:
    """Move blocks of channels into squares of pixels."""
    formulas.require_rank("data", data, 4, 4)
    batch, channels, height, width = data.shape
    blocks = data.reshape((batch, block_size, block_size, channels // block_size**2, height, width))
    shape = (batch, blocks.shape[3], height * block_size, width * block_size)
    return blocks.transpose((0, 3, 4, 1, 5, 2)).reshape(shape)


@operator()
def space_to_depth(data: Tensor, *, block_size: Count) -> Tensor:
    """Move squares of pixels into blocks of channels."""
    formulas.require_rank("data", data, 4, 4)
    batch, channels, height, width = data.shape
    blocks = data.reshape((batch, channels, height // block_size, block_size, width // block_size, block_size))
    shape = (batch, channels * block_size**2, blocks.shape[2], blocks.shape[4])
    return blocks.transpose((0, 3, 5, 1, 2, 4)).reshape(shape)


@operator(takes_extents=["shape"], for_any_shape=any_shape.broadcast)
def broadcast_to(data: Tensor, *, shape: Ints = ()) -> Tensor:
    """Repeat axes of length 1 to reach `shape`, where 0 keeps an extent."""
    formulas.require_rank("data", data, len(shape), len(shape) or None)
    return data.broadcast_to(list(map(scalars.unless_zero, shape, data.shape)) or data.shape)


@operator(
    aliases=["broadcast_axes"], node_stem="broadcast_axes", takes_extents=["size"], for_any_shape=any_shape.broadcast
)
def broadcast_axis(data: Tensor, *, axis: Ints = (), size: Ints = ()) -> Tensor:
    """Repeat each `axis`, of length 1, to its `size`."""
    if len(axis) != len(size):
        raise ir.ShapeError(f"axis {axis} and size {size} must be of one length")
    shape = list(data.shape)
    for at, extent in zip(axis, size, strict=True):
        shape[ir.normalize_axis(at, data.ndim)] = extent
    return data.broadcast_to(shape)


@operator(shape_only=["rhs"])
def broadcast_like(lhs: Tensor, rhs: Tensor, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None) -> Tensor:
    """Repeat `lhs` to the shape of `rhs`, or its `lhs_axes` to the lengths of the `rhs_axes`."""
    if lhs_axes is None and rhs_axes is None:
        return lhs.broadcast_to(rhs.shape)
    sizes = tuple(rhs.shape[ir.normalize_axis(axis, rhs.ndim)] for axis in rhs_axes or ())
    return broadcast_axis(lhs, axis=lhs_axes or (), size=sizes)


@operator(takes_extents=["reps"], for_any_shape=any_shape.tile)
def tile(data: Tensor, *, reps: Ints) -> Tensor:
    """Repeat the whole array `reps` times along each axis, counted from the last."""
    rank = max(data.ndim, len(reps))
    pairs = list(zip((1,) * (rank - len(reps)) + reps, (1,) * (rank - data.ndim) + data.shape, strict=True))
    spread = data.reshape(n for _, extent in pairs for n in (1, extent))
    return spread.broadcast_to(n for pair in pairs for n in pair).reshape(map(math.prod, pairs))


@operator(takes_extents=["repeats"], for_any_shape=any_shape.repeat)
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or each element of the flattened array."""
    data, axis = (data.reshape((data.size,)), 0) if axis is None else (data, ir.normalize_axis(axis, data.ndim))
    spread = data.expand_dims(axis + 1)
    spread = spread.broadcast_to(ir.with_extent(spread.shape, axis + 1, repeats))
    return spread.reshape(ir.with_extent(data.shape, axis, data.shape[axis] * repeats))

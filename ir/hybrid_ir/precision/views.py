"""Follows codes and their scales through the primitives that only move elements."""

import itertools
import operator
from collections.abc import Callable, Sequence

from hybrid_ir.extents import same, varies
from hybrid_ir.precision.marks import Coded
from hybrid_ir.primitives.indexing import Gather
from hybrid_ir.primitives.views import Concat, Reshape, Slice, Stretch, Transpose
from hybrid_ir.tensor import Primitive, Tensor
from hybrid_ir.types import Shape, with_extent


def moved(primitive: Primitive, parts: Sequence[Coded | None], operands: Sequence[Tensor]) -> Coded | None:
    """`parts` tell of the operands. None if the primitive computes, or if it cuts or joins a weight's channels."""
    coded = parts[0]
    if coded is None:
        return None
    axis = coded.channel_axis
    if isinstance(primitive, Transpose):
        return _each(coded, primitive)._replace(channel_axis=None if axis is None else primitive.axes.index(axis))
    if axis is not None and coded.input_scale is not None and coded.input_scale.size != coded.codes.shape[axis]:
        return None  # the filters are in groups
    if isinstance(primitive, Reshape):
        return _reshaped(coded, primitive.shape)
    if isinstance(primitive, Slice):
        return _sliced(coded, primitive)
    if isinstance(primitive, Concat) and primitive.axis != axis:
        return _joined(parts, primitive)
    if isinstance(primitive, Gather) and primitive.axis != axis:
        index, along = operands[1], primitive.axis
        if same(index.size, index.shape[along]):
            taken = _each(coded, lambda part: part if same(part.shape[along], 1) else primitive(part, index))
            return taken._replace(codes=primitive(coded.codes, index))
    return None


def _each(coded: Coded, move: Callable[[Tensor], Tensor]) -> Coded:
    zero_point, multipliers = (None if part is None else move(part) for part in (coded.zero_point, coded.multipliers))
    return Coded(move(coded.codes), move(coded.scale), zero_point, multipliers, *coded[4:])


def _edges(shape: Shape) -> list[int]:
    return [1, *itertools.accumulate(shape, operator.mul)]


def _reshaped(coded: Coded, shape: Shape) -> Coded | None:
    old, axis = coded.codes.shape, coded.channel_axis
    if all(part is None or same(part.size, 1) for part in coded[1:4]) and axis is None:
        return _each(coded, lambda part: part.reshape(shape if part is coded.codes else (1,) * len(shape)))
    if varies(*old, *shape) or not coded.codes.size or coded.multipliers is not None:
        return None
    before, after = _edges(old), _edges(shape)
    if axis is not None:
        axis = next((at for at in range(len(shape)) if after[at : at + 2] == before[axis : axis + 2]), None)
        if axis is None:
            return None

    def move(part: Tensor) -> Tensor:
        """It is spelled out over each run of axes that splits or joins, if it differs along any of them."""
        spans = [(before[at], before[at + 1]) for at, extent in enumerate(part.shape) if extent != 1]
        runs = itertools.pairwise(sorted(set(before) & set(after)))
        kept = [(low, high) for low, high in runs if any(low <= start and stop <= high for start, stop in spans)]

        def within(extents: Shape, edges: list[int]) -> Shape:
            return tuple(n if any(low <= edges[at] < high for low, high in kept) else 1 for at, n in enumerate(extents))

        return part.broadcast_to(within(old, before)).reshape(within(shape, after))

    return _each(coded, move)._replace(channel_axis=axis)


def _sliced(coded: Coded, primitive: Slice) -> Coded | None:
    shape, axis = coded.codes.shape, coded.channel_axis
    if axis is not None and primitive.ranges[axis] != Stretch(0, shape[axis]):
        return None

    def move(part: Tensor) -> Tensor:
        axes = zip(primitive.ranges, part.shape, shape, strict=True)
        return Slice(tuple(kept if same(own, whole) else Stretch(0, own) for kept, own, whole in axes))(part)

    return _each(coded, move)


def _joined(given: Sequence[Coded | None], join: Concat) -> Coded | None:
    """Only weights, whose codes are all of one kind."""
    parts = [part for part in given if part and part.channel_axis is not None]
    if len(parts) < len(given) or len({(*part[4:], part.multipliers is None) for part in parts}) > 1:
        return None
    outer = {with_extent(part.scale.shape, join.axis, 1) for part in parts}
    if len(outer) > 1:
        return None
    (shape,) = outer
    scales = [part.scale.broadcast_to(with_extent(shape, join.axis, part.codes.shape[join.axis])) for part in parts]
    multipliers = [part.multipliers for part in parts if part.multipliers is not None]
    codes = join(*(part.codes for part in parts))
    return parts[0]._replace(codes=codes, scale=join(*scales), multipliers=join(*multipliers) if multipliers else None)

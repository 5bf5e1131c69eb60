"""Operators that cut, join and pad arrays."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._ops import any_shape, formulas
from hybrid._ops.attributes import Count, Ints, Range
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known, first_like_result, is_known, merged, without_axis
from hybrid_ir import Tensor

Bounds = tuple[int | None, ...]
# A graph file could otherwise ask for any number of results.
Parts = Annotated[int, Range(1, 1 << 20)]
_BOUNDS = ("begin", "end")


@operator("slice", aliases=["crop"], takes_extents=_BOUNDS, for_any_shape=any_shape.slice_)
def slice_(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """`begin:end:step` along each leading axis, as in Python."""
    step = step or (None,) * len(begin)
    if not len(begin) == len(end) == len(step) <= data.ndim or 0 in step:
        raise ir.ShapeError(f"begin {begin}, end {end} and step {step} must have one entry per axis, and no step of 0")
    return data[tuple(map(slice, begin, end, step))]


@operator(
    "_slice_assign", aliases=["_crop_assign"], input_shapes=first_like_result, takes_extents=_BOUNDS, patches=True
)
def slice_assign(lhs: Tensor, rhs: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """`lhs` with `rhs` in the place of `slice(lhs, begin, end, step)`."""
    formulas.require_shape("rhs", rhs, slice_(lhs, begin=begin, end=end, step=step).shape)
    if ir.same(rhs.size, 0):
        return lhs
    spans = map(slice, begin, end, step or (None,) * len(begin))
    parts = {axis: ir.Stretch.of(span, lhs.shape[axis]) for axis, span in enumerate(spans)}
    cut = [axis for axis, part in parts.items() if part.step != 1 or not ir.same(part.length, lhs.shape[axis])]
    # The axis that leaves least comes first, so that the others move little.
    cut.sort(key=lambda axis: ir.hint(rhs.shape[axis]) / max(ir.hint(lhs.shape[axis]), 1))
    return _assigned(lhs, rhs, [(axis, parts[axis]) for axis in cut])


def _assigned(target: Tensor, values: Tensor, parts: Sequence[tuple[int, ir.Stretch]]) -> Tensor:
    if not parts:
        return values
    (axis, part), *others = parts
    index = formulas.along(ir.iota(part.length) * part.step + part.start, axis, target.ndim)
    return ir.Scatter(axis)(target, index, _assigned(ir.Gather(axis)(target, index), values, others))


@operator(
    "_slice_assign_scalar",
    aliases=["_crop_assign_scalar"],
    input_shapes=first_like_result,
    takes_extents=["scalar", *_BOUNDS],
    patches=True,
)
def slice_assign_scalar(data: Tensor, *, scalar: float = 0, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """`data` with `scalar` in the place of `slice(data, begin, end, step)`."""
    filling = ir.full(slice_(data, begin=begin, end=end, step=step).shape, scalar, data.dtype)
    return slice_assign(data, filling, begin=begin, end=end, step=step)


@operator(takes_extents=_BOUNDS, for_any_shape=any_shape.slice_axis)
def slice_axis(data: Tensor, *, axis: int, begin: int = 0, end: int | None) -> Tensor:
    """`begin:end` along one axis."""
    extent = data.shape[ir.normalize_axis(axis, data.ndim)]
    start, stop = (bound + extent if bound < 0 else bound for bound in (begin, extent if end is None else end))
    if not 0 <= start <= stop <= extent or stop - start < ir.smaller(extent, 1):
        raise ir.ShapeError(f"{begin}:{end} is no part of axis {axis}, whose length is {extent}")
    return data.slice_axis(axis, start, stop)


@operator(shape_only=["shape_like"])
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Ints = ()) -> Tensor:
    """The start of each of `axes`, by default all, as long as it is in `shape_like`."""
    if not axes:
        formulas.require_rank("shape_like", shape_like, data.ndim, data.ndim)
    for axis in ir.normalize_axes(axes or None, data.ndim):
        if axis >= shape_like.ndim or shape_like.shape[axis] > data.shape[axis]:
            raise ir.ShapeError(f"shape_like must have an axis {axis} that is no longer than data's")
        data = data.slice_axis(axis, 0, shape_like.shape[axis])
    return data


@operator("Crop", writes_num_args=True, takes_extents=["offset", "h_w"])
def crop(*data: Tensor, offset: Ints = (0, 0), h_w: Ints = (0, 0), center_crop: bool = False) -> Tensor:
    """A rectangle of each image, of the size `h_w` or of a second input's, at `offset` or in the middle."""
    image, size = data[0], data[1].shape[2:] if len(data) > 1 else h_w
    if image.ndim != 4 or len(data) > 2 or len(size) != 2 or len(offset) != 2:
        raise ir.ShapeError("it takes one or two batches of images, and two numbers for offset and for h_w")
    for axis, length, start in zip((2, 3), size, offset, strict=True):
        start = (image.shape[axis] - length) // 2 if center_crop else start
        if start < 0:
            raise ir.ShapeError(f"a crop of {size} does not fit at {offset}")
        image = slice_axis(image, axis=axis, begin=start, end=start + length)
    return image


def concat_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    shape = merged([*outputs, *inputs])
    if not shape:
        return {}
    axis = ir.normalize_axis(attrs["dim"], len(shape))
    lengths = [part[axis] if part else 0 for part in inputs]
    has_one_unknown = sum(map(is_known, lengths)) == len(lengths) - 1
    rest = ir.larger(outputs[0][axis] - sum(lengths), 0) if outputs[0] and has_one_unknown else 0
    return {at: ir.with_extent(shape, axis, n if is_known(n) else rest) for at, n in enumerate(lengths)}


def require_count(data: Sequence[Tensor], num_args: int) -> None:
    if len(data) != num_args:
        raise ir.ShapeError(f"num_args is {num_args}, but there are {len(data)} inputs")


@operator("Concat", aliases=["concat"], input_shapes=concat_shapes)
def concat(*data: Tensor, num_args: Count, dim: int = 1) -> Tensor:
    """Join arrays along the axis `dim`."""
    require_count(data, num_args)
    return ir.concat(data, dim)


def _equal_shares(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    """Only the first layer's input weights are unknown, and each direction has as many."""
    unknown = [at for at, shape in enumerate(inputs) if not shape or not shape[0]]
    if not unknown or not outputs[0] or not outputs[0][0]:
        return {}
    rest = outputs[0][0] - sum(shape[0] for shape in inputs if shape)
    return dict.fromkeys(unknown, (rest // len(unknown),))


@operator("_rnn_param_concat", input_shapes=_equal_shares)
def rnn_param_concat(*data: Tensor, num_args: Count, dim: int = 1) -> Tensor:
    """Join a recurrent layer's flattened parameters."""
    return concat(*data, num_args=num_args, dim=dim)


def _stack_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    part = without_axis(outputs[0], attrs["axis"]) if outputs[0] and len(outputs[0]) > 1 else None
    return dict.fromkeys(range(len(inputs)), merged([*inputs, part]))


@operator(input_shapes=_stack_shapes)
def stack(*data: Tensor, axis: int = 0, num_args: Count) -> Tensor:
    """Join arrays of one shape along a new axis."""
    require_count(data, num_args)
    return ir.stack(data, axis)


def _cut(data: Tensor, axis: int, edges: Sequence[int], squeeze: bool) -> list[Tensor]:
    parts = [data.slice_axis(axis, start, stop) for start, stop in itertools.pairwise(edges)]
    if not squeeze:
        return parts
    if any(part.shape[axis] != 1 for part in parts):
        raise ir.ShapeError(f"squeeze_axis needs parts of length 1 along axis {axis}")
    return [part.squeeze(axis) for part in parts] if data.ndim > 1 else parts


def _unsplit(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    part = list(merged(outputs))
    if not part:
        return {}
    if attrs["squeeze_axis"]:
        part.insert(ir.normalize_axis(attrs["axis"], len(part) + 1), 1)
    part[attrs["axis"]] *= attrs["num_outputs"]
    return {0: tuple(part)}


@operator(
    "SliceChannel",
    aliases=["split"],
    outputs=lambda attrs: attrs["num_outputs"],
    input_shapes=_unsplit,
    splits=True,
    node_stem="split",
    numbers_single_output=True,
)
def split(data: Tensor, *, num_outputs: Parts, axis: int = 1, squeeze_axis: bool = False) -> list[Tensor]:
    """Cut `axis` into equal parts. `squeeze_axis` removes it where it is left with length 1."""
    require_equal_parts(data, axis, num_outputs)
    length = data.shape[axis] // num_outputs
    return _cut(data, axis, [length * part for part in range(num_outputs + 1)], squeeze_axis)


def require_equal_parts(data: Tensor, axis: int, count: int) -> None:
    if data.shape[ir.normalize_axis(axis, data.ndim)] % count:
        raise ir.ShapeError(f"axis {axis} does not divide into {count} equal parts")


@operator(
    "_split_v2",
    outputs=lambda attrs: attrs["sections"] or len(attrs["indices"]),
    splits=True,
    takes_extents=["indices"],
)
def split_v2(
    data: Tensor,
    *,
    indices: Ints,
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: Annotated[int, Range(0, 1 << 20)] = 0,
) -> list[Tensor]:
    """Cut `axis` into `sections`, the first of which take what is left over, or into parts that start at `indices`."""
    extent = data.shape[ir.normalize_axis(axis, data.ndim)]
    if sections:
        length, rest = divmod(extent, sections)
        edges = [length * part + ir.smaller(part, rest) for part in range(sections + 1)]
        return _cut(data, axis, edges, squeeze_axis)
    edges = [*indices, extent]
    if not indices or any(start > stop for start, stop in itertools.pairwise([0, *edges])):
        raise ir.ShapeError(f"indices {indices} must rise within axis {axis}")
    return _cut(data, axis, edges, squeeze_axis)


@operator("Pad", aliases=["pad"], takes_extents=["pad_width"])
def pad(
    data: Tensor,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Annotated[Ints, Range(0)],
    constant_value: float = 0,
) -> Tensor:
    """Add a border. `pad_width` holds the widths before and after each axis."""
    if len(pad_width) != 2 * data.ndim:
        raise ir.ShapeError(f"pad_width {pad_width} must have two numbers for each axis")
    widths = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    if mode == "constant":
        return ir.pad(data, widths, constant_value)
    padded = [axis for axis, width in enumerate(widths) if not ir.same(ir.larger(*width), 0)]
    for axis in padded:
        border = ir.larger(*widths[axis])
        if data.shape[axis] - 1 < (border if mode == "reflect" else 0):
            raise ir.ShapeError(f"axis {axis} is too short for a border of {border} in the mode {mode!r}")
    if not padded:
        return data

    def with_outer_borders(part: Tensor) -> Tensor:
        for axis in padded[:-1]:
            (low, high), last = widths[axis], part.shape[axis] - 1
            position = ir.iota(low + last + 1 + high) - low
            part = ir.take(part, position if mode == "edge" else last - abs(last - abs(position)), axis)
        return part

    # The innermost axis is joined from slices, so that rows are copied whole.
    before, after = _borders(data, padded[-1], *widths[padded[-1]], mode)
    parts = [part for part in (before, data, after) if not ir.same(part.shape[padded[-1]], 0)]
    return ir.concat(list(map(with_outer_borders, parts)), padded[-1])


def _borders(data: Tensor, axis: int, low: int, high: int, mode: str) -> list[Tensor]:
    def along(part: ir.Stretch) -> Tensor:
        return ir.Slice(tuple(part if at == axis else ir.Stretch(0, n) for at, n in enumerate(data.shape)))(data)

    last = data.shape[axis] - 1
    if mode == "reflect":
        return [along(ir.Stretch(low, low, -1)), along(ir.Stretch(last - 1, high, -1))]
    edges = (0, low), (last, high)
    return [along(ir.Stretch(at, 1)).broadcast_to(ir.with_extent(data.shape, axis, width)) for at, width in edges]


@operator()
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal `k` places above the main one, on a new last axis. A vector gives the matrix with that diagonal."""
    if data.ndim == 1:
        square = ir.where(formulas.identity_matrix(data.size), data, 0)
        return ir.pad(square, [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])
    plane = ir.normalize_axes((axis1, axis2), data.ndim)
    data = data.transpose([*(axis for axis in range(data.ndim) if axis not in plane), axis1, axis2])
    height, width = data.shape[-2:]
    length = ir.larger(ir.smaller(height + min(k, 0), width - max(k, 0)), 0)
    start = k if k >= 0 else -k * width
    flat = data.reshape((*data.shape[:-2], height * width))
    if ir.varies(width):  # the step of a slice cannot
        return ir.take(flat, ir.iota(length) * (width + 1) + start, -1)
    return flat[..., start :: width + 1].slice_axis(-1, 0, length)

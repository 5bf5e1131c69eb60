"""The rules for sources, and for primitives that move elements."""

import math
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._onnx.write.calls import INT64, call, common, integers, spell
from hybrid_ir import Shape, Tensor

_TO_THE_END, _TO_THE_START = int(ir.highest(INT64)), int(ir.lowest(INT64))


@spell.register
def _extent_value(primitive: ir.ExtentValue, result: Tensor) -> Tensor:
    return integers([primitive.extent]).reshape(())


@spell.register
def _iota(primitive: ir.Iota, result: Tensor) -> Tensor:
    bounds = (ir.constant(bound, INT64) for bound in (0, result.size, 1))
    return call("Range", *bounds, shape=(result.size,)).astype(result.dtype).reshape(result.shape)


def _added_axes(short: Shape, long: Shape) -> tuple[int, ...]:
    """Those of extent 1 that make `long` of `short`, if any do."""
    added, left = [], list(short)
    for axis, extent in enumerate(long):
        if left and ir.same(extent, left[0]):
            del left[0]
        elif ir.same(extent, 1):
            added.append(axis)
        else:
            return ()
    return () if left else tuple(added)


@spell.register
def _reshape(primitive: ir.Reshape, result: Tensor, data: Tensor) -> Tensor:
    data, shape = data.under(ir.Reshape), result.shape
    if ir.same(data.shape, shape):
        return data
    if axes := _added_axes(data.shape, shape):
        return call("Unsqueeze", data, shape=shape, axes=axes)
    if axes := _added_axes(shape, data.shape):
        return call("Squeeze", data, shape=shape, axes=axes)
    # A fixed list is easier on runtimes. In it 0 copies an extent, and -1 is what is left unless another is 0.
    is_kept = [ir.varies(n) and ir.same(data.shape[axis : axis + 1], (n,)) for axis, n in enumerate(shape)]
    listed = [0 if kept else -1 if ir.varies(n) else n for n, kept in zip(shape, is_kept, strict=True)]
    others = math.prod(n for n, code in zip(shape, listed, strict=True) if code != -1)
    if -1 not in listed or (listed.count(-1) == 1 and ir.at_least(others, 1)):
        return call("Reshape", data, integers(listed), shape=shape)
    return call("Reshape", data, integers(shape), shape=shape, allowzero=1)


@spell.register
def _transpose(primitive: ir.Transpose, result: Tensor, data: Tensor) -> Tensor:
    return call("Transpose", data, shape=result.shape, perm=primitive.axes)


@spell.register
def _broadcast(primitive: ir.Broadcast, result: Tensor, data: Tensor) -> Tensor:
    return call("Expand", data, integers(result.shape), shape=result.shape)


@spell.register
def _concat(primitive: ir.Concat, result: Tensor, *parts: Tensor) -> Tensor:
    return call("Concat", *parts, shape=result.shape, axis=primitive.axis)


@spell.register
def _pad(primitive: ir.Pad, result: Tensor, data: Tensor) -> Tensor:
    fill = common(ir.constant(primitive.fill, data.dtype))
    if ir.same(data.size, 0):
        return fill.astype(data.dtype).broadcast_to(result.shape)
    widths = integers(width[side] for side in (0, 1) for width in primitive.widths)
    return call("Pad", common(data), widths, fill, shape=result.shape).astype(data.dtype)


def _sliced(data: Tensor, shape: Shape, cuts: Sequence[tuple[int, int, int, int]]) -> Tensor:
    """Each cut is a start, an end, an axis and a step."""
    return call("Slice", data, *map(integers, zip(*cuts, strict=True)), shape=shape) if cuts else data


@spell.register
def _slice(primitive: ir.Slice, result: Tensor, data: Tensor) -> Tensor:
    """Forwards first, since an end before the first element would count from the back."""
    cuts, flips = [], []
    for axis, (kept, extent) in enumerate(zip(primitive.ranges, data.shape, strict=True)):
        start, step = kept.start if kept.step > 0 else kept.last, abs(kept.step)
        if not ir.same(kept.length, extent):
            end = start + kept.length * step
            cuts.append((start, _TO_THE_END if ir.varies(end) and ir.same(end, extent) else end, axis, step))
        if kept.step < 0:
            flips.append((-1, _TO_THE_START, axis, -1))
    return _sliced(_sliced(data, result.shape, cuts), result.shape, flips)

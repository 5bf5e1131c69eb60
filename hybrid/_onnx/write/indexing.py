"""The rules for primitives whose accesses depend on data."""

import hybrid_ir as ir
from hybrid._onnx.write.calls import INT64, call, integers, number, spell, summable
from hybrid_ir import Tensor


def _is_in_range(index: Tensor, extent: int) -> bool:
    source = index.under(ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice).node
    return isinstance(source.primitive, ir.ArgSort) and ir.at_least(extent, source.operands[0].shape[-1])


def clipped(index: Tensor, extent: int) -> Tensor:
    """Our primitives clip an index, where ONNX counts from the back or fails."""
    if _is_in_range(index, extent):
        return index
    return call("Clip", index.astype(INT64), ir.constant(0, INT64), ir.constant(extent - 1, INT64))


def picks_slices(index: Tensor, axis: int) -> bool:
    return all(ir.same(extent, 1) for other, extent in enumerate(index.shape) if other != axis)


@spell.register
def _gather(primitive: ir.Gather, result: Tensor, data: Tensor, index: Tensor) -> Tensor:
    axis = primitive.axis
    if picks_slices(index, axis):
        positions = clipped(index.reshape((index.shape[axis],)), data.shape[axis])
        return call("Gather", data, positions, shape=result.shape, axis=axis)
    index = clipped(index, data.shape[axis]).broadcast_to(result.shape)
    return call("GatherElements", data, index, shape=result.shape, axis=axis)


@spell.register
def _scatter(primitive: ir.Scattering, result: Tensor, data: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    if ir.same(updates.size, 0):
        return data
    axis = primitive.axis
    index = clipped(index, data.shape[axis]).broadcast_to(updates.shape)
    if isinstance(primitive, ir.Scatter):
        return call("ScatterElements", data, index, updates, axis=axis)
    data, updates = summable(data), summable(updates)
    return call("ScatterElements", data, index, updates, axis=axis, reduction="add").astype(result.dtype)


@spell.register
def _check_index(primitive: ir.CheckIndex, result: Tensor, index: Tensor) -> Tensor:
    """ONNX has no assertion, but a `Gather` beyond its data is an error."""
    is_outside = (index < -primitive.extent) | (index >= primitive.extent)
    return index + call("Gather", integers([0]), is_outside.astype(INT64), shape=index.shape)


@spell.register
def _suppress(primitive: ir.Suppress, result: Tensor, boxes: Tensor, classes: Tensor, valid: Tensor) -> Tensor:
    if boxes.dtype != "float32" or not 0 <= primitive.threshold <= 1:
        return _suppress_in_a_loop(primitive.threshold, boxes, classes, valid)
    count = valid.shape[1]
    # ONNX would turn a box that is inside out, which for us overlaps nothing.
    has_area = (boxes[..., 2:3] > boxes[..., :1]) & (boxes[..., 3:] > boxes[..., 1:2])
    # It wants a row of scores for each class. Below, 1 stands for extents that depend on the data.
    takes_part = valid.expand_dims(1)
    if number(classes.under(ir.Broadcast)) is None:
        classes = classes.astype(INT64)
        distinct = call("Unsqueeze", call("Unique", classes, shape=(1,)), shape=(1, 1), axes=(1,))
        takes_part = takes_part & ir.equal(classes.expand_dims(1), distinct)
    scores = ir.where(takes_part, (count - ir.iota(count)).astype("float32"), 0)
    limits = integers([count]), ir.constant([primitive.threshold], "float32"), ir.constant([0.5], "float32")
    kept = call("NonMaxSuppression", ir.where(has_area, boxes, 0), scores, *limits, shape=(1, 3), dtype=INT64)
    places = call("Gather", kept, integers([0, 2]), shape=(1, 2), axis=1)
    marks = call("Gather", kept, ir.constant(1, INT64), shape=(1,), axis=1) >= 0
    return call("ScatterND", ir.zeros_like(valid), places, marks)


def _suppress_in_a_loop(threshold: float, boxes: Tensor, classes: Tensor, valid: Tensor) -> Tensor:
    """For what `NonMaxSuppression` does not take."""
    count = valid.shape[1]

    def area(near: Tensor, far: Tensor) -> Tensor:
        sides = ir.maximum(far - near, 0)
        return sides[..., 0] * sides[..., 1]

    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (kept,), (rank,) = state, items
        box, kind, stays = (ir.take(x, rank.reshape((1,)), 1) for x in (boxes, classes, kept))
        shared = area(ir.maximum(boxes[..., :2], box[..., :2]), ir.minimum(boxes[..., 2:], box[..., 2:]))
        overlap = shared / (area(box[..., :2], box[..., 2:]) + area(boxes[..., :2], boxes[..., 2:]) - shared)
        return [kept & ~(stays & (ir.iota(count) > rank) & (overlap > threshold) & ir.equal(classes, kind))], []

    return ir.scan(step, [valid], [ir.iota(count)], count)[0][0]

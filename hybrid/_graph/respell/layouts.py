"""The primitives that move elements, and those that combine them along an axis."""

import itertools
import math

import hybrid_ir as ir
from hybrid._graph.nodes import NodeEntry
from hybrid._graph.respell.speller import MAX_RANK, LackingError, Speller, Spelling, held_shape, is_empty
from hybrid._ops import any_shape
from hybrid._ops.formulas import along, rows
from hybrid_ir import Tensor, Window

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_MAX_WINDOW = 1024  # each of its positions takes a node
_MAX_STEPPED_RANK = 5


def views(w: Speller, tensor: Tensor) -> Spelling | Tensor | None:
    operands = tensor.node.operands
    match tensor.node.primitive:
        case ir.Reshape() | ir.Broadcast() if ir.same(held_shape(operands[0]), held_shape(tensor)):
            return Spelling(operands, lambda entry: entry)
        case ir.Reshape() if isinstance(operands[0].node.primitive, ir.Reshape):
            return operands[0].node.operands[0].reshape(tensor.shape)
        case ir.Reshape() if isinstance(operands[0].node.primitive, ir.Broadcast) and operands[0].ndim >= MAX_RANK:
            return _tiled(operands[0]).reshape(tensor.shape)
        case ir.Reshape() if isinstance(operands[0].node.primitive, ir.Reduce) and operands[0].ndim > MAX_RANK:
            return _reduced_as_rows(operands[0]).reshape(tensor.shape)
        case ir.Reshape() if isinstance(unfold := operands[0].node.primitive, ir.Unfold):
            (data,) = operands[0].node.operands
            return _windows(data, unfold.window, unfold.fill, operands[0].shape).reshape(tensor.shape)
        case ir.Reshape():
            return Spelling(operands, lambda entry: any_shape.reshape(w, [entry], {}))
        case ir.Broadcast():
            (data,) = operands
            aligned = data.reshape((1,) * (tensor.ndim - data.ndim) + data.shape)
            return Spelling([aligned], lambda entry: any_shape.broadcast(w, [entry], {}))
        case ir.Transpose(axes):
            return w.call("transpose", *operands, axes=axes)
        case ir.Concat(axis):
            return w.call("Concat", *(part for part in operands if not is_empty(part)), dim=axis)
        case ir.Slice(ranges):
            return Spelling(operands, lambda entry: _sliced(w, entry, ranges))
        case ir.Pad(widths, fill):
            return _padded(operands[0], widths, fill)
        case ir.Unfold(window, fill):
            return _windows(operands[0], window, fill, tensor.shape)
    return None


def _sliced(w: Speller, data: NodeEntry, ranges: tuple[ir.Stretch, ...]) -> NodeEntry:
    for axis, (kept, extent) in enumerate(zip(ranges, w.shapes[0], strict=False)):
        start, last = kept.start, kept.last
        if kept.step < 0:
            data, start, last = w.make("reverse", data, axis=axis), extent - 1 - start, extent - 1 - last
        end = None if ir.same(ir.ceil_divide(extent - start, abs(kept.step)), kept.length) else last + 1
        if end is not None or not ir.same(start, 0):
            data = any_shape.slice_axis(w, [data], {"axis": axis, "begin": start, "end": end})
    if set(steps := [abs(kept.step) for kept in ranges]) <= {1}:
        return data
    if len(steps) > _MAX_STEPPED_RANK:
        raise LackingError(f"a slice with steps of more than {_MAX_STEPPED_RANK} axes")
    return w.make("slice", data, begin=[None] * len(steps), end=[None] * len(steps), step=steps)


def _tiled(broadcast: Tensor) -> Tensor:
    """Its elements, by repeating one axis at a time, which takes only three."""
    (data,) = broadcast.node.operands
    shape = (1,) * (broadcast.ndim - data.ndim) + data.shape
    for axis, extent in enumerate(broadcast.shape):
        if not ir.same(shape[axis], extent):
            before, after = math.prod(broadcast.shape[:axis]), math.prod(shape[axis + 1 :])
            data = data.reshape((before, 1, after)).broadcast_to((before, extent, after))
    return data


def _padded(data: Tensor, widths: tuple[tuple[int, int], ...], fill: float) -> Tensor:
    """MXNet's Pad takes only some ranks and axes."""
    for axis, pair in enumerate(widths):
        if not ir.same(pair, (0, 0)):
            before, after = (ir.full(ir.with_extent(data.shape, axis, width), fill, data.dtype) for width in pair)
            data = ir.Concat(axis)(before, data, after)
    return data


def padded_for(data: Tensor, low: ir.Shape, high: ir.Shape, fill: float) -> Tensor:
    """Along the last axes."""
    return _padded(data, ((0, 0),) * (data.ndim - len(low)) + tuple(zip(low, high, strict=True)), fill)


def _windows(data: Tensor, window: Window, fill: float, shape: ir.Shape) -> Tensor:
    if math.prod(window.size) > _MAX_WINDOW:
        raise LackingError(f"a window of more than {_MAX_WINDOW} positions that is not a plain pool's")
    data, lead = padded_for(data, window.low, window.high, fill), data.ndim - window.rank
    whole = [ir.Stretch(0, extent) for extent in data.shape[:lead]]
    parts, flat = [], (math.prod(shape[: data.ndim]), 1)
    for offsets in itertools.product(*map(range, window.size)):
        starts = (offset * dilation for offset, dilation in zip(offsets, window.dilation, strict=True))
        part = ir.Slice((*whole, *map(ir.Stretch, starts, shape[lead:], window.stride)))(data)
        parts.append(part.reshape(flat))
    return ir.Concat(1)(*parts).reshape(shape)


def _reduced_as_rows(reduced: Tensor) -> Tensor:
    """As over the windows of a pool, which have too many axes."""
    (data,), reduce = reduced.node.operands, reduced.node.primitive
    assert isinstance(reduce, ir.Reduce)
    if reduce.axes != tuple(range(edge := data.ndim - len(reduce.axes), data.ndim)):
        raise LackingError(f"an array of more than {MAX_RANK} axes")
    return ir.Reduce(reduce.op, (1,))(rows(data, edge))


def reductions(w: Speller, tensor: Tensor) -> Spelling | Tensor | None:
    operands = tensor.node.operands
    match tensor.node.primitive:
        case ir.Reduce(_, ()):
            return operands[0]
        case ir.Reduce(op, axes):
            op = "max" if (op, tensor.dtype.kind) == ("add", "b") else op
            return w.call(_REDUCTIONS[op], *operands, axis=axes, keepdims=True)
        case ir.CumulativeSum():
            return w.call("_np_cumsum", *operands, axis=tensor.ndim - 1)
        case ir.ArgSort() as sort if operands[0].dtype == "float16":
            return sort(operands[0].astype("float32"))
        case ir.ArgSort(descending, count):

            def order(entry: NodeEntry) -> NodeEntry:
                # MXNet's argsort gives no int64.
                return w.make("Cast", w.make("argsort", entry, is_ascend=not descending, dtype="int32"), dtype="int64")

            if count is None:
                return Spelling(operands, order)
            whole = ir.ArgSort(descending)(*operands)
            return ir.Slice(tuple(ir.Stretch(0, extent) for extent in tensor.shape))(whole)
    return None


def lookups(w: Speller, tensor: Tensor) -> Spelling | Tensor | None:
    operands = tensor.node.operands
    match tensor.node.primitive:
        case ir.CheckIndex():
            return operands[0]  # MXNet cannot raise
        case ir.Gather(axis) if ir.same(operands[1].size, operands[1].shape[axis]):
            data, index = operands
            return w.call("take", data, index.reshape((index.size,)), axis=axis, mode="clip")
        case ir.Gather(axis):
            data, index = operands
            return w.call("gather_nd", data, _coordinates(data, index, axis, tensor.shape))
        case ir.Scatter(axis):
            data, index, updates = operands
            shape = ir.with_extent(data.shape, axis, index.shape[axis])
            return _scattered(w, data, _coordinates(data, index, axis, shape), updates.broadcast_to(shape))
    return None


def _coordinates(data: Tensor, index: Tensor, axis: int, shape: ir.Shape) -> Tensor:
    """For each element that `Gather` would read, its position on every axis, along a new first one."""
    index = ir.minimum(ir.maximum(index.astype("int64"), 0), ir.constant(data.shape[axis] - 1, "int64"))
    positions = [index if at == axis else along(ir.iota(extent), at, len(shape)) for at, extent in enumerate(shape)]
    return ir.Concat(0)(*(x.broadcast_to(shape).reshape((1, *shape)) for x in positions))


def _scattered(w: Speller, data: Tensor, coordinates: Tensor, updates: Tensor) -> Spelling:
    def write(old: NodeEntry, places: NodeEntry, new: NodeEntry) -> NodeEntry:
        shape = tuple(map(int, data.shape))
        written = w.make("scatter_nd", w.make("ones_like", new), places, shape=shape)
        return w.make("where", written, w.make("scatter_nd", new, places, shape=shape), old)

    return Spelling([data, coordinates, updates], write)

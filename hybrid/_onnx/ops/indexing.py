"""Operators that read or write at positions in another tensor, and those that find such positions."""

import math
from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._ops import OpContext, formulas, weight_uses
from hybrid._ops.getitem import checked_index
from hybrid._ops.masks import coordinates, true_positions
from hybrid_ir import Tensor
from hybrid_ir.primitives.sources import holds_only

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def _checked(index: Tensor, extent: int, axis: int, context: OpContext) -> Tensor:
    """Positions from 0. One out of range raises IndexError when the graph runs."""
    if index.dtype.kind != "i":
        raise ir.ShapeError(f"indices must be integers, not {index.dtype}")
    if isinstance(index.node.primitive, ir.Iota) and ir.at_least(extent, index.size):
        return index.astype("int64")
    return context.values.folded(checked_index(index, extent, axis))


@onnx_operator("Gather", weight_uses=lambda attrs: weight_uses.of_lookup("data", attrs["axis"]))
def gather(data: Tensor, indices: Tensor, *, axis: int = 0, context: OpContext) -> Tensor:
    axis = ir.normalize_axis(axis, data.ndim)
    if ir.same(indices.size, 1) and indices.dtype.kind == "i" and (known := context.values.peek(indices)):
        row = data[(slice(None),) * axis + (known[0],)]
        return row.reshape(data.shape[:axis] + indices.shape + data.shape[axis + 1 :])
    return ir.take(data, _checked(indices, data.shape[axis], axis, context), axis)


@onnx_operator("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0, context: OpContext) -> Tensor:
    axis = _require_fit(data, indices, axis)
    corner = data[tuple(slice(None if at == axis else extent) for at, extent in enumerate(indices.shape))]
    return ir.Gather(axis)(corner, _checked(indices, data.shape[axis], axis, context))


def _require_fit(data: Tensor, indices: Tensor, axis: int) -> int:
    axis = ir.normalize_axis(axis, data.ndim)
    if indices.ndim != data.ndim or any(indices.shape[at] > data.shape[at] for at in range(data.ndim) if at != axis):
        raise ir.ShapeError(f"indices must fit within the data on every axis but {axis}")
    return axis


def _flat_positions(indices: Tensor, shape: ir.Shape, first: int, context: OpContext) -> tuple[Tensor, int]:
    """For coordinates along the last axis, which address `shape` from its axis `first`. Also the axis after theirs."""
    end = first + int(indices.shape[-1])
    if end > len(shape):
        raise ir.ShapeError(f"indices have {end - first} coordinates, which is more than the data has axes")
    flat = ir.full(indices.shape[:-1], 0, "int64")
    for axis in range(first, end):
        flat = flat * shape[axis] + _checked(indices[..., axis - first], shape[axis], axis, context)
    return flat, end


@onnx_operator("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0, context: OpContext) -> Tensor:
    if not 0 <= batch_dims < indices.ndim or data.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ir.ShapeError(f"data and indices must share their first {batch_dims} axes")
    flat, end = _flat_positions(indices, data.shape, batch_dims, context)
    batch, rest = math.prod(data.shape[:batch_dims]), data.shape[end:]
    rows = data.reshape((batch, math.prod(data.shape[batch_dims:end]), math.prod(rest)))
    found = ir.Gather(1)(rows, flat.reshape((batch, math.prod(flat.shape[batch_dims:]), 1)))
    return found.reshape(flat.shape + rest)


@onnx_operator("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none", context: OpContext
) -> Tensor:
    flat, end = _flat_positions(indices, data.shape, 0, context)
    formulas.require_shape("updates", updates, flat.shape + data.shape[end:])
    scattered = _scatter_rows(formulas.rows(data, end), flat, formulas.rows(updates, flat.ndim), reduction)
    return scattered.reshape(data.shape)


@onnx_operator("Scatter", "ScatterElements")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none", context: OpContext
) -> Tensor:
    axis = _require_fit(data, indices, axis)
    formulas.require_shape("updates", updates, indices.shape)
    index = _checked(indices, data.shape[axis], axis, context)
    if reduction in ("none", "add") and ir.with_extent(data.shape, axis, 0) == ir.with_extent(index.shape, axis, 0):
        return (ir.Scatter if reduction == "none" else ir.ScatterAdd)(axis)(data, index, updates)
    flat = ir.constant(0, "int64")
    for at, extent in enumerate(data.shape):
        flat = flat * extent + (index if at == axis else formulas.along(ir.iota(index.shape[at]), at, index.ndim))
    columns = [formulas.rows(x, x.ndim) for x in (data, updates)]
    return _scatter_rows(columns[0], flat, columns[1], reduction).reshape(data.shape)


def _scatter_rows(data: Tensor, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    index = index.reshape((index.size, 1))
    if reduction in ("none", "add"):
        return (ir.Scatter if reduction == "none" else ir.ScatterAdd)(0)(data, index, updates)
    if reduction == "mean":
        total = ir.ScatterAdd(0)(formulas.summable(data), index, formulas.summable(updates))
        count = ir.ScatterAdd(0)(
            ir.full((data.shape[0], 1), 1, total.dtype), index, ir.full(index.shape, 1, total.dtype)
        )
        return ((total if data.dtype.kind == "f" else total - total % count) / count).astype(data.dtype)

    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (rows,), (place, update) = state, (item[None] for item in items)
        return [ir.Scatter(0)(rows, place, ir.elementwise(reduction, ir.Gather(0)(rows, place), update))], []

    return ir.scan(step, [data], [index, updates], index.shape[0])[0][0]


@onnx_operator("OneHot", settings=["depth", "values"])
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, context: OpContext) -> Tensor:
    formulas.require_shape("values", values, (2,))
    ((count,),) = context.values.sizes(scalar(depth, "depth").astype("int64"))
    index = indices.astype("int64")
    index = ir.where(index < 0, index + count, index).expand_dims(axis)
    return ir.where(ir.equal(index, formulas.along(ir.iota(count), axis, index.ndim)), values[1], values[0])


@onnx_operator("NonZero")
def nonzero(data: Tensor, *, context: OpContext) -> Tensor:
    # Old exporters spell a range as the nonzero positions of ones.
    is_range = holds_only(data, 1)
    flat = ir.iota(data.size) if is_range else true_positions(ir.not_equal(data, 0).reshape((data.size,)), context)
    return ir.stack(coordinates(flat, data.shape)) if data.ndim else flat[None][:0]


@onnx_operator("Compress")
def compress(data: Tensor, condition: Tensor, *, axis: int | None = None, context: OpContext) -> Tensor:
    formulas.require_rank("condition", condition, 1, 1)
    data, axis = (data.reshape((data.size,)), 0) if axis is None else (data, axis)
    return ir.take(data, true_positions(condition.astype("bool")[: data.shape[axis]], context), axis)


@onnx_operator("ReverseSequence")
def reverse_sequence(
    data: Tensor, sequence_lens: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    if batch_axis == time_axis:
        raise ir.ShapeError("batch_axis and time_axis must differ")
    formulas.require_shape("sequence_lens", sequence_lens, (data.shape[batch_axis],))
    steps = data.shape[time_axis]
    lengths = ir.CheckIndex(steps + 1, time_axis)(sequence_lens.astype("int64"))
    lengths, time = formulas.along(lengths, batch_axis, data.ndim), formulas.along(ir.iota(steps), time_axis, data.ndim)
    return ir.Gather(time_axis)(data, ir.where(time < lengths, lengths - 1 - time, time))

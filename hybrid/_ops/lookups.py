"""Operators that read or write at positions given by another array."""

import math
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas, integers, weight_uses
from hybrid._ops.attributes import Count, Hint
from hybrid._ops.creation import FLOAT32, Extent, Extents
from hybrid._ops.formulas import as_index
from hybrid._ops.getitem import checked_index
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known, first_like_result, without_axis
from hybrid_ir import DType, Shape, Tensor


def _within(index: Tensor, extent: int, mode: str) -> Tensor:
    return as_index(index) % extent if mode == "wrap" else as_index(index).clip(0, extent - 1)


@operator(weight_uses=lambda attrs: weight_uses.of_lookup("a", attrs["axis"]))
def take(a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip") -> Tensor:
    """The slices of `a` at `indices` along `axis`. An index out of range is clipped, wraps around or raises."""
    axis = ir.normalize_axis(axis, a.ndim)
    extent = a.shape[axis]
    within = checked_index(indices, extent, axis) if mode == "raise" else _within(indices, extent, mode)
    return ir.take(a, within.astype(formulas.position_dtype(extent)), axis)


def _pick_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {"index": without_axis(inputs[0], attrs["axis"])} if inputs[0] else {}


@operator(aliases=["choose_element_0index"], input_shapes=_pick_shapes)
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    """One element along `axis` for each position of the other axes."""
    axis = ir.normalize_axis(axis, data.ndim)
    kept = ir.with_extent(data.shape, axis, 1)
    if ir.present(index.size) != ir.present(math.prod(kept)):
        raise ir.ShapeError(f"index must have one element for each position of the axes other than {axis}")
    index = _within(index.reshape(kept), data.shape[axis], mode)

    def spread(grad: Tensor, result: Tensor, data: Tensor, index: Tensor) -> ir.Gradients:
        # Unlike a scatter, a comparison fuses with the gradient of a softmax.
        position = ir.positions(data, axis)
        return ir.where(ir.equal(position, index.astype(position.dtype)), grad, 0), None

    picked = ir.with_gradient(formulas.gather(data, index, axis), spread, data, index)
    return picked if keepdims or data.ndim == 1 else picked.squeeze(axis)


@operator()
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    """One element of each row of a matrix."""
    formulas.require_rank("a", a, 2, 2)
    return pick(a, indices)


@operator()
def fill_element_0index(lhs: Tensor, mhs: Tensor, rhs: Tensor) -> Tensor:
    """The matrix `lhs` with `mhs[i]` in column `rhs[i]` of each row `i`."""
    formulas.require_rank("lhs", lhs, 2, 2)
    column = (lhs.shape[0], 1)
    return ir.where(ir.equal(ir.iota(lhs.shape[1]), as_index(rhs).reshape(column)), mhs.reshape(column), lhs)


@operator(
    "Embedding",
    input_shapes=lambda attrs, *_: {"weight": (attrs["input_dim"], attrs["output_dim"])},
    weights=["weight"],
    weight_dtype=lambda attrs: attrs["dtype"],
    weight_uses=lambda attrs: weight_uses.of_lookup("weight"),
)
def embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: Count,
    output_dim: Count,
    dtype: DType = FLOAT32,
    sparse_grad: bool = False,
) -> Tensor:
    """The row of `weight` for each index in `data`, clipped to the range. `dtype` is that of a weight made for it.

    With `sparse_grad`, a parameter whose `grad_stype` is 'row_sparse' gets a gradient for these rows alone.
    """
    formulas.require_shape("weight", weight, (input_dim, output_dim))
    return ir.look_up(weight, as_index(data)) if sparse_grad else ir.take(weight, as_index(data), 0)


@operator(takes_extents=["depth"])
def one_hot(
    indices: Tensor, *, depth: Extent, on_value: float = 1, off_value: float = 0, dtype: DType = FLOAT32
) -> Tensor:
    """A new last axis with `on_value` at each index. An index out of range gives `off_value` alone."""
    hot = ir.equal(as_index(indices).expand_dims(-1), ir.iota(depth))
    return ir.where(hot, ir.constant(on_value, dtype), off_value)


def _flat_index(indices: Tensor, shape: Shape) -> tuple[Tensor, Shape]:
    """Positions in the leading axes that `indices` addresses, and `shape` with those axes joined."""
    count = int(indices.shape[0])
    if not 0 < count <= len(shape):
        raise ir.ShapeError(f"the first axis of indices must count at most the axes of {shape}")
    flat = ir.constant(0, "int64")
    for axis, extent in enumerate(shape[:count]):
        flat = flat * extent + checked_index(indices[axis], extent, axis)
    return flat, (math.prod(shape[:count]), *shape[count:])


@operator()
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    """`data[indices[0], indices[1], ...]`. Negative indices count from the end; one out of range raises IndexError."""
    flat, joined = _flat_index(indices, data.shape)
    found = ir.take(data.reshape(joined), flat, 0)
    return found.reshape(found.shape or (1,))


def _assign_rows(target: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """`target[index] = values`, where the last of equal indices wins."""
    return ir.Scatter(0)(target, formulas.along(index, 0, target.ndim), values)


@operator(takes_extents=["shape"])
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Extents) -> Tensor:
    """Zeros of `shape`, with `data` at `[indices[0], indices[1], ...]`. The last of equal positions wins."""
    return scatter_set_nd(ir.full(shape, 0, data.dtype), data, indices, shape=shape)


@operator("_scatter_set_nd", input_shapes=first_like_result, takes_extents=["shape"], patches=True)
def scatter_set_nd(lhs: Tensor, rhs: Tensor, indices: Tensor, *, shape: Extents) -> Tensor:
    """As `scatter_nd` of `rhs`, but onto `lhs`, which has the given `shape`."""
    formulas.require_shape("lhs", lhs, shape)
    flat, joined = _flat_index(indices, shape)
    formulas.require_shape("the values", rhs, flat.shape + joined[1:] or (1,))
    values = rhs.reshape((flat.size, *joined[1:]))
    return _assign_rows(lhs.reshape(joined), flat.reshape((flat.size,)), values).reshape(shape)


@operator("_contrib_index_copy", patches=True)
def index_copy(old_tensor: Tensor, index_vector: Tensor, new_tensor: Tensor) -> Tensor:
    """`old_tensor` with the rows at `index_vector` replaced by those of `new_tensor`."""
    formulas.require_shape("new_tensor", new_tensor, index_vector.shape[:1] + old_tensor.shape[1:])
    formulas.require_rank("index_vector", index_vector, 1, 1)
    return _assign_rows(old_tensor, checked_index(index_vector, old_tensor.shape[0], 0), new_tensor)


def _closed(shape: Shape) -> Shape:
    """`shape`, where an open first extent stands for as many positions as float32 can count."""
    if shape and shape[0] < 0:
        return (max(2**24 // max(math.prod(shape[1:]), 1), 1), *shape[1:])
    return shape


@operator("_ravel_multi_index", aliases=["ravel_multi_index"])
def ravel_multi_index(data: Tensor, *, shape: tuple[int, ...]) -> Tensor:
    """The flat position in `shape` for each column of coordinates."""
    if data.shape[0] != len(shape):
        raise ir.ShapeError(f"data must have one row for each axis of {shape}")
    flat = ir.constant(0, "int64")
    for axis, extent in enumerate(shape):
        flat = flat * extent + as_index(data[axis])
    return flat.reshape(flat.shape or (1,)).astype(integers.index_dtype(data.dtype, math.prod(_closed(shape)) - 1))


@operator("_unravel_index", aliases=["unravel_index"])
def unravel_index(data: Tensor, *, shape: tuple[int, ...]) -> Tensor:
    """The coordinates in `shape` of each flat position, along a new first axis. The first extent may be -1."""
    if not shape or min(shape[1:], default=1) < 1:
        raise ir.ShapeError(f"shape {shape} must have positive extents")
    quotients = [as_index(data) / math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    coordinates = [x % extent if extent > 0 else x for x, extent in zip(quotients, shape, strict=True)]
    # No coordinate is above its position, so only a float can fail to hold it.
    last = min(max(_closed(shape)) - 1, ir.highest(data.dtype))
    return ir.stack(coordinates).astype(integers.index_dtype(data.dtype, last))


@operator("_contrib_count_sketch")
def count_sketch(data: Tensor, h: Tensor, s: Tensor, *, out_dim: Count, processing_batch_size: Hint = 32) -> Tensor:
    """Add each feature `i`, on the last axis, times the sign `s[i]` to the feature `h[i]` of the result."""
    features = data.shape[-1]
    if h.size != features or s.size != features:
        raise ir.ShapeError(f"h and s must have one element for each of the {features} features")
    signed = data * ir.stop_gradient(s.reshape((features,)).astype(data.dtype))
    places = checked_index(h.reshape((features,)), out_dim, data.ndim - 1).broadcast_to(data.shape)
    return formulas.scatter((*data.shape[:-1], out_dim), places, signed, -1)

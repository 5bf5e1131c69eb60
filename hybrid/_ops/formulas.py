"""Functions of tensors that several operators share."""

import math
from collections.abc import Callable

import numpy as np

import hybrid_ir as ir
from hybrid_ir import Tensor


def widened(x: Tensor) -> Tensor:
    """`x` in a type to compute in: float32 for float16 and the narrow integers, float64 for the wide ones."""
    return x.astype(np.promote_types(x.dtype, "float32"))


def summable(x: Tensor) -> Tensor:
    """`x` in a type to add up in: at least float32 for floats, and 64 bits for the rest."""
    return widened(x) if x.dtype.kind == "f" else x if x.dtype == "uint64" else x.astype("int64")


def in_floats(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`function` of the widened operands, in the type that they share."""
    same_dtype(*operands)
    return function(*map(widened, operands)).astype(operands[0].dtype)


def same_dtype(*operands: Tensor) -> None:
    if len({x.dtype for x in operands}) > 1:
        raise ir.ShapeError(f"dtypes differ: {' and '.join(str(x.dtype) for x in operands)}; cast one with astype")


def require_shape(name: str, tensor: Tensor, shape: ir.Shape) -> None:
    if tensor.shape != shape:
        raise ir.ShapeError(f"{name} must have the shape {shape}, not {tensor.shape}")


def require_rank(name: str, tensor: Tensor, low: int, high: int | None = None) -> None:
    """`tensor` has from `low` to `high` axes, or any number from `low`."""
    if not low <= tensor.ndim <= (high or tensor.ndim):
        wanted = low if low == high else f"{low} to {high}" if high else f"at least {low}"
        raise ir.ShapeError(f"{name} must have {wanted} axes, not the shape {tensor.shape}")


def require_floats(name: str, tensor: Tensor) -> None:
    if tensor.dtype.kind != "f":
        raise ir.ShapeError(f"{name} must hold floats, not {tensor.dtype}; cast it with astype")


def along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """`vector` shaped to broadcast along one axis of `ndim`."""
    return vector.reshape(ir.with_extent((1,) * ndim, axis % ndim, vector.size))


def rows(x: Tensor, count: int = 1) -> Tensor:
    """A matrix with one row for each position of the first `count` axes."""
    return x.reshape((math.prod(x.shape[:count]), math.prod(x.shape[count:])))


def as_index(x: Tensor) -> Tensor:
    """MXNet's indices are usually floats, which it truncates. A huge uint64 must not wrap to a negative one."""
    return (ir.minimum(x, 2**63 - 1) if x.dtype == "uint64" else x).astype("int64")


def relu(x: Tensor) -> Tensor:
    # The gradient reads the result, which the next layer keeps anyway.
    return ir.with_gradient(ir.maximum(x, 0), lambda g, y, x: [ir.where(y > 0, g, 0)], x)


def sigmoid(x: Tensor) -> Tensor:
    return ir.with_gradient(1 / (1 + ir.exp(-x)), lambda g, y, x: [g * y * (1 - y)], x)


def softplus(x: Tensor) -> Tensor:
    value = ir.maximum(x, 0) + ir.elementwise("log1p", ir.exp(-abs(x)))
    return ir.with_gradient(value, lambda g, y, x: [g * sigmoid(x)], x)


def softsign(x: Tensor) -> Tensor:
    return ir.with_gradient(x / (1 + abs(x)), lambda g, y, x: [g / (1 + abs(x)) ** 2], x)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    value = shifted - ir.log(ir.exp(shifted).sum(axis, keepdims=True))
    return ir.with_gradient(value, lambda g, y, x: [g - ir.exp(y) * g.sum(axis, keepdims=True)], x)


def round_half_away(x: Tensor) -> Tensor:
    whole = ir.elementwise("trunc", x)
    return ir.where(abs(x - whole) >= 0.5, whole + ir.sign(x), whole)


def first_true(mask: Tensor, axis: int) -> Tensor:
    """The first position along `axis` where `mask` holds, or the last position. The axis stays, with extent 1."""
    position = ir.positions(mask, axis)
    return ir.where(mask, position, position.size - 1).min(axis, keepdims=True)


def arg_max(x: Tensor, axis: int) -> Tensor:
    """The first position of the maximum. The axis stays, with extent 1."""
    return ir.first_position(x, x.max(axis, keepdims=True), axis)


def first_max(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The maximum, whose gradient goes to the first of any ties. The axes stay, with extent 1."""

    def to_first(grad: Tensor, result: Tensor, x: Tensor) -> ir.Gradients:
        return [ir.where(ir.equal(ir.positions(x, axes), ir.first_position(x, result, axes)), grad, 0)]

    return ir.with_gradient(x.max(axes, keepdims=True), to_first, x)


def position_dtype(extent: int) -> str:
    """For positions below `extent`. Where int32 is sure to do, it makes a gather of single elements faster."""
    return "int64" if ir.varies(extent) or extent >= 2**31 else "int32"


def gather(data: Tensor, index: Tensor, axis: int) -> Tensor:
    return ir.Gather(ir.normalize_axis(axis, data.ndim))(data, index)


def scatter(shape: ir.Shape, index: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Zeros with `updates` added at `index`."""
    return ir.ScatterAdd(ir.normalize_axis(axis, len(shape)))(ir.full(shape, 0, updates.dtype), index, updates)


def identity_matrix(size: int) -> Tensor:
    return ir.equal(ir.iota((size, 1)), ir.iota((1, size)))

"""Integer arithmetic that a float would round, and the dtypes that can hold an index."""

import math

import numpy as np

import hybrid_ir as ir
from hybrid_ir import DType, Tensor
from hybrid_ir.types import MAX_ELEMENTS


def holds(dtype: DType, low: float, high: float) -> bool:
    """Whether `dtype` has every whole number from `low` to `high`."""
    if dtype.kind == "f":
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        return _is_at_most(-low, limit) and _is_at_most(high, limit)
    return _is_at_most(-low, -ir.lowest(dtype)) and _is_at_most(high, ir.highest(dtype))


def _is_at_most(number: float, limit: float) -> bool:
    # No array is long enough to need a guard against the limits of the 64-bit types.
    return (isinstance(number, ir.Extent) and limit > MAX_ELEMENTS) or bool(number <= limit)


def index_dtype(usual: DType, high: float, low: float = 0, named: DType | None = None) -> DType:
    """The dtype for indices from `low` to `high`: the one that the user `named`, or `usual`, widened if need be."""
    usual = np.dtype("int32") if usual.kind == "b" else usual
    wider = ("float32", "float64") if usual.kind == "f" else ("int32", "int64")
    choices = [usual, *map(np.dtype, wider)] if named is None else [named]
    for dtype in choices:
        if holds(dtype, low, high):
            return dtype
    raise ir.ShapeError(f"the dtype {choices[-1]} cannot hold every index from {low} to {high}; use a wider one")


def natural_power(base: Tensor, exponent: int) -> Tensor:
    """`power` for an exponent that is known, and not negative. It takes only the products that it needs."""
    result, square = ir.full(base.shape, 1, base.dtype), base
    for bit in range(exponent.bit_length()):
        result = result * square if exponent >> bit & 1 else result
        square = square * square
    return result


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, so it wraps around as a product does. A negative exponent divides, towards zero."""
    result, square = ir.like(1, base), base
    for bit in range(int(ir.highest(exponent.dtype)).bit_length()):
        result = ir.where(ir.equal(exponent & (1 << bit), 0), result, result * square)
        square = square * square
    return ir.where((exponent < 0) & ir.not_equal(abs(base), 1), 0, result)


def greatest_common_divisor(a: Tensor, b: Tensor) -> Tensor:
    """By Euclid's steps. Neighbours among Fibonacci's numbers take the most, under 1.5 for each bit."""

    def step(pair: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        dividend, divisor = pair
        return [ir.where(ir.equal(divisor, 0), dividend, divisor), ir.elementwise("rem", dividend, divisor)], []

    shape = ir.broadcast_shapes(a.shape, b.shape)
    (found, _), _ = ir.scan(step, [a.broadcast_to(shape), b.broadcast_to(shape)], [], 12 * a.dtype.itemsize + 2)
    return abs(found)


def mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The mean of 64-bit integers, towards zero, even where the sum would overflow. The axes stay, with extent 1."""
    count = math.prod(x.shape[axis] for axis in axes)
    rests = ir.elementwise("rem", x, count).sum(axes, True)
    whole, rest = (x / count).sum(axes, True) + rests / count, ir.elementwise("rem", rests, count)
    return ir.where(ir.sign(whole) * ir.sign(rest) < 0, whole + ir.sign(rest), whole)


def difference(a: Tensor, b: Tensor) -> Tensor:
    """`a - b` in float64. Integers of one sign cannot overflow, so they are subtracted before they are rounded."""
    if a.dtype == "uint64":
        return ir.where(a < b, -(b - a).astype("float64"), (a - b).astype("float64"))
    a, b = a.astype("int64"), b.astype("int64")
    return ir.where((a < 0) ^ (b < 0), a.astype("float64") - b.astype("float64"), (a - b).astype("float64"))

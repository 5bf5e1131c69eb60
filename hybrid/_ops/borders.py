"""Parts of an axis, borders made from them, and the diagonals of a matrix."""

import hybrid_ir as ir
from hybrid_ir import Tensor


def stretch_of(data: Tensor, axis: int, kept: ir.Stretch) -> Tensor:
    if ir.same(kept.length, data.shape[axis]) and kept.step == 1:
        return data
    return ir.Slice(tuple(kept if at == axis else ir.Stretch(0, n) for at, n in enumerate(data.shape)))(data)


def padded_from_inside(data: Tensor, axis: int, low: int, high: int, mode: str) -> Tensor:
    """The mode is "edge", "wrap", "reflect" or "symmetric". A border may be longer than the axis."""
    extent = data.shape[axis]
    if ir.same((low, high), (0, 0)):
        return data
    if mode == "reflect" and low < extent and high < extent:
        before, after = ir.Stretch(low, low, -1), ir.Stretch(extent - 2, high, -1)
        parts = (stretch_of(data, axis, x) for x in (before, ir.Stretch(0, extent), after) if not ir.same(x.length, 0))
        return ir.concat(list(parts), axis)
    return padded_by_lookup(data, axis, low, high, mode)


def padded_by_lookup(data: Tensor, axis: int, low: int, high: int, mode: str) -> Tensor:
    """The same, with no guard on the length of the axis."""
    extent = data.shape[axis]
    position = ir.iota(low + extent + high) - low
    if mode == "wrap":
        position = position % extent
    elif mode == "reflect":
        position = extent - 1 - abs(position % ir.larger(2 * extent - 2, 1) - (extent - 1))
    elif mode == "symmetric":
        position = position % (2 * extent)
        position = ir.minimum(position, 2 * extent - 1 - position)
    return ir.take(data, position, axis)


def diagonal_numbers(matrices: Tensor) -> Tensor:
    """How many places above the main diagonal each element of a matrix is."""
    return ir.iota(matrices.shape[-1]) - ir.iota((matrices.shape[-2], 1))


def triangle(matrices: Tensor, k: Tensor | int, upper: bool) -> Tensor:
    """With zeros on one side of diagonal `k`."""
    numbers = diagonal_numbers(matrices)
    return ir.where(numbers >= k if upper else numbers <= k, matrices, 0)

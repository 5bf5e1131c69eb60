"""Determinants, and products with a matrix that each row chooses."""

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import formulas, linalg
from hybrid._ops.getitem import checked_index
from hybrid._ops.uniqueness import unsorted
from hybrid_ir import Tensor


@onnx_operator("Det")
def determinant(data: Tensor) -> Tensor:
    formulas.require_floats("the input", data)
    return formulas.in_floats(linalg.det, data)


def _places_in_tiles(choices: Tensor, groups: int, height: int) -> Tensor:
    """A row for each of `choices`, such that no tile of `height` rows serves two groups."""
    counts = formulas.scatter((groups,), choices, ir.full(choices.shape, 1, "int64"), 0)
    gaps = -counts % height
    gaps_before = ir.CumulativeSum()(gaps) - gaps
    return unsorted(ir.iota(choices.size), ir.ArgSort()(choices)) + ir.take(gaps_before, choices, 0)


@onnx_operator("GroupedMatMul")
def grouped_product(
    data: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """Rows are sorted into tiles by their group, so a matrix is read for each tile and not for each row."""
    formulas.require_rank("the weights", weights, 3, 3)
    formulas.require_rank("group_indices", group_indices, 2, 2)
    (tokens, picks), (groups, depth, width) = group_indices.shape, (weights.mT if transB else weights).shape
    formulas.require_shape("the input", data, (tokens, depth))
    count = tokens * picks
    choices = checked_index(group_indices.reshape((count,)), groups, 0)
    # At this height the full tiles are no more than the groups, and each group adds at most one that is not full.
    height, tiles = count // ir.larger(groups, 1) + 1, ir.smaller(count, 2 * groups)
    places = _places_in_tiles(choices, groups, height)
    rows = data[:, None].broadcast_to((tokens, picks, depth)).reshape((count, depth))
    tiled = formulas.scatter((tiles * height, depth), places[:, None], rows, 0).reshape((tiles, height, depth))
    chosen = ir.take(weights, ir.Scatter(0)(ir.full((tiles,), 0, "int64"), places / height, choices), 0)
    result = ir.take((tiled @ (chosen.mT if transB else chosen)).reshape((tiles * height, width)), places, 0)
    if bias is not None:
        formulas.require_shape("the bias", bias, (groups, width))
        result = result + ir.take(bias, choices, 0)
    return result.reshape((tokens, picks, width))

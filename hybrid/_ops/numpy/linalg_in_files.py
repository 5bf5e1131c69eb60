"""What a graph file holds for `np.linalg`. MXNet takes no float16 and no tall matrix, and does not broadcast."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import rewrites
from hybrid._ops.registry import Attrs, Make, Rewrite

# Given `make`, a node's inputs, its attributes, and the shapes of its inputs, return all its outputs.
Spelling = Callable[[Make, Sequence[Any], Attrs, Sequence[ir.Shape]], Sequence[Any]]


def in_wide_floats(spelling: Spelling, least: str = "float32") -> Rewrite:
    """A `written_as` rule, with casts around the spelling where the dtype is narrower than `least`."""

    def rule(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> list[Any]:
        dtype = types[0].dtype
        wide = np.promote_types(dtype, least)
        results = spelling(make, rewrites.cast_all(make, inputs, types, wide), attrs, [x.shape for x in types[:-1]])
        return [rewrites.cast(make, result, wide, dtype) for result in results]

    return rule


def itself(name: str) -> Spelling:
    return lambda make, inputs, attrs, shapes: make(name, *inputs, **attrs).node.outputs


def is_tall(shape: ir.Shape) -> bool:
    """An unknown extent is 0."""
    return len(shape) > 1 and ir.hint(shape[-2]) > ir.hint(shape[-1]) > 0


def _turned(make: Make, matrix: Any, rank: int) -> Any:
    return make("SwapAxis", matrix, dim1=rank - 2, dim2=rank - 1)


def svd(make: Make, inputs: Sequence[Any], attrs: Attrs, shapes: Sequence[ir.Shape]) -> Sequence[Any]:
    (matrix,), rank = inputs, len(shapes[0])
    if not is_tall(shapes[0]):
        return list(make("_npi_svd", matrix).node.outputs)
    left, values, right = make("_npi_svd", _turned(make, matrix, rank)).node.outputs
    return _turned(make, right, rank), values, _turned(make, left, rank)


def solve(make: Make, inputs: Sequence[Any], attrs: Attrs, shapes: Sequence[ir.Shape]) -> Sequence[Any]:
    (matrix, right), (of_matrix, of_right) = inputs, shapes
    has_vectors = len(of_right) in (1, len(of_matrix) - 1)
    if not (of_matrix and of_right) or ir.same(of_matrix[:-2], of_right[: -1 if has_vectors else -2]):
        return [make("_npi_solve", matrix, right)]
    operands = matrix, make("expand_dims", right, axis=-1) if has_vectors else right
    zeros = make("zeros_like", make("broadcast_add", *(make("sum", x, axis=(-2, -1), keepdims=True) for x in operands)))
    solution = make("_npi_solve", *(make("broadcast_add", x, zeros) for x in operands))
    return [make("squeeze", solution, axis=-1) if has_vectors else solution]


def qr(make: Make, inputs: Sequence[Any], attrs: Attrs, shapes: Sequence[ir.Shape]) -> Sequence[Any]:
    """From the LQ of the transpose. Columns after the first that make a square do not change Q."""
    (matrix,), (shape,) = inputs, shapes
    if (rank := len(shape)) < 2:
        raise ir.ShapeError("it needs the rank of its input; give the variable a shape, or use HybridBlock.export")
    turned = _turned(make, matrix, rank)
    if attrs["complete"]:
        zeros = make("zeros_like", make("_linalg_syrk", matrix))
        turned = make("Concat", turned, zeros, dim=rank - 2)
    if attrs["complete"] or is_tall((shape[-1], shape[-2])):
        turned = make("slice_like", turned, matrix, axes=(rank - 2,))
    basis = make("_linalg_gelqf", turned)
    # The product leaves rounding errors beyond the diagonal.
    lower = make("_npi_tril", make("_linalg_gemm2", matrix, basis, transpose_a=True, transpose_b=True))
    return _turned(make, basis, rank), _turned(make, lower, rank)

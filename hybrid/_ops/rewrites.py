"""What the `written_as` rules share, which spell an operator that MXNet lacks in those that it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops.registry import Make


def rank(known: ir.TensorType) -> int:
    if not known.shape:
        raise ir.ShapeError("it needs the ranks of its inputs; give the variables shapes, or use HybridBlock.export")
    return len(known.shape)


def wide(dtype: ir.DType) -> ir.DType:
    """The dtype of `formulas.widened`."""
    return np.promote_types(dtype, "float32")


def cast(make: Make, data: Any, source: ir.DType, target: ir.DType) -> Any:
    return data if source == target else make("Cast", data, dtype=target)


def cast_all(make: Make, inputs: Sequence[Any], types: Sequence[ir.TensorType], target: ir.DType) -> list[Any]:
    return [cast(make, data, known.dtype, target) for data, known in zip(inputs, types, strict=False)]

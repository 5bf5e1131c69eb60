"""Where a mask is true. How many places there are is a size that depends on the data."""

import math

import hybrid_ir as ir
from hybrid._ops.registry import OpContext
from hybrid_ir import Shape, Tensor


def true_positions(mask: Tensor, context: OpContext) -> Tensor:
    """Those of a vector, in order."""
    marks = mask.astype("int64")
    ((count,),) = context.values.sizes(marks.sum())
    # The others all go to one spare place at the end.
    places = ir.where(mask, ir.CumulativeSum()(marks) - 1, count)
    return ir.Slice((ir.Stretch(0, count),))(
        ir.Scatter(0)(ir.full((count + 1,), 0, "int64"), places, ir.iota(mask.size))
    )


def coordinates(flat: Tensor, shape: Shape) -> list[Tensor]:
    """For each axis of `shape`, the positions along it of these positions in the flattened array."""
    if len(shape) == 1:
        return [flat]
    return [flat / math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]

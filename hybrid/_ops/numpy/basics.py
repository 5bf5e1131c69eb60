"""What every array has: constants, copies, reshapes and indexing."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import hybrid_ir as ir
from hybrid._ops import indexing, reshaping
from hybrid._ops.attributes import Ints
from hybrid._ops.creation import Extents
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.numpy.index_in_files import index_in_files
from hybrid._ops.shape_rules import all_alike
from hybrid._ops.weight_uses import same_order
from hybrid_ir import DType, Shape, Tensor

numpy_operator("_np_index", takes_extents=["key"], sizes_from_data=True, written_as=index_in_files, respelled=always)(
    indexing.index
)


@numpy_operator("_np_constant", respelled=always)
def constant(*, content: Any, shape: Extents, dtype: DType) -> Tensor:
    """The array whose bytes are `content`."""
    return ir.constant(np.frombuffer(content, dtype).reshape(shape))


@numpy_operator("_np_copy", input_shapes=all_alike, axis_order=same_order)
def copy(a: Tensor) -> Tensor:
    """A copy."""
    return a


def completed(shape: Sequence[int], size: int) -> Shape:
    """`shape` for `size` elements, with the extent that its -1 stands for."""
    open_axes = [axis for axis, extent in enumerate(shape) if extent < 0]
    known = math.prod(extent for axis, extent in enumerate(shape) if axis not in open_axes)
    if len(open_axes) > 1 or any(shape[axis] != -1 for axis in open_axes):
        raise ir.ShapeError(f"the shape {tuple(shape)} may hold one -1, and no other negative number")
    if not open_axes:
        return tuple(shape)
    # An exact quotient serves an empty array too, whose other extents may vary.
    if ir.same(known, 0) or (missing := ir.exact_quotient(size, known)) is None:
        if known == 0 or size % known:
            raise ir.ShapeError(f"{size} elements do not fit the shape {tuple(shape)}")
        missing = size // known
    return ir.with_extent(shape, open_axes[0], missing)


@numpy_operator("_np_reshape", input_shapes=reshaping.same_size, takes_extents=["newshape"])
def reshape(a: Tensor, *, newshape: Ints, order: Literal["C"] = "C") -> Tensor:
    """The same elements in another shape, in which one extent may be -1."""
    return a.reshape(completed(newshape, a.size))

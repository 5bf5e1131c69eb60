"""The codes of a layer's input."""

import itertools
import math

import numpy as np

from hybrid_ir.extents import same
from hybrid_ir.precision.marks import Coded
from hybrid_ir.primitives.custom import WithGradient
from hybrid_ir.primitives.elementwise import elementwise, maximum, minimum
from hybrid_ir.primitives.reductions import Reduce
from hybrid_ir.primitives.views import Concat, Reshape, Unfold
from hybrid_ir.tensor import Tensor

_STEPS = 255
_TINY = float(np.finfo("float32").tiny)


def _nearest(steps: Tensor) -> Tensor:
    return elementwise("rint", steps.clip(0, _STEPS)).astype("uint8")


def by_row(data: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`(codes, scale, low)`, which stand for `codes * scale + low`. No padding or outlier spoils another row.

    The scale of a row is not finite if any of its numbers is not.
    """
    low = data.min(-1, keepdims=True)
    scale = maximum((data - low).max(-1, keepdims=True) * (1 / _STEPS), _TINY)
    return _nearest((data - low) / scale), scale, low


def by_sample(image: Tensor) -> Coded:
    """Likewise, with a code for zero, which a convolution pads with."""
    axes = range(1, image.ndim)
    low, high = minimum(image.min(axes, keepdims=True), 0), maximum(image.max(axes, keepdims=True), 0)
    scale = maximum((high - low) * (1 / _STEPS), _TINY)
    zero_point = _nearest(-low / scale)
    return Coded(_nearest(image / scale + zero_point.astype(image.dtype)), scale, zero_point)


def in_fixed_range(data: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Codes, for vectors with an entry for each channel of an image.

    Joining channels and pooling by the maximum commute with this, so they move codes in place of floats.
    """
    source = data
    while isinstance(source.node.primitive, WithGradient) or _keeps_channels(source):
        source = source.node.operands[0]
    primitive, operands = source.node.primitive, source.node.operands
    if primitive == Concat(1):
        edges = itertools.pairwise([0, *itertools.accumulate(part.shape[1] for part in operands)])
        parts = [in_fixed_range(x, scale[a:b], zero_point[a:b]) for x, (a, b) in zip(operands, edges, strict=True)]
        return primitive(*parts).reshape(data.shape)
    if isinstance(primitive, Reduce) and primitive.op == "max" and min(primitive.axes) > 1:
        unfold, image = operands[0].node.primitive, operands[0].node.operands
        if isinstance(unfold, Unfold) and unfold.fill == -math.inf and image[0].ndim == unfold.window.rank + 2:
            return primitive(Unfold(unfold.window)(in_fixed_range(image[0], scale, zero_point))).reshape(data.shape)
    inverse, offset = (by_channel(x, data) for x in (1 / scale, zero_point.astype(data.dtype)))
    return _nearest(data * inverse + offset)


def by_channel(vector: Tensor, image: Tensor) -> Tensor:
    return vector.reshape((1, vector.size, *(1,) * (image.ndim - 2)))


def _keeps_channels(tensor: Tensor) -> bool:
    return isinstance(tensor.node.primitive, Reshape) and same(tensor.shape[:2], tensor.node.operands[0].shape[:2])

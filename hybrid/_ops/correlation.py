"""The cost volume of optical flow networks."""

from typing import Annotated

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Range
from hybrid._ops.convolution import window
from hybrid._ops.registry import operator
from hybrid_ir import Tensor

Distance = Annotated[int, Range(0)]


@operator("Correlation", in_float32=True)
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: Count = 1,
    max_displacement: Distance = 1,
    stride1: Count = 1,
    stride2: Count = 1,
    pad_size: Distance = 0,
    is_multiply: bool = True,
) -> Tensor:
    """Compare patches of `data1`, `stride1` apart, with those of `data2` at each shift, `stride2` apart.

    Each shift gives a channel: the mean of the products, or without `is_multiply` of the absolute differences.
    """
    formulas.require_rank("data1", data1, 4, 4)
    formulas.require_shape("data2", data2, data1.shape)
    if kernel_size % 2 == 0:
        raise ir.ShapeError(f"kernel_size must be odd, not {kernel_size}")
    if any(extent + 2 * (pad_size - max_displacement) < kernel_size for extent in data1.shape[2:]):
        raise ir.ShapeError(f"a displacement of {max_displacement} leaves no room for a patch of {kernel_size}")

    def trimmed(data: Tensor, margin: int) -> Tensor:
        padded = ir.pad(data, [(0, 0), (0, 0), (pad_size, pad_size), (pad_size, pad_size)])
        return padded[..., margin : -margin or None, margin : -margin or None]

    reach, spare = divmod(max_displacement, stride2)
    side = 2 * reach + 1
    first = trimmed(data1, max_displacement)[..., None, None]
    second = ir.Unfold(window((side, side), (), (stride2, stride2), ()))(trimmed(data2, spare))
    scores = (first * second if is_multiply else abs(first - second)).mean(1)
    by_shift = scores.reshape((*scores.shape[:3], side * side)).moveaxis(-1, 1)
    return ir.Unfold(window((kernel_size, kernel_size), (stride1, stride1), (), ()))(by_shift).mean((4, 5))

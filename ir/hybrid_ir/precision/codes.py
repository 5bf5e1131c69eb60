"""Turning a weight into integers, in NumPy."""

from typing import NamedTuple

import numpy as np

from hybrid_ir.primitives.contractions import GROUP, HEADROOM, HEADROOM_RUN
from hybrid_ir.types import Array

# No sum of products with uint8 leaves int32 while the sizes of an output's codes add up to less than twice this.
_TOTAL = 2**22
_MAX_MULTIPLIER = 31
# What is tried for the largest number of a group, in steps. Beyond 8 it is clipped, for the sake of the others.
_REACHES = (7.4, 8, 8.6)
_ELEMENTS_AT_ONCE = 1 << 18
_TINY = np.finfo("float32").tiny


class WeightCodes(NamedTuple):
    """The arguments of `quantized_weight`."""

    codes: Array
    scale: Array
    multipliers: Array | None


def weight_codes(weight: Array, output_axis: int, channel_axis: int, bits: int) -> WeightCodes:
    """For finite numbers. With 4 bits, the weight is a matrix whose channels divide into groups."""
    rows = np.moveaxis(weight, (output_axis, channel_axis), (0, -1))
    step = max(_ELEMENTS_AT_ONCE // rows[0].size, 1)
    encode = _in_four_bits if bits == 4 else _in_eight_bits
    parts = [encode(np.ascontiguousarray(rows[at : at + step], "float32")) for at in range(0, len(rows), step)]

    def joined(arrays: list[Array]) -> Array:
        return np.ascontiguousarray(np.moveaxis(np.concatenate(arrays), (0, -1), (output_axis, channel_axis)))

    multipliers = [part.multipliers for part in parts if part.multipliers is not None]
    scale = np.concatenate([part.scale for part in parts])
    return WeightCodes(joined([part.codes for part in parts]), scale, joined(multipliers) if multipliers else None)


def _in_eight_bits(rows: Array) -> WeightCodes:
    channels = rows.shape[-1]
    if channels > HEADROOM_RUN or channels % 4:
        padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -channels % HEADROOM_RUN)])
    else:
        padded = rows
    pairs = padded.reshape(len(rows), -1, min(padded.shape[-1], HEADROOM_RUN) // 4, 2, 2)
    # The members of each set lie along the first axis.
    sets = np.ascontiguousarray(pairs.transpose(2, 4, 0, 1, 3)).reshape(-1, len(rows), 2 * pairs.shape[1])
    sizes = np.abs(sets) / np.float32(HEADROOM)
    larger_sign = (sizes.sum(0) + np.abs((sets / np.float32(HEADROOM)).sum(0))) / 2
    needs = sizes.max((0, 2)) * (HEADROOM / 127), larger_sign.max(1), (sizes * (HEADROOM / _TOTAL)).sum((0, 2))
    scale = np.maximum(np.max(needs, 0), _TINY)
    exact = sets / scale[:, None]
    codes = np.rint(exact)
    for sign in 1, -1:
        _keep_headroom(codes.reshape(len(sets), -1), exact.reshape(len(sets), -1), sign)
    codes = codes.astype("int8").reshape(-1, 2, len(rows), pairs.shape[1], 2).transpose(2, 3, 0, 4, 1)
    return WeightCodes(codes.reshape(padded.shape)[..., :channels], scale, None)


def _keep_headroom(codes: Array, exact: Array, sign: int) -> None:
    """Where rounding took a set past the limit, round the other way what was rounded furthest."""
    (over,) = np.nonzero(np.maximum(sign * codes, 0).sum(0) > HEADROOM)
    while over.size:
        signed = sign * codes[:, over]
        codes[np.where(signed > 0, signed - sign * exact[:, over], -1).argmax(0), over] -= sign
        over = over[np.maximum(sign * codes[:, over], 0).sum(0) > HEADROOM]


def _in_four_bits(rows: Array) -> WeightCodes:
    groups = rows.reshape(len(rows), -1, GROUP)
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    most = max(min(_MAX_MULTIPLIER, 2 * _TOTAL // (8 * rows.shape[1])), 1)
    scale = np.maximum(np.abs(extremes).max(1, keepdims=True) / np.float32(8 * most), _TINY)
    exact, steps = groups / scale, extremes / scale

    def codes_for(multipliers: Array) -> Array:
        return np.asarray(np.rint(exact / multipliers).clip(-8, 7))

    # A multiplier's sign puts the largest number on the side that has eight steps.
    tried = np.stack([np.copysign(np.rint(np.abs(steps) / reach).clip(1, most), -steps) for reach in _REACHES])
    errors = [np.square(codes_for(x) * x - exact).sum(-1, keepdims=True) for x in tried]
    (best,) = np.take_along_axis(tried, np.argmin(errors, 0, keepdims=True), 0)
    return WeightCodes(codes_for(best).astype("int8").reshape(rows.shape), scale.ravel(), best[..., 0].astype("int8"))

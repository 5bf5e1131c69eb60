"""Rounding a layer's weights so that their errors cancel on typical inputs.

The channels of an input are correlated, if only through their means. So they are rounded in turn, and each takes up
what it can of the errors before it. This is the idea of GPTQ.
"""

import itertools

import numpy as np

from hybrid_ir import GROUP, HEADROOM_RUN, Array
from hybrid_ir.primitives.contractions import HEADROOM

# Channels make up for each other only within a block, which bounds the time, and the rows that it takes to know them.
_BLOCK = 256
# The share of the inputs' energy that is taken to be uncorrelated, since other data will differ from the sample.
_DAMPING = 0.05
# The errors of so many channels are passed on in one product.
_BAND = 32
# BLAS multiplies tiles of this side on the caller's thread. On a busy machine, a call into its own threads takes 50 ms.
_TILE = 64
_ELEMENTS_AT_ONCE = 1 << 20


def compensated_codes(weight: Array, steps: Array, rows: Array, bits: int) -> Array:
    """The codes of `weight`, which is `(groups, outputs, channels, taps)`, in `steps` that broadcast to it.

    `rows` are samples of the input, with the channels of all groups.
    """
    groups, outputs, channels, taps = weight.shape
    count = -(-channels // _BLOCK)
    size = -(-channels // (count * GROUP)) * GROUP if channels > GROUP else channels

    def in_blocks(array: Array, fill: float) -> Array:
        """From `(groups, channels, ...)` to `(blocks, size, the rest)`."""
        widths = [(0, 0), (0, count * size - channels), *[(0, 0)] * (array.ndim - 2)]
        return np.pad(array, widths, constant_values=fill).reshape(groups * count, size, -1)

    feedback = _feedback(in_blocks(rows.T.reshape(groups, channels, -1), 0))
    codes, steps = np.empty(weight.shape, "int8"), np.broadcast_to(steps, weight.shape)
    width = max(_ELEMENTS_AT_ONCE // weight[:, 0].size, 1)
    for part in (slice(start, start + width) for start in range(0, outputs, width)):
        exact, step = in_blocks(weight[:, part].swapaxes(1, 2), 0), in_blocks(steps[:, part].swapaxes(1, 2), 1)
        rounded = _rounded_in_turn(exact, step, feedback, bits).reshape(groups, count * size, -1, taps)
        codes[:, part] = rounded[:, :channels].swapaxes(1, 2)
    return codes


def has_headroom(codes: Array, channel_axis: int) -> bool:
    """Whether 8-bit codes keep the promise of `ir.Accumulation`, without which sums could saturate."""
    rows = np.moveaxis(codes, channel_axis, -1).reshape(-1, codes.shape[channel_axis])
    runs = np.pad(rows, [(0, 0), (0, -rows.shape[1] % HEADROOM_RUN)]).reshape(-1, HEADROOM_RUN // 4, 2, 2)
    sums = (np.einsum("rpsm->rs", side(runs, 0), dtype="int16") for side in (np.maximum, np.minimum))
    return all(np.abs(total).max() <= HEADROOM for total in sums)


def _product(a: Array, b: Array) -> Array:
    """`a @ b` for stacks of matrices, tile by tile."""
    result = np.zeros((len(a), a.shape[1], b.shape[2]), a.dtype)
    for rows, depth in itertools.product(_tiles(a.shape[1]), _tiles(a.shape[2])):
        left, whole = a[:, rows, depth], b.shape[2] // _TILE * _TILE
        if whole:
            right = b[:, depth, :whole].reshape(len(b), left.shape[2], -1, _TILE).swapaxes(1, 2)
            result[:, rows, :whole] += (left[:, None] @ right).swapaxes(1, 2).reshape(len(a), -1, whole)
        result[:, rows, whole:] += left @ b[:, depth, whole:]
    return result


def _tiles(extent: int) -> list[slice]:
    return [slice(start, start + _TILE) for start in range(0, extent, _TILE)]


def _feedback(samples: Array) -> Array:
    """For each block, the share of the error of an earlier channel `j` that channel `i` takes up, at `[i, j]`."""
    samples = samples / max(np.abs(samples).max(), np.finfo("float32").tiny)
    products = _product(samples, samples.mT).astype("float64")
    energy = np.trace(products, axis1=1, axis2=2) / products.shape[1]
    products += np.eye(products.shape[1]) * np.where(energy > 0, _DAMPING * energy, 1)[:, None, None]
    # The factors of `products` as U D U', with ones on the diagonal of the upper triangle U, whose columns these are.
    shares, diagonal = np.zeros(products.shape), np.zeros(products.shape[:2])
    for at in reversed(range(products.shape[1])):
        later = np.einsum("bk,bkj->bj", diagonal[:, at:] * shares[:, at:, at], shares[:, at:, : at + 1])
        column = products[:, at, : at + 1] - later
        diagonal[:, at], shares[:, at, : at + 1] = column[:, at], column / column[:, at:]
    return shares.astype("float32")


def _rounded_in_turn(exact: Array, steps: Array, feedback: Array, bits: int) -> Array:
    codes, errors = np.empty(exact.shape, "int8"), np.empty_like(exact)
    # What is left of the headroom in each of a run's two sets; see `ir.Accumulation`.
    above, below = np.empty((2, 2, *exact[:, 0].shape), "float32")
    for start in range(0, exact.shape[1], _BAND):
        band = slice(start, start + _BAND)
        targets = exact[:, band] + (_product(feedback[:, band, :start], errors[:, :start]) if start else 0)
        for at, target in enumerate(targets.swapaxes(0, 1), start):
            target += np.einsum("bk,bkj->bj", feedback[:, at, start:at], errors[:, start:at])
            code = np.rint(target / steps[:, at]).clip(*((-8, 7) if bits == 4 else (-127, 127)))
            if bits == 8:
                if at % HEADROOM_RUN == 0:
                    above[:], below[:] = HEADROOM, -HEADROOM
                which = at // 2 % 2
                code = np.minimum(np.maximum(code, below[which]), above[which])
                above[which] -= np.maximum(code, 0)
                below[which] -= np.minimum(code, 0)
            codes[:, at], errors[:, at] = code, exact[:, at] - code * steps[:, at]
    return codes

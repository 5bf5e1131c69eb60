"""Rounding a layer's weights so that their errors cancel on typical inputs.

The channels of an input are correlated, if only through their means. So they are rounded in turn, and each takes up
what it can of the errors before it. This is the idea of GPTQ.
"""

import numpy as np

from hybrid_ir import GROUP, HEADROOM_RUN, Array
from hybrid_ir.primitives.contractions import HEADROOM

# Channels make up for each other only within a block, which bounds the time, and the rows that it takes to know them.
_BLOCK = 256
# The share of the inputs' energy that is taken to be uncorrelated, since other data will differ from the sample.
_DAMPING = 0.05
_ELEMENTS_AT_ONCE = 1 << 21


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


def _feedback(samples: Array) -> Array:
    """For each block, the share of the error of an earlier channel `j` that channel `i` takes up, at `[i, j]`."""
    samples = samples / max(np.abs(samples).max(), np.finfo("float32").tiny)
    products = (samples @ samples.mT).astype("float64")
    energy = np.trace(products, axis1=1, axis2=2) / products.shape[1]
    products += np.eye(products.shape[1]) * np.where(energy > 0, _DAMPING * energy, 1)[:, None, None]
    upper = np.linalg.cholesky(products[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares: Array = upper / np.diagonal(upper, axis1=1, axis2=2)[:, None, :]
    return np.ascontiguousarray(shares.mT, "float32")


def _rounded_in_turn(exact: Array, steps: Array, feedback: Array, bits: int) -> Array:
    codes, errors = np.empty(exact.shape, "int8"), np.empty_like(exact)
    for start in range(0, exact.shape[1], HEADROOM_RUN):
        run = slice(start, start + HEADROOM_RUN)
        targets = exact[:, run] + feedback[:, run, :start] @ errors[:, :start]
        # What is left of the headroom in each of the run's two sets; see `ir.Accumulation`.
        above, below = (np.full((2, *exact[:, 0].shape), limit, "float32") for limit in (HEADROOM, -HEADROOM))
        for offset in range(targets.shape[1]):
            at, which = start + offset, offset // 2 % 2
            target = targets[:, offset] + (feedback[:, at, None, start:at] @ errors[:, start:at])[:, 0]
            code = np.rint(target / steps[:, at]).clip(*((-8, 7) if bits == 4 else (-127, 127)))
            if bits == 8:
                code = np.minimum(np.maximum(code, below[which]), above[which])
                above[which] -= np.maximum(code, 0)
                below[which] -= np.minimum(code, 0)
            codes[:, at], errors[:, at] = code, exact[:, at] - code * steps[:, at]
    return codes

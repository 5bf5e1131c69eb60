"""From the ranges of a layer's input to a scale for each of its channels.

Dividing a channel of the input by a number, and multiplying its weights by it, leaves the product as it was. But it
moves rounding error from one operand to the other, and each operand has only one step for all its channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid._precision.forms import in_groups
from hybrid_ir import Array

Stored = tuple[Array, tuple[int, int]]  # a weight, and the axes of its outputs and its channels

_STEPS = 255
MARGIN = 0.1
FLOOR = 0.25
DEAD = 0.1
MIX = 0.5
ALPHA = 0.5
BETA = 0.5
WSTEPS = 50
_TINY = 1e-20


class Ranges(NamedTuple):
    """What was seen of each channel: `count` numbers, in so many `samples`."""

    low: Array
    high: Array
    squares: Array
    count: int
    samples: int

    def joined(self, other: Ranges) -> Ranges:
        extremes = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Ranges(*extremes, self.squares + other.squares, self.count + other.count, self.samples + other.samples)


def input_parts(ranges: Ranges, weights: Sequence[Stored], are_convolutions: bool) -> dict[str, Array]:
    """The scale and perhaps the zero point, for the layers that read one tensor."""
    grouped = [in_groups(weight, axes, ranges.low.size) for weight, axes in weights]
    if not (ranges.high > ranges.low).any():
        return {}
    balance = _balance(ranges, grouped)
    # One number for each sample, as after global pooling, tells too little of a channel's range.
    if not are_convolutions or ranges.count == ranges.samples:
        return {"input_scale": balance.astype("float32")}
    low, high = _with_margin(ranges)
    scale = _best_steps((high - low) / _STEPS, balance, ranges, grouped)
    zero_point = np.rint(_STEPS * -low / (high - low))
    return {"input_scale": scale.astype("float32"), "input_zero_point": zero_point.astype("uint8")}


def _at_least(sizes: Array, share: float) -> Array:
    """A channel that seemed dead may come alive on other data."""
    live = sizes[sizes > 0]
    return np.maximum(sizes, max(share * np.median(live), _TINY) if live.size else 1)


def _balance(ranges: Ranges, grouped: Sequence[Array]) -> Array:
    """The scales that give a channel's inputs and its weights the same size. Their median is 1."""
    peaks = np.maximum(-ranges.low, ranges.high).astype("float64")
    inputs = peaks**MIX * np.sqrt(ranges.squares / ranges.count) ** (1 - MIX)
    weights = np.sqrt(sum(map(_channel_squares, grouped)))
    balance: Array = _at_least(inputs, DEAD) ** ALPHA / _at_least(weights, DEAD) ** BETA
    return balance / np.median(balance)


def _channel_squares(grouped: Array) -> Array:
    squares: Array = np.einsum("goct,goct->gc", grouped, grouped).astype("float64")
    return squares.ravel()


def _with_margin(ranges: Ranges) -> tuple[Array, Array]:
    """Ranges that hold zero, and leave room for other data. No end goes far beyond those of the whole tensor."""
    low, high = np.minimum(ranges.low, 0, dtype="float64"), np.maximum(ranges.high, 0, dtype="float64")
    span = high - low
    room = np.maximum(MARGIN * span, _at_least(span, FLOOR) - span)
    return np.maximum(low - room, low.min() * (1 + MARGIN)), np.minimum(high + room, high.max() * (1 + MARGIN))


def _best_steps(finest: Array, balance: Array, ranges: Ranges, grouped: Sequence[Array]) -> Array:
    """From each channel's `finest` step towards the `balance`, as far as the expected error of the outputs falls."""
    weight_squares, input_squares = sum(map(_channel_squares, grouped)), ranges.squares / ranges.count
    peaks = [np.abs(weight).max(3) for weight in grouped]

    def noise(steps: Array) -> float:
        total = weight_squares @ steps**2
        for weight, peak in zip(grouped, peaks, strict=True):
            by_group = steps.reshape(len(peak), 1, -1)
            weight_steps = (peak * by_group.astype("float32")).max(2).astype("float64") / WSTEPS
            code_squares = (input_squares.reshape(by_group.shape) / by_group**2).sum(2) * weight.shape[3]
            total += (weight_steps**2 * code_squares).sum()
        return float(total)

    # No step is coarser than one for the whole tensor would be, since a shortcut may read the codes too.
    factors = np.quantile(finest / balance, [1, 0.97, 0.9, 0.7, 0.5, 0])
    return min((np.clip(factor * balance, finest, finest.max()) for factor in factors), key=noise)
